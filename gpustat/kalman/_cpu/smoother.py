"""The smoother's backward pass on the CPU, over the tape that the filter left.

Given the start d, the smoothed state is the filtered one plus cov (r - R d), with variance
cov - cov N cov (de Jong 1989). Here r is the `pull` of later data, and R and N are its `loadings`
and `information`. No matrix is inverted, so any may be singular.

In square-root form the same recursions run on the standardised state, with the filter's orthogonal
transformations in place of T. `information` is then a square root of that state's variance.
"""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    add_scaled,
    assign,
    carve,
    constant_or,
    inner,
    iota,
    is_set,
    part,
    pop,
    pop_symmetric,
    quadratic,
    select,
    splat,
    stack,
    transpose,
    unroll_sparingly,
    vabs,
    vmax,
    vmin,
)
from gpustat.kalman._cpu import algebra, diffuse
from gpustat.kalman._cpu.arrays import (
    load_matrix,
    load_row,
    store_matrix,
    store_row,
    write,
    write_moments,
)
from gpustat.kalman._cpu.build import Build
from gpustat.kalman._system import Moments, Outputs


@inline
def _step_back(
    columns: Any, sources: Any, inverse: Any, design: Any, gains: Any, work: Any
) -> None:
    """columns += design (sources inverse - gains' columns)."""
    algebra.combine(work, gains, columns)
    add_scaled(work, -inverse, sources)
    for i in range(len(columns)):
        add_scaled(columns[i], -design[i], work)


@inline
def _retreat_root(root: Any, rotation: Any, wide: Any) -> None:
    """`rotation` is [W, E]: the earlier standardised state is W later + E unseen."""
    m = len(root)
    for i in range(m):
        algebra.combine(part(wide[i], 0, m), rotation[i], root)
        assign(part(wide[i], m, 2 * m), part(rotation[i], m, 2 * m))
    algebra.triangularise(wide, m)
    for i in range(m):
        assign(root[i], wide[i])


@inline
def _subtract_explained(result: Any, cov: Any, information: Any, work: Any, whole: bool) -> None:
    for i in range(len(cov)):
        if whole:
            algebra.combine(work, cov[i], information)
            for j in range(i):
                result[i, j] = cov[i, j] - inner(work, cov[j])
        result[i, i] = cov[i, i] - quadratic(information, cov[i])


@inline
def _smooth_loadings(loadings: Any, cov: Any, pull_loadings: Any, work: Any) -> None:
    for i in range(len(cov)):
        algebra.combine(work, cov[i], pull_loadings)
        for column in range(len(work)):
            old = loadings[i, column]
            loadings[i, column] = diffuse.significant(old - work[column], vabs(old))


@cache
def smoother_kernel(build: Build) -> Any:
    """`build.transition` is the pattern of T'."""
    lanes, real, _, square_root, *_ = build
    states, observed, unknowns, t_pattern, _ = build[-5:]
    equation_width = None if unknowns is None else unknowns + 2
    has_start = unknowns != 0 and real == np.float64

    @kernel
    def smooth_lanes(
        transitions: Any,
        row_length: int,
        fading: float,
        tape: Any,
        later: Moments,
        strains: Any,
        out: Outputs,
        room: Any,
        stop: Any,
    ) -> None:
        unroll_sparingly()
        count, steps, _ = out.mean.shape
        m, p = constant_or(states, later.cov.shape[3]), constant_or(observed, row_length)
        q = constant_or(unknowns, later.loadings.shape[3])
        wants_variances, whole = out.spread.shape[2] > 0, out.spread.shape[2] > out.mean.shape[2]
        zero = splat(real(0), lanes)
        mean, cov, spare = carve(room, zero, m), carve(room, zero, m, m), carve(room, zero, m, m)
        pull, information = carve(room, zero, m), carve(room, zero, m, m)
        design, gains, work = carve(room, zero, m), carve(room, zero, m), carve(room, zero, m)
        result, peak, scalars = carve(room, zero, m, m), carve(room, zero, m), stack(zero, 2)
        if square_root:
            back, wide = carve(room, zero, m, 2 * m), carve(room, zero, m, 2 * m)
        else:
            back = carve(room, zero, m, m)
        if has_start:
            loadings, pull_loadings = carve(room, zero, m, q), carve(room, zero, m, q)
            equations = carve(room, zero, q, constant_or(equation_width, q + 2))
            row, size = carve(room, zero, q), carve(room, zero, q)
            start, full_mean = (loadings, equations, row, size), carve(room, zero, m)
            marginal = full_mean, spare, carve(room, zero, m, q)

        for first in range(0, count, lanes):
            series = vmin(iota(lanes) + first, count - 1)
            top, strain = (first // lanes + 1) * tape.shape[1], zero
            load_row(pull, later.mean, series, 0, 0, real)
            load_matrix(information, later.cov, series, 0, real)
            assign(peak, 0)
            if has_start:
                load_matrix(pull_loadings, later.loadings, series, 0, real)
                load_matrix(equations, later.equations, series, 0, real)

            for t in range(steps - 1, -1, -1):
                if is_set(stop):
                    return
                if square_root:
                    top = pop(tape, top, back)
                    if wants_variances:
                        _retreat_root(information, back, wide)
                else:
                    if t == steps - 1 or transitions.shape[1] > 1:
                        load_matrix(transpose(back), transitions, series, t, real)
                    if wants_variances:
                        algebra.transform_both_sides(t_pattern, back, information, spare)
                algebra.transform(t_pattern, back, pull, spare)
                if has_start:
                    algebra.transform_columns(t_pattern, back, pull_loadings, spare)
                    top = pop(tape, top, loadings)

                top = pop(tape, top, cov) if square_root else pop_symmetric(tape, top, cov)
                top = pop(tape, top, mean)
                for i in range(m):
                    mean[i] += inner(cov[i], pull)
                if square_root and wants_variances:
                    for i in range(m):
                        algebra.combine(spare[i], cov[i], information)
                    algebra.square(result, spare, whole)
                if not square_root and wants_variances:
                    _subtract_explained(result, cov, information, work, whole)
                    for i in range(m):
                        peak[i] = vmax(information[i, i], peak[i])
                        strain = vmax(peak[i] * cov[i, i], strain)
                if has_start and q > 0:
                    _smooth_loadings(loadings, cov, pull_loadings, row)
                    diffuse.marginalise(start, mean, result, marginal, whole)
                    write_moments(out, series, t, full_mean, spare)
                else:
                    write_moments(out, series, t, mean, result)

                for _ in range(p):
                    if has_start:
                        top = pop(tape, top, row)
                    top = pop(tape, pop(tape, pop(tape, top, scalars), gains), design)
                    error, inverse = scalars[0], scalars[1]
                    add_scaled(pull, error * inverse - inner(gains, pull), design)
                    if has_start:
                        _step_back(pull_loadings, row, inverse, design, gains, size)
                    if wants_variances:
                        # N <- L' N L + z z' / F a side at a time, as expanding it loses digits.
                        _step_back(information, design, zero, design, gains, work)
                    if not square_root and wants_variances:
                        for i in range(m):
                            weight = design[i] * inverse - inner(information[i], gains)
                            add_scaled(information[i], weight, design)
                            peak[i] = select(inverse > 0.0, peak[i] * fading, peak[i])

            write(strains, 0, series, strain)
            every = zero == 0.0
            store_row(every, later.mean, series, 0, pull)
            store_matrix(every, later.cov, series, information)
            if has_start:
                store_matrix(every, later.loadings, series, pull_loadings)

    return smooth_lanes
