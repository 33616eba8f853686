"""Database search, and the statistics that give its E-values."""
