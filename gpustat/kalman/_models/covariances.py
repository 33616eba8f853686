"""Batches of covariance matrices, which are the last two axes. No tolerance here is absolute."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.kalman._kernels.traced.model import MAX_DOUBLINGS, SETTLED

ASYMMETRY = NEGATIVITY = 1e-8  # Allowed in a covariance, on the scale of correlations.
SMALL_VARIANCE = 1e-7  # Of the largest.


def diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)


def is_diagonal(matrices: Floats) -> bool:
    return np.count_nonzero(matrices) == np.count_nonzero(diagonal(matrices))


def are_invalid(cov: Floats) -> Any:
    """Which are not symmetric and positive semidefinite."""
    variances = diagonal(cov)
    if is_diagonal(cov):
        return (variances < 0).any(axis=-1)
    # A variance that rounding took to zero, or just below, is scaled by the largest.
    largest = np.abs(variances).max(axis=-1, keepdims=True)
    scale = np.sqrt(np.maximum(variances, SMALL_VARIANCE * largest + np.finfo(float).tiny))
    correlation = (cov / scale[..., None] / scale[..., None, :]).clip(-2, 2)
    is_asymmetric = np.abs(correlation - correlation.mT).max(axis=(-2, -1)) > ASYMMETRY
    return is_asymmetric | (np.linalg.eigvalsh(correlation)[..., 0] < -NEGATIVITY)


def root(cov: Floats) -> Floats:
    """A matrix S with S S' = cov: the deviations times the correlations' symmetric root."""
    size, deviations = cov.shape[-1], np.sqrt(diagonal(cov).clip(0))[..., None]
    if is_diagonal(cov):
        return deviations * np.eye(size)
    scale = np.where(deviations > 0, deviations, np.inf)
    values, vectors = np.linalg.eigh(cov / scale / scale.mT)
    values = np.sqrt(np.where(values > 1e-15 * size, values, 0))
    return deviations * (vectors * values[..., None, :]) @ vectors.mT


def stationary(transition: Floats, drift: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The moments that a[t+1] = drift + transition a[t] + N(0, noise) converges to, or else NaN.

    Each round doubles the terms summed (Smith 1968). The drift and the mean are rows.
    """
    leading = np.broadcast_shapes(transition.shape[:-2], drift.shape[:-2], noise.shape[:-2])
    power, cov = (np.broadcast_to(a, leading + a.shape[-2:]).copy() for a in (transition, noise))
    active = np.ones(leading, bool)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(MAX_DOUBLINGS):
            active_power = power[active]
            cov[active] += active_power @ cov[active] @ active_power.mT
            power[active] = active_power = active_power @ active_power
            active[active] = ~(np.abs(active_power).max(axis=(-2, -1)) < SETTLED)
            if not active.any():
                break
    system = np.eye(transition.shape[-1]) - np.where(active[..., None, None], 0, transition)
    mean: Any = np.linalg.solve(system, drift.mT).mT
    mean[active] = cov[active] = np.nan
    return mean, (cov + cov.mT) / 2
