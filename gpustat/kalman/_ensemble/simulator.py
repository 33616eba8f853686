"""A model that the user steps on whole arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array, real_array, whole_number
from gpustat._core.types import Data
from gpustat._errors import InputError
from gpustat.kalman._models.nonlinear import moments

MAX_VARIABLES = 10**8


class Simulator:
    """A model for `ensemble_filter` whose functions are called at each step, and never traced.

    They take all the members of all the series at once, as an array of (series, members, states):
    NumPy's on the CPU, and CuPy's on a GPU. They may overwrite it only in `step`.

    Parameters
    ----------
    step : callable
        `step(x, noise, t)` gives the states at step t + 1. `noise` is (series, members, noises),
        and holds independent N(0, 1) draws.
    initial_mean : array_like
        Of the first observed state: (states,) or (series, states).
    initial_cov : array_like
        One variance for all the states, a variance for each, or a matrix.
    obs_cov : array_like
        That of the observations' errors, in any of those forms.
    observe : callable, optional
        `observe(x, t)` gives (series, members, observed). By default every state is observed.
    observed : int, optional
        The number of observed variables, if there is an `observe` and `obs_cov` is a number.
    noises : int, optional
        The default is the number of states. With 0, no time is spent on draws.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> drift = kalman.Simulator(
    ...     step=lambda x, noise, t: np.roll(x, 1, axis=-1) + 0.1 * noise,
    ...     observe=lambda x, t: x[..., ::10], obs_cov=np.ones(10),
    ...     initial_mean=np.zeros(100), initial_cov=1.0)
    >>> kalman.ensemble_filter(drift, np.ones((1, 5, 10)), members=30, rng=1).mean.shape
    (1, 5, 100)
    """

    def __init__(
        self,
        *,
        step: Callable[..., Data],
        initial_mean: ArrayLike,
        initial_cov: ArrayLike,
        obs_cov: ArrayLike,
        observe: Callable[..., Data] | None = None,
        observed: int | None = None,
        noises: int | None = None,
    ) -> None:
        if not callable(step) or not (observe is None or callable(observe)):
            raise InputError("step and observe must be functions of whole arrays of members")
        self._step, self._observe = step, observe
        self._mean = np.asarray(moments.as_mean(finite_array(initial_mean, "initial_mean"), ()))
        m = self.states = self._mean.shape[1]
        self.noises = m if noises is None else whole_number(noises, "noises", 0, MAX_VARIABLES)
        if observe is None:
            observed = m
        elif observed is None and not (observed := sum(np.shape(obs_cov)[-1:])):
            observed = real_array(observe(self._mean[:, None].copy(), 0), "observe").shape[-1]
        self.observed = whole_number(observed, "observed", 1, MAX_VARIABLES)
        self._cov = _covariance(initial_cov, "initial_cov", m)
        self._obs_cov = _covariance(obs_cov, "obs_cov", self.observed)

    def __repr__(self) -> str:
        return f"Simulator({self.states:,} states, {self.observed:,} observed)"

    def _predicted(self, device: Device, members: Array, t: int) -> Array:
        if self._observe is None:
            return members
        shape = *members.shape[:2], self.observed
        return _returned(device, self._observe(members, t), "observe", shape)

    def _moved(self, device: Device, members: Array, noise: Array, t: int) -> Array:
        return _returned(device, self._step(members, noise, t), "step", members.shape)


def _covariance(given: Any, role: str, size: int) -> Floats:
    """(1, size, size), or (1, size, 1) for variances, which may be too many for a matrix."""
    cov = finite_array(given, role)
    if cov.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"{role} has shape {cov.shape}, but must be a number, {(size,)} or {(size, size)}"
        )
    moments.require_valid(cov[None] if cov.ndim == 2 else cov.min()[None, None, None], role, cov)
    return np.array(cov[None]) if cov.ndim == 2 else np.full((1, size), cov)[..., None]


def _returned(device: Device, result: Any, role: str, shape: tuple[int, ...]) -> Array:
    if result is None or (array := real_array(result, f"the result of {role}")).shape != shape:
        given = "nothing" if result is None else f"the shape {array.shape}"
        raise InputError(
            f"{role} returns {given}, but must return (series, members, ...) = {shape}"
        )
    return device.put(array, np.float64)
