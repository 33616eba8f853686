"""Substitution matrices from files."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpustat.io._files.limits import SCORES
from gpustat.io._files.lines import File, naming

if TYPE_CHECKING:
    from gpustat.align import Matrix


def read_matrix(path: File) -> "Matrix":
    """A matrix as NCBI writes it: a line of letters, and then each letter with its scores."""
    from gpustat.align._sequences.matrix import from_rows
    from gpustat.io._cells.rows import Rows

    rows, name = list(Rows(path, limits=SCORES)), Path(path).name
    with naming(name):
        return from_rows(rows, name)
