"""Pedigrees and genotypes."""
