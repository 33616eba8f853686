"""Walks over the distinct values of sorted data, with one sample (ours) against the others."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import any_lane, convert, load, select, splat, store, vabs, vmax, vmin
from gpustat.resample._kernels.arguments import Scan, SortedPool, Tile
from gpustat.resample._kernels.cpu.tiles import LANES, as_floats, first_cell


def scan(kind: Scan, proportion: float, data: SortedPool, sample: int, tile: Tile) -> Floats:
    """Our size, the others' size, the sum and its variance, as (data sets, 4, replicates).

    `proportion` is the probability of a quantile, or the part that is trimmed from each end.
    """
    sums = np.empty((len(data.values), 4, tile.cells.shape[1] * LANES))
    _scan(int(kind), proportion, data, sample, tile.cells, sums)
    return sums[..., : tile.replicates]


@inline
def _weights(cell: Any, origin: int, labelled: bool, sample: int) -> tuple[Any, Any]:
    """How often an observation is in our sample, and how often in any."""
    count = convert(cell, np.int32)
    if labelled:
        return select(count == (sample ^ origin), 1, count & 0), (count & 0) + 1
    return count & -(origin == sample), count


@inline
def _window(kind: int, proportion: float, size: Any) -> tuple[Any, Any]:
    """Where the ranks that are averaged start, and how many they are."""
    if kind == Scan.QUANTILE:  # A window across two ranks interpolates between them.
        return proportion * (size - 1), size * 0 + 1
    nearest = (proportion * size + 2.0**52) - 2.0**52
    trimmed = select(nearest > proportion * size, nearest - 1, nearest)
    return trimmed, size - 2 * trimmed


@inline
def _overlap(low: Any, high: Any, start: Any, length: Any) -> Any:
    """How many of the ranks from `low` to `high` lie in the window."""
    return vmin(vmax(high - start, 0.0), length) - vmin(vmax(low - start, 0.0), length)


@inline
def _log_rank(our_events: Any, events: Any, risk_sets: Any) -> tuple[Any, Any]:
    """Observed less expected events, and their hypergeometric variance."""
    ours_at_risk, at_risk = risk_sets
    proportion = ours_at_risk / vmax(at_risk, 1.0)
    variance = events * proportion * (1 - proportion) * (at_risk - events) / vmax(at_risk - 1, 1.0)
    return our_events - events * proportion, variance


@inline
def _chi_square(observed: Any, expected: Any) -> Any:
    return select(expected > 0, (observed - expected) * (observed - expected) / expected, 0.0)


@kernel
def _scan(
    kind: int, proportion: float, data: SortedPool, sample: int, cells: Integers, sums: Floats
) -> None:
    none, zero, observations = splat(np.int32(0), LANES), splat(0.0, LANES), data.values.shape[1]
    for data_set in range(len(sums)):
        values, rows, origins = data.values[data_set], data.rows[data_set], data.origins[data_set]
        for group in range(cells.shape[1]):
            top = first_cell(cells, data_set, group)
            ours_seen = seen = none
            for i in range(observations):
                cell = load(cells, top + rows[i] * LANES, LANES)
                ours, count = _weights(cell, origins[i], data.labelled, sample)
                ours_seen, seen = ours_seen + ours, seen + count
            our_size, size = as_floats(ours_seen), as_floats(seen)
            start, length = _window(kind, proportion, our_size)

            ours_seen = seen = our_events = events = none
            first, averages = 0, kind <= Scan.TRIMMED_MEAN
            while averages and first < observations:  # Skip the ranks below the window.
                cell = load(cells, top + rows[first] * LANES, LANES)
                further = ours_seen + _weights(cell, origins[first], data.labelled, sample)[0]
                if any_lane(as_floats(further) > start):
                    break
                first, ours_seen = first + 1, further
            ours_below, below, total, variance = as_floats(ours_seen), zero, zero, zero
            for i in range(first, observations):
                cell = load(cells, top + rows[i] * LANES, LANES)
                ours, count = _weights(cell, origins[i], data.labelled, sample)
                ours_seen, seen = ours_seen + ours, seen + count
                value, following = values[i], values[i + 1] if i + 1 < observations else np.nan
                if kind == Scan.LOG_RANK:  # A censored time is negative.
                    if not np.signbit(value):
                        our_events, events = our_events + ours, events + count
                    value, following = abs(value), abs(following)
                if value == following:
                    continue
                ours_so_far, so_far = as_floats(ours_seen), as_floats(seen)
                ours_here, here = ours_so_far - ours_below, so_far - below
                if averages:
                    total += value * _overlap(ours_below, ours_so_far, start, length)
                    if not any_lane(ours_so_far - start < length):
                        break
                elif kind == Scan.WINS:
                    total += ours_here * (below - ours_below + 0.5 * (here - ours_here))
                elif kind == Scan.LARGEST_GAP:
                    total = vmax(total, vabs(ours_so_far * size - so_far * our_size))
                elif kind == Scan.LOG_RANK:
                    alive = our_size - ours_below, size - below
                    excess, excess_variance = _log_rank(
                        as_floats(our_events), as_floats(events), alive
                    )
                    total, variance = total + excess, variance + excess_variance
                    our_events = events = none
                elif kind == Scan.PRECISION:
                    total += ours_here * (our_size - ours_below) / vmax(size - below, 1.0)
                else:
                    total += _chi_square(ours_here, here * our_size / size)
                ours_below, below = ours_so_far, so_far

            if averages:
                total = select(our_size > 0, total / length, np.nan)
            for row, result in enumerate((our_size, size - our_size, total, variance)):
                store(sums, (4 * data_set + row) * sums.shape[2] + group * LANES, result)
