"""What the filters return, with their tables and plots."""
