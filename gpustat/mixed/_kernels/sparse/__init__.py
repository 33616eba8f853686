"""Sparse products and the vector steps of conjugate gradients."""
