"""The linear Gaussian state-space model, and its checks."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.resident import Resident, fingerprint
from gpustat._backend.threads import map_rows
from gpustat._core.checks import finite_array, real_array
from gpustat._core.types import Data
from gpustat._errors import InputError
from gpustat.kalman._kernels.system import MAX_OBSERVED, MAX_STATES
from gpustat.kalman._models.covariances import are_invalid, stationary
from gpustat.kalman._models.matrices import Matrices, during, of_series
from gpustat.kalman._models.model import Model, Source
from gpustat.kalman._series.copying import copy_if_small, is_small
from gpustat.kalman._series.layout import Layout, Timeline


class StateSpace(Model):
    """A linear Gaussian state-space model whose matrices you give.

    The observations y and the states a follow these equations::

        y[t]   = d + Z a[t] + N(0, H)
        a[t+1] = c + T a[t] + R N(0, Q)

    An array with the shape given below is shared by all series, and a number stands for an array of
    one entry. An array may also have the leading axes `(series,)` or `(series or 1, time)`. No axis
    is guessed from its length. A time axis may be longer than the data, and must cover any
    forecast. Index t of T, c, R and Q moves the state from t to t + 1.

    Parameters
    ----------
    transition : array_like
        T, of shape (states, states).
    design : array_like
        Z, of shape (observed, states).
    state_cov : array_like
        Q, of shape (shocks, shocks). It may be singular.
    obs_cov : array_like
        H, of shape (observed, observed). It may be singular. If it is not diagonal, the errors
        count as states towards the limit of 512.
    selection : array_like, optional
        R, of shape (states, shocks). The default is the identity.
    state_intercept, obs_intercept : array_like, optional
        c and d, of shapes (states,) and (observed,). The default is 0.
    initial_mean : array_like, optional
        The mean of the first observed state. The default is 0, or the stationary mean of the states
        that start stationary.
    initial_cov : array_like, optional
        Its covariance. Without it, the states that are not diffuse start from their stationary
        distribution, so `diffuse=False` alone gives a stationary start.
    diffuse : bool or array_like of bool, optional
        Which states start unknown. The default is all of them if there is no `initial_cov`, and
        otherwise none.

    Attributes
    ----------
    states, observed : int
        The numbers of states and of observed variables.

    Notes
    -----
    The model keeps its arrays on the device until it is freed. Arrays of more than 64 MB in all are
    kept only on a GPU, and only if they fit in a third of the memory budget. Otherwise each call
    prepares them a chunk at a time, as it also does when it matches a fitted model's series to data
    in another order.

    An array of up to 32 MB is copied, so changing it later does not change the model. A larger
    NumPy array of float64 is used in place. Each call hashes such an array, and checks it again if
    it has changed. Do not change it while a call is running.

    References
    ----------
    Durbin and Koopman (2012), Time Series Analysis by State Space Methods, second edition.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> kalman.StateSpace(
    ...     transition=[[1, 1], [0, 1]], design=[[1, 0]], state_cov=np.eye(2), obs_cov=4)
    StateSpace(2 states, 2 diffuse, 1 observed, shared)
    """

    def __init__(
        self,
        *,
        transition: Data,
        design: Data,
        state_cov: Data,
        obs_cov: Data,
        selection: Data | None = None,
        state_intercept: Data | None = None,
        obs_intercept: Data | None = None,
        initial_mean: Data | None = None,
        initial_cov: Data | None = None,
        diffuse: Data | None = None,
    ) -> None:
        self._series_axes: dict[str, int] = {}
        self._time_axes: dict[str, int] = {}
        states = self.states = _matrix_size(transition, "transition", -1)
        observed = self.observed = _matrix_size(design, "design", -2)
        shocks = states if selection is None else _matrix_size(selection, "selection", -1)
        require_size(states, observed)
        self._diffuse = _diffuse_mask(diffuse, initial_cov is not None, states)
        self._matrices = Matrices(
            self._array(transition, "transition", states, states),
            self._array(design, "design", observed, states),
            self._covariance(state_cov, "state_cov", shocks),
            self._covariance(obs_cov, "obs_cov", observed),
            None if selection is None else self._array(selection, "selection", states, shocks),
            self._array(state_intercept, "state_intercept", states),
            self._array(obs_intercept, "obs_intercept", observed),
            self._array(initial_mean, "initial_mean", states),
            self._covariance(initial_cov, "initial_cov", states),
        )
        for name in {"initial_mean", "initial_cov"} & set(self._time_axes):
            raise InputError(f"{name} can have a leading series axis, but no time axis")
        self._series_count = max(self._series_axes.values(), default=None)
        self._time_axis = min(self._time_axes.values(), default=None)
        self._is_stationary = initial_cov is None and not self._diffuse.all()
        self._has_mean, self._resident = initial_mean is not None, Resident()
        # The user can still write to the arrays that were too large to copy.
        self._used_in_place = {
            name: array
            for name, array in self._matrices._asdict().items()
            if array is not None and not is_small(array)
        }
        self._derive(self._fingerprints())

    def _with_labels(
        self, series: Any, variables: Any = None, timeline: Timeline | None = None
    ) -> Self:
        """Make this new model find its series and variables in labelled data by their names.

        With a `timeline`, its time axes go with those dates and not with the rows of the data.
        """
        series = series if self._series_count else None
        self._layout = Layout(True, series, variables=variables, timeline=timeline)
        self._time_axis = None if timeline else self._time_axis
        return self

    def _fingerprints(self) -> dict[str, Hashable]:
        return {name: fingerprint(array) for name, array in self._used_in_place.items()}

    def _derive(self, fingerprints: dict[str, Hashable]) -> None:
        """Compute the stationary start and the structure, which depend on the arrays' values."""
        self._derived_from: dict[str, Hashable] = {}  # So that a failure is not taken as current.
        if self._is_stationary:
            self._start_stationary(with_mean=not self._has_mean)
        self._structure = self._matrices.structure(self._diffuse)
        require_size(self._structure.states, self.observed)
        self._derived_from = fingerprints

    def _check_changes(self) -> None:
        if (fingerprints := self._fingerprints()) != self._derived_from:
            for name, array in self._used_in_place.items():
                self._finite(array, name)
                if name.endswith("_cov"):
                    self._require_covariance(array, name)
            self._derive(fingerprints)

    def __repr__(self) -> str:
        series = f"{self._series_count:,} series" if self._series_count else "shared"
        return (
            f"StateSpace({self.states} states, {self._structure.diffuse_states} diffuse, "
            f"{self.observed} observed, {series}{', time-varying' if self._time_axes else ''})"
        )

    def _source(self, series: int, steps: range) -> Source:
        for name, count in self._series_axes.items():
            if count != series:
                raise InputError(
                    f"the first axis of {name} is for {count} series, but y has {series}"
                )
        for name, count in self._time_axes.items():
            if count < steps.stop:
                raise InputError(
                    f"the time axis of {name} has {count} steps, but {steps.stop} are needed: "
                    "those of y, and any that are forecast or came before a resumed state"
                )
        if self._used_in_place:
            self._check_changes()
        first = steps.start if self._time_axes else 0
        remaining = during(self._matrices, slice(first, None)) if first else self._matrices
        version = first, *self._derived_from.values()
        matrices = partial(of_series, remaining)
        return Source(
            self._structure, matrices, remaining.series_bytes, None, self._resident, version
        )

    def _reject(self, invalid: Any, message: str) -> None:
        """`invalid` is (series or 1, time or 1), and `message` has a {} for the index."""
        if invalid.any():
            index = np.argwhere(invalid)[0, : 2 if invalid.shape[1] > 1 else invalid.size > 1]
            raise InputError(message.format(index.tolist() or ""))

    def _finite(self, value: Any, name: str) -> Floats:
        return finite_array(value, name)

    def _array(self, value: Any, name: str, *shape: int) -> Floats:
        """As (series or 1, time or 1, rows, columns)."""
        array = np.zeros(shape) if value is None else self._finite(value, name)
        if array.ndim == 0 and max(shape) == 1:
            array = array.reshape(shape)
        leading = array.shape[: -len(shape)]
        if array.shape[-len(shape) :] != shape or len(leading) > 2 or array.size == 0:
            sizes = ", ".join(map(str, shape))
            raise InputError(
                f"{name} has shape {array.shape}, but must be {shape}, (series, {sizes}) or "
                f"(series or 1, time, {sizes})"
            )
        if leading and leading[0] > 1:
            for other, count in self._series_axes.items():
                if count != leading[0]:
                    raise InputError(
                        f"{name} is for {leading[0]} series, but {other} is for {count}"
                    )
            self._series_axes[name] = leading[0]
        if len(leading) == 2:
            self._time_axes[name] = leading[1]
        return copy_if_small(array.reshape(*(*leading, 1, 1)[:2], *(1, *shape)[-2:]))

    def _covariance(self, value: Any, name: str, size: int) -> Floats:
        cov = self._array(value, name, size, size)
        self._require_covariance(cov, name)
        return cov

    def _require_covariance(self, cov: Floats, name: str) -> None:
        self._reject(
            np.concatenate(map_rows(are_invalid, cov)),
            f"{name}{{}} is not a covariance: it must be symmetric and positive semidefinite, "
            "with no negative variance",
        )

    def _start_stationary(self, with_mean: bool) -> None:
        first, stable = during(self._matrices, slice(1)), np.flatnonzero(~self._diffuse)
        if first.transition[..., stable, :][..., self._diffuse].any():
            raise InputError(
                "a state that is not diffuse depends on a diffuse one, so it has no stationary "
                "distribution; make it diffuse too, or give initial_cov"
            )
        noise = first.state_cov
        if first.selection is not None:
            noise = first.selection @ noise @ first.selection.mT
        block = ..., stable[:, None], stable
        stable_mean, stable_cov = stationary(
            first.transition[block], first.state_intercept[..., stable], noise[block]
        )
        self._reject(
            np.isnan(stable_cov).any(axis=(2, 3)),
            "transition{} has a root on or outside the unit circle among the states that are not "
            "diffuse, so they have no stationary start; make them diffuse, or give initial_cov",
        )
        mean, cov = (np.zeros((len(stable_cov), 1, rows, self.states)) for rows in (1, self.states))
        mean[..., stable], cov[block] = stable_mean, stable_cov
        self._matrices = self._matrices._replace(
            initial_mean=mean if with_mean else first.initial_mean, initial_cov=cov
        )


def require_size(states: int, observed: int) -> None:
    if states > MAX_STATES or observed > MAX_OBSERVED:
        raise InputError(
            f"the model has {states} states and {observed} observed variables, but the limits are "
            f"{MAX_STATES} and {MAX_OBSERVED}; correlated observation errors count as states"
        )


def _matrix_size(value: Any, name: str, axis: int) -> int:
    shape = real_array(value, name).shape or (1, 1)
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"{name} has shape {shape}, but must be a matrix, such as [[1.0, 0.0]]")
    return shape[axis]


def _diffuse_mask(diffuse: Any, has_initial_cov: bool, states: int) -> Any:
    mask = to_host(not has_initial_cov if diffuse is None else diffuse)
    if mask.dtype != bool or mask.shape not in ((), (states,)):
        raise InputError(f"diffuse must be True, False or {states} bools, not {diffuse!r}")
    return np.broadcast_to(mask, states).copy()
