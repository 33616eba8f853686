"""Sequences, their alignments, and the matrices and profiles that score them."""
