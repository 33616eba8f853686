"""Permutation tests of distance matrices."""
