"""Draws from a model, and from its states given data."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, picked
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import whole_number
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._kernels.totals import CANCELLATION, Totals
from gpustat.kalman._linear import segments
from gpustat.kalman._linear.arguments import begin, require_model
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Model
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._particles.simulation import simulate_nonlinear
from gpustat.kalman._results.delivery import deliver
from gpustat.kalman._results.draws import Simulation, StateSamples
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
)

MAX_STEPS = 2**32 - 1


def simulate(
    model: StateSpace | Nonlinear,
    steps: int,
    *,
    series: int | None = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> Simulation:
    """Draw states and observations from a model.

    A diffuse state starts at its `initial_mean`.

    Parameters
    ----------
    model : StateSpace or Nonlinear
        A `Nonlinear` with a `log_density` needs its `sample` function.
    steps : int
        The length of each series.
    series : int, optional
        How many to draw. The default is as many as the model has arrays for, or one.
    rng : int or Generator, optional
        The seed. The default is a new one, which the result records.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Simulation
        The observations `y` and the `states` behind them.

    Examples
    --------
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.simulate(level, 50, series=3, rng=1).y.shape
    (3, 50, 1)
    """
    available = (model if isinstance(model, Nonlinear) else require_model(model))._series_count or 1
    count = whole_number(available if series is None else series, "series", 1, MAX_REPLICATES)
    if available not in (1, count):
        raise InputError(f"the model has arrays for {available:,} series, but series is {count:,}")
    steps, (seed, key) = whole_number(steps, "steps", 1, MAX_STEPS), seed_and_key(rng)
    if isinstance(model, Nonlinear):
        return simulate_nonlinear(model, count, steps, seed, device)
    source = model._source(count, range(steps))
    roots = source.structure._replace(square_root=True)
    values = count * steps * (roots.reported + roots.observed)
    effort = Effort(4 * count * steps * roots.step_cost(False), count, traffic=8 * values)
    with use(device, effort=effort) as selected:
        plan = FilterPlan(source, count, steps, selected)
        out = plan.outputs(steps, (roots.reported, roots.observed))

        def work(plan: FilterPlan, chunk: Chunk, _: None, part: Outputs) -> None:
            system, start = plan.model(chunk.rows, square_root=True, inflate=False)
            plan.kernels.simulate_series(system, start, key, part.mean, part.var, chunk)

        plan.run(work, "Simulation", out, effort=4)
        return Simulation(states=out.mean, y=out.var, seed=seed, device=selected.name)


def sample_states(
    model: Model,
    y: Observations,
    draws: int = 1,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    rng: Seed = None,
    square_root: bool = False,
    device: DeviceChoice = None,
) -> StateSamples:
    """Draw whole paths of the state given all the data, by the simulation smoother.

    Use the paths for a question about several times at once, which the variances of `smooth` cannot
    answer.

    Parameters
    ----------
    model : StateSpace
        The model.
    y : array_like, Series, DataFrame, list or dict
        The data, as in `loglik`.
    draws : int
        The number of paths for each series.
    series, time, values
        The columns of a long DataFrame, as in `loglik`.
    rng : int or Generator, optional
        The seed. The default is a new one, which the result records.
    square_root : bool
        As in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    StateSamples
        Its `states` are (series, draws, time, states).

    References
    ----------
    Durbin and Koopman (2002), A simple and efficient simulation smoother for state space time
    series analysis, Biometrika 89, 603-615.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.sample_states(level, datasets.nile(), draws=20, rng=1).states.shape
    (20, 100, 1)
    """
    seed, key = seed_and_key(rng)
    draws = whole_number(draws, "draws", 1, MAX_REPLICATES)
    columns = Columns(series, time, values)
    options: dict[str, Any] = {"square_root": square_root, "repeats": draws, "keeps_states": True}
    with begin(model, y, device, columns, **options) as (plan, batch):
        (count, steps, observed), structure = batch.y.shape, plan.structure
        whole_number(count * draws, "the number of series times draws", 0, MAX_REPLICATES)
        paths_plan = replace(plan, count=count * draws, y=None, lengths=None)
        out = paths_plan.outputs(steps, (structure.reported,))
        totals = np.empty((count * draws, CANCELLATION + 1))

        def work(_: FilterPlan, chunk: Chunk, __: None, part: Outputs, totals: Array) -> None:
            rows, xp = np.arange(chunk.start, chunk.stop) // draws, plan.device.xp
            system, start = plan.model(rows, square_root=True, inflate=False)
            system = system._replace(
                state_intercept=0 * system.state_intercept, obs_intercept=0 * system.obs_intercept
            )
            path, drawn = xp.empty(part.mean.shape), xp.empty((chunk.size, steps, observed))
            start = start._replace(mean=0 * start.mean)
            plan.kernels.simulate_series(system, start, key, path, drawn, chunk)
            residuals = plan.device.put(picked(plan.y, rows), np.float64) - drawn
            segments.smooth_chunk(
                plan, plan.inputs(rows, residuals, smooths=True), totals, part, chunk
            )
            part.mean[...] += path
            plan.blank_past_ends(rows, part)

        scratch = 8 * steps * (structure.reported + 3 * observed)
        segments.run(paths_plan, work, "State samples", out, totals, scratch=scratch)
        paths = out.mean.reshape(count, draws, steps, structure.reported)
        status = plan.finish(Totals(*totals[::draws].T), [paths])
        return StateSamples(
            **deliver(plan.device, batch.layout, states=paths),
            status=batch.layout.restore(status),
            seed=seed,
            _names=plan.source.names,
        )
