"""The linear Gaussian state-space model: its checks, and its form for the kernels."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.kalman._system import MOST_OBSERVED, MOST_STATES, Structure, System, pattern

_ASYMMETRY = _NEGATIVITY = 1e-8  # Allowed in a covariance, on the scale of correlations.


class StateSpace:
    """y[t] = d + Z a[t] + N(0, H) and a[t+1] = c + T a[t] + R N(0, Q).

    Ahead of its own axes an array has none (shared by all series), `(series,)`, or
    `(series or 1, time)`. A number stands for an array of one entry. Index t of T, c, R and Q
    moves the state from t to t + 1. The arrays are copied.

    Args:
        transition: T, (states, states).
        design: Z, (observed, states).
        state_cov: Q, (shocks, shocks).
        obs_cov: H, (observed, observed).
        selection: R, (states, shocks). The default is the identity.
        state_intercept: c, (states,).
        obs_intercept: d, (observed,).
        initial_mean: Of the first observed state, (states,). The default is 0.
        initial_cov: Of the first observed state, (states, states).
        diffuse: Which states start unknown: a bool or a mask. The default is all of them when
            there is no `initial_cov`, else none.
    """

    def __init__(
        self,
        *,
        transition: Any,
        design: Any,
        state_cov: Any,
        obs_cov: Any,
        selection: Any = None,
        state_intercept: Any = None,
        obs_intercept: Any = None,
        initial_mean: Any = None,
        initial_cov: Any = None,
        diffuse: Any = None,
    ) -> None:
        self._series: dict[str, int] = {}
        self._steps: dict[str, int] = {}
        states = self.states = _own_size(transition, "transition", -1)
        observed = self.observed = _own_size(design, "design", -2)
        shocks = states if selection is None else _own_size(selection, "selection", -1)
        _require_size(states, observed)
        mask = _diffuse_mask(diffuse, initial_cov is not None, states)

        noise = self._covariance(state_cov, "state_cov", shocks)
        if selection is not None:
            loading, noise = _same_times(self._array(selection, "selection", states, shocks), noise)
            noise = loading @ noise @ loading.mT
        errors = self._covariance(obs_cov, "obs_cov", observed)
        system = System(
            transition=self._array(transition, "transition", states, states),
            design=self._array(design, "design", observed, states),
            noise=noise,
            obs_var=errors.diagonal(axis1=2, axis2=3)[:, :, None],
            state_intercept=self._array(
                _or_zeros(state_intercept, states), "state_intercept", states
            ),
            obs_intercept=self._array(
                _or_zeros(obs_intercept, observed), "obs_intercept", observed
            ),
            initial_mean=self._array(_or_zeros(initial_mean, states), "initial_mean", states),
            initial_cov=self._covariance(
                _or_zeros(initial_cov, states, states), "initial_cov", states
            ),
        )
        for name in {"initial_mean", "initial_cov"} & set(self._steps):
            raise InputError(f"{name} can have a series axis ahead of its own, but no time axis")
        # In the diffuse limit, what is said of a diffuse state's start has no effect.
        system.initial_mean[..., mask] = system.initial_cov[..., mask] = 0
        system.initial_cov[..., mask, :] = 0
        if not _is_diagonal(errors):
            _require_size(states + observed, observed)
            system, mask = _with_errors_as_states(system, errors), np.pad(mask, (0, observed))

        self._system = System(*map(np.ascontiguousarray, system))
        self._structure = Structure(
            states=len(mask),
            reported=states,
            observed=observed,
            diffuse="".join(np.where(mask, "1", "0")),
            transition=pattern(system.transition),
            design=pattern(system.design.reshape(-1, 1, len(mask))),
            diagonal_noise=_is_diagonal(system.noise),
            varies=any(array.shape[1] > 1 for array in system),
        )

    def __repr__(self) -> str:
        series = f"{max(self._series.values()):,} series" if self._series else "shared"
        return (
            f"StateSpace({self.states} states, {self._structure.diffuse.count('1')} diffuse, "
            f"{self.observed} observed, {series}{', time-varying' if self._steps else ''})"
        )

    def _for_data(self, series: int, steps: int) -> tuple[System, Structure]:
        for name, count in self._series.items():
            if count != series:
                raise InputError(
                    f"the first axis of {name} is for {count} series, but y has {series}"
                )
        for name, count in self._steps.items():
            if count < steps:
                raise InputError(f"the time axis of {name} has {count} steps, but y has {steps}")
        return self._system, self._structure

    def _array(self, value: Any, name: str, *own: int) -> Floats:
        """A copy, as (series or 1, time or 1, rows, columns)."""
        array = finite_array(value, name)
        if array.ndim == 0 and max(own) == 1:
            array = array.reshape(own)
        ahead = array.shape[: -len(own)]
        if array.shape[-len(own) :] != own or len(ahead) > 2 or array.size == 0:
            sizes = ", ".join(map(str, own))
            raise InputError(
                f"{name} has shape {array.shape}, but must be {own}, (series, {sizes}) or "
                f"(series or 1, time, {sizes})"
            )
        if ahead and ahead[0] > 1:
            for other, count in self._series.items():
                if count != ahead[0]:
                    raise InputError(f"{name} is for {ahead[0]} series, but {other} is for {count}")
            self._series[name] = ahead[0]
        if len(ahead) == 2:
            self._steps[name] = ahead[1]
        return array.reshape(*(*ahead, 1, 1)[:2], *(1, *own)[-2:]).copy()

    def _covariance(self, value: Any, name: str, size: int) -> Floats:
        cov = self._array(value, name, size, size)
        variances = cov.diagonal(axis1=2, axis2=3)
        invalid = (variances < 0).any(axis=-1)
        if not _is_diagonal(cov):
            # A variance that rounding took to zero, or just below, is judged beside the largest.
            largest = np.abs(variances).max(axis=-1, keepdims=True)
            scale = np.sqrt(np.maximum(variances, 1e-7 * largest + np.finfo(float).tiny))
            correlation = (cov / scale[..., None] / scale[..., None, :]).clip(-2, 2)
            invalid = np.abs(correlation - correlation.mT).max(axis=(2, 3)) > _ASYMMETRY
            invalid |= np.linalg.eigvalsh(correlation)[..., 0] < -_NEGATIVITY
            cov = (cov + cov.mT) / 2
        if invalid.any():
            index = np.argwhere(invalid)[0, : max(np.ndim(value) - 2, 0)].tolist()
            raise InputError(
                f"{name}{index or ''} is not a covariance: it must be symmetric and positive "
                "semidefinite, with no negative variance"
            )
        return cov


def _own_size(value: Any, name: str, axis: int) -> int:
    shape = finite_array(value, name).shape or (1, 1)
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"{name} has shape {shape}, but must be a matrix, such as [[1.0, 0.0]]")
    return shape[axis]


def _or_zeros(value: Any, *shape: int) -> Any:
    return np.zeros(shape) if value is None else value


def _require_size(states: int, observed: int) -> None:
    if states > MOST_STATES or observed > MOST_OBSERVED:
        raise InputError(
            f"the model has {states} states and {observed} observed variables, but the limits are "
            f"{MOST_STATES} and {MOST_OBSERVED}; correlated observation errors count as states"
        )


def _diffuse_mask(diffuse: Any, has_initial_cov: bool, states: int) -> Any:
    mask = to_host(not has_initial_cov if diffuse is None else diffuse)
    if mask.dtype != bool or mask.shape not in ((), (states,)):
        raise InputError(f"diffuse must be True, False or {states} bools, not {diffuse!r}")
    if not (has_initial_cov or mask.all()):
        raise InputError("states that are not diffuse need an initial_cov")
    return np.broadcast_to(mask, states)


def _is_diagonal(matrices: Floats) -> bool:
    return np.count_nonzero(matrices) == np.count_nonzero(matrices.diagonal(axis1=2, axis2=3))


def _same_times(*arrays: Floats) -> list[Floats]:
    """Cut time axes to the shortest, so that they broadcast."""
    steps = min((array.shape[1] for array in arrays if array.shape[1] > 1), default=1)
    return [array[:, :steps] for array in arrays]


def _block_diagonal(first: Floats, second: Floats) -> Floats:
    first, second = _same_times(first, second)
    before, after = first.shape[-1], second.shape[-1]
    return np.pad(first, [(0, 0)] * 2 + [(0, after)] * 2) + np.pad(
        second, [(0, 0)] * 2 + [(before, 0)] * 2
    )


def _with_errors_as_states(system: System, errors: Floats) -> System:
    """Move correlated observation errors into the state.

    The kernels can then take a row's observations one at a time, whichever are missing.
    """
    observed = errors.shape[-1]
    wider = [(0, 0)] * 3 + [(0, observed)]
    design = np.pad(system.design, wider)
    design[..., -observed:] = np.eye(observed)
    next_errors = np.concatenate([errors[:, 1:], errors[:, -1:]], axis=1)
    return System(
        transition=_block_diagonal(system.transition, np.zeros((1, 1, observed, observed))),
        design=design,
        noise=_block_diagonal(system.noise, next_errors),
        obs_var=np.zeros((1, 1, 1, observed)),
        state_intercept=np.pad(system.state_intercept, wider),
        obs_intercept=system.obs_intercept,
        initial_mean=np.pad(system.initial_mean, wider),
        initial_cov=_block_diagonal(system.initial_cov, errors[:, :1]),
    )
