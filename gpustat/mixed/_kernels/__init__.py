"""Numerical kernels. They take arrays, and know nothing of models."""
