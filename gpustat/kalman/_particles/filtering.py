"""The particle filter and smoother, for a batch of series."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend import batch as batches
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.settings import thread_count
from gpustat._core.checks import finite_array, fraction, proportion
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._kernels.particles.cloud import Functions, Problem, Settings
from gpustat.kalman._kernels.particles.twins import KERNELS
from gpustat.kalman._models.nonlinear.data import read
from gpustat.kalman._models.nonlinear.linear import as_nonlinear
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._particles import arguments
from gpustat.kalman._particles.functions import compose
from gpustat.kalman._particles.results import ParticleEstimates, ParticleResult, ParticleState
from gpustat.kalman._results.state import resumed_rows
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
)

DEFAULT_PARTICLES = 1000
COLLAPSED_SIZE = 2  # Or 1 plus a hundredth of the particles, if that is less.
MIN_THREAD_SHARE = 8e3  # Nanoseconds of one step that repay a thread's waits for the others.
SHARING_EFFICIENCY = 0.85  # Of threads that share each step, against those that take a series each.
STATUS_MESSAGES = {
    "collapsed": "the weight fell on a single particle at some step, so the estimates are poor; "
    "look for an outlier where .ess is least, or use more particles",
    "impossible": "the weights collapsed, since no particle gave an observation a finite "
    "log-density; the results are NaN from that step",
}


def particle_filter(
    model: Nonlinear | StateSpace,
    y: Observations,
    particles: int | None = None,
    *,
    method: str = "bootstrap",
    threshold: float = 0.5,
    quantiles: ArrayLike | None = None,
    smooth: bool = False,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    state: ParticleState | None = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> ParticleResult:
    """Follow the state of any model with weighted random particles, and estimate its likelihood.

    Parameters
    ----------
    model : Nonlinear or StateSpace
        A `StateSpace` must not start diffuse.
    y : array_like, Series, DataFrame, list or dict
        The observations, as in `loglik`.
    particles : int, optional
        For each series. The default is 1,000, or as many as `state` has.
    method : {"bootstrap", "auxiliary"}
        The auxiliary filter looks at the next observation before it resamples.
    threshold : float
        Resample when the effective share of the particles falls below this.
    quantiles : float or sequence of float, optional
        Levels at which to find each state's quantiles.
    smooth : bool
        Also estimate each state given all of `y`. This keeps every step's particles.
    series, time, values : optional
        The columns of a long DataFrame, as in `loglik`.
    state : ParticleState, optional
        The `.state` of an earlier run, which `y` continues.
    rng : int or Generator, optional
        The seed. By default it is that of `state`, or else a new one.
    device : str, optional
        Where to run.

    Returns
    -------
    ParticleResult
        The states' moments, the effective sizes and the log-likelihood.

    References
    ----------
    Gordon, Salmond and Smith (1993), Novel approach to nonlinear/non-Gaussian Bayesian state
    estimation, IEE Proceedings F 140, 107-113.

    Pitt and Shephard (1999), Filtering via simulation: auxiliary particle filters, Journal of the
    American Statistical Association 94, 590-599.

    Examples
    --------
    >>> from gpustat import kalman
    >>> model = kalman.StochasticVolatility(rho=0.9)
    >>> result = kalman.particle_filter(model, [0.3, -1.2, 2.5], particles=100_000, rng=1)
    >>> round(float(result.loglik)), result.mean.shape
    (-6, (3, 1))
    """
    model, smooth = as_nonlinear(model), bool(smooth)
    if not isinstance(state, ParticleState | None):
        raise InputError(
            f"state must be the .state of a particle filter's result, not {type(state).__name__}"
        )
    if particles is None:
        particles = state._cloud.shape[2] if state else DEFAULT_PARTICLES
    seed, key = seed_and_key(state._seed if state and rng is None else rng)
    settings = arguments.settings_for(particles, method, smooth, key)
    given = finite_array(() if quantiles is None else quantiles, "quantiles").ravel().tolist()
    levels = tuple(fraction(level, "each level in quantiles") for level in given)
    options = np.array([proportion(threshold, "threshold"), *levels])

    first = int(state._totals[:, cloud.FIRST].max(initial=0)) if state else 0
    earlier = state._layout if state else None
    batch, numbers = read(model, y, Columns(series, time, values), earlier, first)
    arguments.require_density(model, batch, numbers)
    (count, steps, _), m, particles = batch.y.shape, model.states, settings.particles
    totals = arguments.first_totals(batch.lengths)
    state = state and _resume(state, model, batch, particles, totals)
    functions, constants = compose(model, numbers, smooths=smooth)
    inputs = arguments.with_step_before(numbers.inputs, state._inputs if state else None)

    shapes = (count, steps * (1 + smooth), 1 + m * (2 + len(levels))), (count, m + 1, particles)
    size = 8 * sum(map(math.prod, shapes))
    cost = functions.cost * settings.padded * steps * (1 + 8 * smooth + len(levels))
    effort = Effort(count * cost, count * particles, traffic=batch.y.nbytes + size)
    with use(device, batch.y, effort=effort) as selected:
        holder = selected if selected.home == selected.index else CPU
        holder.require(size, "the output", "pass fewer series at a time, or fewer particles")
        out, end = (selected.empty_result(shape) for shape in shapes)
        saved = state._cloud if state else None
        problem = Problem(batch.y, inputs, constants, options, saved, totals, out, end)
        totals = _run(functions, problem, settings, cost, selected)
        out, loglik = selected.deliver(out), selected.deliver(totals[:, cloud.LOGLIK].copy())

    is_collapsed = totals[:, cloud.MIN_ESS] < min(COLLAPSED_SIZE, 1 + particles / 100)
    codes = np.where(totals[:, cloud.STEP] == cloud.FAILED, 2, is_collapsed)
    restore, status = batch.layout.restore, report(codes, STATUS_MESSAGES, "series")

    def estimates(rows: Array) -> dict[str, Any]:
        return {
            "mean": restore(rows[..., 1 : 1 + m]),
            "var": restore(rows[..., 1 + m : 1 + 2 * m]),
            "quantiles": restore(rows[..., 1 + 2 * m :].reshape(count, steps, m, len(levels))),
            "levels": levels,
            "status": restore(status),
            "device": selected.name,
            "_layout": batch.layout,
        }

    return ParticleResult(
        **estimates(out[:, :steps]),
        loglik=restore(loglik),
        ess=restore(out[:, :steps, 0]),
        smoothed=ParticleEstimates(**estimates(out[:, steps:])) if smooth else None,
        state=_last_state(end, totals, inputs, batch, seed),
        seed=seed,
    )


def _resume(
    state: ParticleState, model: Nonlinear, batch: Batch, particles: int, totals: Floats
) -> ParticleState:
    """The state in the order of y's series. Their `totals` go on from it."""
    steps = state._totals[:, cloud.FIRST]
    if (rows := resumed_rows(model, batch, state._layout, steps)) is not None:
        state = state._only(rows)
    count, states, saved_particles = state._cloud.shape
    saved = count, saved_particles, states - 1, state._inputs.shape[1]
    if saved != (wanted := (len(batch.y), particles, model.states, len(model._inputs))):
        sizes = "{:,} series of {:,} particles, {} state(s) and {} input(s)".format
        raise InputError(f"state is for {sizes(*saved)}, but this call has {sizes(*wanted)}")
    carried = [cloud.FIRST, cloud.LOGLIK, cloud.MIN_ESS]
    totals[:, carried] = state._totals[:, carried]
    totals[:, cloud.STEP] = np.where(state._totals[:, cloud.STEP] == cloud.FAILED, cloud.FAILED, -1)
    return state


def _run(
    functions: Functions, problem: Problem, settings: Settings, cost: float, device: Device
) -> Floats:
    """Fill `out` and `end`, which are wherever the results go. Returns the last totals."""
    (count, steps, _), threads = problem.y.shape, thread_count()
    workers = int(min(threads, functions.cost * settings.particles / MIN_THREAD_SHARE))
    busy_with_series = count / max(math.ceil(count / threads), 1)
    workers = workers if SHARING_EFFICIENCY * workers > busy_with_series else 1
    small = problem.inputs, problem.constants, problem.totals
    options, totals = problem.options, np.empty_like(problem.totals)

    def work(chunk: Chunk, y: Array, saved: Array, out: Array, end: Array, last: Array) -> None:
        parts = [array if len(array) == 1 else array[chunk.rows] for array in small]
        inputs, constants, running, own_options = device.put_all([*parts, options])
        saved = end[:0] if saved is None else saved
        out.fill(np.nan)
        end.fill(np.nan)
        part = Problem(y, inputs, constants, own_options, saved, running, out, end)
        numbered = settings._replace(first_series=chunk.start)
        KERNELS.on(device).filter_particles(functions, part, numbered, workers, chunk)
        last[...] = running

    saved = None if problem.saved is None else OnDevice(problem.saved)
    batches.run(
        work,
        count,
        device,
        cost=cost,
        label="Particle filter",
        inputs=[OnDevice(problem.y, np.float64), saved],
        outputs=[OnDevice(array) for array in (problem.out, problem.end, totals)],
        scratch=settings.series_bytes(functions.states, steps),
        schedule="in order" if workers > 1 else "threads",
    )
    return totals


def _last_state(
    end: Array, totals: Floats, inputs: Floats, batch: Batch, seed: int
) -> ParticleState:
    totals[:, cloud.FIRST] += batch.lengths
    last_inputs = inputs[np.arange(len(totals)) % len(inputs), batch.lengths]
    timeline = batch.layout.timeline and batch.layout.timeline.after(batch.lengths)
    return ParticleState(end, totals, last_inputs, replace(batch.layout, timeline=timeline), seed)
