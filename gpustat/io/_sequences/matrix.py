"""Substitution matrices from files."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat.io._files.limits import SCORES
from gpustat.io._files.lines import naming

if TYPE_CHECKING:
    from gpustat.align import Matrix


def read_matrix(path: FilePath) -> "Matrix":
    r"""Read a substitution matrix in NCBI's layout: a line of letters, and then a row for each.

    Parameters
    ----------
    path : str or path
        Delimited text, which may be compressed, or a file that ends in .xlsx or .parquet.
        Each row has its letter and then its scores, which are whole numbers.

    Returns
    -------
    gpustat.align.Matrix

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("simple.txt").write_text("   A  C\nA  2 -3\nC -3  2\n")
    >>> io.read_matrix("simple.txt").scores.tolist()
    [[2, -3], [-3, 2]]
    """
    from gpustat.align._sequences.matrix import from_rows
    from gpustat.io._cells.rows import Rows

    rows, name = list(Rows(path, limits=SCORES)), Path(path).name
    with naming(name):
        return from_rows(rows, name)
