"""The fast search of nucleotides, which aligns only the regions around shared words.

Words are those of `blastn -task blastn`, and a seed needs a bit less score. Nothing here depends
on the other queries or targets, so neither blocks nor the parts of a database change a result.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat._backend.jit import kernel
from gpustat.align._kernels import seeds
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._kernels.seeds.words import WORD, Thresholds, Words
from gpustat.align._pairwise.regions import (
    BOTTOM,
    HIGH,
    LEFT,
    LOW,
    RIGHT,
    TOP,
    align_regions,
    corners,
)
from gpustat.align._search.repeats import repeat_marks
from gpustat.align._search.significance import Significance
from gpustat.align._search.statistics import BLASTN
from gpustat.align._sequences.packed import MAX_LETTERS

# A seed reaches the score that chance gives this share of such pairs, or else SEED_BITS.
SEED_PVALUE, SEED_BITS, DROP_BITS = 0.1, 26, 20
PROMISING_BITS = 30  # The region of a lone seed that scores less is not widened.
MAX_GAP, BAND = 768, 32  # Seeds share a region within so many letters, and in adjacent bands.
FIRST_MARGINS, NEXT_MARGINS, GROWTH = (48, 8), (96, 24), (4, 2)  # In rows and in diagonals.
MAX_LETTERS_AT_ONCE, BYTES_PER_LETTER = 2**20, 128  # Of the queries.
MAX_SEEDS, BYTES_PER_SEED = 2**21, 512


class Seeded(NamedTuple):
    """Regions with their best scores, in the order of their queries and then their targets."""

    queries: Integers
    targets: Integers
    scores: Integers
    regions: Integers

    def picked(self, index: NDArray[Any]) -> "Seeded":
        return Seeded(*(field[index] for field in self))

    def best_of_pairs(self) -> Integers:
        """The number of each pair's best region. The first wins a tie."""
        is_new = (np.diff(self.queries, prepend=-1) | np.diff(self.targets, prepend=-1)) != 0
        pairs = np.cumsum(is_new) - 1
        highest = np.maximum.reduceat(self.scores, np.flatnonzero(is_new))
        best = np.flatnonzero(self.scores == highest[pairs])
        return best[np.diff(pairs[best], prepend=-1) != 0]


def seeded_regions(
    plan: AlignmentPlan, group: Significance, device: Device, pairs: Integers | None = None
) -> Iterator[Seeded]:
    """For one block of the queries after another: each pair's best region.

    Given `pairs`, each as query * targets + target, it yields all the regions of those alone.
    """
    wanted, budget = np.concatenate(group.queries.strands), min(CPU.budget(), device.budget())
    starts, marks, lam = plan.queries._starts, repeat_marks(group.queries), group.background.lam
    max_letters = min(MAX_LETTERS_AT_ONCE, budget // BYTES_PER_LETTER)
    max_seeds = limit = min(MAX_SEEDS, budget // BYTES_PER_SEED)
    first, end = (wanted.min(), wanted.max() + 1) if len(wanted) else (0, 0)
    while first < end:
        stop = np.searchsorted(starts, starts[first] + max_letters, "right") - 1
        stop = min(max(stop, first + 1), end)
        block = plan._replace(queries=plan.queries._part(first, stop))
        words = Words.of(block, marks[starts[first] : starts[stop]])
        count, cells = seeds.KERNELS.on(device).find(
            block, words, _thresholds(block, lam), limit, device
        )
        if count <= limit:
            queries, targets, regions = _regions(block, np.sort(cells))
            found = Seeded(first + queries, targets, np.zeros_like(targets), regions)
            if pairs is not None:
                found = found.picked(np.isin(found.queries * len(plan.targets) + targets, pairs))
            _widen(plan, found, _score(PROMISING_BITS, lam), device)
            yield found.picked(found.best_of_pairs()) if pairs is None else found
            first, limit = stop, max_seeds
        elif stop > first + 1:
            max_letters = (starts[stop] - starts[first]) * limit // (2 * count)
        else:
            CPU.require(count * BYTES_PER_SEED, "the seeds of a query", "use the exact search")
            limit = count


def _score(bits: float, lam: float) -> float:
    return float(np.floor((bits * np.log(2) + np.log(BLASTN.k)) / lam))


def _thresholds(plan: AlignmentPlan, lam: float) -> Thresholds:
    """A pair of lengths m and n gets the score S for which K min(m, n) n exp(-lambda S) is P."""

    def terms(lengths: Integers) -> Floats:
        return np.log(np.maximum(lengths, 1) * np.sqrt(BLASTN.k / SEED_PVALUE)) / lam

    sides = terms(plan.queries.lengths), terms(plan.targets.lengths)
    return Thresholds(*sides, _score(SEED_BITS, lam), int(np.ceil(DROP_BITS * np.log(2) / lam)))


def _regions(plan: AlignmentPlan, cells: Integers) -> tuple[Integers, Integers, Integers]:
    """The query, the target and the bounds of each chain of seeds."""
    diagonals = plan.queries.lengths.max() + plan.targets.lengths.max()
    pairs, regions = np.empty((2, len(cells)), np.int64), np.empty((len(cells), 6), np.int64)
    count = _chain(cells, plan.starts, np.full(diagonals // BAND + 3, -1), pairs, regions)
    regions[:count, LEFT], regions[:count, RIGHT] = 0, MAX_LETTERS
    return pairs[0, :count], pairs[1, :count], regions[:count]


@kernel
def _chain(
    cells: Integers,
    starts: tuple[Integers, Integers],
    latest: Integers,
    pairs: Integers,
    regions: Integers,
) -> int:
    """A seed joins the oldest region that is near. `latest` has the last region of each band."""
    (query_starts, target_starts), count, query, target, first_of_pair = starts, 0, 0, 0, 0
    letters = target_starts[-1]
    for cell in cells:
        while query_starts[query + 1] * letters <= cell:
            query, target, first_of_pair = query + 1, 0, count
        rows = query_starts[query + 1] - query_starts[query]
        at, row = divmod(cell - query_starts[query] * letters, rows)
        if target_starts[target + 1] <= at:
            after, first_of_pair = len(target_starts) - 1, count
            while after - target > 1:
                middle = (target + after) // 2
                target, after = (middle, after) if target_starts[middle] <= at else (target, middle)
        column = at - target_starts[target]
        band, chosen = (column - row + rows) // BAND + 1, count
        for near in latest[band - 1 : band + 2]:
            if first_of_pair <= near < chosen and column - regions[near, RIGHT] <= MAX_GAP:
                chosen = near
        region = regions[chosen]
        if chosen == count:
            pairs[0, count], pairs[1, count], count = query, target, count + 1
            region[TOP] = region[BOTTOM] = row
            region[LOW] = region[HIGH] = column - row
        region[TOP], region[BOTTOM] = min(region[TOP], row), max(region[BOTTOM], row + WORD)
        region[LOW], region[HIGH] = min(region[LOW], column - row), max(region[HIGH], column - row)
        region[RIGHT], latest[band] = column, chosen
    return count


def _widen(plan: AlignmentPlan, found: Seeded, promising: float, device: Device) -> None:
    """Give the regions margins, and each pair's best ever wider ones while that raises its score.

    The others would only spread over their neighbours, wherever there are many repeats.
    """
    queries, targets, scores, regions = found

    def widened(some: Integers, margins: Integers) -> Integers:
        return regions[some] + np.array([-1, 1, 0, 0, -1, 1]) * np.repeat(margins, [4, 2])

    def scored(some: Integers, bounds: Integers) -> Integers:
        return align_regions(plan, (queries[some], targets[some]), bounds, device).records["score"]

    # Most lone seeds are chance, which a small region is enough to show.
    is_lone = regions[:, BOTTOM] - regions[:, TOP] == WORD
    regions[:] = widened(np.arange(len(regions)), np.array(FIRST_MARGINS))
    scores[is_lone] = scored(is_lone, regions[is_lone])
    growing, margins = np.flatnonzero(~is_lone | (scores >= promising)), np.array(NEXT_MARGINS)
    while len(growing):
        wider = widened(growing, margins)
        has_gained = (raised := scored(growing, wider)) > scores[growing]
        growing, margins = growing[has_gained], margins * GROWTH
        scores[growing], regions[growing] = raised[has_gained], wider[has_gained]
        growing = np.intersect1d(growing, found.best_of_pairs(), assume_unique=True)
        pairs = queries[growing], targets[growing]
        longer = widened(growing, margins * [1, 0])
        has_room = corners(plan, pairs, longer) != corners(plan, pairs, regions[growing])
        growing = growing[has_room.any(axis=0)]
