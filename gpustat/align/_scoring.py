"""A scoring scheme, and how it treats letters that its matrix lacks."""

import numpy as np
from numpy.typing import NDArray

from gpustat._core.checks import whole_number
from gpustat._errors import InputError, warn
from gpustat.align._matrix import Matrix, named
from gpustat.align._sequences import CODES, LETTERS, Sequences

MOST_GAP_COST = 10**6
_AMBIGUOUS_BASES = "RYSWKMBDHVN"


class Scoring:
    """A matrix and gap costs. A gap of length k costs `gap_open + k * gap_extend`, as in BLAST.

    Args:
        matrix: The name of one of NCBI's matrices, such as "BLOSUM62", or a `Matrix`.
    """

    def __init__(
        self, matrix: str | Matrix = "BLOSUM62", gap_open: int = 11, gap_extend: int = 1
    ) -> None:
        self.matrix = matrix if isinstance(matrix, Matrix) else named(str(matrix))
        self.gap_open = whole_number(gap_open, "gap_open, a cost,", 0, MOST_GAP_COST)
        self.gap_extend = whole_number(gap_extend, "gap_extend, a cost,", 0, MOST_GAP_COST)

    @classmethod
    def dna(
        cls, match: int = 2, mismatch: int = -3, gap_open: int = 5, gap_extend: int = 2
    ) -> "Scoring":
        """Scores for nucleotides. U is T, and N mismatches everything, itself included."""
        match = whole_number(match, "match", 0, 127)
        mismatch = whole_number(mismatch, "mismatch, a score,", -128, 0)
        scores = np.where(np.diag([True] * 4 + [False]), match, mismatch)
        return cls(Matrix("ACGTN", scores, f"DNA {match:+}/{mismatch:+}"), gap_open, gap_extend)

    def __repr__(self) -> str:
        gap = f"a gap of k costs {self.gap_open} + {self.gap_extend}k"
        return f"Scoring({self.matrix.name}, {gap})"

    def _table(self, **sides: Sequences) -> NDArray[np.int8]:
        """Scores by letter code, having checked that they cover the sequences. Padding scores 0."""
        own = self.matrix.letters
        is_nucleotide = set(own) <= set("ACGTU*" + _AMBIGUOUS_BASES)
        same = {"U": "T", "T": "U"} if is_nucleotide else {}
        wildcard, vague = ("N", _AMBIGUOUS_BASES) if is_nucleotide else ("X", LETTERS[:-1])
        places, guessed = np.full(CODES, -1), np.zeros(CODES, bool)
        for code, letter in enumerate(LETTERS):
            places[code] = own.find(letter if letter in own else same.get(letter, letter))
            if places[code] < 0 and letter in vague:
                places[code], guessed[code] = own.find(wildcard), True

        counts = np.zeros(CODES, np.int64)
        for side, sequences in sides.items():
            if (sequences._used & (places < 0)).any():
                offset = int((places < 0)[sequences._codes].argmax())
                raise InputError(
                    f"{side}: {sequences._locate(offset)} is "
                    f"{LETTERS[sequences._codes[offset]]!r}, which {self.matrix.name} does not "
                    "score; remove it or choose another scoring"
                )
            for code in np.flatnonzero(sequences._used & guessed).tolist():
                counts[code] += np.count_nonzero(sequences._codes == code)
        if counts.any():
            found = ", ".join(
                f"{counts[code]:,} {LETTERS[code]}" for code in np.flatnonzero(counts)
            )
            warn(f"letters that {self.matrix.name} lacks were scored as {wildcard}: {found}")
        return np.pad(self.matrix.scores, (0, 1))[np.ix_(places, places)]
