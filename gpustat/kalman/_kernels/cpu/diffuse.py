"""The exact diffuse start on the CPU, a series to a lane. kernels/kalman/diffuse.cuh is its twin.

The filter runs as if the unknown start d were 0, and carries the state's `loadings` on it (de Jong
1991). Each observation then says that row . d = error, with some variance. Those statements are
kept as unit triangular `equations` with independent errors, whose variances are their `doubt`: a QR
factorisation without square roots (Gentleman 1973). It holds variances, not weights, so that an
exact observation needs no special case.

`start` is the loadings, the equations, and two rows to work in.
"""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import (
    add_magnitude,
    add_scaled,
    any_lane,
    assign,
    fma,
    part,
    select,
    transpose,
    vabs,
    vmax,
)
from gpustat.kalman._kernels.system import EMPTY, NEGLIGIBLE, VANISHED, WELL_DETERMINED


@inline
def _doubts(equations: Any) -> Any:
    return transpose(equations)[len(equations) + 1]


@inline
def undetermined(equations: Any) -> Any:
    doubt = _doubts(equations)
    empty = doubt[0] == EMPTY
    for column in range(1, len(doubt)):
        empty |= doubt[column] == EMPTY
    return empty


@inline
def significant(value: Any, size: Any) -> Any:
    """`value`, or 0 if it is only the rounding error of terms whose magnitudes sum to `size`."""
    return select(vabs(value) > fma(size, NEGLIGIBLE, VANISHED), value, 0.0)


@inline
def observe(start: Any, design: Any, gains: Any) -> None:
    """Find an observation's row of loadings, and condition the state's loadings on it."""
    loadings, _, row, size = start
    assign(row, 0)
    assign(size, 0)
    for state in range(len(loadings)):
        add_scaled(row, design[state], loadings[state])
        add_magnitude(size, design[state], loadings[state])
    for column in range(len(row)):
        row[column] = significant(row[column], size[column])
    for state in range(len(loadings)):
        for column in range(len(row)):
            old = loadings[state, column]
            loadings[state, column] = significant(old - gains[state] * row[column], vabs(old))


@inline
def absorb(start: Any, present: Any, error: Any, variance: Any) -> Any:
    """Learn about the start from the observed row, whose error and variance assume that d = 0.

    Returns its true error and variance, and where it still has one. An observation that supplies
    an empty equation has none, and returns its factor of the determinant as the variance.
    """
    _, equations, row, size = start
    count, doubt, live = len(row), _doubts(equations), present
    for i in range(count):
        x = select(live, row[i], 0.0)
        supplies = (doubt[i] == EMPTY) & (x != 0.0)
        spread = vmax(doubt[i], 0.0) * x
        widened = select(supplies, x * x, fma(spread, x, variance))
        revises, scale = spread != 0.0, 1.0 / widened
        keep = select(revises, variance * scale, select(supplies, x * 0.0, 1.0))
        gain = select(supplies, x * scale, select(revises, spread * scale, 0.0))
        doubt[i] = select(supplies, variance * scale, doubt[i] * keep)
        for j in range(i + 1, count):
            explained = x * equations[i, j]
            equations[i, j] = fma(gain, row[j], keep * equations[i, j])
            size[j] += vabs(explained)
            row[j] = significant(row[j] - explained, size[j])
        explained = x * equations[i, count]
        equations[i, count] = fma(gain, error, keep * equations[i, count])
        error -= explained
        variance = widened
        live &= ~supplies
    return select(live, error, 0.0), variance, live


@inline
def _weigh(start: Any, weights: Any, mean: Any) -> Any:
    """Turn loadings on the start into `weights` on the equations' errors.

    Returns the mean with the start integrated out, which is NaN if that leaves it unknown.
    """
    _, equations, _, size = start
    count, doubt = len(weights), _doubts(equations)
    for i in range(count):
        weight = weights[i] = significant(weights[i], size[i])
        later = part(equations[i], i + 1, count)
        add_scaled(part(weights, i + 1, count), -weight, later)
        add_magnitude(part(size, i + 1, count), weight, later)
        mean = fma(weight, equations[i, count], mean)
        mean = select((doubt[i] == EMPTY) & (weight != 0.0), np.nan, mean)
    return mean


@inline
def _covariance(start: Any, first: Any, second: Any, total: Any) -> Any:
    doubt = _doubts(start[1])
    for i in range(len(first)):
        total = fma(first[i] * doubt[i], second[i], total)
    return total


@inline
def predict(start: Any, mean: Any, variance: Any, marginal: Any) -> Any:
    """The moments of the observed row's value, with the start integrated out."""
    loadings, equations, row, size = start
    weights, own_size = marginal[2][0], part(marginal[0], 0, len(row))
    assign(weights, row)
    assign(own_size, size)
    mean = _weigh((loadings, equations, row, own_size), weights, mean)
    return mean, _covariance(start, weights, weights, fma(mean, 0.0, variance))


@inline
def marginalise(start: Any, mean: Any, cov: Any, marginal: Any, whole: bool) -> None:
    """The state's moments with the start integrated out: the lower triangle, or the diagonal."""
    for i in range(len(mean)):
        marginalise_row(start, mean, cov, marginal, whole, i)


@inline
def marginalise_row(start: Any, mean: Any, cov: Any, marginal: Any, whole: bool, i: int) -> None:
    """The same for state i, after the earlier ones if `whole`. It can work in place."""
    loadings, _, _, size = start
    full_mean, full_cov, weights = marginal
    for column in range(len(size)):
        size[column] = vabs(loadings[i, column])
    assign(weights[i], loadings[i])
    full_mean[i] = _weigh(start, weights[i], mean[i])
    for j in range(0 if whole else i, i + 1):
        known = fma(full_mean[i] + full_mean[j], 0.0, cov[i, j])  # It takes on a NaN.
        full_cov[i, j] = _covariance(start, weights[i], weights[j], known)


@inline
def _is_harmless(cov: Any, full_cov: Any, design: Any, obs_var: Any, varies: bool) -> Any:
    """Whether the ordinary filter could take over from `full_cov` without losing precision.

    In a model that varies, the present design says nothing of later ones, so every state counts.
    """
    harmless = full_cov[0, 0] == full_cov[0, 0]
    if varies:
        for j in range(len(cov)):
            harmless &= full_cov[j, j] <= cov[j, j] * WELL_DETERMINED
        return harmless
    for k in range(len(design)):
        without = with_start = obs_var[k]
        for j in range(len(cov)):
            weight = design[k, j] * design[k, j]
            without = fma(weight, cov[j, j], without)
            with_start = fma(weight, full_cov[j, j], with_start)
        harmless &= with_start <= without * WELL_DETERMINED
    return harmless


@inline
def _collapse(start: Any, mean: Any, cov: Any, marginal: Any, chosen: Any) -> None:
    """In the chosen lanes, fold the start into the state for good."""
    loadings, (full_mean, full_cov, _) = start[0], marginal
    for i in range(len(mean)):
        mean[i] = select(chosen, full_mean[i], mean[i])
        for j in range(len(mean)):
            cov[i, j] = select(chosen, full_cov[max(i, j), min(i, j)], cov[i, j])
        for column in range(len(loadings[i])):
            loadings[i, column] = select(chosen, 0.0, loadings[i, column])


@inline
def try_collapse(start: Any, mean: Any, cov: Any, marginal: Any, sensors: Any, due: Any) -> Any:
    """Collapse the lanes that are `due` where that is harmless, and return them."""
    marginalise(start, mean, cov, marginal, False)
    due &= _is_harmless(cov, marginal[1], *sensors)
    if any_lane(due):
        marginalise(start, mean, cov, marginal, True)
        _collapse(start, mean, cov, marginal, due)
    return due
