"""Reads the user's series and regressors into one batch, and remembers their labels."""
