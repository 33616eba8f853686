"""A device's peak rates: its memory bandwidth, and three kinds of arithmetic."""
