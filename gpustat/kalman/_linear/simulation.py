"""Draws from a model, and from its states given data."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, picked
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import whole_number
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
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

MAX_STEPS = 2**32 - 1


def simulate(
    model: StateSpace | Nonlinear,
    steps: int,
    *,
    series: int | None = None,
    rng: Any = None,
    device: str | None = None,
) -> Simulation:
    """Draw series from a model. A diffuse state starts at its `initial_mean`.

    A `Nonlinear` with a `log_density` needs its `sample` function to draw observations.

    Args:
        series: How many. The default is as many as the model has arrays for, or one.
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
