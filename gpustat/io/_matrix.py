"""Substitution matrices from files."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpustat.io._rows import File, read_rows

if TYPE_CHECKING:
    from gpustat.align import Matrix


def read_matrix(path: File) -> "Matrix":
    """A matrix as NCBI writes it: a line of letters, and then each letter with its scores."""
    from gpustat.align._matrix import from_rows

    return from_rows(list(read_rows(path)), Path(path).name)
