"""Finds a short pattern that sequences share, by Gibbs sampling."""
