"""Turns local scores into bits and E-values."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._search.calibration import calibrate
from gpustat.align._search.rescoring import Background, Rescorer
from gpustat.align._search.statistics import Statistics, tabulated
from gpustat.align._sequences.composition import lambda_ratios, ungapped_lambda
from gpustat.align._sequences.letters import background
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.queries import Queries

# The scores at which rates are bounded. Beyond the last but one, the bound is 0.
SCORE_GRID = np.append(np.arange(1, 192), np.geomspace(192, 4096, 64)).astype(np.int64)
MAX_GAIN = 2  # Bits. Each one doubles the chance hits that have to be aligned again.


class Evaluation(NamedTuple):
    bits: Floats
    rate: Floats  # The E-value for each letter of the database, so parts can be compared.


class Significance:
    """The statistics of the queries `members`: all the sequences, or one profile.

    With a `rescorer`, hits are aligned again with their repeats masked. Where it does not adjust
    the matrix to the pair's composition, the score is scaled by the pair's lambda instead.
    `variants` counts the strands or frames of a query, each of which is another chance of a hit.
    """

    def __init__(
        self, queries: Queries, members: range, rescorer: Rescorer | None, variants: int
    ) -> None:
        self.queries, self.members = queries, members
        self.rescorer, self.variants = rescorer, variants
        encoder, scoring = queries.encoder, queries.scoring
        by_letter = background(encoder.alphabet) if encoder.is_letters else {}
        indices, frequencies = encoder.indices(list(by_letter)), np.array(list(by_letter.values()))
        if queries.are_profiles:
            scores = queries.scores[queries.given._codes_of(members.start)][:, indices]
            probabilities = np.outer(np.ones(len(scores)), frequencies)
        else:
            scores = scoring.matrix.scores[np.ix_(indices, indices)]
            probabilities = np.outer(frequencies, frequencies)
        mean = float((scores * probabilities).sum() / (probabilities.sum() or 1))
        lam = ungapped_lambda(scores, probabilities)
        self.background = Background(indices, frequencies, scores, mean, lam)
        gaps = scoring.gap_open, scoring.gap_extend
        self.statistics = None if queries.are_profiles else tabulated(scores, *gaps)
        if self.statistics is None and lam:
            key = scores.tobytes(), tuple(frequencies), gaps, queries.are_profiles
            self.statistics = _calibrated(*key)

    def min_rates(self, row_classes: int, column_classes: int) -> Floats:
        """By the `length_classes` of a pair and by `SCORE_GRID`, a bound on the rates up to there.

        The area grows with both lengths, so the powers of two around them bound the rate.
        """
        rates = np.zeros((row_classes, column_classes, len(SCORE_GRID)))
        if self.statistics:
            rows, columns = 2.0 ** np.arange(row_classes), 2.0 ** np.arange(column_classes)[:, None]
            ceilings = self.ceiling(SCORE_GRID[:-1])
            expected = self.statistics.expected(ceilings, rows[:, None, None], columns)
            rates[..., :-1] = np.minimum.accumulate(
                expected * self.variants / (2 * columns), axis=2
            )
        return rates

    def ceiling(self, scores: Integers) -> Floats:
        """An upper bound on the corrected scores. It is monotone, so it can screen hits.

        An adjusted matrix can suit a homologue better than the standard one, so it may gain.
        """
        assert self.statistics
        effective = (scores - scores % self.statistics.step).astype(float)
        if self.rescorer is None or not self.rescorer.adjusts:
            return effective
        return effective + MAX_GAIN * np.log(2) / self.statistics.lam

    def best_rates(self, scores: Integers, queries: Integers, columns: Integers) -> Floats:
        """Cheap lower bounds on the rates of `evaluate`, for targets of the lengths `columns`."""
        if self.statistics is None:
            return np.full(len(scores), np.nan)
        return self._rates(self.ceiling(scores), queries, columns)

    def evaluate(
        self,
        scores: Integers,
        pairs: tuple[Integers, Integers],
        columns: Integers,
        plan: AlignmentPlan,
        device: Device,
        regions: Integers | None = None,
    ) -> Evaluation:
        """`pairs` holds the numbers of the plan's queries and targets. Those targets may be pieces
        of longer ones, whose lengths are `columns`. The hits may keep to `regions`."""
        if self.statistics is None or not len(scores):
            return Evaluation(*np.full((2, len(scores)), np.nan))
        effective, best = self.ceiling(scores), self.best_rates(scores, pairs[0], columns)
        if self.rescorer:
            rescored = self.rescorer.scores(plan, pairs, regions, scores, self.background, device)
            effective = np.minimum(effective, rescored)
            if not self.rescorer.adjusts:
                effective *= self._ratios(pairs, plan.targets)
        rates = np.maximum(best, self._rates(effective, pairs[0], columns))
        return Evaluation(self.statistics.bits(effective), rates)

    def _rates(self, scores: Floats, queries: Integers, columns: Integers) -> Floats:
        assert self.statistics
        expected = self.statistics.expected(scores, self.queries.packed.lengths[queries], columns)
        return expected * self.variants / np.maximum(columns, 1)

    def _ratios(self, pairs: tuple[Integers, Integers], part: Sequences) -> Floats:
        """Letters that are ambiguous do not count."""
        packed, encoder = self.queries.packed, self.queries.encoder
        queries, query_rows = np.unique(pairs[0], return_inverse=True)
        targets, target_rows = np.unique(pairs[1], return_inverse=True)
        query_counts, indices = packed._counts(queries), encoder.indices(part.alphabet)
        is_plain = self.queries.are_profiles | np.isin(
            encoder.indices(packed.alphabet), self.background.indices
        )
        rows = np.flatnonzero(query_counts.any(axis=0) & is_plain)
        columns = np.flatnonzero(np.isin(indices, self.background.indices))
        if not (len(rows) and len(columns)):
            return np.ones(len(query_rows))
        return lambda_ratios(
            self.queries.scores[np.ix_(rows, indices[columns])],
            query_counts[:, rows][query_rows],
            part._counts(targets)[:, columns][target_rows],
            self.background.lam,
        )


def length_classes(lengths: Integers) -> Integers:
    """The exponent of the power of two at or below each length."""
    return np.frexp(np.maximum(lengths, 1))[1] - 1


@lru_cache(maxsize=256)
def _calibrated(
    scores: bytes, frequencies: tuple[float, ...], gaps: tuple[int, int], is_profile: bool
) -> Statistics | None:
    table = np.frombuffer(scores, np.int32).reshape(-1, len(frequencies))
    return calibrate(table, np.array(frequencies), gaps, is_profile)
