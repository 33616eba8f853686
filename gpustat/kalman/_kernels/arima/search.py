"""ARIMA's objective for the optimiser on the CPU. The twin of kernels/kalman/arima/search.cu.

The coordinates are the arcsines of the autoregressions' partial autocorrelations, and the moving
averages' coefficients. The regression and the variance have closed forms given those.

A report has the coefficients of each polynomial up to the largest order, then the regression's,
the variance, and the informative observations. A search among several kinds puts the kind, d and D
before the last.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.elementary import cos_and_sin, log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    BYTES,
    any_lane,
    carve,
    convert,
    fma,
    gather,
    iota,
    load,
    select,
    splat,
    store,
    unroll_sparingly,
    view,
    vmax,
)
from gpustat._core.optimize import CHECK, REPORT, STEP, advance
from gpustat.kalman._kernels import statuses
from gpustat.kalman._kernels.arima import filter as arma_filter
from gpustat.kalman._kernels.arima import polynomials
from gpustat.kalman._kernels.arima import sample as layout
from gpustat.kalman._kernels.arima.sample import BLOCKS, FACTS, Sample, Sizes

LANES = 2 * BYTES // 8  # Two registers, to hide the latency of a step's division.
_STEPS, _COLUMNS, _LAGS, _LARGEST = range(BLOCKS, BLOCKS + 4)
_ROUNDER = 1.5 * 2.0**52  # A sum with this has no fraction.


class _Lanes(NamedTuple):
    """Each lane's row of the sample and of the orders.

    `largest` has the four orders, and then the steps, columns and lags of differencing.
    """

    rows: Any
    kinds: Any
    largest: Any


def arena_bytes(sizes: Sizes, columns: int) -> int:
    length = max(sizes.states, sizes.gap_states) + 2
    return 8 * LANES * ((columns + 10) * length + (sizes.gap_states + 1) ** 2 + (columns + 1) ** 2)


@kernel
def search_lanes(search: Any, sample: Sample, orders: Any, sizes: Sizes, arena: Any) -> None:
    unroll_sparingly()
    zero, columns = splat(0.0, LANES), sample.table.shape[1]
    length = max(sizes.states, sizes.gap_states) + 2
    at = arma_filter.Stacks(
        carve(arena, zero, length),
        carve(arena, zero, length),
        carve(arena, zero, length),
        carve(arena, zero, length),
        carve(arena, zero, length),
        carve(arena, zero, sizes.gap_states + 1, sizes.gap_states + 1),
        carve(arena, zero, columns, length),
        carve(arena, zero, columns),
        carve(arena, zero, columns, columns),
    )
    factors = carve(arena, zero, BLOCKS, length)
    rows, kinds = np.empty(LANES, np.int64), np.empty(LANES, np.int64)
    lanes = _Lanes(rows, kinds, np.empty(_LARGEST, np.int64))
    roots, work = np.empty(2 * length, np.complex128), np.empty(length)

    count = advance(search)
    while count:
        for first in range(0, count, LANES):
            _read_requests(search, first, sample, orders, sizes, lanes, roots, work)
            _read_factors(search, first, orders, lanes, factors)
            has_gaps = _fact(sample, load(lanes.rows, 0, LANES), layout.HAS_GAPS) != 0.0
            # A lane takes the same recursions whatever its neighbours, and so rounds the same.
            for gaps in range(2):
                is_served = has_gaps if gaps else ~has_gaps
                if any_lane(is_served):
                    logs = _filter(sample, sizes, lanes, factors, at, gaps == 1)
                    _answer(
                        search, first, sample, orders, sizes, lanes, factors, at, logs, is_served
                    )
        count = advance(search)


@inline
def _fact(sample: Any, rows: Any, fact: Any) -> Any:
    return gather(sample.facts, fact, rows * FACTS)


@inline
def _read_requests(
    search: Any,
    first: int,
    sample: Any,
    orders: Any,
    sizes: Any,
    lanes: Any,
    roots: Any,
    work: Any,
) -> None:
    """A check is of white noise, and a step ends at moving averages that are invertible."""
    capacity, largest = len(search.values), pointer(lanes.largest, 0)
    for i in range(_LARGEST):
        largest[i] = 0
    for lane in range(LANES):
        problem, purpose = search.problems[first + lane], search.purposes[first + lane]
        kind = search.kinds[problem] if len(search.kinds) else 0
        order, point = pointer(orders, kind * (BLOCKS + 1)), pointer(search.points, first + lane)
        row = order[layout.VARIANT] * sizes.series + problem % sizes.series
        lanes.rows[lane], lanes.kinds[lane], facts = row, kind, pointer(sample.facts, row * FACTS)
        largest[_STEPS] = max(largest[_STEPS], int(facts[layout.LENGTH]))
        largest[_COLUMNS] = max(largest[_COLUMNS], int(facts[layout.COLUMNS]))
        lags = facts[layout.DIFFERENCES] + sizes.period * facts[layout.SEASONAL_DIFFERENCES]
        largest[_LAGS] = max(largest[_LAGS], int(lags))
        for block in range(BLOCKS):
            size = np.int64(order[block])
            largest[block] = max(largest[block], size)
            if purpose == CHECK:
                for j in range(size):
                    point[j * capacity] = 0.0
            elif purpose == STEP and block % 2:  # noqa: SIM102
                if not polynomials.has_roots_beyond(1.0, point, capacity, size, pointer(work, 0)):
                    halves = pointer(roots, 0), pointer(roots, size)
                    polynomials.make_invertible(point, capacity, size, halves[0], halves[1])
            point = pointer(point, size * capacity)


@inline
def _read_factors(search: Any, first: int, orders: Any, lanes: Any, factors: Any) -> None:
    """The autoregression, the moving average, and their seasonal counterparts."""
    capacity, kinds = len(search.values), load(lanes.kinds, 0, LANES)
    position = view(iota(LANES), np.int64)
    for block in range(BLOCKS):
        order, factor = gather(orders, block, kinds * (BLOCKS + 1)), factors[block]
        factor[0] = splat(1.0, LANES)
        for j in range(lanes.largest[block]):
            is_used = order > j
            value = gather(search.points, first, select(is_used, position, 0))
            position = select(is_used, position + capacity, position)
            if block % 2:
                factor[j + 1] = select(is_used, value, 0.0)
            else:
                turns = fma(value, 0.5 / math.pi, _ROUNDER) - _ROUNDER
                sine = cos_and_sin(fma(turns, -2 * math.pi, value))[1]
                factor[j + 1] = select(is_used, sine * -layout.MAX_PARTIAL, 0.0)
                polynomials.step_up(factor, j + 1)


@inline
def _filter(sample: Any, sizes: Any, lanes: Any, factors: Any, at: Any, has_gaps: bool) -> Any:
    largest, rows, zero = lanes.largest, load(lanes.rows, 0, LANES), splat(0.0, LANES)
    p, q = largest[0] + sizes.period * largest[2], largest[1] + sizes.period * largest[3]
    size = max(p + largest[_LAGS], q + 1) if has_gaps else max(p, q)
    for block in range(2):
        polynomial = at.ma if block else at.ar
        for i in range(size + 1):
            polynomial[i] = factors[block, i] if i <= largest[block] else zero
            at.gain[i] = zero
        factor, order = factors[block + 2], largest[block + 2]
        polynomials.multiply(polynomial, q if block else p, factor, order, max(sizes.period, 1))
    variance = polynomials.stationary_start(at.ar, p, at.ma, q, at.gain, at.change, at.integrated)
    variance = select(variance < layout.MAX_VARIANCE, variance, np.nan)

    if has_gaps:
        for i in range(size + 1):
            at.integrated[i] = at.ar[i]
        for seasonal in range(2):
            left = _fact(sample, rows, layout.DIFFERENCES + seasonal)
            while any_lane(left > 0.0):
                at.change[1], left = select(left > 0.0, zero - 1.0, 0.0), left - 1.0
                lag = sizes.period if seasonal else 1
                polynomials.multiply(at.integrated, size, at.change, np.int64(1), lag)
    shape = largest[_STEPS], largest[_COLUMNS], size, has_gaps
    return arma_filter.run(sample, rows, _fact(sample, rows, layout.LENGTH), at, shape, variance)


@inline
def _answer(
    search: Any,
    first: int,
    sample: Any,
    orders: Any,
    sizes: Any,
    lanes: Any,
    factors: Any,
    at: Any,
    logs: Any,
    is_served: Any,
) -> None:
    rows, columns, gram = load(lanes.rows, 0, LANES), lanes.largest[_COLUMNS], at.gram
    used, dummies = _fact(sample, rows, layout.COLUMNS), _fact(sample, rows, layout.DUMMIES)
    total, is_collinear = gram[0, 0], used < 0.0
    for c in range(1, columns):
        pivot = select(used > c, gram[c, c], 1.0)
        is_collinear |= ~(pivot > layout.MIN_PIVOT)
        if any_lane(dummies >= c):
            logs += select(dummies >= c, log(pivot), 0.0)
        _sweep(gram, columns, c, pivot, at.errors)

    informative = _fact(sample, rows, layout.INFORMATIVE)
    variance = gram[0, 0] / informative
    logs += _fact(sample, rows, layout.LOG_NORMS)
    value = -0.5 * fma(informative, log(variance) + (1 + math.log(2 * math.pi)), logs)
    value = select((variance > 0.0) & (variance < np.inf), value, np.nan)

    purposes = load(search.purposes, first, LANES)
    is_check = purposes == CHECK
    if any_lane(is_check | (purposes == REPORT)):
        resolution, status = _fact(sample, rows, layout.RESOLUTION), splat(0.0, LANES)
        is_exact = (variance <= resolution) | (gram[0, 0] <= total * layout.MIN_PIVOT)
        status = select(value == value, status, statuses.NO_START)
        status = select(is_exact, statuses.EXACT, status)
        status = select(is_collinear, statuses.COLLINEAR, status)
        known = _fact(sample, rows, layout.STATUS)
        status = select(known != 0.0, known, status)
        spare, kinds = informative - (used - dummies), load(lanes.kinds, 0, LANES)
        for block in range(BLOCKS):
            spare -= convert(gather(orders, block, kinds * (BLOCKS + 1)), np.float64)
        is_short = (spare <= 0.0) & (known != statuses.NOT_FINITE)
        status = select(is_short, statuses.TOO_SHORT, status)

        value = select(is_check, status, value)
        variance = select(is_check, vmax(resolution, statuses.MIN_VARIANCE), variance)
        blank = select(is_check & (status != statuses.EXACT), np.nan, status * 0.0)
        outcome = variance, informative, blank, is_served
        _report(search, first, sample, sizes, lanes, factors, at, outcome)
    store(search.values, first, select(is_served, value, load(search.values, first, LANES)))


@inline
def _sweep(gram: Any, columns: int, c: int, pivot: Any, column: Any) -> None:
    """Goodnight's (1979) operator on a lower triangle.

    Once the regressors are swept, the first column has the residual sum of squares and their
    coefficients, and the rest is minus the inverse of their products.
    """
    inverse = 1.0 / pivot
    for i in range(columns):
        column[i] = gram[max(i, c), min(i, c)]
    for i in range(columns):
        weight = -column[i] * inverse
        for j in range(i + 1):
            gram[i, j] = fma(weight, column[j], gram[i, j])
    for i in range(columns):
        gram[max(i, c), min(i, c)] = column[i] * inverse
    gram[c, c] = -inverse


@inline
def _report(
    search: Any,
    first: int,
    sample: Any,
    sizes: Any,
    lanes: Any,
    factors: Any,
    at: Any,
    outcome: Any,
) -> None:
    """`blank` is NaN in lanes that have no estimates, and 0 in the others."""
    variance, informative, blank, is_served = outcome
    (_, capacity, width), steps = sample.table.shape, sample.gaps.shape[1]
    rows, columns = load(lanes.rows, 0, LANES), lanes.largest[_COLUMNS]
    starts = rows * (capacity * width)
    target, position = (search.reports, first, is_served), 0
    for block, order in enumerate((sizes.p, sizes.q, sizes.seasonal_p, sizes.seasonal_q)):
        for j in range(1, order + 1):
            value = factors[block, j] if j <= lanes.largest[block] else blank
            _write(target, position, blank + value if block % 2 else blank - value, blank)
            position += 1
    weights = at.errors
    for t in range(steps, width):
        estimate, spread = blank - gather(sample.table, t, starts), blank
        for c in range(1, columns):
            weights[c] = gather(sample.table, c * width + t, starts)
            estimate = fma(weights[c], at.gram[c, 0], estimate)
            for other in range(1, c + 1):
                spread -= weights[c] * weights[other] * at.gram[c, other] * (1.0 + (other < c))
        _write(target, position, estimate, spread * variance)
        position += 1
    _write(target, position, blank + variance, 2.0 * variance * variance / informative)
    if len(search.kinds):
        _write(target, position + 1, convert(load(lanes.kinds, 0, LANES), np.float64), blank)
        for seasonal in range(2):
            differences = _fact(sample, rows, layout.DIFFERENCES + seasonal)
            _write(target, position + 2 + seasonal, differences, blank)
    _write(target, len(search.reports) // 2 - 1, informative, blank)


@inline
def _write(target: Any, position: int, estimate: Any, variance: Any) -> None:
    reports, first, is_served = target
    for half in range(2):
        offset = (position + half * (len(reports) // 2)) * reports.shape[1] + first
        value = variance if half else estimate
        store(reports, offset, select(is_served, value, load(reports, offset, LANES)))
