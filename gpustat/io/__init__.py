"""Files to objects."""

from gpustat.io._matrix import read_matrix
from gpustat.io._pedigree import read_pedigree

__all__ = ["read_matrix", "read_pedigree"]
