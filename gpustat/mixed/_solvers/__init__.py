"""Solves the equations, by conjugate gradients or by a factorisation."""
