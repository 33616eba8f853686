"""The exact diffuse start on the CPU, a series to a lane. kernels/kalman/diffuse.cuh is its twin.

The filter runs as if the unknown start d were 0, and carries the state's `loadings` on it (de Jong
1991). Each observation then says that row . d = error, with some variance. Those statements are
kept as unit triangular equations `factor`, with their right-hand sides in the last column and
independent errors of variance `doubt`: a QR factorisation without square roots (Gentleman 1973).
It holds variances, not weights, so that an exact observation needs no special case. A doubt of
EMPTY marks an equation that no observation has supplied yet.
"""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import fma, select, vabs, vmax
from gpustat.kalman._system import NEGLIGIBLE, WELL_DETERMINED

EMPTY = -1.0


@inline
def begin(start: Any, is_diffuse: Any, zero: Any) -> None:
    loadings, factor, doubt, _, _ = start
    for column in range(len(doubt)):
        doubt[column] = zero + EMPTY
        for j in range(len(doubt) + 1):
            factor[column, j] = zero
        for state in range(len(loadings)):
            loadings[state, column] = zero
    column = 0
    for state in range(len(loadings)):
        if is_diffuse[state] == ord("1"):
            loadings[state, column] = zero + 1.0
            column += 1


@inline
def undetermined(start: Any) -> Any:
    doubt = start[2]
    empty = doubt[0] == EMPTY
    for column in range(1, len(doubt)):
        empty |= doubt[column] == EMPTY
    return empty


@inline
def _significant(value: Any, size: Any) -> Any:
    """`value`, or 0 if it is only the rounding error of terms whose magnitudes sum to `size`."""
    return select(vabs(value) > size * NEGLIGIBLE, value, 0.0)


@inline
def absorb(start: Any, design: Any, gains: Any, present: Any, error: Any, variance: Any) -> Any:
    """Learn about the start from an observation whose error and variance assume that d = 0.

    Returns its true error and variance, and where it still has one. An observation that supplies
    an empty equation has none, and returns its factor of the determinant as the variance.
    """
    loadings, factor, doubt, row, size = start
    count = len(doubt)
    for column in range(count):
        total = magnitude = gains[0] * 0.0
        for state in range(len(loadings)):
            term = design[state] * loadings[state, column]
            total, magnitude = total + term, magnitude + vabs(term)
        row[column], size[column] = _significant(total, magnitude), magnitude
        for state in range(len(loadings)):
            old = loadings[state, column]
            loadings[state, column] = _significant(old - gains[state] * row[column], vabs(old))

    live = present
    for i in range(count):
        x = select(live, row[i], 0.0)
        supplies = (doubt[i] == EMPTY) & (x != 0.0)
        spread = vmax(doubt[i], 0.0) * x
        widened = fma(spread, x, variance)
        revises = spread != 0.0
        keep = select(revises, variance / widened, select(supplies, x * 0.0, 1.0))
        gain = select(supplies, 1.0 / x, select(revises, spread / widened, 0.0))
        doubt[i] = select(supplies, variance / (x * x), doubt[i] * keep)
        for j in range(i + 1, count):
            explained = x * factor[i, j]
            factor[i, j] = fma(gain, row[j], keep * factor[i, j])
            size[j] += vabs(explained)
            row[j] = _significant(row[j] - explained, size[j])
        explained = x * factor[i, count]
        factor[i, count] = fma(gain, error, keep * factor[i, count])
        error -= explained
        variance = select(supplies, x * x, widened)
        live &= ~supplies
    return select(live, error, 0.0), variance, live


@inline
def marginalise(start: Any, mean: Any, cov: Any, marginal: Any) -> None:
    """The state's moments with the start integrated out; NaN for states that it leaves unknown."""
    loadings, factor, doubt, _, size = start
    full_mean, full_cov, weights = marginal
    count = len(doubt)
    for state in range(len(mean)):
        own, total = weights[state], mean[state]  # The state's loadings on the equations' errors.
        for i in range(count):
            own[i], size[i] = loadings[state, i], vabs(loadings[state, i])
        for i in range(count):
            own[i] = _significant(own[i], size[i])
            for j in range(i + 1, count):
                own[j] -= own[i] * factor[i, j]
                size[j] += vabs(own[i] * factor[i, j])
            total = fma(own[i], factor[i, count], total)
            total = select((doubt[i] == EMPTY) & (own[i] != 0.0), np.nan, total)
        full_mean[state] = total
        for other in range(state + 1):
            total = fma(
                full_mean[state] + full_mean[other], 0.0, cov[state, other]
            )  # Takes on NaN.
            for i in range(count):
                total = fma(own[i] * doubt[i], weights[other, i], total)
            full_cov[state, other] = full_cov[other, state] = total


@inline
def is_harmless(cov: Any, full_cov: Any, design: Any, obs_var: Any, varies: bool) -> Any:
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
            without, with_start = (
                fma(weight, cov[j, j], without),
                fma(weight, full_cov[j, j], with_start),
            )
        harmless &= with_start <= without * WELL_DETERMINED
    return harmless


@inline
def collapse(start: Any, mean: Any, cov: Any, marginal: Any, chosen: Any) -> None:
    """In the chosen lanes, fold the start into the state for good."""
    loadings, (full_mean, full_cov, _) = start[0], marginal
    for i in range(len(mean)):
        mean[i] = select(chosen, full_mean[i], mean[i])
        for j in range(len(mean)):
            cov[i, j] = select(chosen, full_cov[i, j], cov[i, j])
        for column in range(len(loadings[i])):
            loadings[i, column] = select(chosen, 0.0, loadings[i, column])
