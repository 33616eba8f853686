"""`ensemble_filter`: its arguments, and its result."""

import copy
import math
import numbers
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, use
from gpustat._backend.prediction import Effort
from gpustat._backend.trace.derivatives import dependencies
from gpustat._core.checks import finite_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._ensemble.localisation import taper_for
from gpustat.kalman._ensemble.plan import EnsemblePlan, Results, analysis_cost
from gpustat.kalman._ensemble.result import EnsembleResult, EnsembleState
from gpustat.kalman._ensemble.simulator import Simulator
from gpustat.kalman._kernels import totals as linear
from gpustat.kalman._kernels.ensemble.model import DEVIANCE, STATUS, Dynamics
from gpustat.kalman._models.covariances import diagonal, is_diagonal, root
from gpustat.kalman._models.nonlinear import data
from gpustat.kalman._models.nonlinear.data import Values
from gpustat.kalman._models.nonlinear.linear import as_nonlinear
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._results.delivery import deliver
from gpustat.kalman._results.state import resumed_rows
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.layout import rows_named
from gpustat.kalman._series.reading import as_batch
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
)

DEFAULT_MEMBERS, MAX_VALUES = 50, 2**30  # The values are those of one series' ensemble.
STATUS_MESSAGES = linear.STATUS_MESSAGES | {
    "singular": "obs_cov is singular or negligible beside the spread, so the results are NaN",
    "not finite": "y holds an infinity, or a member is no longer finite, so the results are NaN",
}


def ensemble_filter(
    model: Nonlinear | StateSpace | Simulator,
    y: Observations,
    *,
    members: ArrayLike | None = None,
    inflation: float = 1.0,
    radius: float | None = None,
    positions: ArrayLike | None = None,
    period: ArrayLike | None = None,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    state: EnsembleState | None = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> EnsembleResult:
    """Follow the state with an ensemble, by the symmetric square-root transform filter.

    Parameters
    ----------
    model : Nonlinear, StateSpace or Simulator
        Its observations must have Gaussian errors, and its start must not be diffuse.
    y : array_like, DataFrame, list or dict
        As in `loglik`.
    members : int or array_like, optional
        The size of the ensemble, by default 50, which is drawn from the model's first moments. Or
        the first ensemble itself: (members, states) or (series, members, states).
    inflation : float
        After each update, it multiplies the anomalies: the members' differences from their mean.
    radius : float, optional
        Update each state on its own, from the observations near it. Their weights fall to 0.21 at
        this distance and to 0 at twice it, by Gaspari and Cohn's function.
    positions : array_like or tuple, optional
        Those of the states, (states,) or (states, coordinates). By default they are 0, 1, 2, ... on
        a ring. An observation is as near as the nearest state that it depends on, unless this is a
        tuple of the states' positions and the observations'.
    period : float or sequence, optional
        The length after which the positions wrap around, or one for each coordinate. None or
        infinity is no wrapping, except that the default positions need `np.inf` to leave the ring.
    series, time, values : optional
        The columns of a long DataFrame, as in `loglik`.
    state : EnsembleState, optional
        The `.state` of an earlier result, which `y` continues.
    rng : int or Generator, optional
        A seed gives the same result on any number of threads.
    device : str, optional
        A `Simulator` runs on a GPU only if that is asked for, or if `y` is there.

    Returns
    -------
    EnsembleResult
        The members' moments at each step, and the last ensemble.

    References
    ----------
    Hunt, Kostelich and Szunyogh (2007), Efficient data assimilation for spatiotemporal chaos: a
    local ensemble transform Kalman filter, Physica D 230, 112-126.

    Examples
    --------
    >>> from gpustat import kalman
    >>> model = kalman.Lorenz96(6)
    >>> truth = kalman.simulate(model, 200, rng=1)
    >>> result = kalman.ensemble_filter(model, truth.y, members=8, inflation=1.05, rng=2)
    >>> bool((result.mean - truth.states).std() < 0.5)
    True
    """
    if not isinstance(inflation, numbers.Real) or not 0 < float(inflation) < math.inf:
        raise InputError(f"inflation must be a positive number such as 1.02, not {inflation!r}")
    if not isinstance(state, EnsembleState | None):
        raise InputError(f"state must be an ensemble filter's .state, not {type(state).__name__}")
    (seed, key), columns = seed_and_key(rng), Columns(series, time, values)
    dynamics, batch, given, state = _read(model, y, columns, state)
    (count, steps, observed), states, layout = batch.y.shape, model.states, batch.layout
    size, start = _first_members(members, state, count, states, observed)
    sources = None if radius is None else _sources(model, dynamics)
    taper = taper_for(radius, positions, period, states, observed, sources)

    step_cost, lengths = (
        analysis_cost(size, states, observed, taper),
        batch.lengths.astype(np.int64),
    )
    step_cost += size * sum(program.text.count("\n") for program in dynamics or ()) / 25
    written = 8 * count * states * (2 * steps + size)
    # A user's functions may know only NumPy, so a simulator does not choose a GPU by itself.
    cost = count * steps * step_cost if dynamics else 0
    effort = Effort(cost, count * min(size, 32), batch.y.nbytes + written)
    with use(device, batch.y, effort=effort) as selected:
        home = selected if selected.home == selected.index else CPU
        home.require(written, "the output", "pass fewer series or steps at a time")
        moments = (home.xp.empty((count, steps, states)) for _ in range(2))
        out = Results(np.empty((count, size, states)), *moments, np.empty((count, 2)))
        first_steps = state._steps if state else np.zeros(count, np.int64)
        settings = size, taper, float(inflation), key, step_cost, selected
        plan = EnsemblePlan(given, lengths, first_steps, *settings)
        if dynamics:
            plan.run_traced(dynamics, batch.y, start, out)
        elif count and isinstance(model, Simulator):
            plan.run_simulator(model, batch.y, start, out)

        totals = out.totals
        if state:
            totals[:, DEVIANCE] += state._totals[:, DEVIANCE]
            totals[:, STATUS] = np.maximum(totals[:, STATUS], state._totals[:, STATUS])
        if len(failed := np.flatnonzero(totals[:, STATUS])):
            totals[failed, DEVIANCE] = out.members[failed] = np.nan
            out.mean[home.put(failed)] = out.var[home.put(failed)] = np.nan
        status = report(totals[:, STATUS].astype(np.int8), STATUS_MESSAGES, "series")
        following = replace(layout, timeline=layout.timeline and layout.timeline.after(lengths))
        loglik = -0.5 * totals[:, DEVIANCE]
        return EnsembleResult(
            **deliver(selected, layout, mean=out.mean, var=out.var, loglik=loglik),
            state=EnsembleState(out.members, totals, first_steps + lengths, following),
            status=layout.restore(status),
            seed=seed,
        )


def _read(
    model: Any, y: Any, columns: Columns, state: EnsembleState | None
) -> tuple[Dynamics | None, Batch, Values, EnsembleState | None]:
    """The model's programs if it has any, the series, their numbers, and their saved state."""
    first, earlier = (int(state._steps.max(initial=0)), state._layout) if state else (0, None)
    if isinstance(model, Simulator):
        dynamics, batch = None, as_batch(y, model.observed, columns, None, earlier)
        if len(model._mean) not in (1, len(batch.y)):
            raise InputError(f"initial_mean is for {len(model._mean)} series, not {len(batch.y)}")
        moments = model._mean, model._cov, model._obs_cov[:, None]
        values = Values(np.empty((1, 0)), np.empty((1, 1, 0)), *moments)
        rows = rows_named(batch.layout.names, earlier.names, "the state") if earlier else None
    else:
        traced, varying = _with_observe(model)
        assert traced._observe is not None
        dynamics = Dynamics(traced._transition, traced._observe)
        batch, values = data.read(traced, y, columns, earlier, first)
        obs_cov = np.asarray(values.obs_cov)[:, None]
        if varying is not None:
            if state and len(np.unique(state._steps)) > 1:
                raise InputError("a time-varying model cannot resume series of different lengths")
            steps = range(first, first + batch.y.shape[1])
            model._source(len(batch.y), steps)  # This checks the arrays' lengths.
            obs_cov = varying[:, steps.start : steps.stop]
        values = values._replace(obs_cov=obs_cov)
        rows = resumed_rows(traced, batch, state._layout, state._steps) if state else None
    if state and rows is not None:
        state = state._only(rows)
    return dynamics, batch, _compact(values), state


def _with_observe(model: Any) -> tuple[Nonlinear, Floats | None]:
    """Also a `StateSpace`'s obs_cov if that changes with time, which a `Nonlinear`'s cannot."""
    varying = None
    if isinstance(model, StateSpace) and model._matrices.obs_cov.shape[1] > 1:
        model._check_changes()
        model, varying = copy.copy(model), model._matrices.obs_cov
        model._matrices = model._matrices._replace(obs_cov=varying[:, :1])
    if (traced := as_nonlinear(model))._observe is None:
        raise InputError(
            "the ensemble filter needs a model with observe and obs_cov, but this one has a "
            "log_density; use kalman.particle_filter"
        )
    return traced, varying


def _compact(values: Values) -> Values:
    """The covariances in the form that `EnsemblePlan` describes."""
    cov, obs_cov = (
        diagonal(a)[..., None] if a.shape[-1] > 1 and is_diagonal(a) else a
        for a in (values.initial_cov, np.asarray(values.obs_cov))
    )
    if ((obs_cov if obs_cov.shape[-1] == 1 else diagonal(obs_cov)) <= 0).any():
        raise InputError("the ensemble filter needs a positive variance for each entry of obs_cov")
    roots = np.sqrt(cov) if cov.shape[-1] == 1 else root(cov)
    return values._replace(initial_cov=roots, obs_cov=obs_cov)


def _first_members(
    members: Any, state: EnsembleState | None, count: int, states: int, observed: int
) -> tuple[int, Floats | None]:
    """Their number, and (series, members, states) unless they are to be drawn."""
    limit = MAX_VALUES // max(states, observed)
    if state:
        size = state._members.shape[1]
        if state._members.shape != (count, size, states):
            raise InputError(
                f"state is an {state}, but y has {count:,} series of {states} state(s)"
            )
        if members is not None and np.ndim(members) == 0 and members != size:
            raise InputError(f"state has {size} members, so members cannot be {members}")
        return size, state._members
    if np.ndim(members) == 0:
        return whole_number(
            DEFAULT_MEMBERS if members is None else members, "members", 2, limit
        ), None
    start = finite_array(members, "members")
    if start.ndim < 2 or start.shape[-1] != states or start.shape[:-2] not in ((), (1,), (count,)):
        raise InputError(
            f"members has shape {start.shape}, but must be a number, (members, {states}) or "
            f"({count}, members, {states})"
        )
    size = whole_number(start.shape[-2], "the number of members", 2, limit)
    return size, np.broadcast_to(start, (count, size, states))


def _sources(model: Any, dynamics: Dynamics | None) -> list[list[int]] | None:
    if dynamics:
        return dependencies(dynamics.observe)
    return [[state] for state in range(model.states)] if model._observe is None else None
