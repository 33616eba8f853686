"""Files to objects."""

from gpustat.io._matrix import read_matrix
from gpustat.io._pedigree import read_pedigree
from gpustat.io._table import read_table

__all__ = ["read_matrix", "read_pedigree", "read_table"]
