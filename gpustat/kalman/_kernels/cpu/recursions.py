"""The filter's two steps on the CPU, for a covariance or for its square root.

`root` is a `RootWorkspace` in square-root form, and otherwise None, which compiles that code away.
"""

from typing import Any, NamedTuple

from gpustat._backend.jit import inline
from gpustat._backend.simd import add_scaled, assign, dot, fma, inner, part, select, sqrt, vmax
from gpustat.kalman._kernels.cpu import algebra
from gpustat.kalman._kernels.cpu.arrays import load_matrix, load_row


class ModelLanes(NamedTuple):
    """One step of a `System`, with a series in each lane."""

    transition: Any
    design: Any
    floor_weights: Any  # The squared design, times the precision floor.
    noise: Any
    obs_var: Any
    drift: Any
    offset: Any


class StateLanes(NamedTuple):
    """The filtered state, and what the latest observation did to it."""

    mean: Any
    cov: Any
    peak: Any  # Each state's largest variance so far, which bounds the rounding error.
    covariances: Any  # Of the states with the observation.
    gains: Any
    scratch: Any


class RootWorkspace(NamedTuple):
    direction: Any  # The design's row times the root.
    wide: Any


class Innovation(NamedTuple):
    """An observation's prediction error, as if the diffuse start were 0."""

    present: Any
    expected: Any
    error: Any
    variance: Any
    floor: Any  # A variance below this is rounding error.
    usable: Any
    inverse: Any  # Of the variance, or 0 where the observation is not usable.


@inline
def varies(system: Any) -> bool:
    transition, design, noise, obs_var, drift, offset = system
    matrices = max(transition.shape[1], design.shape[1], noise.shape[1])
    return max(matrices, obs_var.shape[1], drift.shape[1], offset.shape[1]) > 1


@inline
def load_model(model: Any, system: Any, series: Any, t: int, floor: float, real: Any) -> None:
    transition, design, floor_weights, noise, obs_var, drift, offset = model
    if t == 0 or system.transition.shape[1] > 1:
        load_matrix(transition, system.transition, series, t, real)
    if t == 0 or system.noise.shape[1] > 1:
        load_matrix(noise, system.noise, series, t, real)
    if t == 0 or system.design.shape[1] > 1:
        load_matrix(design, system.design, series, t, real)
        for k in range(len(design)):
            for j in range(len(transition)):
                floor_weights[k, j] = design[k, j] * design[k, j] * floor
    load_row(obs_var, system.obs_var, series, t, 0, real)
    load_row(drift, system.state_intercept, series, t, 0, real)
    load_row(offset, system.obs_intercept, series, t, 0, real)


@inline
def track_peak(state: Any, root: Any) -> None:
    cov, peak = state.cov, state.peak
    for i in range(len(peak)):
        peak[i] = vmax(cov[i, i] if root is None else inner(cov[i], cov[i]), peak[i])


@inline
def update(
    pattern: Any, nonzero: Any, model: Any, state: Any, root: Any, k: int, value: Any
) -> Innovation:
    """Condition the state on `value`, which is variable k. The patterns are the design's."""
    design, obs_var, (mean, cov, peak, covariances, gains, _) = (
        model.design[k],
        model.obs_var[k],
        state,
    )
    if root is None:
        _signal_covariances(pattern, covariances, design, cov)
        variance = obs_var + dot(pattern, design, covariances)
    else:
        algebra.combine_sparse(root.direction, design, cov)
        for i in range(len(cov)):
            covariances[i] = inner(cov[i], root.direction)
        variance = obs_var + inner(root.direction, root.direction)
    present, expected = value == value, dot(pattern, design, mean)
    error = select(present, value - model.offset[k] - expected, 0.0)
    floor = dot(nonzero, model.floor_weights[k], peak)
    usable = present & (variance > floor)
    inverse = select(usable, 1.0 / variance, 0.0)
    for i in range(len(gains)):
        gains[i] = covariances[i] * inverse
    add_scaled(mean, error, gains)
    if root is None:
        _condition(pattern, cov, gains, covariances)
    else:
        _condition_root(cov, root.direction, covariances, inverse, obs_var)
    return Innovation(present, expected, error, variance, floor, usable, inverse)


@inline
def predict(
    pattern: Any, diagonal_noise: bool, model: Any, state: Any, root: Any, one: Any
) -> None:
    """Move the state to the next step. `pattern` is the transition's."""
    algebra.transform(pattern, model.transition, state.mean, state.scratch)
    add_scaled(state.mean, one, model.drift)
    if root is None:
        algebra.transform_both_sides(pattern, model.transition, state.cov, state.scratch)
        _add_noise(state.cov, model.noise, diagonal_noise, one)
    else:
        _advance_root(state.cov, model.transition, model.noise, root.wide)


@inline
def _signal_covariances(pattern: Any, covariances: Any, design: Any, cov: Any) -> None:
    if pattern is None:
        algebra.combine_sparse(covariances, design, cov)
    else:
        for i in range(len(cov)):
            covariances[i] = dot(pattern, design, cov[i])


@inline
def _condition(pattern: Any, cov: Any, gains: Any, covariances: Any) -> None:
    """Unrolled, only the lower triangle is read, so rounding cannot build up an asymmetry."""
    for i in range(len(cov)):
        if pattern is None:
            add_scaled(cov[i], -gains[i], covariances)
        else:
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = fma(-gains[i], covariances[j], cov[i, j])


@inline
def _condition_root(
    root: Any, direction: Any, covariances: Any, inverse: Any, obs_var: Any
) -> None:
    """Potter's update, root (I - shrink direction direction').

    It leaves shrink * direction in `covariances`, which is to the smoother what the gains are.
    """
    shrink = inverse / (1.0 + sqrt(obs_var * inverse))
    for i in range(len(root)):
        add_scaled(root[i], -shrink * covariances[i], direction)
        covariances[i] = shrink * direction[i]


@inline
def _add_noise(cov: Any, noise: Any, diagonal: bool, one: Any) -> None:
    for i in range(len(cov)):
        if diagonal:
            cov[i, i] += noise[i, i]
        else:
            add_scaled(cov[i], one, noise[i])


@inline
def _advance_root(root: Any, transition: Any, noise: Any, wide: Any) -> None:
    """Triangularise [T root, noise].

    Any further rows of `wide` start as [I, 0]. They end as the old standardised state in terms of
    the new one, and of a remainder that is independent of it.
    """
    m = len(root)
    for i in range(len(wide)):
        if i < m:
            algebra.combine_sparse(part(wide[i], 0, m), transition[i], root)
            assign(part(wide[i], m, 2 * m), noise[i])
        else:
            assign(wide[i], 0)
            wide[i, i - m] += 1.0
    algebra.triangularise(wide, m)
    for i in range(m):
        assign(root[i], wide[i])
