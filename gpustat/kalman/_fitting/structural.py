"""Structural models: a series as the sum of a trend, seasonals, a cycle, a regression and noise."""

import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.kalman._fitting import coordinates
from gpustat.kalman._fitting.regressors import Regressors
from gpustat.kalman._fitting.specification import Block, Problem, Specification, state_space
from gpustat.kalman._matrices import Matrices, Rows
from gpustat.kalman._model import Source, StateSpace, require_size
from gpustat.kalman._system import MOST_STATES

DEFAULT_HARMONICS = 6
MOST_DAMPING = 0.9999
_TRENDS = {"level": ["level"], "linear": ["level", "slope"], "smooth": ["slope"], "constant": []}
# Standard deviations to start from, beside 1 for the observations'.
_STARTS = {
    "level": (0.35, 0.07, 1.1, 4),
    "slope": (0.03, 0.002, 0.4),
    "seasonal": (0.02, 0.3),
    "cycle": (1,),
}
_RESOLUTIONS = {"obs": 0.3, "level": 0.1, "slope": 0.004, "seasonal": 0.03, "cycle": 0.3}


@dataclass(frozen=True)
class Harmonics:
    """A seasonal of `count` pairs of sines, by default up to 6. The period need not be whole."""

    period: float
    count: int | None = None


class _Part(NamedTuple):
    """A block of diffuse states. `noises` gives each variance's covariance matrix per unit."""

    name: str
    transition: Floats
    noises: dict[str, Floats]


class Structural(Specification):
    """y[t] = level + seasonals + cycle + regression + N(0, var_obs), as in Harvey (1989).

    All but the cycle start diffuse, the regression's coefficients too.

    Args:
        trend: "level" is a random walk, and "linear" one whose slope is another. "smooth" has
            only the slope's shocks, and "constant" none.
        seasonal: A whole period for dummies, `Harmonics` or another period for sines, or a list.
        cycle: True for a damped cycle, or its least and greatest period.
    """

    def __init__(self, trend: str = "level", seasonal: Any = None, cycle: Any = False) -> None:
        self.trend, self.cycle = choice(trend, "trend", _TRENDS), _cycle_periods(cycle)
        given = (
            [] if seasonal is None else seasonal if isinstance(seasonal, Sequence) else [seasonal]
        )
        self.seasonal = tuple(map(_seasonal, given))
        self._parts = [_trend(_TRENDS[self.trend]), *_seasonal_parts(self.seasonal)]
        self._shocked = [name for part in self._parts for name in part.noises] + ["cycle"] * bool(
            cycle
        )
        self._fixed = sum(len(part.transition) for part in self._parts)
        require_size(self._fixed + 2 * bool(cycle), 1)

    def __repr__(self) -> str:
        seasonals = [
            f"{own.count} harmonics of {own.period:g}"
            if isinstance(own, Harmonics)
            else f"seasonal {own}"
            for own in self.seasonal
        ]
        return f"Structural({', '.join([self.trend, *seasonals, *['cycle'] * bool(self.cycle)])})"

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        variances = [f"var_{name}" for name in ("obs", *self._shocked)]
        return variances + ["cycle_period", "cycle_damping"] * bool(self.cycle)

    def _names(self, regressors: tuple[str, ...]) -> list[str]:
        return [*self._searched_names(regressors), *regressors]

    def _diffuse_part(self) -> Hashable:
        return len(self._parts[0].transition), self.seasonal

    def _components(self) -> list[str]:
        names = ["level", "slope"][: len(self._parts[0].transition)]
        return names + [part.name for part in self._parts[1:]] + ["cycle"] * bool(self.cycle)

    def _diffuse(self, regressors: Regressors) -> Any:
        return np.repeat(
            [True, False, True], [self._fixed, 2 * bool(self.cycle), len(regressors.names)]
        )

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        return state_space(self._matrices(params, regressors), self._diffuse(regressors))

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        def matrices(rows: Rows) -> Matrices:
            return self._matrices(params[rows], regressors.only(rows, steps))

        diffuse = self._diffuse(regressors)
        require_size(len(diffuse), 1)
        # This pattern holds for any parameters, so a search compiles one kernel.
        unknown = Regressors(np.full((1, 2, len(regressors.names)), 0.3), regressors.names)
        structure = self._matrices(np.full((1, params.shape[1]), 0.3), unknown).structure(diffuse)
        names = ["level", "slope"][: len(self._parts[0].transition)]
        for name, size in [(p.name, len(p.transition)) for p in self._parts[1:]] + [
            ("cycle", 2)
        ] * bool(self.cycle):
            names += [name, *(f"{name}.{i}" for i in range(1, size))]
        size = 8 * len(diffuse) * (3 * len(diffuse) + steps * len(regressors.counts))
        return Source(structure, matrices, size, names + list(regressors.names))

    def _matrices(self, params: Floats, regressors: Regressors) -> Matrices:
        count, cycle = len(params), slice(self._fixed, self._fixed + 2 * bool(self.cycle))
        size, x = cycle.stop + len(regressors.names), regressors.values
        transition, first_cov = np.eye(size)[None], np.zeros((1, size, size))
        noise, design = np.zeros((count, size, size)), np.zeros(size)
        at, variances = 0, iter(params.T[1:, :, None, None])
        for part in self._parts:
            own = slice(at, at + len(part.transition))
            transition[:, own, own], design[at], at = part.transition, 1, own.stop
            for per_unit in part.noises.values():
                noise[:, own, own] += next(variances) * per_unit
        if self.cycle:
            variance, period, damping = next(variances), next(variances), next(variances)
            transition, first_cov = transition.repeat(count, 0), first_cov.repeat(count, 0)
            transition[:, cycle, cycle], design[at] = damping * _rotation(2 * np.pi / period), 1
            noise[:, cycle, cycle] = variance * np.eye(2)
            first_cov[:, cycle, cycle] = variance / (1 - damping**2) * np.eye(2)
        designs = np.tile(design, (*(x.shape[:2] if x.size else (1, 1)), 1, 1))
        designs[..., 0, cycle.stop :] = x[:, : designs.shape[1]]
        errors, zero = params[:, :1, None, None], np.zeros((1, 1, 1, size))
        system = transition[:, None], designs, noise[:, None], errors, None
        return Matrices(*system, zero, zero[..., :1], zero, first_cov[:, None])

    def _problems(self, block: Block) -> Iterator[Problem]:
        yield _Problem(self, block)


def _cycle_periods(cycle: Any) -> tuple[float, float] | None:
    if isinstance(cycle, bool):
        return (2, math.inf) if cycle else None
    if np.shape(cycle) != (2,) or not 2 <= cycle[0] < cycle[1]:
        raise InputError(
            f"cycle must be a bool, or two rising periods of at least 2, not {cycle!r}"
        )
    return float(cycle[0]), float(cycle[1])


def _seasonal(given: Any) -> int | Harmonics:
    period = given.period if isinstance(given, Harmonics) else given
    if not isinstance(period, numbers.Real) or not 2 <= float(period) < math.inf:
        raise InputError(f"a seasonal period must be a number of at least 2, not {period!r}")
    if not isinstance(given, Harmonics) and period % 1 == 0:
        return whole_number(period, "a period of dummies (for more use Harmonics)", 2, MOST_STATES)
    most, count = min(int(period // 2), MOST_STATES // 2), getattr(given, "count", None)
    count = min(most, DEFAULT_HARMONICS) if count is None else count
    return Harmonics(float(period), whole_number(count, "the count of harmonics", 1, most))


def _trend(shocked: list[str]) -> _Part:
    size = 2 if "slope" in shocked else 1
    noises = {name: np.diag(np.eye(size)[int(name == "slope")]) for name in shocked}
    return _Part("level", np.triu(np.ones((size, size))), noises)


def _rotation(angle: Any) -> Floats:
    return np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, 1], [-1, 0]])


def _seasonal_parts(seasonals: Sequence[int | Harmonics]) -> Iterator[_Part]:
    """Harmonics skip a frequency that another seasonal has, since no data could tell them apart."""
    dummies = [own for own in seasonals if isinstance(own, int)]
    taken = [round(j / period, 12) for period in dummies for j in range(1, period // 2 + 1)]
    if len(set(taken)) < len(taken):
        raise InputError(f"the seasonals {dummies} overlap; make all but one of them Harmonics")
    for own in seasonals:
        period = own if isinstance(own, int) else own.period
        name = "seasonal" if len(seasonals) == 1 else f"seasonal_{period:g}"
        if isinstance(own, int):
            transition = np.eye(own - 1, k=-1)
            transition[0] = -1
            yield _Part(name, transition, {name: np.diag(np.eye(own - 1)[0])})
            continue
        frequencies = [
            j / period for j in range(1, (own.count or 0) + 1) if round(j / period, 12) not in taken
        ]
        if not frequencies:
            raise InputError(f"the other seasonals already have every frequency of {own}")
        taken += [round(frequency, 12) for frequency in frequencies]
        waves = block_diag(*(_rotation(2 * np.pi * f) if f < 0.5 else -1.0 for f in frequencies))
        # The first state becomes the sum of the waves, so that the seasonal is a state of its own.
        forth, back = np.eye(len(waves)), np.eye(len(waves))
        forth[0, 2::2], back[0, 2::2] = 1, -1
        yield _Part(name, forth @ waves @ back, {name: forth @ forth.T})


class _Problem(Problem):
    """The cycle is searched by its stationary variance, its frequency and its damping."""

    def __init__(self, specification: Structural, block: Block) -> None:
        # The level takes up any offset, which would only cost digits.
        first = np.take_along_axis(block.y, np.isfinite(block.y).argmax(axis=1)[:, None], axis=1)
        super().__init__(block, block.y - first)
        self._specification = specification
        self._kinds = [name.partition("_")[0] for name in ("obs", *specification._shocked)]
        self._resolution = np.array([_RESOLUTIONS[kind] ** 2 for kind in self._kinds])
        self._bytes_each = block.regressors.values[0].nbytes * len(block.regressors.counts)
        self._unit = np.ones((len(block.y), 1))
        self.strides = np.array([1.0] * len(self._kinds) + [0.3] * 2 * bool(specification.cycle))
        if specification.cycle:
            shortest, longest = specification.cycle
            longest = max(block.y.shape[1], 2 * shortest) if longest == math.inf else longest
            self._frequencies = 1 / longest, 1 / shortest

    def params(self, rows: Integers, points: Floats) -> Floats:
        count = len(self._kinds)
        variances = coordinates.above_zero(points[:, :count], self._resolution * self._unit[rows])
        if not self._specification.cycle:
            return variances
        period = 1 / coordinates.between(points[:, -2], *self._frequencies)
        damping = coordinates.between(points[:, -1], 0, MOST_DAMPING)
        variances[:, -1] *= 1 - damping**2
        return np.column_stack([variances, period, damping])

    def source(self, rows: Integers, params: Floats) -> Source:
        regressors = self.block.regressors.only(rows)
        return self._specification._source(params, rows, regressors, self.y.shape[1])

    def boundaries(self, points: Floats) -> Floats:
        count = len(self._kinds)
        return np.column_stack([0 * points[:, :count], coordinates.nearest_end(points[:, count:])])

    def first_guess(self) -> Floats:
        return np.tile(self._grid({})[0], (len(self.block.y), 1))

    def starts(self, rows: Integers, scale: Floats) -> list[tuple[Floats, Floats]]:
        """Maxima differ in whether the level or the slope moves the trend, and in the cycle."""
        self._unit[rows, 0], count = scale, len(self._kinds)
        rival = "slope" if "slope" in self._kinds else "level"
        groups = [
            self._grid({rival: (value,)})
            for value in _STARTS[rival][: None if rival in self._kinds else 1]
        ]
        if self._specification.cycle:
            groups = [
                self._with_cycles(own)
                for own in np.split(np.geomspace(*self._frequencies, 34)[1:-1], 4)
            ] + groups
        found = []
        for group in groups:
            points, values, factor = self.best_of(rows, group)
            variances = coordinates.above_zero(points[:, :count], factor[:, None])
            points[:, :count] = coordinates.from_above_zero(variances, 1)
            found.append((points, values))
        return found

    def _grid(self, settings: dict[str, tuple[float, ...]]) -> Floats:
        """The seasonals move together, so that the grid stays small."""
        kinds = list(dict.fromkeys(self._kinds))
        grid = np.array(
            list(product(*(({"obs": (1,)} | _STARTS | settings)[kind] for kind in kinds)))
        )
        variances = grid[:, [kinds.index(kind) for kind in self._kinds]] ** 2
        cycle = np.full(
            (len(grid), len(self.strides) - len(self._kinds)),
            (0.5, 1.0)[: len(self.strides) - len(self._kinds)],
        )
        return np.column_stack([coordinates.from_above_zero(variances, self._resolution), cycle])

    def _with_cycles(self, frequencies: Floats) -> Floats:
        base = self._grid(
            {"level": (0.1,), "slope": (0.005,), "seasonal": (0.05,), "cycle": (1, 4)}
        )
        points = base.repeat(len(frequencies), axis=0)
        points[:, -2] = np.tile(
            coordinates.from_between(frequencies, *self._frequencies), len(base)
        )
        points[:, -1] = coordinates.from_between(0.93, 0, MOST_DAMPING)
        return points
