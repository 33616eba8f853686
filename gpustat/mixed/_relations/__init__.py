"""The covariances between levels: of pedigrees, genotypes, both, or a user's matrix."""
