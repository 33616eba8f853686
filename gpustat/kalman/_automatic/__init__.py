"""Exponential smoothing, and the forecasters that choose, combine or transform models."""
