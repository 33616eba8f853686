"""Summaries of replicates on the CPU. `values` are (rows, replicates)."""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, fma, load, select, splat, store, vmax, vmin
from gpustat.resample._kernels.cpu.selection import select_rank, sort_finite
from gpustat.resample._kernels.summaries.description import (
    BINNED_WIDTHS,
    BULK_PILOT,
    DESCRIPTION_SIZE,
    EPS,
    MAX_SPAN,
    MIN_TIE,
    TIE_PILOT,
    Description,
)

_LANES = BYTES // 8
_BINS = 256
_BINNED_AT_ONCE = 4096
_PRESENT, _MIDDLE, _WIDTH = map(Description._fields.index, ("present", "middle", "width"))


def describe(values: Floats, estimates: Floats, roundings: Floats | None) -> Floats:
    """The `Description` of each row.

    A replicate ties with the estimate within the share `roundings` of the row's spread.
    """
    descriptions = np.empty((len(values), DESCRIPTION_SIZE))
    roundings = np.zeros(len(values)) if roundings is None else roundings
    scratch = np.empty((2, BULK_PILOT)), np.empty((7, _LANES))
    _describe(values, estimates, roundings, *scratch, descriptions)
    return descriptions


def quantiles(values: Floats, descriptions: Floats, levels: Floats) -> Floats:
    """Linear interpolation at `levels`, which are (kinds, rows, ends) and are clipped to [0, 1]."""
    results = np.empty(levels.shape)
    scratch = np.empty(_BINNED_AT_ONCE, np.uint8), np.empty((3, _BINS + 1), np.int64)
    _quantiles(values, descriptions, levels, *scratch, results)
    return results


def count_tails(
    values: Floats, centre: float | None, is_first: bool, min_tie: float, tallies: Floats
) -> None:
    """Add more replicates to each row's `Tally`. The first ones also set the width of a tie.

    With a `centre`, the distances from it are compared.
    """
    is_absolute, distances = centre is not None, np.empty(min(values.shape[1], TIE_PILOT))
    _count_tails(values, is_absolute, float(centre or 0), is_first, min_tie, distances, tallies)


@inline
def _sums(row: Any, middle: float, scale: float, low: float, high: float, lanes: Any) -> None:
    """Leave the row's extremes, count, halves below and power sums in the first of `lanes`."""
    present = halves = total = squares = cubes = zero = splat(0.0, _LANES)
    lowest, highest, whole = zero + math.inf, zero - math.inf, len(row) // _LANES * _LANES
    for lane in range(_LANES):
        lanes[0, lane] = row[whole + lane] if whole + lane < len(row) else math.nan
    for first in range(0, whole + 1, _LANES):
        value = load(row, first, _LANES) if first < whole else load(lanes, 0, _LANES)
        deviation = select(value == value, (value - middle) * scale, zero)
        present += select(value == value, 1.0, zero)
        halves += select(value < low, 1.0, zero) + select(value <= high, 1.0, zero)
        lowest, highest = vmin(value, lowest), vmax(value, highest)
        total, squares = total + deviation, fma(deviation, deviation, squares)
        cubes = fma(deviation * deviation, deviation, cubes)
    for number, result in enumerate((lowest, highest, present, halves, total, squares, cubes)):
        store(lanes, number * _LANES, result)
    for lane in range(1, _LANES):
        lanes[0, 0] = min(lanes[0, 0], lanes[0, lane])
        lanes[1, 0] = max(lanes[1, 0], lanes[1, lane])
        for number in range(2, 7):
            lanes[number, 0] += lanes[number, lane]


@kernel
def _describe(
    values: Floats,
    estimates: Floats,
    roundings: Floats,
    pilot: Floats,
    lanes: Floats,
    descriptions: Floats,
) -> None:
    for number in range(len(values)):
        row, estimate = values[number], estimates[number]
        size = sort_finite(row, 0, 1, min(len(row), BULK_PILOT), pilot)
        middle = pilot[0, size // 2] if size else estimate if math.isfinite(estimate) else 0.0
        width = pilot[0, size - 1 - size // 10] - pilot[0, size // 10] if size else 0.0
        width = width if math.isfinite(width) else 0.0
        tie = (MIN_TIE + roundings[number]) * width / 2 + 4 * EPS * abs(estimate)
        unit = span = 1.0
        while True:
            _sums(row, middle, 1 / unit, estimate - tie, estimate + tie, lanes)
            span = lanes[1, 0] - lanes[0, 0]
            if unit != 1 or not (1e-308 < span < math.inf and max(span, 1 / span) > MAX_SPAN):
                break
            unit = span
        count, shift, squares = lanes[2, 0], lanes[4, 0] / lanes[2, 0], lanes[5, 0]
        cubes = lanes[6, 0] - shift * (3 * squares - 2 * count * shift * shift)
        std = math.sqrt((squares - count * shift * shift) / (count - 1))
        description = Description(
            present=count,
            missing=len(row) - count,
            lowest=lanes[0, 0],
            highest=lanes[1, 0],
            estimate=estimate,
            bias=middle - estimate + unit * shift,
            std=span if span == math.inf else unit * std,
            cubes=cubes / (std * std * std) if std > 0 else std,
            below=lanes[3, 0] / 2,
            middle=middle,
            width=width,
        )
        for field in range(DESCRIPTION_SIZE):
            descriptions[number, field] = description[field]


@inline
def _assign_bins(row: Any, middle: float, width: float, bins: Any) -> None:
    """Equal bins across the bulk, and a last one for NaN. A poor span costs time only."""
    start, scale = middle - BINNED_WIDTHS * width / 2, _BINS / (BINNED_WIDTHS * width)
    scale = scale if math.isfinite(scale) else 0.0
    for i in range(len(row)):
        position = (row[i] - start) * scale
        position = position if position > 0 else 0.0
        position = position if position < _BINS - 2 and row[i] < math.inf else _BINS - 2.0
        bins[i] = np.int32(position if row[i] == row[i] else _BINS - 1.0)


@inline
def _position(level: float, count: float) -> tuple[int, float]:
    """A quantile's rank, and its share of the way to the next."""
    exact = min(level if level > 0 else 0.0, 1.0) * max(count - 1, 0.0)
    return int(exact), exact - int(exact)


@inline
def _bin_of(rank: int, starts: Any) -> int:
    """The last bin that starts at or before the rank."""
    number, step = 0, _BINS // 2
    while step:
        number += step * (starts[number + step] <= rank)
        step >>= 1
    return number


@kernel
def _quantiles(
    values: Floats, descriptions: Floats, levels: Floats, bins: Any, tables: Any, results: Floats
) -> None:
    """A counting sort of only the bins that hold a wanted rank, and then a selection in each."""
    values, bins, tables = borrowed((values, bins, tables))
    starts, sizes, cursors, (kinds, _, ends) = tables[0], tables[1], tables[2], levels.shape
    size = values.shape[1]
    for number in range(len(values)):
        row, count = values[number], descriptions[number, _PRESENT]
        middle, width = descriptions[number, _MIDDLE], descriptions[number, _WIDTH]
        for i in range(_BINS):
            sizes[i], cursors[i] = 0, -1
        for first in range(0, size, len(bins)):
            piece = row[first : first + len(bins)]
            _assign_bins(piece, middle, width, bins)
            for i in range(len(piece)):
                sizes[bins[i]] += 1
        starts[0] = total = wanted_total = 0
        for i in range(_BINS):
            total += sizes[i]
            starts[i + 1] = total
        for which in range(kinds * ends):
            rank, weight = _position(levels[which // ends, number, which % ends], count)
            for wanted in range(rank, rank + 1 + (weight > 0)):
                its_bin = _bin_of(wanted, starts)
                if cursors[its_bin] < 0:
                    cursors[its_bin], wanted_total = wanted_total, wanted_total + sizes[its_bin]
        binned = np.empty(wanted_total)
        for first in range(0, size, len(bins)):
            piece = row[first : first + len(bins)]
            if size > len(bins):
                _assign_bins(piece, middle, width, bins)
            for i in range(len(piece)):
                cursor = cursors[bins[i]]
                if cursor >= 0:
                    binned[cursor], cursors[bins[i]] = piece[i], cursor + 1
        for which in range(kinds * ends):
            rank, weight = _position(levels[which // ends, number, which % ends], count)
            quantile = math.nan
            for wanted in range(rank, rank + (count > 0) + (weight > 0)):
                its_bin = _bin_of(wanted, starts)
                stop = cursors[its_bin]
                start = stop - sizes[its_bin]
                value = select_rank(binned, start, stop, start + wanted - starts[its_bin])
                if wanted == rank:
                    quantile = value
                elif math.isfinite(quantile):
                    quantile += weight * (value - quantile)
            results[which // ends, number, which % ends] = quantile


@inline
def _tie_width(observed: float, distances: Any, rounding: float, min_tie: float) -> float:
    size, largest, squares = len(distances), 0.0, 0.0
    for i in range(size):
        distances[i] = distance = distances[i] if math.isfinite(distances[i]) else 0.0
        largest, squares = max(largest, distance), squares + distance * distance
    # The median fails where most replicates are ties, and the maximum where some are enormous.
    scale = max(select_rank(distances, 0, size, size // 2), min(largest, 1.0))
    spread = min(math.sqrt(squares / size), scale)
    width = 100 * EPS * abs(observed) + min_tie * scale + rounding * spread
    return width if math.isfinite(width) else 0.0


@kernel
def _count_tails(
    values: Floats,
    is_absolute: bool,
    centre: float,
    is_first: bool,
    min_tie: float,
    distances: Floats,
    tallies: Floats,
) -> None:
    for number in range(len(values)):
        row, tally = values[number], tallies[number]
        observed, rounding, tie = tally[0], tally[1], tally[2]
        observed = abs(observed - centre) if is_absolute else observed
        if is_first:
            for i in range(len(distances)):
                distances[i] = abs((abs(row[i] - centre) if is_absolute else row[i]) - observed)
            tally[2] = tie = _tie_width(observed, distances, rounding, min_tie)
        at_most = at_least = missing = 0
        for i in range(len(row)):
            value = abs(row[i] - centre) if is_absolute else row[i]
            at_most += value <= observed + tie
            at_least += value >= observed - tie
            missing += value != value
        tally[3], tally[4], tally[5] = tally[3] + at_most, tally[4] + at_least, tally[5] + missing
