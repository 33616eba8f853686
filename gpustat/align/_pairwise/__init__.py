"""Exact alignment of pairs: their scores, paths and distances."""
