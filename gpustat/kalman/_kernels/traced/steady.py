"""Two limits on the CPU: a model's stationary distribution, and the filter's steady state."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import add_scaled, any_lane, assign, dot, gather, select, sqrt, vabs
from gpustat.kalman._kernels.cpu import algebra, likelihood
from gpustat.kalman._kernels.traced.model import MAX_DOUBLINGS, SETTLED, STEADY_CHANGE


@inline
def copy(target: Any, source: Any) -> None:
    for i in range(len(target)):
        assign(target[i], source[i])


@inline
def start_stationary(state: Any, power: Any, drift: Any, term: Any, one: Any) -> None:
    """Sum the moments as `covariances.stationary` does. Where they do not settle, the mean is NaN.

    The covariance comes as the noise, and `power` as the transition.
    """
    mean, cov, scratch, is_unsettled = state.mean, state.cov, state.scratch, one > 0.0
    for _ in range(MAX_DOUBLINGS):
        copy(term, cov)
        algebra.transform_both_sides(None, power, term, scratch)
        for i in range(len(cov)):
            add_scaled(cov[i], one, term[i])
        assign(term[0], drift)
        algebra.transform(None, power, term[0], scratch)
        add_scaled(drift, one, term[0])
        copy(term, power)
        algebra.transform_columns(None, term, power, scratch)
        is_unsettled = one < 0.0
        for i in range(len(cov)):
            for j in range(len(cov)):
                is_unsettled |= ~(vabs(power[i, j]) < SETTLED)
        if not any_lane(is_unsettled):
            break
    add_scaled(mean, select(is_unsettled, np.nan, one), drift)


@inline
def is_unchanged(cov: Any, earlier: Any, among: Any) -> Any:
    """Those of the lanes `among` whose covariance has changed only by rounding."""
    for i in range(len(cov)):
        allowed = STEADY_CHANGE * sqrt(cov[i, i])
        for j in range(i + 1):
            among &= vabs(cov[i, j] - earlier[i, j]) <= allowed * sqrt(cov[j, j])
    return among


@inline
def hold(cov: Any, earlier: Any, is_steady: Any) -> None:
    """Undo the rounding in steady lanes, so that they get the bits of `filter_until_gap`.

    That shortcut waits for all the lanes, and a series must not depend on its neighbours.
    """
    for i in range(len(cov)):
        for j in range(len(cov)):
            cov[i, j] = select(is_steady, earlier[i, j], cov[i, j])


@inline
def filter_until_gap(
    t_pattern: Any, z_pattern: Any, model: Any, state: Any, last: Any, sums: Any, data: Any, t: int
) -> Any:
    """Filter one observed variable with the gains and variance of the `last` innovation.

    Returns the step at which a lane has a gap or all have ended, and the sums up to there.
    """
    y, starts, ends, steps = data
    while t < steps:
        value = gather(y, t, starts)
        present = value == value
        if any_lane(~present & (ends > t)):
            break
        expected = dot(z_pattern, model.design[0], state.mean)
        error = select(present, value - model.offset[0] - expected, 0.0)
        add_scaled(state.mean, error, state.gains)
        algebra.transform(t_pattern, model.transition, state.mean, state.scratch)
        for i in range(len(state.mean)):
            state.mean[i] += model.drift[i]
        integrated = error, last.variance, last.inverse, present, last.usable
        sums, t = likelihood.add(sums, present, integrated), t + 1
    return t, sums
