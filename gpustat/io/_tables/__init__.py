"""Tables of data and of time series."""
