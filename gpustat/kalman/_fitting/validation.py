"""Cross-validation over rolling origins. The windows of all the series are fitted as one batch."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import use
from gpustat._core.checks import fraction, whole_number
from gpustat._core.status import report
from gpustat._core.types import DeviceChoice
from gpustat._errors import ConvergenceWarning, DataWarning, InputError
from gpustat.kalman._fitting.driver import Specifications, effort_of, fit_task, read_inputs
from gpustat.kalman._fitting.task import Task
from gpustat.kalman._kernels.statuses import STATUS_MESSAGES, TOO_SHORT
from gpustat.kalman._linear.forecasting import MAX_STEPS
from gpustat.kalman._results.scores import CrossValidation, finite_mean
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.regressors import Regressors
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
    RegressorValues,
)

MAX_BATCH_BYTES = 2**27  # Each window has a copy of its data, so a larger job takes turns.


def cross_validate(
    specification: Specifications,
    y: Observations,
    *,
    steps: int = 1,
    windows: int = 3,
    stride: int | None = None,
    period: int | None = None,
    level: float = 0.95,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    regressors: RegressorValues = None,
    device: DeviceChoice = None,
) -> CrossValidation:
    """Score the forecasts that a model would have made at several times in each series' past.

    For each window, the model is fitted afresh to all the data before it, and so is any choice of
    model. The last window ends at the series' last value. The windows of all the series are fitted
    as one batch.

    Parameters
    ----------
    specification, y
        The model and the data, as in `fit`.
    steps : int
        The length of a window.
    windows : int
        How many there are in each series.
    stride : int, optional
        The steps from one window's start to the next. The default is `steps`.
    period : int, optional
        MASE compares the errors with those of repeating the value this many steps earlier. The
        default is the model's seasonal period, or 1. Give the same period to models that you
        compare.
    level : float
        The probability of the intervals.
    series, time, values, regressors
        As in `fit`. The forecasts use the regressors' actual values.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    CrossValidation
        The scores of each series, and the forecasts behind them.

    References
    ----------
    Hyndman and Koehler (2006), Another look at measures of forecast accuracy, International Journal
    of Forecasting 22, 679-688.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> scores = kalman.cross_validate(kalman.Theta(12), datasets.airline(), steps=6)
    >>> round(float(scores.mase), 1)
    0.6
    """
    steps, level = whole_number(steps, "steps", 1, MAX_STEPS), fraction(level, "level")
    windows = whole_number(windows, "windows", 1, MAX_STEPS)
    stride = whole_number(steps if stride is None else stride, "stride", 1, MAX_STEPS)
    columns = Columns(series, time, values)
    specification, batch, inputs = read_inputs(specification, y, columns, regressors)
    period = _period_of(specification) if period is None else period
    period = whole_number(period, "period", 1, MAX_STEPS)
    data, (count, length, observed) = to_host(batch.y), batch.y.shape
    origins = _origins(data, steps, windows, stride)

    effort = effort_of(specification, batch, inputs)
    effort = effort._replace(**{k: windows * getattr(effort, k) for k in effort._fields[:3]})
    with use(device, batch.y, effort=effort) as selected:
        shape = count * windows, steps, observed
        size = 32 * np.prod(shape, dtype=float)
        selected.require(size, "the forecasts", "pass fewer series at a time")
        arrays = {name: np.full(shape, np.nan) for name in ("actual", "mean", "low", "high")}
        scale, codes = np.full((len(origins), observed), np.nan), np.full(len(origins), TOO_SHORT)
        usable, width = np.flatnonzero(origins > 0), observed + len(inputs.names)
        group = max(MAX_BATCH_BYTES // (8 * length * width), 1)
        for rows in np.split(usable, range(group, len(usable), group)):
            owners, ahead = rows // windows, origins[rows, None] + np.arange(steps)
            past = _before(data, owners, origins[rows], batch.layout.series_index(count))
            task = Task(past, NO_COLUMNS, _of_windows(inputs, owners), selected, errors=False)
            fitted = fit_task(specification, task._replace(series=owners))
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # See `codes`.
                forecast = fitted.forecast(steps)
            blank = _blank_where_unknown(inputs, owners, ahead)
            results = data[owners[:, None], ahead], forecast.mean, *forecast.interval(level)
            for array, result in zip(arrays.values(), results, strict=True):
                array[rows] = to_host(result) + blank
            scale[rows] = finite_mean(np.abs(past.y[:, period:] - past.y[:, :-period]), 1)
            codes[rows] = fitted._status

    status = report(codes, STATUS_MESSAGES, "windows", ConvergenceWarning)
    return CrossValidation(
        period=period,
        level=level,
        device=selected.name,
        _arrays={name: array.reshape(count, windows, *shape[1:]) for name, array in arrays.items()},
        _scale=scale.reshape(count, windows, observed),
        _origins=origins.reshape(count, windows),
        _status=status.reshape(count, windows),
        _layout=batch.layout,
    )


def _origins(y: Floats, steps: int, windows: int, stride: int) -> Integers:
    """The steps before each window of each series, laid flat; 0 if they hold no value."""
    is_observed: Any = ~np.isnan(y).all(axis=2)
    starts, span = is_observed.argmax(axis=1), steps + (windows - 1) * stride
    ends = np.where(is_observed.any(axis=1), y.shape[1] - is_observed[:, ::-1].argmax(axis=1), 0)
    if (longest := (ends - starts).max(initial=0)) <= span:
        raise InputError(
            f"the windows cover {span:,} steps, but the longest series has {longest:,}, which "
            "leaves nothing to fit; ask for fewer windows or steps"
        )
    origins = ends[:, None] - span + stride * np.arange(windows)
    return np.where(origins > starts[:, None], origins, 0).ravel()


def _before(y: Floats, owners: Integers, origins: Integers, names: Any) -> Batch:
    """A window has its series' name, for the sake of messages."""
    past = y[owners, : origins.max()].astype(np.float64, copy=False)
    past[np.arange(past.shape[1]) >= origins[:, None]] = np.nan
    return Batch(past, origins, Layout(True, names[owners]))


def _of_windows(regressors: Regressors, owners: Integers) -> Regressors:
    """Where y has no value, the regressors need none. Such a step is forecast, and then blanked."""
    return regressors.only(owners)._replace(is_known=None, index=None)


def _blank_where_unknown(regressors: Regressors, owners: Integers, steps: Integers) -> Any:
    """NaN at those of the steps that have no regressors, and otherwise 0."""
    if (is_known := regressors.is_known) is None:
        return 0
    return np.where(is_known[owners[:, None] % len(is_known), steps, None], 0, np.nan)


def _period_of(specification: Any) -> int:
    """The shortest seasonal period among the candidates, to the nearest step."""
    candidates = specification if isinstance(specification, list | tuple) else [specification]
    periods = [round(getattr(candidate, "period", 1)) for candidate in candidates]
    return min((period for period in periods if period > 1), default=1)
