"""The mixed-model equations: their unknowns, and their coefficients at given variances."""
