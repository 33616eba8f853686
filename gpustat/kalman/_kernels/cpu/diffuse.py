"""The exact diffuse start on the CPU, a series to a lane. kernels/kalman/diffuse.cuh is its twin.

The filter runs as if the unknown start d were 0, and carries the state's `loadings` on it (de Jong
1991). Each observation then gives an equation row . d = error, with some variance. They are reduced
to unit triangular `equations` with independent errors, by a QR factorisation without square roots
(Gentleman 1973). That holds the errors' variances, not weights, so that an exact observation needs
no special case.

`start` holds the loadings, the equations, the observation's row, and the summed magnitudes of the
terms in that row, which tell its rounding errors from its values.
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
def _error_vars(equations: Any) -> Any:
    return transpose(equations)[len(equations) + 1]


@inline
def undetermined(equations: Any) -> Any:
    error_var = _error_vars(equations)
    empty = error_var[0] == EMPTY
    for column in range(1, len(error_var)):
        empty |= error_var[column] == EMPTY
    return empty


@inline
def significant(value: Any, magnitude: Any) -> Any:
    """`value`, or 0 if it is only the rounding error of terms of this total `magnitude`."""
    return select(vabs(value) > fma(magnitude, NEGLIGIBLE, VANISHED), value, 0.0)


@inline
def observe(start: Any, design: Any, gains: Any) -> None:
    """Find an observation's row of loadings, and condition the state's loadings on it."""
    loadings, _, row, magnitudes = start
    assign(row, 0)
    assign(magnitudes, 0)
    for state in range(len(loadings)):
        add_scaled(row, design[state], loadings[state])
        add_magnitude(magnitudes, design[state], loadings[state])
    for column in range(len(row)):
        row[column] = significant(row[column], magnitudes[column])
    for state in range(len(loadings)):
        for column in range(len(row)):
            old = loadings[state, column]
            loadings[state, column] = significant(old - gains[state] * row[column], vabs(old))


@inline
def absorb(start: Any, present: Any, error: Any, variance: Any) -> Any:
    """Add the observed row to the equations. Its error and variance assume that d = 0.

    Returns the true error and variance, and the lanes that have them. An observation that fills
    an empty equation is spent, and its variance is then its factor of the determinant.
    """
    _, equations, row, magnitudes = start
    count, error_var, is_unspent = len(row), _error_vars(equations), present
    for i in range(count):
        x = select(is_unspent, row[i], 0.0)
        fills = (error_var[i] == EMPTY) & (x != 0.0)
        covariance = vmax(error_var[i], 0.0) * x
        total_var = select(fills, x * x, fma(covariance, x, variance))
        revises, scale = covariance != 0.0, 1.0 / total_var
        keep = select(revises, variance * scale, select(fills, x * 0.0, 1.0))
        gain = select(fills, x * scale, select(revises, covariance * scale, 0.0))
        error_var[i] = select(fills, variance * scale, error_var[i] * keep)
        for j in range(i + 1, count):
            explained = x * equations[i, j]
            equations[i, j] = fma(gain, row[j], keep * equations[i, j])
            magnitudes[j] += vabs(explained)
            row[j] = significant(row[j] - explained, magnitudes[j])
        explained = x * equations[i, count]
        equations[i, count] = fma(gain, error, keep * equations[i, count])
        error -= explained
        variance = total_var
        is_unspent &= ~fills
    return select(is_unspent, error, 0.0), variance, is_unspent


@inline
def _to_weights(start: Any, weights: Any, mean: Any) -> Any:
    """Turn loadings on the start into `weights` on the equations' errors.

    Returns the mean with the start integrated out, which is NaN if that leaves it unknown.
    """
    _, equations, _, magnitudes = start
    count, error_var = len(weights), _error_vars(equations)
    for i in range(count):
        weight = weights[i] = significant(weights[i], magnitudes[i])
        cumulants = part(equations[i], i + 1, count)
        add_scaled(part(weights, i + 1, count), -weight, cumulants)
        add_magnitude(part(magnitudes, i + 1, count), weight, cumulants)
        mean = fma(weight, equations[i, count], mean)
        mean = select((error_var[i] == EMPTY) & (weight != 0.0), np.nan, mean)
    return mean


@inline
def _covariance(start: Any, first: Any, second: Any, total: Any) -> Any:
    error_var = _error_vars(start[1])
    for i in range(len(first)):
        total = fma(first[i] * error_var[i], second[i], total)
    return total


@inline
def predict(start: Any, mean: Any, variance: Any, marginal: Any) -> Any:
    """The moments of the observed row's value, with the start integrated out."""
    loadings, equations, row, magnitudes = start
    weights, magnitudes_copy = marginal[2][0], part(marginal[0], 0, len(row))
    assign(weights, row)
    assign(magnitudes_copy, magnitudes)
    mean = _to_weights((loadings, equations, row, magnitudes_copy), weights, mean)
    return mean, _covariance(start, weights, weights, fma(mean, 0.0, variance))


@inline
def marginalise(start: Any, mean: Any, cov: Any, marginal: Any, full: bool) -> None:
    """The state's moments with the start integrated out: the lower triangle, or the diagonal."""
    for i in range(len(mean)):
        marginalise_row(start, mean, cov, marginal, full, i)


@inline
def marginalise_row(start: Any, mean: Any, cov: Any, marginal: Any, full: bool, i: int) -> None:
    """The same for state i, after the earlier ones if `full`. It can work in place."""
    loadings, _, _, magnitudes = start
    full_mean, full_cov, weights = marginal
    for column in range(len(magnitudes)):
        magnitudes[column] = vabs(loadings[i, column])
    assign(weights[i], loadings[i])
    full_mean[i] = _to_weights(start, weights[i], mean[i])
    for j in range(0 if full else i, i + 1):
        known = fma(full_mean[i] + full_mean[j], 0.0, cov[i, j])  # NaN if a mean is.
        full_cov[i, j] = _covariance(start, weights[i], weights[j], known)


@inline
def _can_collapse(cov: Any, full_cov: Any, design: Any, obs_var: Any, varies: bool) -> Any:
    """Whether the ordinary filter could take over from `full_cov` without losing precision.

    In a model that varies, the present design says nothing of later ones, so every state counts.
    """
    is_safe = full_cov[0, 0] == full_cov[0, 0]
    if varies:
        for j in range(len(cov)):
            is_safe &= full_cov[j, j] <= cov[j, j] * WELL_DETERMINED
        return is_safe
    for k in range(len(design)):
        without = with_start = obs_var[k]
        for j in range(len(cov)):
            weight = design[k, j] * design[k, j]
            without = fma(weight, cov[j, j], without)
            with_start = fma(weight, full_cov[j, j], with_start)
        is_safe &= with_start <= without * WELL_DETERMINED
    return is_safe


@inline
def _collapse(start: Any, mean: Any, cov: Any, marginal: Any, mask: Any) -> None:
    """In the lanes of `mask`, integrate the start out and go on with the ordinary filter."""
    loadings, (full_mean, full_cov, _) = start[0], marginal
    for i in range(len(mean)):
        mean[i] = select(mask, full_mean[i], mean[i])
        for j in range(len(mean)):
            cov[i, j] = select(mask, full_cov[max(i, j), min(i, j)], cov[i, j])
        for column in range(len(loadings[i])):
            loadings[i, column] = select(mask, 0.0, loadings[i, column])


@inline
def try_collapse(
    start: Any, mean: Any, cov: Any, marginal: Any, measurement: Any, is_ready: Any
) -> Any:
    """Collapse those lanes of `is_ready` that lose no precision by it, and return them."""
    marginalise(start, mean, cov, marginal, False)
    is_ready &= _can_collapse(cov, marginal[1], *measurement)
    if any_lane(is_ready):
        marginalise(start, mean, cov, marginal, True)
        _collapse(start, mean, cov, marginal, is_ready)
    return is_ready
