"""A `StateSpace` as a `Nonlinear`, for the methods that take either."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.kalman._models.covariances import root
from gpustat.kalman._models.nonlinear.densities import gaussian_log_density
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.state_space import StateSpace


def as_nonlinear(model: Any) -> Nonlinear:
    """Entries that are not zero become parameters, or inputs if they change with time."""
    if isinstance(model, Nonlinear):
        return model
    if not isinstance(model, StateSpace):
        raise InputError(
            f"model must be a kalman.Nonlinear or a kalman.StateSpace, not {type(model).__name__}"
        )
    if model._diffuse.any():
        raise InputError(
            "this method needs a proper distribution for the first state, but the model starts "
            "diffuse; give it initial_mean and initial_cov"
        )
    model._check_changes()
    matrices, params, inputs = model._matrices, dict[str, Any](), dict[str, Any]()

    def entries(name: str, array: Floats) -> Any:
        keys = {(i, j): f"{name}[{i}, {j}]" for i, j in np.argwhere(array.any(axis=(0, 1)))}
        for (i, j), key in keys.items():
            if array.shape[1] > 1:
                inputs[key] = array[:, :, i, j]
            else:
                params[key] = array[:, 0, i, j]

        def matrix(p: Any) -> Any:
            result = np.zeros(array.shape[2:], object)
            for index, key in keys.items():
                result[index] = p[key]
            return result

        return matrix

    shocks = entries("state_root", root(matrices.state_cov))
    identity = np.eye(model.states)
    selection = matrices.selection
    select = (lambda _: identity) if selection is None else entries("selection", selection)
    move, design, drift, offset = (
        entries(name, getattr(matrices, name))
        for name in ("transition", "design", "state_intercept", "obs_intercept")
    )

    def observe(x: Any, t: Any, p: Any) -> Any:
        return offset(p)[0] + design(p) @ x

    observation: dict[str, Any] = {"observe": observe, "obs_cov": matrices.obs_cov[:, 0]}
    if matrices.obs_cov.shape[1] > 1:
        cov = entries("obs_cov", matrices.obs_cov)
        observation = {
            "log_density": lambda y, x, t, p: gaussian_log_density(y, observe(x, t, p), cov(p))
        }
    converted = Nonlinear(
        transition=lambda x, noise, t, p: (
            drift(p)[0] + move(p) @ x + select(p) @ (shocks(p) @ noise)
        ),
        initial_mean=matrices.initial_mean[:, 0, 0],
        initial_cov=matrices.initial_cov[:, 0],
        params=params,
        inputs=inputs,
        noises=matrices.state_cov.shape[-1],
        observed=model.observed,
        **observation,
    )
    converted._series_names = model._layout and model._layout.series
    return converted
