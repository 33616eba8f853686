"""A scoring scheme."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._core.checks import finite_array, whole_number
from gpustat._errors import InputError
from gpustat.align._sequences.matrix import MAX_SCORE, Matrix, named


class Scoring:
    """A substitution matrix with gap costs.

    A gap of length k costs `gap_open + k * gap_extend`, as in BLAST. So BLAST's 11/1 is 12/1 in
    Biopython, parasail and pyopal.

    Parameters
    ----------
    matrix : str, Matrix, DataFrame or array_like, default "BLOSUM62"
        The name of one of NCBI's matrices: BLOSUM45, 50, 62, 80 or 90, or PAM30, 70 or 250. It may
        also be a `Matrix`, such as `io.read_matrix` gives; a frame that is labelled by the symbols;
        or a square array for the codes 0, 1, 2 and so on. Rows are the query's letters.
    gap_open, gap_extend : int, default 11 and 1
        Costs from 0 to a million.
    check_alphabet : bool, default True
        Refuse sequences that look like DNA or RNA under a matrix for proteins, and the reverse.

    References
    ----------
    Henikoff, S. and Henikoff, J. G. (1992). Amino acid substitution matrices from protein blocks.
    Proceedings of the National Academy of Sciences 89, 10915-10919.

    Examples
    --------
    >>> from gpustat import align
    >>> align.Scoring("PAM250", gap_open=14, gap_extend=2)
    Scoring(PAM250, a gap of k costs 14 + 2k)
    """

    def __init__(
        self,
        matrix: str | Matrix | ArrayLike = "BLOSUM62",
        gap_open: int = 11,
        gap_extend: int = 1,
        *,
        check_alphabet: bool = True,
    ) -> None:
        self.check_alphabet = bool(check_alphabet)
        if isinstance(matrix, str) or not isinstance(matrix, Sized | Matrix):
            matrix = named(str(matrix))
        self.matrix = matrix if isinstance(matrix, Matrix) else Matrix(*labelled(matrix))
        self.gap_open = whole_number(gap_open, "gap_open, a cost,", 0, MAX_SCORE)
        self.gap_extend = whole_number(gap_extend, "gap_extend, a cost,", 0, MAX_SCORE)

    @classmethod
    def dna(
        cls,
        match: int = 2,
        mismatch: int = -3,
        gap_open: int = 5,
        gap_extend: int = 2,
        *,
        check_alphabet: bool = True,
    ) -> "Scoring":
        """Make a scoring for nucleotides. U is T, and N mismatches everything, even itself.

        Parameters
        ----------
        match : int, default 2
            The score of two equal bases, which is not negative.
        mismatch : int, default -3
            The score of two unequal bases, which is not positive.
        gap_open, gap_extend : int, default 5 and 2
            A gap of length k costs `gap_open + k * gap_extend`.
        check_alphabet : bool, default True
            Refuse sequences that look like protein.

        Returns
        -------
        Scoring
            The defaults are those of `blastn -task blastn`.

        Examples
        --------
        >>> from gpustat import align
        >>> align.Scoring.dna(match=1, mismatch=-2)
        Scoring(DNA +1/-2, a gap of k costs 5 + 2k)
        """
        match = whole_number(match, "match", 0, MAX_SCORE)
        mismatch = whole_number(mismatch, "mismatch, a score,", -MAX_SCORE, 0)
        scores = np.where(np.diag([True] * 4 + [False]), match, mismatch)
        matrix = Matrix("ACGTN", scores, f"DNA {match:+}/{mismatch:+}")
        return cls(matrix, gap_open, gap_extend, check_alphabet=check_alphabet)

    def __repr__(self) -> str:
        gap = f"a gap of k costs {self.gap_open} + {self.gap_extend}k"
        return f"Scoring({self.matrix.name}, {gap})"


def labelled(table: Any) -> tuple[Any, Any]:
    """The symbols and values of a square frame or array."""
    if not hasattr(table, "columns"):
        return range(len(table)), finite_array(table, "matrix")
    if set(table.index) == set(table.columns):
        table = table[table.index]
    elif list(map(str, table.index)) != list(map(str, table.columns)):  # As read from a CSV file.
        raise InputError("the matrix's rows and columns must be labelled by the same symbols")
    return table.index, finite_array(table, "matrix")


def check_scoring(scoring: Any) -> Scoring:
    if not isinstance(scoring, Scoring):
        raise InputError(f"scoring must be like align.Scoring('BLOSUM62'), not {scoring!r}")
    return scoring
