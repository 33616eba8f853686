"""A model's arrays as the user gave them, and their conversion to the kernels' form."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, picked
from gpustat.kalman._kernels.system import EMPTY, Moments, Structure, System, pattern
from gpustat.kalman._models.covariances import diagonal, is_diagonal, root
from gpustat.kalman._series.batch import Rows


class Matrices(NamedTuple):
    """Arrays of shape (series or 1, time or 1, rows, columns). A vector is one row."""

    transition: Floats
    design: Floats
    state_cov: Floats
    obs_cov: Floats
    selection: Floats | None
    state_intercept: Floats
    obs_intercept: Floats
    initial_mean: Floats
    initial_cov: Floats

    @property
    def series_bytes(self) -> int:
        return sum(array[0].nbytes for array in self if array is not None and len(array) > 1)

    def structure(self, diffuse: Any) -> Structure:
        """`diffuse` is a mask of the states."""
        transition, design = pattern(self.transition).split(), pattern(self.design[..., None, :])
        (observed, states), diagonal_noise = self.design.shape[2:], is_diagonal(self.state_cov)
        if self.selection is not None:
            shocked = np.array(
                [[entry != "0" for entry in r] for r in pattern(self.selection).split()]
            )
            diagonal_noise &= shocked.sum(axis=0).max() <= 1
        errors = 0 if is_diagonal(self.obs_cov) else observed
        rows = [row + "0" * errors for row in transition] + ["0" * (states + errors)] * errors
        return Structure(
            states=states + errors,
            reported=states,
            observed=observed,
            diffuse="".join(np.where(diffuse, "1", "0")) + "0" * errors,
            transition=" ".join(rows),
            design=design + "?" * errors,
            diagonal_noise=bool(diagonal_noise and not errors),
            varies=any(array.shape[1] > 1 for array in self if array is not None),
            successors=self._successors(rows),
        )

    def _successors(self, transition: list[str]) -> tuple[int, ...]:
        """A state is an exact lag if its row of T is a single 1, with no noise or intercept."""
        shocks = self.state_cov if self.selection is None else self.selection
        has_input = shocks.any(axis=(0, 1, 3)) | self.state_intercept.any(axis=(0, 1, 2))
        successors = [0] * len(transition)
        for state in np.flatnonzero(~has_input).tolist():
            row = transition[state]
            if row.strip("0") == "+" and row.index("+") < state:
                successors[row.index("+")] = state
        return tuple(successors)


def of_series(arrays: Any, rows: Rows) -> Any:
    """A tuple of model arrays, for some of the series."""
    return arrays._make(a if a is None or len(a) == 1 else picked(a, rows) for a in arrays)


def during(arrays: Any, steps: slice) -> Any:
    """A tuple of model arrays, for some of the time."""
    return arrays._make(a if a is None or a.shape[1] == 1 else a[:, steps] for a in arrays)


def system_of(matrices: Matrices, structure: Structure) -> System:
    errors = diagonal(matrices.obs_cov)[:, :, None]
    noise = _noise(matrices, structure.square_root)
    system = System(*matrices[:2], noise, errors, matrices.state_intercept, matrices.obs_intercept)
    if structure.states == structure.reported:
        return system
    # As states, correlated errors let the kernels take whichever observations a row has in turn.
    observed, errors = structure.observed, _errors(matrices, structure)
    design = _widen(system.design, observed)
    design[..., -observed:] = np.eye(observed)
    return System(
        transition=_block_diagonal(system.transition, np.zeros((1, 1, observed, observed))),
        design=design,
        noise=_block_diagonal(noise, np.concatenate([errors[:, 1:], errors[:, -1:]], axis=1)),
        obs_var=np.zeros((1, 1, 1, observed)),
        state_intercept=_widen(system.state_intercept, observed),
        obs_intercept=system.obs_intercept,
    )


def first_state(matrices: Matrices, structure: Structure, inflate: bool) -> Moments:
    """The user's states at the first step.

    Adding variance to a diffuse state changes no result. `inflate` adds some, because otherwise the
    loadings on the start can grow without bound in a filter that stays augmented to the end.
    """
    states, count = structure.reported, structure.diffuse_states
    diffuse = np.array(list(structure.diffuse[:states])) == "1"
    cov = matrices.initial_cov
    if count:
        cov = cov * np.outer(~diffuse, ~diffuse)
    if count and inflate:
        cov = cov + _first_noise_var(during(matrices, slice(1)))[..., None] * np.diag(diffuse)
    equations = np.zeros((1, 1, count, count + 2))
    equations[..., -1] = EMPTY
    loadings = np.eye(states)[None, None][..., diffuse]
    return Moments(
        matrices.initial_mean, root(cov) if structure.square_root else cov, loadings, equations
    )


def with_errors(state: Moments, matrices: Matrices, structure: Structure) -> Moments:
    """The user's states, followed by any that carry correlated errors."""
    if not (extra := structure.states - structure.reported):
        return state
    return Moments(
        _widen(state.mean, extra),
        _block_diagonal(state.cov, _errors(during(matrices, slice(1)), structure)),
        _widen(state.loadings.mT, extra).mT,
        state.equations,
    )


def _noise(matrices: Matrices, square_root: bool) -> Floats:
    if matrices.selection is None:
        return root(matrices.state_cov) if square_root else matrices.state_cov
    selection, cov = _same_times(matrices.selection, matrices.state_cov)
    states, shocks = selection.shape[2:]
    if square_root and shocks <= states:
        return _widen(selection @ root(cov), states - shocks)
    noise = selection * cov * selection.mT if shocks == 1 else selection @ cov @ selection.mT
    return root(noise) if square_root else noise


def _errors(matrices: Matrices, structure: Structure) -> Floats:
    return root(matrices.obs_cov) if structure.square_root else matrices.obs_cov


def _first_noise_var(matrices: Matrices) -> Floats:
    """The variance that noise gives each state when it first reaches it."""
    variances, weights = diagonal(_noise(matrices, False)), matrices.transition**2
    while True:
        further = np.where(variances == 0, (weights @ variances[..., None])[..., 0], variances)
        if ((further == 0) == (variances == 0)).all():
            return further
        variances = further


def _same_times(*arrays: Floats) -> list[Floats]:
    """Cut time axes to the shortest, so that they broadcast."""
    steps = min((array.shape[1] for array in arrays if array.shape[1] > 1), default=1)
    return [array[:, :steps] for array in arrays]


def _widen(array: Floats, columns: int) -> Floats:
    return np.pad(array, [(0, 0)] * 3 + [(0, columns)])


def _block_diagonal(first: Floats, second: Floats) -> Floats:
    first, second = _same_times(first, second)
    size, leading = first.shape[-1], np.broadcast_shapes(first.shape[:2], second.shape[:2])
    total = size + second.shape[-1]
    both = np.zeros((*leading, total, total), np.result_type(first, second))
    both[..., :size, :size], both[..., size:, size:] = first, second
    return both
