"""The steps of the Gaussian filters on the CPU, a series to a lane. gaussian/steps.cuh is the twin.

Only the lower triangle of a covariance is kept.
"""

from typing import Any, NamedTuple

from gpustat._backend.jit import inline
from gpustat._backend.simd import add_scaled, assign, carve, fma, part, select, sqrt
from gpustat._backend.trace import evaluate
from gpustat.kalman._kernels.cpu.arrays import load_matrix, load_row
from gpustat.kalman._kernels.gaussian.model import ZERO_PIVOT, ZERO_VARIANCE


class Work(NamedTuple):
    """The state, with a row of `root` for each direction, and the model's numbers."""

    mean: Any
    cov: Any
    root: Any
    named: Any
    obs_cov: Any
    zero: Any


class Image(NamedTuple):
    """The moments of a function of the state. `cross` has a row for each of its outputs."""

    mean: Any
    cov: Any
    cross: Any
    slope: Any
    curvature: Any
    shift: Any


@inline
def new_image(arena: Any, zero: Any, size: Any, states: Any) -> Image:
    cov, cross = carve(arena, zero, size, size), carve(arena, zero, size, states)
    slope, curvature = carve(arena, zero, size), carve(arena, zero, size)
    return Image(carve(arena, zero, size), cov, cross, slope, curvature, carve(arena, zero, size))


@inline
def load_model(work: Any, series: Any, rows: Any) -> None:
    """The noise's directions are its axes."""
    real = series.mean.dtype
    load_row(part(work.named, 0, series.params.shape[3]), series.params, rows, 0, 0, real)
    load_row(work.mean, series.mean, rows, 0, 0, real)
    load_matrix(work.cov, series.cov, rows, 0, real)
    load_matrix(work.obs_cov, series.obs_cov, rows, 0, real)
    for j in range(len(work.root)):
        assign(work.root[j], 0)
        work.root[j, j] = work.zero + 1.0


@inline
def load_inputs(work: Any, series: Any, rows: Any, t: int) -> None:
    inputs = part(work.named, series.params.shape[3], len(work.named))
    load_row(inputs, series.inputs, rows, t, 0, series.inputs.dtype)


@inline
def factor(root: Any, cov: Any) -> None:
    """Row j of `root` becomes column j of Cholesky's factor, or zero if `cov` is singular there."""
    for j in range(len(cov)):
        for i in range(j, len(cov)):
            entry = cov[i, j]
            for k in range(j):
                entry = fma(-root[k, i], root[k, j], entry)
            root[j, i] = entry
        scale = select(root[j, j] <= ZERO_PIVOT * cov[j, j], 0.0, 1.0 / sqrt(root[j, j]))
        for i in range(j, len(cov)):
            root[j, i] *= scale


@inline
def add_outer(cov: Any, weight: Any, vector: Any) -> None:
    for i in range(len(cov)):
        scaled = vector[i] * weight
        for j in range(i + 1):
            cov[i, j] = fma(scaled, vector[j], cov[i, j])


@inline
def transform(text: Any, weights: Any, directions: Any, work: Any, time: Any, image: Any) -> None:
    """The moments of a program's function, as the module `model` explains."""
    mean, cov, cross, slope, curvature, shift = image
    factor(work.root, work.cov)
    assign(shift, 0)
    for i in range(len(mean)):
        assign(cov[i], 0)
        assign(cross[i], 0)
    for j in range(directions):
        evaluate(text, work.mean, work.root[j], time, work.named, mean, slope, curvature)
        add_outer(cov, 1.0, slope)
        if weights[0]:
            add_outer(cov, weights[0], curvature)
        for i in range(len(mean)):
            shift[i] += curvature[i]
            if j < len(work.mean):
                add_scaled(cross[i], slope[i], work.root[j])
    add_outer(cov, weights[1], shift)
    for i in range(len(mean)):
        mean[i] += shift[i]


@inline
def add_errors(seen: Any, obs_cov: Any) -> None:
    """`slope` then keeps the variances, against which rounding is judged."""
    for i in range(len(obs_cov)):
        for j in range(i + 1):
            seen.cov[i, j] += obs_cov[i, j]
        seen.slope[i] = seen.cov[i, i]


@inline
def update(work: Any, seen: Any, k: int, value: Any, present: Any) -> Any:
    """Condition the state and the later variables on variable k. For `likelihood.add`."""
    error, variance = select(present, value - seen.mean[k], 0.0), seen.cov[k, k]
    usable = present & (variance > ZERO_PIVOT * seen.slope[k])
    inverse, cross = select(usable, 1.0 / variance, 0.0), seen.cross[k]
    for i in range(len(cross)):  # A variable that is missing may have no finite prediction.
        cross[i] = select(usable, cross[i], 0.0)
    add_scaled(work.mean, error * inverse, cross)
    add_outer(work.cov, -inverse, cross)
    for i in range(len(cross)):
        is_settled = work.cov[i, i] <= ZERO_VARIANCE * (cross[i] * inverse * cross[i])
        work.cov[i, i] = select(is_settled, 0.0, work.cov[i, i])
    for i in range(k + 1, len(seen.mean)):
        seen.cov[i, k] = select(usable, seen.cov[i, k], 0.0)
        gain = seen.cov[i, k] * inverse
        seen.mean[i] = fma(gain, error, seen.mean[i])
        add_scaled(seen.cross[i], -gain, cross)
        for j in range(k + 1, i + 1):
            seen.cov[i, j] = fma(-gain, seen.cov[j, k], seen.cov[i, j])
    return error, variance, inverse, present, usable


@inline
def move_to(work: Any, moved: Any) -> None:
    assign(work.mean, moved.mean)
    for i in range(len(work.cov)):
        for j in range(i + 1):
            work.cov[i, j] = moved.cov[i, j]


@inline
def condition_on_next(work: Any, moved: Any, has_next: Any) -> None:
    """Make the state mean + cross' (next state) + N(0, cov), for Rauch, Tung and Striebel's pass.

    Lanes without a next state keep their moments, and get a gain of zero.
    """
    root, gains, inverses, size = work.root, moved.cross, moved.shift, len(work.mean)
    factor(root, moved.cov)
    for i in range(size):
        is_used = has_next & (root[i, i] != 0.0)
        inverses[i] = select(is_used, 1.0 / root[i, i], 0.0)
        for k in range(i):
            add_scaled(gains[i], -root[k, i], gains[k])
        for j in range(size):
            gains[i, j] = select(is_used, gains[i, j] * inverses[i], 0.0)
        add_outer(work.cov, -1.0, gains[i])
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            add_scaled(gains[i], select(has_next, -root[i, k], 0.0), gains[k])
        for j in range(size):
            gains[i, j] *= inverses[i]
        add_scaled(work.mean, select(has_next, -moved.mean[i], 0.0), gains[i])


@inline
def smooth(work: Any, later: Any) -> None:
    """Average what `condition_on_next` left over the next state's smoothed moments."""
    gains, product = later.cross, later.slope
    for i in range(len(gains)):
        add_scaled(work.mean, later.mean[i], gains[i])
        assign(product, 0)
        for k in range(len(gains)):
            add_scaled(product, later.cov[max(i, k), min(i, k)], gains[k])
        for j in range(len(gains)):
            for k in range(j + 1):
                work.cov[j, k] = fma(gains[i, j], product[k], work.cov[j, k])
