"""Makes a `Sample` on the CPU. The twin of kernels/kalman/arima/prepare.cu."""

import math
from typing import Any

from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import unroll_sparingly
from gpustat.kalman._kernels import statuses
from gpustat.kalman._kernels.arima import sample as layout
from gpustat.kalman._kernels.arima.sample import Sample


@kernel
def prepare(y: Any, x: Any, forms: Any, period: int, sample: Sample) -> None:
    """`forms` has d, D and whether there is a mean, for each row or for all."""
    unroll_sparingly()
    (rows, capacity, width), steps, regressors = sample.table.shape, y.shape[1], x.shape[2]
    for row in range(rows):
        series, form = row % len(y), pointer(forms, 3 * (row % len(forms)))
        values, facts = pointer(y, series * steps), pointer(sample.facts, row * layout.FACTS)
        table, lags = pointer(sample.table, row * capacity * width), form[0] + form[1] * period
        first, count = _survey(values, steps, lags, pointer(sample.gaps, row * steps), facts)
        values, dummies = pointer(values, first), int(facts[layout.DUMMIES])
        columns = 1 + dummies + form[2] + regressors
        facts[layout.COLUMNS] = columns
        facts[layout.DIFFERENCES], facts[layout.SEASONAL_DIFFERENCES] = form[0], form[1]
        for i in range(capacity * width):
            table[i] = 0.0
        if facts[layout.STATUS] or columns > capacity:
            continue

        inputs, gap = pointer(x, (series % len(x) * x.shape[1] + first) * regressors), 0
        for c in range(columns):
            column, regressor = pointer(table, c * width), c - (columns - regressors)
            if c == 0:
                _carry(column, values, 1, values, count)
            elif c <= dummies:
                gap += 1
                while not math.isnan(values[gap]):
                    gap += 1
                column[gap] = 1.0
            elif regressor >= 0:
                _carry(column, pointer(inputs, regressor), regressors, values, count)
            else:
                _drift(column, count, form, period)
                _carry(column, column, 1, values, count)
            rounding = statuses.ROUNDING**2 * _dot(column, column, count) if regressor >= 0 else 0
            _difference(column, count, form, period)
            if rounding and _dot(column, column, count) <= rounding:
                facts[layout.STATUS] = statuses.COLLINEAR
            if c > dummies:
                column[width - columns + c] = 1.0
        _orthogonalize(table, columns, width, count - lags, facts)


@inline
def _survey(values: Any, steps: int, lags: int, gaps: Any, facts: Any) -> tuple[int, int]:
    """Fill in what follows from y alone. Returns the start and the length of what is observed."""
    first, stop, observed, largest = 0, 0, 0, 0.0
    for t in range(steps):
        gaps[t] = 0
        if not math.isnan(values[t]):
            first, stop = first if observed else t, t + 1
            observed, largest = observed + 1, max(largest, abs(values[t]))
    for fact in range(layout.FACTS):
        facts[fact] = 0.0
    facts[layout.INFORMATIVE] = max(observed - lags, 0)
    facts[layout.RESOLUTION] = (statuses.ROUNDING * largest) ** 2
    if largest == math.inf or observed <= lags:
        facts[layout.STATUS] = statuses.NOT_FINITE if largest == math.inf else statuses.TOO_SHORT
        return 0, 0
    facts[layout.LENGTH] = stop - first - lags
    for t in range(stop - first if observed < stop - first else 0):
        if math.isnan(values[first + t]):
            if t < lags:
                facts[layout.DUMMIES] += 1
            else:
                facts[layout.HAS_GAPS] = gaps[t - lags] = 1
    return first, stop - first


@inline
def _carry(column: Any, source: Any, stride: int, values: Any, count: int) -> None:
    latest = 0.0
    for t in range(count):
        column[t] = latest = latest if math.isnan(values[t]) else source[t * stride]


@inline
def _drift(column: Any, count: int, form: Any, period: int) -> None:
    """The series whose differences are all 1."""
    for t in range(count):
        column[t] = 1.0
    for done in range(form[0] + form[1]):
        lag = 1 if done < form[0] else period
        for t in range(lag, count):
            column[t] += column[t - lag]


@inline
def _difference(column: Any, count: int, form: Any, period: int) -> None:
    for done in range(form[0] + form[1]):
        lag = 1 if done < form[0] else period
        for t in range(count - lag):
            column[t] = column[t + lag] - column[t]
        for t in range(count - lag, count):
            column[t] = 0.0
        count -= lag


@inline
def _orthogonalize(table: Any, columns: int, width: int, length: int, facts: Any) -> None:
    """Modified Gram-Schmidt, which takes y last."""
    for c in range(1, columns + 1 if columns > 1 else 0):
        column = pointer(table, c % columns * width)
        before = _dot(column, column, length)
        for earlier in range(1, c):
            axis = pointer(table, earlier * width)
            weight = _dot(axis, column, length)
            for t in range(width):
                column[t] -= weight * axis[t]
        if c < columns:
            squares = _dot(column, column, length)
            if not squares > layout.MIN_NORM**2 * before:
                facts[layout.STATUS] = statuses.COLLINEAR
                return
            if c <= facts[layout.DUMMIES]:
                facts[layout.LOG_NORMS] += math.log(squares)
            for t in range(width):
                column[t] /= math.sqrt(squares)


@inline
def _dot(first: Any, second: Any, length: int) -> float:
    total = 0.0
    for t in range(length):
        total += first[t] * second[t]
    return total
