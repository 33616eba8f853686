"""Inference on linear combinations of the effects: which to test, their errors, and the tests."""
