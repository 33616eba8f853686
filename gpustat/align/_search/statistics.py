"""The chance of a local score, and the schemes for which BLAST has tabulated it."""

import csv
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._sequences.letters import AMINO_ACIDS
from gpustat.align._sequences.matrix import FOLDER, NAMES, named


class Line(NamedTuple):
    """A quantity that grows with the score."""

    slope: float
    intercept: float


class Statistics(NamedTuple):
    """Karlin and Altschul's lambda and K, with Spouge's correction for finite lengths.

    Attributes:
        span: The mean number of letters that a chance alignment takes of each sequence.
        variance: The variance of that number.
        covariance: Its covariance between the two sequences.
        step: Scores are rounded down to a multiple of this.
        source: "tabulated" or "simulated".
    """

    lam: float
    k: float
    span: Line
    variance: Line
    covariance: Line
    step: int = 1
    source: str = "tabulated"

    def bits(self, scores: Floats) -> Floats:
        return (self.lam * scores - np.log(self.k)) / np.log(2)

    def expected(self, scores: Any, query_lengths: Any, target_lengths: Any) -> Floats:
        """The number of alignments that would score this much by chance, in one pair."""
        return (
            self.area(scores, query_lengths, target_lengths) * self.k * np.exp(-self.lam * scores)
        )

    def area(self, scores: Any, query_lengths: Any, target_lengths: Any) -> Floats:
        """The number of cells at which an alignment with this score can start and still fit."""
        from scipy.special import ndtr

        def at_score(line: Line) -> Floats:
            return np.maximum(line.slope * scores + line.intercept, 2 * line.slope / self.lam)

        spread = np.sqrt(at_score(self.variance))

        def starts_and_chance(lengths: Any) -> tuple[Floats, Floats]:
            z = (lengths - self.span.slope * scores - self.span.intercept) / spread
            chance = ndtr(z)
            return spread * (z * chance + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)), chance

        rows, row_chance = starts_and_chance(query_lengths)
        columns, column_chance = starts_and_chance(target_lengths)
        return rows * columns + at_score(self.covariance) * row_chance * column_chance


# blastn's lambda, K and span for +2/-3 with gaps 5/2. The variances are those without gaps.
BLASTN = Statistics(0.625, 0.41, Line(0.8, -2), Line(0.76, 0), Line(0.76, 0), step=2)


def tabulated(scores: Integers, gap_open: int, gap_extend: int) -> Statistics | None:
    """By the scores among the 20 amino acids or the 4 bases, whatever the matrix is called."""
    if np.array_equal(scores, 5 * np.eye(4) - 3):
        return BLASTN if (gap_open, gap_extend) == (5, 2) else None
    for name in NAMES:
        matrix = named(name)
        indices = [matrix.letters.index(letter) for letter in AMINO_ACIDS]
        if np.array_equal(scores, matrix.scores[np.ix_(indices, indices)]):
            return _proteins().get((name, gap_open, gap_extend))
    return None


@cache
def _proteins() -> dict[tuple[str, int, int], Statistics]:
    lines = (FOLDER / "statistics.tsv").read_text(encoding="ascii").splitlines()
    table = {}
    for name, gap_open, gap_extend, *values in csv.reader(lines[1:], delimiter="\t"):
        lam, k, a, alpha, sigma, ungapped_a, ungapped_alpha = map(float, values)
        twice_gap = 2 * (int(gap_open) + int(gap_extend))
        table[name, int(gap_open), int(gap_extend)] = Statistics(
            lam,
            k,
            Line(a, twice_gap * (ungapped_a - a)),
            Line(alpha, twice_gap * (ungapped_alpha - alpha)),
            Line(sigma, twice_gap * (ungapped_alpha - sigma)),
        )
    return table
