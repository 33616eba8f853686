"""A nonlinear model's first mean and its covariances: arrays, or functions of the parameters."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gpustat._backend import trace
from gpustat._backend.arrays import Floats
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.kalman._models.covariances import are_invalid
from gpustat.kalman._models.nonlinear.functions import require_output, traced

Moment: TypeAlias = Floats | trace.Program  # An array has a leading axis of series, or of 1.


def as_mean(given: Any, names: Sequence[str]) -> Moment:
    if callable(given):
        program = traced(given, "initial_mean", names)
        require_output(program, "initial_mean", program.outputs[0][:1], "a list of the states")
        return program
    mean = finite_array(given, "initial_mean")
    if mean.ndim > 2 or mean.size == 0:
        raise InputError(
            f"initial_mean has shape {mean.shape}, but must be (states,) or (series, states)"
        )
    return np.array(mean, ndmin=2)


def as_covariance(given: Any, role: str, names: Sequence[str], size: int) -> Moment:
    """A number stands for that many times the identity."""

    def matrix(value: Any) -> Any:
        return np.ravel(value)[0] * np.eye(size) if np.size(value) == 1 else value

    if callable(given):
        program = traced(lambda p: matrix(np.array(given(p), object)), role, names)
        require_output(program, role, (size, size), f"a number or a {size} x {size} matrix")
        return program
    cov = matrix(finite_array(given, role))
    if cov.shape[-2:] != (size, size) or cov.ndim > 3 or cov.size == 0:
        raise InputError(
            f"{role} has shape {cov.shape}, but must be a number, {(size, size)} or "
            f"(series, {size}, {size})"
        )
    return np.array(cov, ndmin=3)


def evaluated(moment: Moment, params: Floats) -> Floats:
    return moment(params)[0] if isinstance(moment, trace.Program) else moment


def require_valid(moment: Moment, role: str, params: Floats) -> None:
    values = finite_array(evaluated(moment, params), role)
    if role.endswith("_cov") and (is_invalid := are_invalid(values)).any():
        raise InputError(
            f"{role}{f'[{is_invalid.argmax()}]' * (len(values) > 1)} is not a covariance: it must "
            "be symmetric and positive semidefinite, with no negative variance"
        )
