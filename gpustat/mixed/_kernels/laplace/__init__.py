"""Laplace's approximation and its gradient, for many responses of one GLMM at once."""
