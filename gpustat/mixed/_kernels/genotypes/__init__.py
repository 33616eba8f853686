"""Products with packed genotypes, and the inverse of the dense covariance that they give."""
