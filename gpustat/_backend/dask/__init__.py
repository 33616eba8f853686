"""Spreads a batch over a Dask cluster."""
