"""Many fits on the CPU, a trial point to a lane. kernels/mixed/many.cu is its twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend import simd
from gpustat._backend.arrays import Floats
from gpustat._backend.elementary import log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain, pointer
from gpustat._backend.simd import fma, load, select, splat, store
from gpustat._core import optimize
from gpustat._core.optimize import Plan, Search
from gpustat._core.optimize.state import FIGURES
from gpustat.mixed._kernels.many import tables as at
from gpustat.mixed._kernels.many.tables import Elimination, Regressors, Responses, Sizes
from gpustat.mixed._kernels.slots import LANES, add_product, clear, get, put


def reduce_responses(y: Floats, design: Regressors, freedom: int, out: Responses) -> None:
    _reduce(y, design, freedom, out)


def fit_responses(
    plan: Plan, search: Search, sizes: Sizes, steps: Elimination, responses: Responses, table: Any
) -> None:
    memory = simd.aligned(sizes.memory * LANES, np.float64)
    _search(search.arguments, sizes, steps, responses, memory)
    _report(search.optima.table, sizes, steps, responses, memory, table)


@kernel
def _reduce(y: Floats, design: Regressors, freedom: int, out: Responses) -> None:
    rank, records = design.basis.shape
    residuals = np.empty(records)
    for response in range(len(y)):
        for record in range(records):
            residuals[record] = y[response, record]
        out.least_squares[response] = 0
        for i in range(rank):
            coefficient = 0.0
            for record in range(records):
                coefficient += y[response, record] * design.onto_basis[record, i]
            for record in range(records):
                residuals[record] -= coefficient * design.basis[i, record]
            for j in range(rank):
                out.least_squares[response, j] += coefficient * design.estimator[i, j]
        squares = total = 0.0
        for record, weight in enumerate(design.weights):
            squares += weight * residuals[record] ** 2
            total += weight * y[response, record] ** 2
        scale = math.sqrt(squares / freedom) if squares > at.ROUNDING * total else 0.0
        out.scales[response] = scale = scale if total < math.inf else math.nan
        out.kinds[response] = 0 if scale > 0 else -1
        for column in range(len(design.starts) - 1):
            product = 0.0
            for entry in range(design.starts[column], design.starts[column + 1]):
                product += design.values[entry] * residuals[design.records[entry]]
            out.products[response, column] = product / scale


@kernel
def _search(
    search: Any, sizes: Sizes, steps: Elimination, responses: Responses, memory: Any
) -> None:
    keep_loops_plain()
    points, stride = search.points, search.points.shape[1]
    count = optimize.advance(search)
    while count:
        for first in range(0, count, LANES):
            rows = load(search.problems, first, LANES)
            value, _ = _likelihood(points, first, stride, sizes, steps, responses, rows, memory)
            is_check = load(search.purposes, first, LANES) == optimize.CHECK
            store(search.values, first, select(is_check, 0.0, value))
        count = optimize.advance(search)


@kernel
def _report(
    optima: Floats, sizes: Sizes, steps: Elimination, responses: Responses, memory: Any, table: Any
) -> None:
    keep_loops_plain()
    width, p = optima.shape[1] - FIGURES - 2, sizes.fixed
    points, rows = np.empty((width, LANES)), np.empty(LANES, np.int64)
    figures = np.empty((2, LANES))
    for first in range(0, len(table), LANES):
        for lane in range(LANES):
            rows[lane] = response = min(first + lane, len(table) - 1)
            for i in range(width):
                points[i, lane] = optima[response, FIGURES + 2 + i]
        value, share = _likelihood(
            points, 0, LANES, sizes, steps, responses, load(rows, 0, LANES), memory
        )
        store(figures, 0, value)
        store(figures, LANES, share)
        for lane in range(min(LANES, len(table) - first)):
            row, scale = (
                pointer(table, (first + lane) * table.shape[1]),
                responses.scales[first + lane],
            )
            unusable = at.CONSTANT if scale == 0 else at.NOT_FINITE
            row[at.STATUS] = optima[first + lane, 0] if scale > 0 else unusable
            row[at.ITERATIONS], row[at.SHARE] = optima[first + lane, 2], figures[1, lane]
            row[at.LOGLIK] = figures[0, lane] - sizes.freedom * math.log(scale)
            row[at.VARIANCE] = variance = figures[1, lane] * scale * scale
            for i in range(sizes.factors):
                row[at.FIGURES + i] = memory[i * LANES + lane]
            fixed = pointer(row, at.FIGURES + sizes.factors)
            for i in range(p):
                beyond = -scale * memory[steps.remains[p, i] * LANES + lane]
                fixed[i] = responses.least_squares[first + lane, i] + beyond
                for j in range(p):
                    fixed[p + i * p + j] = -variance * memory[steps.remains[i, j] * LANES + lane]


@inline
def _likelihood(
    points: Floats,
    first: int,
    stride: int,
    sizes: Sizes,
    steps: Elimination,
    responses: Responses,
    rows: Any,
    memory: Floats,
) -> tuple[Any, Any]:
    """The log-likelihood at each lane's point, and the residual variance that goes with it.

    That variance is profiled out, unless others are held, or it may vanish and make F infinite.
    """
    zero, held, coordinate = splat(0.0, LANES), responses.held, first
    for i in range(sizes.factors + sizes.is_saturated):
        if held[i] == held[i]:
            put(memory, i, held[i] / simd.gather(responses.scales, 0, rows))
        else:
            put(memory, i, load(points, coordinate, LANES))
            coordinate += stride
    root = get(memory, sizes.factors)
    share = fma(root, root, 0.0 if held[sizes.factors] > 0 else at.MIN_SHARE)
    for i in range(sizes.factors):
        x = get(memory, i)
        # The cube brings ratios of variances up to 1e8 within a few strides.
        put(memory, i, x / simd.sqrt(share) if sizes.is_saturated else fma(x * x, x, x))
    put(memory, sizes.factors, zero + 1.0)
    clear(memory, sizes.factors + 1 + sizes.height, sizes.memory)
    log_determinant = _eliminate(sizes, steps, responses.products, rows * sizes.random, memory)
    squares = get(memory, steps.remains[sizes.fixed, sizes.fixed]) + float(sizes.freedom)
    share = share if sizes.is_saturated else squares / float(sizes.freedom)
    deviance = log_determinant + log(share) * float(sizes.freedom) + squares / share
    return select(squares > 0.0, deviance * -0.5, math.nan), share


@inline
def _eliminate(
    sizes: Sizes, steps: Elimination, products: Floats, offsets: Any, memory: Floats
) -> Any:
    """Returns the log determinant, which is NaN if a pivot is lost to rounding."""
    starts, slots, targets = (
        pointer(steps.starts, 0),
        pointer(steps.slots, 0),
        pointer(steps.targets, 0),
    )
    left, right = pointer(steps.left, 0), pointer(steps.right, 0)
    source_starts, coefficients = pointer(steps.source_starts, 0), pointer(steps.coefficients, 0)
    zero, top, update = splat(0.0, LANES), sizes.factors + 1, 0
    log_determinant, pivots = zero, zero + 1.0
    counted = sizes.random + sizes.is_restricted * sizes.fixed
    for column in range(sizes.random + sizes.fixed):
        start = starts[column]
        height = starts[column + 1] - start
        for i in range(height):
            value = get(memory, slots[start + i])
            put(memory, slots[start + i], zero)
            for source in range(source_starts[start + i], source_starts[start + i + 1]):
                if i < height - 1:
                    other = get(memory, right[source])
                else:
                    other = simd.gather(products, right[source], offsets)
                value = fma(get(memory, left[source]) * coefficients[source], other, value)
            put(memory, top + i, value)
        pivot = select(get(memory, top) > 0.0, get(memory, top), math.nan)
        if column < counted:
            pivots *= pivot
            if column % 8 == 7 or column == counted - 1:
                log_determinant += select(pivots < math.inf, log(pivots), math.nan)
                pivots = zero + 1.0
        inverse = -1.0 / pivot
        for i in range(1, height):
            multiple = get(memory, top + i) * inverse
            for j in range(i, height):
                add_product(memory, targets[update + j - i], multiple, get(memory, top + j))
            update += height - i
    return log_determinant
