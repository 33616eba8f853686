"""What a user's function gives for symbols, as one model."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from gpustat._backend.arrays import to_host
from gpustat._backend.trace import TraceError, is_traced
from gpustat._core.checks import real_array
from gpustat.kalman._fitting.objective import SymbolicModel
from gpustat.kalman._models.covariances import ASYMMETRY, NEGATIVITY, SMALL_VARIANCE
from gpustat.kalman._models.matrices import Matrices, during
from gpustat.kalman._models.state_space import StateSpace


def entries_of(value: Any, name: str) -> Any:
    """An array on the host, of numbers or of symbols."""
    return np.asanyarray(value) if is_traced(value) else to_host(real_array(value, name))


def require_constant(typical: StateSpace) -> None:
    """Only the design may vary, and only if it is the same for all parameters."""
    for name, array in typical._matrices._asdict().items():
        if array is not None and array.shape[1] > 1 and (name != "design" or len(array) > 1):
            raise TraceError(f"{name} varies with time")


def symbolic_model(arguments: Mapping[str, Any], typical: StateSpace) -> SymbolicModel:
    """`typical` is what the function gave for numbers, which has checked the arrays' shapes.

    A model that is not valid starts at NaN, and so gets no likelihood.
    """
    arrays: dict[str, Any] = {}
    for name, array in typical._matrices._asdict().items():
        if (given := arguments.get(name)) is None:
            arrays[name] = None if array is None else np.zeros_like(array[:1])
        else:
            arrays[name] = entries_of(given, name).reshape(1, *array.shape[1:])
    matrices = during(Matrices(**arrays), slice(1))
    covariances = matrices.state_cov, matrices.obs_cov, matrices.initial_cov
    is_valid = math.prod(_is_covariance(cov[0, 0]) for cov in covariances if is_traced(cov))
    matrices = matrices._replace(initial_mean=np.where(is_valid, matrices.initial_mean, np.nan))
    entries = matrices.design.size * (typical._matrices.design.shape[1] > 1)
    starts = typical._is_stationary, typical._has_mean
    return SymbolicModel(matrices, typical._diffuse, entries, *starts)


def _is_covariance(cov: Any) -> Any:
    """As `covariances.are_invalid` judges it, but by the pivots of a Cholesky factorisation."""
    variances, others = list(cov.diagonal()), cov[~np.eye(len(cov), dtype=bool)]
    if not is_traced(others) and not others.any():
        return math.prod(variance >= 0 for variance in variances)
    floor = SMALL_VARIANCE * reduce(np.maximum, map(abs, variances)) + np.finfo(float).tiny
    scales = [np.maximum(variance, floor) for variance in variances]
    is_valid, rest = 1, cov + NEGATIVITY * np.diag(scales)
    for i, scale in enumerate(scales):
        for j in range(i):
            is_valid *= abs(cov[i, j] - cov[j, i]) <= ASYMMETRY * np.sqrt(scale) * np.sqrt(
                scales[j]
            )
        is_valid *= rest[0, 0] > 0
        rest = rest[1:, 1:] - np.outer(rest[1:, 0] / rest[0, 0], rest[1:, 0])
    return is_valid
