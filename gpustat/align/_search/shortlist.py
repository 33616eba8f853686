"""Scores a block of queries against targets, and selects among the pairs on the device."""

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat.align._kernels import gapless
from gpustat.align._kernels.gapless.layout import MAX_SCORE, Thresholds
from gpustat.align._kernels.plan import SHUFFLE_CODES, AlignmentPlan
from gpustat.align._pairwise import solve
from gpustat.align._search.significance import SCORE_GRID, Significance, length_classes

# The prefilter passes a segment that chance gives this share of unrelated pairs.
GAPLESS_PVALUE = 0.025
_GAPLESS_K = 0.134  # Karlin and Altschul's, for BLOSUM62. Other matrices differ little.
_TOP_SCORE = 16  # Larger scores are scaled down, so that a byte holds a whole segment's.
_SCORE_BITS = 40


class Shortlist:
    """The pairs of a plan whose rates may be within `max_rate`. They stay on the device.

    With `is_fast`, only the pairs that pass the gapless prefilter are scored.
    """

    def __init__(
        self,
        plan: AlignmentPlan,
        group: Significance,
        max_rate: float,
        is_fast: bool,
        device: Device,
    ) -> None:
        classes = length_classes(plan.queries.lengths), length_classes(plan.targets.lengths)
        min_rates = group.min_rates(*(int(side.max()) + 1 for side in classes))
        floors = np.append(0, SCORE_GRID)[(min_rates <= max_rate).argmax(axis=2)]
        row_classes, column_classes, floors, min_rates, grid = device.put_all(
            [*classes, floors, min_rates, SCORE_GRID]
        )
        if is_fast and group.statistics and _can_prefilter(plan):
            rows, columns = _prefiltered(plan, group, device)
            scores = solve.score_survivors(plan, rows, columns, device)
            kept = (scores > floors[row_classes[rows], column_classes[columns]]).nonzero()[0]
            rows, columns, scores = rows[kept], columns[kept], scores[kept]
        else:
            table = solve.score_block(plan, device)
            rows, columns = (table > floors[row_classes][:, column_classes]).nonzero()
            scores = table[rows, columns]
        xp, self.device = device.xp, device
        order = xp.argsort((rows << _SCORE_BITS) - scores, kind="stable")
        self.pairs = rows, columns, scores = xp.stack([rows, columns, scores])[:, order]
        self.ranks = xp.arange(len(rows)) - xp.searchsorted(rows, rows)
        steps = xp.searchsorted(grid[:-1], scores)
        self.min_rates = min_rates[row_classes[rows], column_classes[columns], steps]

    def __len__(self) -> int:
        return len(self.ranks)

    def take(self, max_rates: Floats, ranks: range) -> Integers:
        """The query, target and score of the pairs that may be within their query's rate, among
        those that have these ranks by score for their query."""
        is_wanted = self.min_rates <= self.device.put(max_rates)[self.pairs[0]]
        is_wanted &= (ranks.start <= self.ranks) & (self.ranks < ranks.stop)
        return to_host(self.pairs[:, is_wanted.nonzero()[0]])


def _can_prefilter(plan: AlignmentPlan) -> bool:
    has_letters = len(plan.queries._codes) > 0 and len(plan.targets._codes) > 0
    return has_letters and plan.table.shape[1] == SHUFFLE_CODES


def _prefiltered(plan: AlignmentPlan, group: Significance, device: Device) -> tuple[Array, Array]:
    """A pair of lengths m and n passes at the score S for which K m n exp(-lambda S) is P."""
    queries, targets = plan.queries, plan.targets
    unit = max(group.background.scores.max() / _TOP_SCORE, 1)
    table = np.rint(plan.table / unit).clip(-MAX_SCORE, MAX_SCORE).astype(np.int8)
    query_terms, target_terms = (
        np.rint(np.log(np.maximum(sizes, 1)) / (group.background.lam * unit)).astype(np.int64)
        for sizes in (queries.lengths * (_GAPLESS_K / GAPLESS_PVALUE), targets.lengths)
    )
    thresholds = Thresholds(query_terms, target_terms)
    passed = gapless.KERNELS.on(device).passes(queries, targets, table, thresholds, device)
    numbers = passed.reshape(-1).nonzero()[0]
    return numbers // len(targets), numbers % len(targets)
