"""The search for a nonlinear model's parameters, by the likelihood of a Gaussian filter."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gpustat._backend import trace
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._core.checks import whole_number
from gpustat._core.optimize import Plan
from gpustat.kalman._fitting.coordinates import MAX_PARAMETERS, Bounds, Ranges
from gpustat.kalman._fitting.objective import respond, status_of
from gpustat.kalman._fitting.specification import Block, Estimator, Solution, Specification
from gpustat.kalman._gaussian.methods import Method, approximation
from gpustat.kalman._gaussian.plan import Matched, on_device
from gpustat.kalman._kernels.gaussian.cpu import LANES
from gpustat.kalman._kernels.gaussian.model import FittedModel
from gpustat.kalman._kernels.gaussian.twins import KERNELS
from gpustat.kalman._kernels.totals import FIELDS, NOT_FINITE, Totals
from gpustat.kalman._kernels.traced import twins as linear
from gpustat.kalman._kernels.traced.model import SURVEYED
from gpustat.kalman._models.nonlinear.data import Values
from gpustat.kalman._models.nonlinear.densities import cholesky
from gpustat.kalman._models.nonlinear.model import Nonlinear

_MOMENTS = "initial_mean", "initial_cov", "obs_cov"
_MAX_TEAM = 32  # The most threads of a GPU that share a series.
_PROBES = 16


class NonlinearFamily(Specification):
    """A `Nonlinear` whose parameters may change, with its `values` for the series of one fit."""

    def __init__(
        self,
        model: Nonlinear,
        values: Values,
        fixed: Collection[str] = (),
        bounds: Bounds | None = None,
        method: Method = None,
    ) -> None:
        fixed, bounds = [fixed] if isinstance(fixed, str) else fixed, dict(bounds or {})
        model._require_params(fixed)
        self.nonlinear, self.values, self.method = model, values, method
        self.gaussian, self.observed = approximation(model, method), model.observed
        self.names = [name for name in model._param_names if name not in fixed]
        whole_number(len(self.names), "the number of parameters to estimate", 1, MAX_PARAMETERS)
        self.columns = [model._param_names.index(name) for name in self.names]
        starts = dict(zip(self.names, values.params[:, self.columns].T, strict=True))
        self.ranges = Ranges.around(starts, bounds)

    def __repr__(self) -> str:
        return f"{type(self.nonlinear).__name__}({', '.join(self.names)})"

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        return self.names

    def _cost(self, steps: int, regressors: int) -> float:
        size = len(self.names)
        return (3 + 5 * size * (size + 3)) * (200 + steps * self.gaussian.step_cost)

    def _estimator(self, task: Any) -> Estimator:
        return Search(self, task.errors)

    def at(self, estimates: Floats, series: Integers) -> Matched:
        """The model of these series, with a row of estimates for each."""
        values = self.values.only(series)
        params = np.broadcast_to(values.params, (len(series), values.params.shape[1])).copy()
        params[:, self.columns] = estimates
        moments = {role: program(params)[0] for role, program in self.moment_programs.items()}
        # A series without a fit gets no results, whichever functions its parameters enter.
        mean = moments.pop("initial_mean", values.initial_mean) + 0 * estimates.sum(axis=1)[:, None]
        return Matched(self.nonlinear, values._replace(params=params, initial_mean=mean, **moments))

    @property
    def moment_programs(self) -> dict[str, trace.Program]:
        moments = self.nonlinear._moments
        return {role: x for role, x in moments.items() if isinstance(x, trace.Program)}


class Search(Estimator):
    """The facts of a series end with its starts.

    A parameter whose sign does not matter, such as a standard deviation, is searched by its square.
    """

    def __init__(self, family: NonlinearFamily, errors: bool) -> None:
        low, high = family.ranges.low, family.ranges.high
        is_positive = (family.values.params[:, family.columns] > 0).all(axis=0)
        self._is_squared = is_positive & np.isinf(high) & ((low == 0) | np.isinf(low))
        self._is_squared &= [_ignores_sign(family, column) for column in family.columns]
        self._family, self._ranges = family, Ranges(np.where(self._is_squared, 0, low), high)
        plan = Plan([self._ranges.space], len(low) + 1, errors)
        facts, named = SURVEYED + len(low), family.gaussian.named_values
        build = trace.record(self._build, len(low), facts, named)
        conclude = trace.record(self._conclude, (), facts, named, (), FIELDS)
        self.fitted = FittedModel(family.gaussian, plan, build, conclude)

    def _cost(self, steps: int, regressors: int) -> float:
        return self._family._cost(steps, regressors)

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        copied = sum(a[0].nbytes for a in self._family.values if a is not None and len(a) > 1)
        filters = KERNELS.on(device).workspace_bytes(self._family.gaussian) * device.is_gpu
        return copied + _MAX_TEAM * filters + 4 * self.fitted.plan.scratch(device)

    def _estimate(self, block: Block) -> Solution:
        device, count, values = block.device, len(block.y), self._family.values.only(block.series)
        starts = self._searched(values.params[:, self._family.columns] + np.zeros((count, 1)))
        points = {"own_starts": self._ranges.points(starts, starts)[:, None]}
        if block.start is not None:
            points["warm"] = self._ranges.points(self._searched(block.start), starts)
        facts, *placed = device.put_all([np.pad(starts, [(0, 0), (SURVEYED, 0)]), *points.values()])
        linear.KERNELS.on(device).survey(block.y, facts)
        options: dict[str, Any] = dict(zip(points, placed, strict=True))
        search = self.fitted.plan.search(
            device, count, lanes=LANES, cancelled=block.cancelled, **options
        )
        series = on_device(device, block.y, np.empty(0, np.int64), np.empty(0, np.int64), values)
        KERNELS.on(device).maximize(self.fitted, search, series, facts)
        return Solution.of(search.optima)

    def _searched(self, params: Floats) -> Floats:
        return np.where(self._is_squared, params * params, params)

    def _build(self, point: Any, facts: Any, named: Any) -> tuple[Any, ...]:
        family, searched = self._family, self._ranges.params(point, facts[SURVEYED:])
        named = named.copy()
        named[family.columns] = np.where(self._is_squared, np.sqrt(searched), searched)
        moments, penalty = dict.fromkeys(_MOMENTS, np.empty(0)), np.zeros(())
        for role, program in family.moment_programs.items():
            (moments[role],) = program.replay(named[: family.values.params.shape[1]])
            if role != "initial_mean":
                for deviation in cholesky(moments[role]).diagonal():
                    penalty = penalty + np.where(deviation == deviation, 0.0, np.nan)
        return named, *moments.values(), penalty

    def _conclude(self, purpose: Any, facts: Any, named: Any, penalty: Any, sums: Any) -> Any:
        totals, params = Totals(*sums[:, None]), named[self._family.columns][None]
        totals = totals._replace(status=np.where(penalty == 0, totals.status, NOT_FINITE))
        status = status_of(totals, facts[None], params.shape[1], False)
        value, variances = totals.loglik + penalty, np.zeros(params.shape)
        answers, reports = respond(purpose, status, value, params, variances, totals)
        return answers[0], reports[0]


def _ignores_sign(family: NonlinearFamily, column: int) -> bool:
    """Whether, at some trial states, the parameter's size changes the model and its sign does not.

    The sign may reverse the effect of a noise, since that is symmetric.
    """
    gaussian, values, rng = family.gaussian, family.values, np.random.default_rng(0)
    mean = values.initial_mean[0] + rng.normal(size=(_PROBES, 1, gaussian.states))
    named = np.append(values.params[0], np.ones(values.inputs.shape[2]))
    named += rng.random(len(named)) * np.where(named == 0, 0.1, -0.1 * named)
    times = rng.integers(max(values.inputs.shape[1], 1), size=(_PROBES, 1))
    noises = np.eye(gaussian.directions)[min(gaussian.states, gaussian.directions - 1) :]

    def effects(factor: float) -> Floats:
        changed = named * np.where(np.arange(len(named)) == column, factor, 1)
        centre, slope, curvature = gaussian.transition(mean, noises, times, changed)
        seen = gaussian.observation(mean, noises[0], times, changed)[0]
        params = changed[: values.params.shape[1]]
        moments = (program(params)[0] for program in family.moment_programs.values())
        return np.concatenate([centre, slope.mT @ slope, curvature, seen, *moments], axis=None)

    with np.errstate(all="ignore"):
        given, reversed_sign, halved = map(effects, (1, -1, 0.5))
    is_finite = np.isfinite(given)
    return np.allclose(given[is_finite], reversed_sign[is_finite], 1e-12, 0) and bool(
        (given != halved)[is_finite].any()
    )
