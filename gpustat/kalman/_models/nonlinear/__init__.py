"""Models that are written as Python functions, and their matching to data."""
