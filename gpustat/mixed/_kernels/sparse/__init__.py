"""The steps of the iterative solver: sparse products, small blocks, and vector operations."""
