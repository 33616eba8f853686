"""Turns a model into the programs and the table of constants that the particle kernels take."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import trace
from gpustat._backend.arrays import Floats
from gpustat._backend.trace import Program
from gpustat.kalman._kernels.particles.cloud import Functions
from gpustat.kalman._models.covariances import root
from gpustat.kalman._models.nonlinear.data import Values
from gpustat.kalman._models.nonlinear.densities import cholesky, gaussian_log_density
from gpustat.kalman._models.nonlinear.model import Nonlinear

_MEAN, _COV, _OBS_COV = range(3)


class _Entries(NamedTuple):
    """An array whose entries at `positions` are the constants from `start` on. The rest are 0."""

    shape: tuple[int, ...]
    start: int
    positions: tuple[int, ...]


class _Recipe(NamedTuple):
    """All that the programs depend on. The values of the constants are not part of it."""

    transition: Program
    observe: Program | None
    log_density: Program | None
    moments: tuple[Program | _Entries, ...]
    parameters: int
    constants: int
    observed: int

    @property
    def width(self) -> int:
        """Of `known`, without the observations."""
        return 1 + self.constants + self.transition.inputs[-1][0] - self.parameters

    def moment(self, number: int, known: Any) -> Any:
        moment = self.moments[number]
        if isinstance(moment, Program):
            return moment.replay(known[1 : 1 + self.parameters])[0]
        array = np.zeros(moment.shape, object)
        array.flat[list(moment.positions)] = known[1 + moment.start :][: len(moment.positions)]
        return array

    def errors(self, number: int, known: Any, noise: Any) -> Any:
        """Noise with this covariance, whose constants are those of a root already."""
        matrix = self.moment(number, known)
        matrix = cholesky(matrix) if isinstance(self.moments[number], Program) else matrix
        # Tracing takes long to find that a product is zero, so those are left out here.
        terms = [[a * noise[k] for k, a in enumerate(row) if type(a) is not int] for row in matrix]
        return np.array([sum(row) for row in terms], object)

    def call(self, program: Program, known: Any, *arrays: Any) -> Any:
        p = np.concatenate([known[1 : 1 + self.parameters], known[1 + self.constants : self.width]])
        return program.replay(*arrays, known[0], p)[0]


def compose(
    model: Nonlinear, values: Values, *, smooths: bool = False, simulates: bool = False
) -> tuple[Functions, Floats]:
    """The programs, and the constants: a row for each series or for all, parameters first."""
    columns, moments = [values.params], list[Program | _Entries]()
    for role, moment in model._moments.items():
        if isinstance(moment, Program):
            moments.append(moment)
            continue
        array = getattr(values, role)
        if role == "initial_cov" or (role == "obs_cov" and simulates):
            array = root(array)
        flat = array.reshape(len(array), -1)
        positions = np.flatnonzero(flat.any(axis=0) | (role == "initial_mean"))
        start = sum(column.shape[1] for column in columns)
        moments.append(_Entries(array.shape[1:], start, tuple(positions.tolist())))
        columns.append(flat[:, positions])
    rows = max(map(len, columns))
    constants = np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in columns])
    programs = model._transition, model._observe, model._log_density
    sizes = values.params.shape[1], constants.shape[1], model.observed
    recipe = _Recipe(*programs, tuple(moments), *sizes)
    return _functions(recipe, smooths, simulates), np.ascontiguousarray(constants)


@lru_cache(64)
def _functions(recipe: _Recipe, smooths: bool, simulates: bool) -> Functions:
    (states,), (noises,), *_ = recipe.transition.inputs
    width = recipe.width + recipe.observed

    def start(noise: Any, _: Any, known: Any) -> Any:
        return recipe.moment(_MEAN, known) + recipe.errors(_COV, known, noise)

    def move(x: Any, noise: Any, known: Any) -> Any:
        return recipe.call(recipe.transition, known, x, noise)

    def log_density(x: Any, _: Any, known: Any) -> Any:
        y = known[recipe.width :]
        if recipe.log_density:
            return recipe.call(recipe.log_density, known, y, x)
        assert recipe.observe
        mean = recipe.call(recipe.observe, known, x)
        return [gaussian_log_density(y, mean, recipe.moment(_OBS_COV, known))]

    def draw(x: Any, noise: Any, known: Any) -> Any:
        if recipe.observe is None:
            return [math.nan] * recipe.observed
        return recipe.call(recipe.observe, known, x) + recipe.errors(_OBS_COV, known, noise)

    def transition_density(x: Any, following: Any, known: Any) -> Any:
        mean = move(x, np.zeros(noises), known)
        effects = np.stack([move(x, unit, known) - mean for unit in np.eye(noises)], axis=1)
        return [gaussian_log_density(following, mean, effects @ effects.T, has_gaps=False)]

    link = trace.record(lambda *_: [math.nan], 0, 0, 0)
    if smooths and noises >= states and recipe.transition.is_affine_in(1):
        with suppress(trace.TraceError):  # It is too long, so paths follow their ancestors.
            link = trace.record(transition_density, states, states, width)
    return Functions(
        trace.record(start, states, 0, width),
        trace.record(move, states, noises, width),
        trace.record(draw if simulates else log_density, states, recipe.observed, width),
        link,
    )
