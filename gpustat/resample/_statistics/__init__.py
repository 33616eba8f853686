"""The statistics: built-in ones, which `catalogue` lists, and the user's own functions."""
