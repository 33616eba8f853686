"""`make gpu-report`: all that a GPU can tell about this commit, in one record."""
