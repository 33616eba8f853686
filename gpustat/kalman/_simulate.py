"""Draws from a model, and from its states given data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, picked
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import whole_number
from gpustat._core.result import Result
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.kalman import _backward
from gpustat.kalman._estimates import deliver
from gpustat.kalman._job import begin, require_model
from gpustat.kalman._layout import Columns, Layout, long_table
from gpustat.kalman._model import Model, StateSpace
from gpustat.kalman._plan import FilterPlan
from gpustat.kalman._system import Outputs
from gpustat.kalman._totals import STRAIN, Totals

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 2**32 - 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """Series drawn from a model.

    Attributes:
        y: The observations, (series, time, observed).
        states: The states behind them, (series, time, states).
        seed: Pass it as `rng` to repeat the draws.
    """

    y: Any
    states: Any
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series and time, and the columns `y_0`, ..., `state_0`, ..."""
        series, steps, observed = self.y.shape
        return long_table(
            {"series": range(series), "time": range(steps)},
            y=(self.y, range(observed)),
            state=(self.states, range(self.states.shape[2])),
        )

    def _heading(self) -> str:
        return "Simulation: {:,} series, {:,} steps".format(*self.y.shape)

    def _summary(self) -> "pd.DataFrame":
        return replace(self, y=self.y[:1], states=self.states[:1]).to_frame()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StateSamples(Result):
    """Paths of the state drawn from their joint distribution given the data.

    Attributes:
        states: (series, draws, time, states), without the series axis if `y` had none.
        status: "ok", or what was wrong with that series.
        seed: Pass it as `rng` to repeat the draws.
    """

    states: Any
    status: Any
    seed: int
    _layout: Layout
    _names: Sequence[str] | None

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series, draw and time, and the columns `state_0`, ..."""
        draws, steps, states = self.states.shape[-3:]
        labelled = self.states, self._names or range(states)
        return self._layout.table(np.size(self.status), steps, draws, state=labelled)

    def _heading(self) -> str:
        draws, steps, _ = self.states.shape[-3:]
        return f"State samples: {np.size(self.status):,} series, {draws:,} draws, {steps:,} steps"

    def _summary(self) -> "pd.DataFrame":
        first = self.states[:1, :1] if self._layout.batched else self.states[:1]
        layout = self._layout.only(np.zeros(1, int), np.size(self.status))
        return replace(self, states=first, status="ok", _layout=layout).to_frame()


def simulate(
    model: StateSpace,
    steps: int,
    *,
    series: int | None = None,
    rng: Any = None,
    device: str | None = None,
) -> Simulation:
    """Draw series from a model. A diffuse state starts at its `initial_mean`.

    Args:
        series: How many. The default is as many as the model has arrays for, or one.
    """
    own = max(getattr(require_model(model), "_series", {}).values(), default=1)
    count = whole_number(own if series is None else series, "series", 1, MAX_REPLICATES)
    if own not in (1, count):
        raise InputError(f"the model has arrays for {own:,} series, but series is {count:,}")
    steps, (seed, key) = whole_number(steps, "steps", 1, MAX_STEPS), seed_and_key(rng)
    source = model._source(count, range(steps))
    roots = source.structure._replace(square_root=True)
    values = count * steps * (roots.reported + roots.observed)
    effort = Effort(4 * count * steps * roots.step_cost(False), count, traffic=8 * values)
    with use(device, effort=effort) as chosen:
        job = FilterPlan(source, count, steps, chosen)
        out = job.outputs(steps, (roots.reported, roots.observed))

        def work(job: FilterPlan, chunk: Chunk, _: None, part: Outputs) -> None:
            system, start = job.model(chunk.rows, square_root=True, steady=False)
            job.kernels.simulate_series(system, start, key, part.mean, part.spread, chunk)

        job.run(work, "Simulation", out, effort=4)
        return Simulation(states=out.mean, y=out.spread, seed=seed, device=chosen.name)


def sample_states(
    model: Model,
    y: Any,
    draws: int = 1,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    rng: Any = None,
    square_root: bool = False,
    device: str | None = None,
) -> StateSamples:
    """Draw paths of the state given all the data: the simulation smoother.

    A draw is a path from the model without its means, plus the smoothed state given y less that
    path's observations (Durbin and Koopman 2002). For the other arguments see `loglik`.
    """
    seed, key = seed_and_key(rng)
    draws = whole_number(draws, "draws", 1, MAX_REPLICATES)
    columns = Columns(series, time, values)
    options: dict[str, Any] = {"square_root": square_root, "repeats": draws, "keeps_states": True}
    with begin(model, y, device, columns, **options) as (each, batch):
        (count, steps, observed), structure = batch.y.shape, each.structure
        whole_number(count * draws, "the number of series times draws", 0, MAX_REPLICATES)
        paths_plan = replace(each, count=count * draws, y=None, lengths=None)
        out = paths_plan.outputs(steps, (structure.reported,))
        totals = np.empty((count * draws, STRAIN + 1))

        def work(_: FilterPlan, chunk: Chunk, __: None, part: Outputs, totals: Array) -> None:
            rows, xp = np.arange(chunk.start, chunk.stop) // draws, each.device.xp
            system, start = each.model(rows, square_root=True, steady=False)
            system = system._replace(
                state_intercept=0 * system.state_intercept, obs_intercept=0 * system.obs_intercept
            )
            path, drawn = xp.empty(part.mean.shape), xp.empty((chunk.size, steps, observed))
            start = start._replace(mean=0 * start.mean)
            each.kernels.simulate_series(system, start, key, path, drawn, chunk)
            residuals = each.device.put(picked(each.y, rows), np.float64) - drawn
            _backward.smooth_chunk(
                each, each.inputs(rows, residuals, smooths=True), totals, part, chunk
            )
            part.mean[...] += path
            each.blank_past_ends(rows, part)

        scratch = 8 * steps * (structure.reported + 3 * observed)
        _backward.run(paths_plan, work, "State samples", out, totals, scratch=scratch)
        paths = out.mean.reshape(count, draws, steps, structure.reported)
        status = each.conclude(Totals(*totals[::draws].T), [paths])
        return StateSamples(
            **deliver(each, batch.layout, states=paths),
            status=batch.layout.restore(status),
            seed=seed,
            _names=each.source.names,
        )
