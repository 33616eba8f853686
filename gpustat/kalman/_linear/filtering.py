"""The likelihood and the filter, for a batch of series."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpustat._core.status import warn_of
from gpustat._core.types import DeviceChoice
from gpustat.kalman._gaussian import estimates as gaussian
from gpustat.kalman._gaussian.methods import Method
from gpustat.kalman._gaussian.plan import Matched
from gpustat.kalman._kernels.system import Mode, Moments, Outputs
from gpustat.kalman._kernels.totals import SINGULAR, STATUS_MESSAGES
from gpustat.kalman._linear import scan
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._linear.whitening import whitened
from gpustat.kalman._models.model import Model
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.delivery import deliver, state_fields, var_width
from gpustat.kalman._results.filtered import FilterResult
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
    PerSeries,
)


def loglik(
    model: Model | Nonlinear | Matched,
    y: Observations,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    method: Method = None,
    state: State | None = None,
    square_root: bool = False,
    dtype: DTypeLike = np.float64,
    device: DeviceChoice = None,
) -> PerSeries:
    """Compute the log-likelihood of each series.

    A diffuse start is exact, and follows the convention of KFAS: with q diffuse states, the value
    is that of statsmodels plus (q/2) log(2π).

    Parameters
    ----------
    model : StateSpace or Nonlinear
        A `Nonlinear` needs an `observe` function, and its results are approximate.
    y : array_like, Series, DataFrame, list or dict
        An array of (series, time, observed), (series, time) or (time,), or a list or dict of series
        of different lengths. NaN is a missing value. A DataFrame has time down its rows and a
        column for each series, or for each variable of a multivariate model. Dated rows are put in
        order, and an absent date is a missing value.
    series : str, optional
        The column of ids in a long DataFrame.
    time : str, optional
        The column of times, if they are not the index.
    values : str or list of str, optional
        The column or columns of values. The default is all the others.
    method : {"unscented", "extended"} or Unscented, optional
        The approximation for a `Nonlinear`, by default "unscented". On a linear model they are all
        the Kalman filter.
    state : State, optional
        The `state` of an earlier `filter`, which `y` continues. The likelihood then counts the
        earlier data too.
    square_root : bool
        Carry square roots of the covariances, which keeps twice the digits and takes several times
        as long.
    dtype : {"float64", "float32"}
        "float32" halves the memory of `y` and of the results, and keeps three to five digits. With
        diffuse states or square roots, the arithmetic stays in float64.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    float, ndarray or Series
        A value for each series. It is NaN for one that fails, and a warning says why.

    References
    ----------
    de Jong (1991), The diffuse Kalman filter, Annals of Statistics 19, 1073-1083.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> round(float(kalman.loglik(level, datasets.nile())), 2)
    -632.55
    """
    columns = Columns(series, time, values)
    options: dict[str, Any] = {
        "method": method,
        "state": state,
        "square_root": square_root,
        "dtype": dtype,
    }
    if isinstance(model, Nonlinear | Matched):
        return gaussian.loglik(model, y, device, columns, **options)
    with begin(model, y, device, columns, **options) as (plan, batch):
        plan, correction = whitened(plan)
        totals = scan.filter(plan, None) or plan.likelihood("Kalman likelihood", fields=2)
        warn_of(totals.status, STATUS_MESSAGES, "series")
        return batch.layout.restore(plan.device.deliver(totals.loglik + correction))


def filter(
    model: Model | Nonlinear | Matched,
    y: Observations,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    method: Method = None,
    cov: str = "diag",
    state: State | None = None,
    square_root: bool = False,
    dtype: DTypeLike = np.float64,
    device: DeviceChoice = None,
) -> FilterResult:
    """Estimate the state at each time from the data up to then.

    Parameters
    ----------
    model, y, series, time, values, method
        The model and the data, as in `loglik`.
    cov : {"diag", "full"}
        "full" keeps the whole covariance matrices, and not only the variances.
    state, square_root, dtype
        As in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    FilterResult
        The states' moments, the innovations, and the `state` to resume from.

    References
    ----------
    Kalman (1960), A new approach to linear filtering and prediction problems, Journal of Basic
    Engineering 82, 35-45.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.filter(level, [1120, 1160, np.nan, 1210]).mean.round().ravel()
    array([1120., 1141., 1141., 1170.])
    """
    columns = Columns(series, time, values)
    options: dict[str, Any] = {
        "method": method,
        "state": state,
        "square_root": square_root,
        "dtype": dtype,
    }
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
