"""Structural models: a series as the sum of a trend, seasonals, a cycle, a regression and noise."""

import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.kalman._fitting.likelihood_search import estimator_for
from gpustat.kalman._fitting.objective import SymbolicModel
from gpustat.kalman._fitting.specification import Estimator, Specification, state_space
from gpustat.kalman._fitting.task import Task
from gpustat.kalman._kernels.system import MAX_STATES, Structure
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._models.model import Source
from gpustat.kalman._models.state_space import StateSpace, require_size
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import Regressors
from gpustat.kalman._specifications.structural_search import StructuralObjective

DEFAULT_HARMONICS = 6
_TRENDS = {"level": ["level"], "linear": ["level", "slope"], "smooth": ["slope"], "constant": []}


@dataclass(frozen=True)
class Harmonics:
    """A seasonal of a `Structural` model that is made of pairs of sines.

    It needs fewer states than dummies do, and skips any frequency that another seasonal has.

    Parameters
    ----------
    period : float
        The steps in a cycle. It need not be whole.
    count : int, optional
        The number of pairs. The default is as many as the period has, up to 6.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.Structural("level", [7, kalman.Harmonics(365.25, 3)])
    Structural(level, seasonal 7, seasonal 365.25:3)
    """

    period: float
    count: int | None = None

    def __str__(self) -> str:
        return f"{self.period:g}:{self.count}"


class _StateBlock(NamedTuple):
    """A block of states, of which y sees the first. `noises` is each variance's matrix per unit."""

    components: list[str]  # The names of the first states.
    transition: Floats
    noises: dict[str, Floats]

    @property
    def states(self) -> list[str]:
        others = range(len(self.components), len(self.transition))
        return [*self.components, *(f"{self.components[0]}.{i}" for i in others)]


# Parameters give its transition.
_CYCLE = _StateBlock(["cycle"], np.zeros((2, 2)), {"cycle": np.eye(2)})


class Structural(Specification):
    """A series as the sum of a trend, seasonals, a cycle, a regression and noise.

    The noise has the variance `var_obs`. The cycle starts stationary, and all else starts diffuse.
    That includes the regression's coefficients, so the variances are REML estimates, and forecasts
    allow for the uncertainty of the coefficients.

    Parameters
    ----------
    trend : {"level", "linear", "smooth", "constant"}
        "level" is a random walk whose steps have the variance `var_level`. "linear" adds a slope
        that is another, with `var_slope`. "smooth" has only the slope's shocks, and "constant" has
        none.
    seasonal : int, float, Harmonics or list, optional
        A whole period gives dummies, and any other gives `Harmonics`. The shocks have the variance
        `var_seasonal`, or `var_seasonal_7` and so on if there are several seasonals.
    cycle : bool or (float, float)
        True for a damped cycle, or its least and greatest period. Its parameters are `var_cycle`,
        `cycle_period` and `cycle_damping`.

    References
    ----------
    Harvey (1989), Forecasting, Structural Time Series Models and the Kalman Filter.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> kalman.fit(kalman.Structural("level"), datasets.nile()).params.round(-1)
            var_obs  var_level
    series
    0       15100.0     1470.0
    """

    def __init__(
        self,
        trend: str = "level",
        seasonal: float | Harmonics | Sequence[float | Harmonics] | None = None,
        cycle: bool | tuple[float, float] = False,
    ) -> None:
        self.trend, self.cycle = choice(trend, "trend", _TRENDS), _cycle_periods(cycle)
        seasonals = seasonal if isinstance(seasonal, list | tuple) else [seasonal]
        self.seasonal = tuple(_seasonal(season) for season in seasonals if season is not None)
        self._parts = [_trend(_TRENDS[self.trend]), *_seasonal_blocks(self.seasonal)]
        self._parts += [_CYCLE] if self.cycle else []
        self._shocked = [name for part in self._parts for name in part.noises]
        self._states = [name for part in self._parts for name in part.states]
        self._structures: dict[int, Structure] = {}
        require_size(len(self._states), 1)

    def __repr__(self) -> str:
        seasonals = [f"seasonal {season}" for season in self.seasonal]
        return f"Structural({', '.join([self.trend, *seasonals, *['cycle'] * bool(self.cycle)])})"

    @property
    def period(self) -> float:
        """The shortest seasonal period, or 1 if there is none."""
        periods = (s if isinstance(s, int) else s.period for s in self.seasonal)
        return float(min(periods, default=1))

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        variances = [f"var_{name}" for name in ("obs", *self._shocked)]
        return variances + ["cycle_period", "cycle_damping"] * bool(self.cycle)

    def _names(self, regressors: tuple[str, ...]) -> list[str]:
        return [*self._searched_names(regressors), *regressors]

    def _diffuse_part(self) -> Hashable:
        return len(self._parts[0].transition), self.seasonal

    def _components(self) -> list[str]:
        return [name for part in self._parts for name in part.components]

    def _diffuse(self, regressors: int) -> Any:
        return np.array(
            [not name.startswith("cycle") for name in self._states] + [True] * regressors
        )

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        return state_space(
            self._matrices(params, regressors.values), self._diffuse(len(regressors.names))
        )

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        def matrices(rows: Rows) -> Matrices:
            return self._matrices(params[rows], regressors.only(rows, steps).values)

        names = [*self._states, *regressors.names]
        series_bytes = 8 * len(names) * (3 * len(names) + steps * len(regressors.counts))
        return Source(self._structure(len(regressors.names)), matrices, series_bytes, names)

    def _structure(self, regressors: int) -> Structure:
        """It holds for any values, so a search compiles once."""
        require_size(len(self._states) + regressors, 1)
        if regressors not in self._structures:
            params = np.full((1, len(self._searched_names(()))), 0.3)
            typical = self._matrices(params, np.full((1, 2, regressors), 0.3))
            self._structures[regressors] = typical.structure(self._diffuse(regressors))
        return self._structures[regressors]

    def _matrices(self, params: Floats, x: Floats) -> Matrices:
        """The regression's coefficients are the last states. `params` may be symbols."""
        count, size = len(params), len(self._states) + x.shape[2]
        transition = np.eye(size, dtype=params.dtype)[None]
        noise, first_cov = (np.zeros((rows, size, size), params.dtype) for rows in (count, 1))
        design = np.zeros((*(x.shape[:2] if x.size else (1, 1)), 1, size))
        design[..., 0, len(self._states) :] = x[:, : design.shape[1]]
        block, values = slice(0), iter(params.T[1:, :, None, None])
        for part in self._parts:
            block = slice(block.stop, block.stop + len(part.transition))
            transition[:, block, block], design[..., block.start] = part.transition, 1
            for per_unit in part.noises.values():
                noise[:, block, block] += next(values) * per_unit
        if self.cycle:
            period, damping = values
            transition, first_cov = transition.repeat(count, 0), first_cov.repeat(count, 0)
            transition[:, block, block] = damping * _rotation(2 * np.pi / period)
            first_cov[:, block, block] = noise[:, block, block] / (1 - damping**2)
        errors, zero = params[:, :1, None, None], np.zeros((1, 1, 1, size))
        system = transition[:, None], design, noise[:, None], errors, None
        return Matrices(*system, zero, zero[..., :1], zero, first_cov[:, None])

    def _symbolic_model(self, regressors: int, params: Any) -> SymbolicModel:
        matrices = self._matrices(params, np.zeros((1, 1, regressors)))
        return SymbolicModel(matrices, self._diffuse(regressors), regressors)

    def _estimator(self, task: Task) -> Estimator:
        arguments = self.trend, self.seasonal, self.cycle or False
        objective = _objective(arguments, len(task.regressors.names), task.errors)
        return estimator_for(objective, task.device)


@lru_cache(64)
def _objective(arguments: tuple[Any, ...], regressors: int, errors: bool) -> StructuralObjective:
    """Equal specifications share one, so that it is traced and sent to a device once."""
    family = Structural(*arguments)
    structure, model = family._structure(regressors), partial(family._symbolic_model, regressors)
    return StructuralObjective(family, structure, model, family._shocked, family.cycle, errors)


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
        return whole_number(period, "a period of dummies (for more use Harmonics)", 2, MAX_STATES)
    max_count, count = min(int(float(period) / 2), MAX_STATES // 2), getattr(given, "count", None)
    count = min(max_count, DEFAULT_HARMONICS) if count is None else count
    return Harmonics(float(period), whole_number(count, "the count of harmonics", 1, max_count))


def _trend(shocked: list[str]) -> _StateBlock:
    size = 2 if "slope" in shocked else 1
    noises = {name: np.diag(np.eye(size)[int(name == "slope")]) for name in shocked}
    return _StateBlock(["level", "slope"][:size], np.triu(np.ones((size, size))), noises)


def _rotation(angle: Any) -> Floats:
    return np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, 1], [-1, 0]])


def _seasonal_blocks(seasonals: Sequence[int | Harmonics]) -> Iterator[_StateBlock]:
    """Harmonics skip a frequency that another seasonal has, since no data could tell them apart."""
    dummies = [season for season in seasonals if isinstance(season, int)]
    taken = [round(j / period, 12) for period in dummies for j in range(1, period // 2 + 1)]
    if len(set(taken)) < len(taken):
        raise InputError(f"the seasonals {dummies} overlap; make all but one of them Harmonics")
    for season in seasonals:
        period = season if isinstance(season, int) else season.period
        name = "seasonal" if len(seasonals) == 1 else f"seasonal_{period:g}"
        if isinstance(season, int):
            transition = np.eye(season - 1, k=-1)
            transition[0] = -1
            yield _StateBlock([name], transition, {name: np.diag(np.eye(season - 1)[0])})
            continue
        frequencies = [
            j / period
            for j in range(1, (season.count or 0) + 1)
            if round(j / period, 12) not in taken
        ]
        if not frequencies:
            raise InputError(f"the other seasonals already have every frequency of {season}")
        taken += [round(frequency, 12) for frequency in frequencies]
        waves = block_diag(*(_rotation(2 * np.pi * f) if f < 0.5 else -1.0 for f in frequencies))
        # The first state becomes the sum of the waves, so that the seasonal is a single state.
        to_sum, from_sum = np.eye(len(waves)), np.eye(len(waves))
        to_sum[0, 2::2], from_sum[0, 2::2] = 1, -1
        yield _StateBlock([name], to_sum @ waves @ from_sum, {name: to_sum @ to_sum.T})
