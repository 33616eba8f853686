"""Checks the arguments of a fit, and chooses its device."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, TypeAlias, cast, overload

from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.status import warn_of
from gpustat._core.types import DeviceChoice
from gpustat._errors import ConvergenceWarning, InputError
from gpustat.kalman._fitting.coordinates import Bounds
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.nonlinear import NonlinearFamily
from gpustat.kalman._fitting.nonlinear_fit import NonlinearFit
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._fitting.selection import Selection, criteria
from gpustat.kalman._fitting.specification import Specification
from gpustat.kalman._fitting.task import FitType, Forecaster, Task, earlier_fit, estimate
from gpustat.kalman._gaussian.methods import Method
from gpustat.kalman._kernels.statuses import STATUS_MESSAGES
from gpustat.kalman._models.nonlinear import data
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._series import matching
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.copying import copy_if_small
from gpustat.kalman._series.reading import as_batch
from gpustat.kalman._series.regressors import Regressors, as_regressors
from gpustat.kalman._series.types import ColumnNames, Observations, RegressorValues

_LAUNCHES = 8  # For each candidate.
_TEAM = 8  # The lanes of a GPU that one series keeps busy.

Specifications: TypeAlias = Specification | Sequence[Specification] | Forecaster[Fitted] | Nonlinear


@overload
def fit(
    specification: Nonlinear,
    y: Observations,
    *,
    series: Hashable = ...,
    time: Hashable = ...,
    values: ColumnNames = ...,
    start: Fitted | None = ...,
    fixed: Collection[str] = ...,
    bounds: Bounds | None = ...,
    method: Method = ...,
    device: DeviceChoice = ...,
) -> NonlinearFit: ...
@overload
def fit(
    specification: Forecaster[FitType],
    y: Observations,
    *,
    series: Hashable = ...,
    time: Hashable = ...,
    values: ColumnNames = ...,
    regressors: RegressorValues = ...,
    start: Fitted | None = ...,
    device: DeviceChoice = ...,
) -> FitType: ...
@overload
def fit(
    specification: Specification,
    y: Observations,
    *,
    series: Hashable = ...,
    time: Hashable = ...,
    values: ColumnNames = ...,
    regressors: RegressorValues = ...,
    start: Fitted | None = ...,
    device: DeviceChoice = ...,
) -> Fit: ...
@overload
def fit(
    specification: Sequence[Specification],
    y: Observations,
    *,
    series: Hashable = ...,
    time: Hashable = ...,
    values: ColumnNames = ...,
    regressors: RegressorValues = ...,
    start: Fitted | None = ...,
    device: DeviceChoice = ...,
) -> Selection: ...
def fit(
    specification: Specifications,
    y: Observations,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    regressors: RegressorValues = None,
    start: Fitted | None = None,
    fixed: Collection[str] = (),
    bounds: Bounds | None = None,
    method: Method = None,
    device: DeviceChoice = None,
) -> Fitted:
    """Estimate each series' own parameters by maximum likelihood.

    A series that cannot be fitted gets a status that says why, and does not disturb the others. One
    `ConvergenceWarning` counts such series.

    Parameters
    ----------
    specification : model or list of models
        A model such as `ARIMA`, `Structural`, `Custom` or `ETS`, or an automatic one such as
        `Auto`. Given a list, each series chooses one by AICc. A `Nonlinear` starts from its own
        parameters, and its likelihood is approximate.
    y : array_like, Series, DataFrame, list or dict
        The data, as in `loglik`. The fit keeps a copy of up to 32 MB. It keeps a larger array
        itself, which must then stay unchanged.
    series, time, values
        The columns of a long DataFrame, as in `loglik`.
    regressors : array_like, DataFrame, dict, str or list of str, optional
        Up to 50 known inputs, as (time, regressors) for all series or (series, time, regressors),
        or the names of columns of `y`. A DataFrame names them, and its rows are matched by their
        times and any ids. Times past the end of `y` serve forecasts.
    start : result of `fit`, optional
        An earlier fit with the same parameters, from which each series starts. Series are matched
        by name. One that is new, or does not converge from there, takes the usual starts. An
        automatic model still chooses afresh.
    fixed : collection of str
        The parameters of a `Nonlinear` that keep their values.
    bounds : dict, optional
        `(low, high)` for any of its other parameters, with None for no bound.
    method : {"unscented", "extended"} or Unscented, optional
        Its approximation, as in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Fit
        A list gives a `Selection`, `Auto` a `Combination`, `AutoARIMA` an `AutoARIMAFit`, `BoxCox`
        a `BoxCoxFit`, and exponential smoothing a `SmoothingFit`. All have `forecast`, `plot`,
        `to_frame` and `status`.

    Notes
    -----
    The whole search runs in one kernel, unless the model is large or cannot be traced.

    These likelihoods can have several maxima, so a model offers groups of starting points: where
    the level or the slope moves the trend, at several periods of a cycle, and where ARMA roots
    nearly cancel. The best point of each group is followed, the most promising first, unless it is
    far below the best maximum so far. A miss is therefore rare, but possible.

    Newton's method takes finite differences along the series' own axes of curvature, so the
    parameters' units do not matter. With five or more parameters, most iterations measure only
    along those axes and make a BFGS update. A climb ends after 150 iterations, or when it is about
    to reach the best maximum so far or a clearly lower one. Each parameter is then tried on its
    bound, and stays there if that costs no likelihood, so a variance can be exactly 0. Standard
    errors come from central differences.

    A series has converged only where the whole Hessian was measured, has no direction that curves
    upwards, and promises a gain below 5e-6.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import datasets, kalman
    >>> airline = kalman.ARIMA((0, 1, 1), seasonal=(0, 1, 1, 12))
    >>> kalman.fit(airline, np.log(datasets.airline())).params.round(3)
              ma1   sma1  sigma2
    series
    0      -0.402 -0.557   0.001
    """
    columns = Columns(series, time, values)
    options = {"fixed": fixed, "bounds": bounds, "method": method}
    if not isinstance(specification, Nonlinear) and any(map(len, [fixed, bounds or ()])):
        raise InputError("fixed= and bounds= are for a kalman.Nonlinear")
    specification, batch, inputs = read_inputs(specification, y, columns, regressors, **options)
    batch = batch._replace(y=copy_if_small(batch.y), origin=None)
    with use(device, batch.y, effort=effort_of(specification, batch, inputs)) as selected:
        task = Task(batch, columns, inputs, selected, start)
        if start is not None:
            _check_start(specification, task)
        result = fit_task(specification, task)
    warn_of(result._status, STATUS_MESSAGES, "series", ConvergenceWarning)
    return result


def read_inputs(
    specification: Any, y: Any, columns: Columns, regressors: Any, **options: Any
) -> tuple[Any, Batch, Regressors]:
    """A `Nonlinear` becomes a specification for these series, with the `options` of `fit`."""
    if isinstance(specification, Nonlinear):
        if regressors is not None:
            raise InputError("a Nonlinear takes no regressors: make them its inputs")
        batch, values = data.read(specification, y, columns, looks_ahead=True)
        return NonlinearFamily(specification, values, **options), batch, as_regressors(None)
    candidates = _candidates(specification)
    names = [regressors] if isinstance(regressors, str) else regressors
    if isinstance(names, list | tuple) and names and isinstance(names[0], str):
        if absent := [name for name in names if name not in getattr(y, "columns", ())]:
            raise InputError(f"regressors names {absent[0]!r}, which is not a column of y")
        y, regressors = y.drop(columns=list(names)), y[list(names)]
    axes = (spec._time_axis() for spec in candidates if isinstance(spec, Specification))
    batch = as_batch(y, candidates[0].observed, columns, min(filter(None, axes), default=None))
    return specification, batch, matching.for_fit(regressors, y, batch, columns)


def effort_of(specification: Any, batch: Batch, regressors: Regressors) -> Effort:
    candidates, (count, steps, _) = _candidates(specification), batch.y.shape
    cost = count * sum(spec._cost(steps, len(regressors.names)) for spec in candidates)
    traffic, launches = len(candidates) * batch.y.nbytes, len(candidates) * _LAUNCHES
    return Effort(cost, count * _TEAM, traffic, launches, scaling=0.9)


def fit_task(specification: Any, task: Task) -> Fitted:
    """What `fit` returns, without its warning."""
    if isinstance(specification, Forecaster):
        return specification._fit(task)
    if isinstance(specification, Specification):
        is_nonlinear = isinstance(specification, NonlinearFamily)
        return estimate(specification, task, NonlinearFit if is_nonlinear else Fit)
    fits, device = (
        tuple(cast(Fit, fit_task(spec, task)) for spec in specification),
        task.device.name,
    )
    return Selection(fits=fits, _criteria=criteria(fits, device), device=device)


def _candidates(specification: Any) -> Sequence[Any]:
    is_list = isinstance(specification, list | tuple) and len(specification) > 0
    candidates: Sequence[Any] = specification if is_list else [specification]
    for spec in candidates:
        if isinstance(spec, Nonlinear):
            raise InputError("fit each Nonlinear on its own, and compare the fits' aicc")
        if not isinstance(spec, Specification | Forecaster):
            raise InputError(
                "fit takes a model such as kalman.ARIMA, Structural or Auto, or a list of models, "
                f"and then y; not {type(spec).__name__}"
            )
        if is_list and isinstance(spec, Forecaster) and not _is_comparable(spec, candidates):
            raise InputError(
                f"{spec} has no likelihood that AICc can compare with the rest of the list; fit "
                "each on its own, and compare them with kalman.cross_validate"
            )
    if len({spec.observed for spec in candidates}) > 1:
        raise InputError("the specifications must have the same number of observed variables")
    return candidates


def _is_comparable(spec: Any, candidates: Sequence[Any]) -> bool:
    """Only the filter can put likelihoods of unequal samples on a common one."""
    return isinstance(spec, Specification) and all(
        spec._diffuse_part() == other._diffuse_part()
        for other in candidates
        if isinstance(other, Specification)
    )


def _check_start(specification: Any, task: Task) -> None:
    if not isinstance(task.start, Fitted):
        raise InputError(f"start must be a result of kalman.fit, not {type(task.start).__name__}")
    candidates = [spec for spec in _candidates(specification) if isinstance(spec, Specification)]
    if candidates and not any(earlier_fit(spec, task) for spec in candidates):
        raise InputError(f"start must be a fit of {candidates[0]} with the same regressors")
