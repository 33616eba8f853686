"""Gaussian algebra on the symbols of a trace. Entries that are known zeros cost nothing."""

import math
from typing import Any

import numpy as np

from gpustat._backend import trace

ROUNDING = 1e-14  # A pivot within this share of its variance is zero.


def cholesky(cov: Any) -> Any:
    """A lower triangular root of a covariance, which may be singular."""
    lower = np.zeros(cov.shape, object)
    for j in range(len(cov)):
        pivot = cov[j, j] - lower[j, :j] @ lower[j, :j]
        is_zero = abs(pivot) <= ROUNDING * cov[j, j]
        lower[j, j] = np.sqrt(_where(is_zero, 0.0, pivot))
        inverse = _where(is_zero, 0.0, 1 / _where(is_zero, 1.0, lower[j, j]))
        for i in range(j + 1, len(cov)):
            lower[i, j] = (cov[i, j] - lower[i, :j] @ lower[j, :j]) * inverse
    return lower


def gaussian_log_density(y: Any, mean: Any, cov: Any, has_gaps: bool = True) -> Any:
    """Of the entries of y that are not NaN. A missing one gets a row of the identity in `cov`."""
    is_present = [entry == entry if has_gaps else True for entry in y]
    masked = np.zeros(cov.shape, object)
    for i, j in np.argwhere(np.tri(len(y))).tolist():
        if trace.is_traced(cov[i, j]) or cov[i, j] != 0 or i == j:
            masked[i, j] = _where(is_present[i] & is_present[j], cov[i, j], float(i == j))
    lower, whitened = cholesky(masked), np.zeros(len(y), object)
    constant, squares = 0.0, 0.0
    for i in range(len(y)):
        error = _where(is_present[i], y[i] - mean[i], 0.0)
        whitened[i] = (error - lower[i, :i] @ whitened[:i]) * (1 / lower[i, i])
        constant -= np.log(lower[i, i]) + is_present[i] * (math.log(2 * math.pi) / 2)
        squares += whitened[i] * whitened[i]
    return constant - 0.5 * squares


def _where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y) if trace.is_traced(condition) else x if condition else y
