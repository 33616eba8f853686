"""The smoother's backward pass on the CPU, over the tape that the filter has just left.

Given the start d, the smoothed state is the filtered one plus cov (r - R d), with variance
cov - cov N cov (de Jong 1989). Here r is the `score` of the later data, and R and N are its
`loadings` and `information`. No matrix is inverted, so any may be singular.

In square-root form the same recursions run on the standardised state, with the filter's orthogonal
transformations in place of T. `information` is then a square root of that state's variance.
"""

from typing import Any, NamedTuple

from gpustat._backend.jit import inline
from gpustat._backend.simd import (
    add_scaled,
    any_lane,
    assign,
    carve,
    inner,
    is_set,
    part,
    pop,
    pop_symmetric,
    quadratic,
    select,
    stack,
    transpose,
    vabs,
    vmax,
)
from gpustat.kalman._kernels.cpu import algebra, diffuse
from gpustat.kalman._kernels.cpu.arrays import (
    load_matrix,
    load_row,
    store_matrix,
    store_row,
    write_moments,
)
from gpustat.kalman._kernels.system import Moments

_MAX_DENSE_STATES = 4  # Up to this size, a test for zeros costs more than it saves.


class Backward(NamedTuple):
    """What the kernel needs to smooth, apart from the filter's inputs.

    Attributes:
        tape: Memory for the records of one group of lanes.
        cumulants: The score, information and loadings at the end of this segment, and the start's
            final equations. The pass replaces them by those at its start. They have no rows if the
            segment is the whole series.
        successors: As in `Structure`, or None if there are none.
    """

    tape: Any
    cumulants: Moments
    error_decay: float
    successors: Any


class _Cumulants(NamedTuple):
    """The backward recursion's r, N and R, which sum up the later observations."""

    score: Any
    information: Any
    loadings: Any


@inline
def smooth_lanes(
    pattern: Any,
    backward: Any,
    inputs: Any,
    series: Any,
    m: int,
    p: int,
    q: int,
    top: int,
    stacks: Any,
    root: Any,
    start: Any,
    out: Any,
    arena: Any,
    stop: Any,
    real: Any,
) -> Any:
    """Fill `out`, and return the largest cov[i, i] N[i, i], a measure of the digits that cancel.

    `pattern` is that of T'. The filter's `stacks` are used again.
    """
    (state, smoothed, zero), tape, arena_top = stacks, backward.tape, arena[0]
    (mean, cov, peak, _, _, scratch), transitions = state, inputs.system.transition
    steps, has_variances = out.mean.shape[1], out.var.shape[2] > 0
    full = out.var.shape[2] > out.mean.shape[2]
    cumulants = _Cumulants(
        carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m, q)
    )
    transposed, design = carve(arena, zero, m, m), carve(arena, zero, m)
    _load_cumulants(cumulants, backward, series, root, start, zero, real)
    assign(peak, 0)
    cancellation = zero

    for t in range(steps - 1, -1, -1):
        if is_set(stop):
            break
        if root is None:
            if t == steps - 1 or transitions.shape[1] > 1:
                load_matrix(transpose(transposed), transitions, series, t, real)
            if has_variances:
                algebra.transform_both_sides(pattern, transposed, cumulants.information, scratch)
        else:
            top = _rotate_back(tape, top, root, transposed, cumulants.information, has_variances)
        algebra.transform(pattern, transposed, cumulants.score, scratch)
        if start is not None:
            algebra.transform_columns(pattern, transposed, cumulants.loadings, scratch)
            top = pop(tape, top, start[0])
        top = pop_symmetric(tape, top, cov) if root is None else pop(tape, top, cov)
        top = pop(tape, top, mean)

        for i in range(m):
            if full or t == steps - 1 or not _copy_successor(backward.successors, smoothed, i):
                _smooth_state(i, state, cumulants, smoothed, root, start, has_variances, full)
        write_moments(out, series, t, smoothed[0], smoothed[1])
        if root is None and has_variances:
            for i in range(m):
                peak[i] = vmax(cumulants.information[i, i], peak[i])
                cancellation = vmax(peak[i] * cov[i, i], cancellation)
        for _ in range(p):
            top = _add_observation(
                tape,
                top,
                design,
                state,
                cumulants,
                root,
                start,
                has_variances,
                backward.error_decay,
            )

    if len(backward.cumulants.mean):
        all_lanes = zero == 0.0
        store_row(all_lanes, backward.cumulants.mean, series, 0, cumulants.score)
        store_matrix(all_lanes, backward.cumulants.cov, series, cumulants.information)
        store_matrix(all_lanes, backward.cumulants.loadings, series, cumulants.loadings)
    arena[0] = arena_top
    return cancellation


@inline
def _load_cumulants(
    cumulants: Any, backward: Any, series: Any, root: Any, start: Any, zero: Any, real: Any
) -> None:
    """After the last step, the filter's stacks still hold the start's final equations."""
    if len(backward.cumulants.mean):
        load_row(cumulants.score, backward.cumulants.mean, series, 0, 0, real)
        load_matrix(cumulants.information, backward.cumulants.cov, series, 0, real)
        if start is not None:
            load_matrix(cumulants.loadings, backward.cumulants.loadings, series, 0, real)
            load_matrix(start[1], backward.cumulants.equations, series, 0, real)
        return
    assign(cumulants.score, 0)
    for i in range(len(cumulants.score)):
        assign(cumulants.information[i], 0)
        assign(cumulants.loadings[i], 0)
        if root is not None:
            cumulants.information[i, i] = zero + 1.0


@inline
def _rotate_back(
    tape: Any, top: int, root: Any, transposed: Any, information: Any, has_variances: bool
) -> int:
    """The tape holds [W, E]. The standardised state is W times the next, plus E times noise."""
    m = len(transposed)
    wide, rotation = part(root.wide, 0, m), part(root.wide, m, 2 * m)
    top = pop(tape, top, rotation)
    for i in range(m):
        assign(transposed[i], rotation[i])
    if has_variances:
        for i in range(m):
            algebra.combine(part(wide[i], 0, m), rotation[i], information)
            assign(part(wide[i], m, 2 * m), part(rotation[i], m, 2 * m))
        algebra.triangularise(wide, m)
        for i in range(m):
            assign(information[i], wide[i])
    return top


@inline
def _copy_successor(successors: Any, smoothed: Any, i: int) -> bool:
    """Copy state i's smoothed moments from those of its lag one step later, if it has a lag."""
    j = 0 if successors is None else successors[i]
    if j > i:
        smoothed[0][i], smoothed[1][i, i] = smoothed[0][j], smoothed[1][j, j]
    return j > i


@inline
def _smooth_state(
    i: int,
    state: Any,
    cumulants: Any,
    smoothed: Any,
    root: Any,
    start: Any,
    has_variances: bool,
    full: bool,
) -> None:
    """State i's mean and variance, and if `full` its covariances with the earlier states."""
    (mean, cov, _, work, _, scratch), (smoothed_mean, smoothed_cov, _) = state, smoothed
    smoothed_mean[i] = mean[i] + inner(cov[i], cumulants.score)
    if root is None:
        if has_variances:
            smoothed_cov[i, i] = cov[i, i] - quadratic(cumulants.information, cov[i])
        if full:
            algebra.combine(work, cov[i], cumulants.information)
            for j in range(i):
                smoothed_cov[i, j] = cov[i, j] - inner(work, cov[j])
    elif has_variances:
        algebra.combine(scratch[i], cov[i], cumulants.information)
        for j in range(0 if full else i, i + 1):
            smoothed_cov[i, j] = inner(scratch[i], scratch[j])
    if start is not None and len(start[1]):
        loadings, explained = start[0][i], start[2]
        algebra.combine(explained, cov[i], cumulants.loadings)
        for j in range(len(loadings)):
            loadings[j] = diffuse.significant(loadings[j] - explained[j], vabs(loadings[j]))
        diffuse.marginalise_row(start, smoothed_mean, smoothed_cov, smoothed, full, i)


@inline
def _add_observation(
    tape: Any,
    top: int,
    design: Any,
    state: Any,
    cumulants: Any,
    root: Any,
    start: Any,
    has_variances: bool,
    error_decay: float,
) -> int:
    """Take the next observation off the tape, and add it to the cumulants."""
    (score, information, loadings), (_, _, peak, work, gains, _) = cumulants, state
    if start is not None:
        top = pop(tape, top, start[2])
    scalars = stack(peak[0], 2)
    top = pop(tape, pop(tape, pop(tape, top, scalars), gains), design)
    error, inverse = scalars[0], scalars[1]
    add_scaled(score, error * inverse - inner(gains, score), design)
    if start is not None:
        _step_back(loadings, start[2], inverse, design, gains, start[3])
    if has_variances:
        # N <- L' N L + z z' / F a side at a time, as expanding it loses digits.
        _step_back(information, design, inverse * 0.0, design, gains, work)
        if root is None:
            _step_back(transpose(information), design, inverse, design, gains, work)
            for i in range(len(peak)):
                peak[i] = select(inverse > 0.0, peak[i] * error_decay, peak[i])
    return top


@inline
def _step_back(
    columns: Any, sources: Any, inverse: Any, design: Any, gains: Any, work: Any
) -> None:
    """columns += design (sources inverse - gains' columns). Most of a design is often 0."""
    for j in range(len(work)):
        work[j] = sources[j] * inverse - inner(gains, transpose(columns)[j])
    for i in range(len(columns)):
        if len(columns) <= _MAX_DENSE_STATES or any_lane(design[i] != 0.0):
            add_scaled(columns[i], design[i], work)
