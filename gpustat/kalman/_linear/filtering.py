"""The likelihood and the filter, for a batch of series."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._core.status import warn_of
from gpustat.kalman._gaussian import estimates as gaussian
from gpustat.kalman._gaussian.methods import Method
from gpustat.kalman._gaussian.plan import Matched
from gpustat.kalman._kernels.system import Mode, Moments, Outputs
from gpustat.kalman._kernels.totals import SINGULAR, STATUS_MESSAGES
from gpustat.kalman._linear import scan
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Model
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.delivery import deliver, state_fields, var_width
from gpustat.kalman._results.filtered import FilterResult
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.layout import Layout


def loglik(
    model: Model | Nonlinear | Matched,
    y: Any,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    method: Method = None,
    state: State | None = None,
    square_root: bool = False,
    dtype: Any = np.float64,
    device: str | None = None,
) -> Any:
    """The log-likelihood of each series. A diffuse start follows KFAS's convention.

    Args:
        model: A `StateSpace`, whose likelihood is exact, or a `Nonlinear` with `observe`.
        y: (series, time, observed), (series, time) or (time,), or a list or dict of series of
            different lengths. NaN is missing. A DataFrame has time down its rows, and a column per
            series or, for a multivariate model, per variable. Dated rows are put in order, and an
            absent date is missing.
        series: The column of ids in a long DataFrame.
        time: The column of times, if they are not the index.
        values: The column of values, or a list of them. The default is all the others.
        method: The approximation for a `Nonlinear`: "unscented" (the default), "extended", or an
            `Unscented` with its own sigma points. On a linear model they are all the same.
        state: The `.state` of an earlier filter, which `y` continues.
        square_root: Carry square roots of covariances, which is slower and keeps twice the digits.
        dtype: "float32" halves the memory of y and of the outputs, and keeps about four digits.
    """
    columns = Columns(series, time, values)
    options = {"method": method, "state": state, "square_root": square_root, "dtype": dtype}
    if isinstance(model, Nonlinear | Matched):
        return gaussian.loglik(model, y, device, columns, **options)
    with begin(model, y, device, columns, **options) as (plan, batch):
        totals = scan.filter(plan, None) or plan.likelihood("Kalman likelihood", fields=2)
        warn_of(totals.status, STATUS_MESSAGES, "series")
        return batch.layout.restore(plan.device.deliver(totals.loglik.copy()))


def filter(
    model: Model | Nonlinear | Matched,
    y: Any,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    method: Method = None,
    cov: str = "diag",
    state: State | None = None,
    square_root: bool = False,
    dtype: Any = np.float64,
    device: str | None = None,
) -> FilterResult:
    """The distribution of the state at each time, given the data up to then.

    `cov="full"` keeps whole covariance matrices, not only the variances. For the other arguments
    see `loglik`.
    """
    columns = Columns(series, time, values)
    options = {"method": method, "state": state, "square_root": square_root, "dtype": dtype}
    if isinstance(model, Nonlinear | Matched):
        return gaussian.filter(model, y, device, columns, cov, **options)
    with begin(model, y, device, columns, keeps_states=True, **options) as (plan, batch):
        structure, layout = plan.structure, batch.layout
        m, p = structure.reported, structure.observed
        out = plan.outputs(plan.steps, (m, var_width(m, cov), p, p))
        last = _run(plan, out, layout, "Kalman filter")
        totals = last._totals
        status = plan.finish(totals, out)
        arrays = {"innovations": out.innovations, "innovation_var": out.innovation_var}
        arrays |= {
            "loglik": totals.loglik.copy(),
            "diffuse_steps": totals.diffuse_steps.astype(int),
        }
        return FilterResult(
            **state_fields(plan.device, layout, out, cov) | deliver(plan.device, layout, **arrays),
            _names=plan.source.names,
            state=last,
            status=layout.restore(status),
        )


def last_state(model: Model, y: Any, device: str) -> State:
    """The filter's `.state`, without its estimates along the way and without a warning."""
    with begin(model, y, device) as (plan, batch):
        out = plan.outputs(plan.steps, (0, 0, model.observed, model.observed))
        return _run(plan, out, batch.layout, None)


def _run(plan: FilterPlan, out: Outputs, layout: Layout, label: str | None) -> State:
    end = Moments._make(map(np.zeros, plan.structure.moment_shapes(plan.count)))
    totals = scan.filter(plan, out, end) or plan.forward(Mode.FILTER, out, label, end)
    m = plan.structure.reported
    end = Moments(end.mean[..., :m], end.cov[..., :m, :m], end.loadings[:, :, :m], end.equations)
    for array in end.mean, end.cov:
        array[totals.status >= SINGULAR] = np.nan
    lengths = np.full(plan.count, plan.steps) if plan.lengths is None else plan.lengths
    steps = lengths + (plan.state._steps if plan.state else 0)
    layout = replace(layout, timeline=layout.timeline and layout.timeline.after(lengths))
    return State(end, plan.structure.square_root, totals, steps, layout)
