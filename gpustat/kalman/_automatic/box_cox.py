"""Fits on the scale of Box and Cox's transformation, and forecasts on the original one."""

from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from gpustat._backend import batch as engine
from gpustat._backend.arrays import Array, Floats, gpu_of, on_device_of
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import finite_array, whole_number
from gpustat._core.types import DeviceChoice, ResultArray
from gpustat._errors import InputError
from gpustat.kalman._fitting.driver import Specifications, _candidates, fit_task
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.task import Forecaster, Task
from gpustat.kalman._results.estimates import Interval
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.types import (
    PerSeries,
    RegressorValues,
)

if TYPE_CHECKING:
    import pandas as pd

_POWERS = 101  # Tried from 0 to 1.
_MIN_LOG_POWER = -23.0  # If y^power is below its exponential, y^power - 1 keeps under six digits.
_NODES = 9  # Of the quadrature for a forecast's moments.


class BoxCox(Forecaster["BoxCoxFit"]):
    """Any specification, fitted to a power of y and forecast in the units of y.

    The model sees (y^power - 1) / power, or log(y) if the power is 0. A power of 1 leaves y as it
    is, so that its zeros and its signs keep their meaning.

    Parameters
    ----------
    specification : model or list of models
        What `fit` takes, with one observed variable.
    power : float, optional
        Box and Cox's lambda. By default each series gets the power from 0 to 1 that makes its
        spread most even from period to period, and one that is not positive gets 1. A fit raises
        `InputError` if a series' values do not allow the given power, or if it takes them all below
        1e-10, where subtracting 1 would round them away.
    period : int, optional
        The period for that choice. The default is the specification's.

    References
    ----------
    Box and Cox (1964), An analysis of transformations, Journal of the Royal Statistical Society B
    26, 211-252.

    Guerrero (1993), Time-series analysis supported by power transformations, Journal of Forecasting
    12, 37-48.

    Examples
    --------
    >>> from gpustat import kalman
    >>> walk = kalman.BoxCox(kalman.ARIMA((0, 1, 0), mean=True), power=0)
    >>> kalman.fit(walk, [1, 2.2, 4, 7.5, 16]).forecast().median.round(6)
    array([[32.]])
    """

    def __init__(
        self,
        specification: Specifications,
        power: float | None = None,
        *,
        period: int | None = None,
    ) -> None:
        first = _candidates(specification)[0]
        if first.observed != 1 or isinstance(first, BoxCox):
            raise InputError(f"BoxCox needs a model of one plain variable, which {first} is not")
        if power is not None and np.ndim(finite_array(power, "power")):
            raise InputError("power must be one number, or None to choose it for each series")
        period = round(getattr(first, "period", 1)) if period is None else period
        self.specification, self.power = specification, None if power is None else float(power)
        self.period = whole_number(period, "period", 1, 10**6)

    def __repr__(self) -> str:
        return f"BoxCox({self.specification}{'' if self.power is None else f', {self.power:g}'})"

    def _cost(self, steps: int, regressors: int) -> float:
        candidates = _candidates(self.specification)
        return float(sum(candidate._cost(steps, regressors) for candidate in candidates))

    def _fit(self, task: Task) -> "BoxCoxFit":
        y, device = task.batch.y, task.device
        (count, steps, _), block = y.shape, max(self.period, 2)
        transformed, powers = device.empty_result(y.shape), np.empty(count)
        trials = _POWERS * steps / block * (self.power is None)
        engine.run(
            partial(_transform, device, self.power, block),
            count,
            device,
            cost=20 * (steps + trials),
            label="Box-Cox",
            inputs=[engine.OnDevice(y, np.float64)],
            outputs=[engine.OnDevice(transformed), engine.OnDevice(powers)],
            scratch=32 * (steps + trials),
        )
        if len(outside := np.flatnonzero(np.isnan(powers))):
            name = task.batch.layout.series_index(count).tolist()[outside[0]]
            limit = "of at least 0" if self.power and self.power > 0 else "above 0"
            limit += " whose powers are not all below 1e-10" if self.power else ""
            raise InputError(
                f"the power {self.power:g} needs values {limit}, which series {name!r} does not "
                "have; leave out the power, and such series stay as they are"
            )
        start = getattr(task.start, "transformed", None)
        inner = task._replace(batch=task.batch._replace(y=transformed), start=start)
        return BoxCoxFit(
            specification=self,
            transformed=fit_task(self.specification, inner),
            device=device.name,
            _powers=powers,
            _batch=task.batch,
        )


def _transform(
    device: Device, power: float | None, block: int, _: Chunk, y: Array, out: Array, powers: Array
) -> None:
    """The power of a series that it cannot transform becomes NaN."""
    xp, y = device.xp, y[..., 0]
    with np.errstate(all="ignore"):
        powers[:] = _guerrero(xp, y, block) if power is None else power
        each, logs = powers[:, None], xp.log(y)
        is_outside = (y < 0 if power and power > 0 else y <= 0).any(axis=1)
        is_lost = (y > 0).any(axis=1) & ~(each * logs > _MIN_LOG_POWER).any(axis=1)
        powers[:] = xp.where(is_outside | is_lost, 1.0 if power in (None, 1) else np.nan, powers)
        curved = xp.where(each == 0, logs, xp.expm1(each * logs) / each)
        out[..., 0] = xp.where(each == 1, y, curved)


def _guerrero(xp: Any, y: Array, block: int) -> Array:
    """The power with the least coefficient of variation of sd / mean^(1 - power) over blocks.

    The blocks end at a series' last value, and only those without gaps count.
    """
    count, steps = y.shape
    padding = (~xp.isnan(y[:, ::-1])).argmax(axis=1)[:, None]
    positions = xp.arange(steps % block, steps) - padding
    aligned = xp.where(positions >= 0, xp.take_along_axis(y, positions.clip(0), axis=1), np.nan)
    blocks = aligned.reshape(count, steps // block, block)
    mean = blocks.mean(axis=2)
    deviation = xp.sqrt(((blocks / mean[..., None] - 1) ** 2).sum(axis=2))
    powers = xp.linspace(1, 0, _POWERS)
    is_whole = xp.isfinite(deviation)
    ratios = xp.where(is_whole[..., None], deviation[..., None] * mean[..., None] ** powers, 0)
    variation = (ratios**2).sum(axis=1) / ratios.sum(axis=1) ** 2
    is_decided = (is_whole & (deviation > 0)).sum(axis=1) > 1
    return xp.where(is_decided, powers[variation.argmin(axis=1)], 1.0)


def _inverse(values: Array, powers: Array) -> Array:
    """Values beyond the transformation's range become 0, or infinity if the power is negative."""
    device = Device(gpu_of(values))
    with on_device_of(values), np.errstate(all="ignore"):
        xp, each = device.xp, device.put(powers)
        logs = xp.where(each == 0, values, xp.log1p(xp.maximum(each * values, -1)) / each)
        return xp.where(each == 1, values, xp.exp(logs))


def _moments(_: Chunk, mean: Array, var: Array, powers: Array, *out: Array) -> None:
    """The mean, variance and median of y, by Gauss-Hermite quadrature about the median."""
    nodes, weights = hermegauss(_NODES)
    nodes, weights = Device(gpu_of(mean)).put_all([nodes, weights / weights.sum()])
    median = _inverse(mean, powers)
    with np.errstate(invalid="ignore"):
        distances = _inverse(mean + var**0.5 * nodes, powers) - median
        shift, square = ((weights * distances**k).sum(axis=2, keepdims=True) for k in (1, 2))
        out[0][...], out[1][...], out[2][...] = median + shift, square - shift**2, median


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BoxCoxForecast(Forecast):
    """A forecast in the units of y, from a model of a power of y.

    Its `mean` and `var` are those of y itself, and can be infinite if the power is negative. Its
    intervals are transformed back, so they are not symmetric about the mean.

    Attributes
    ----------
    median : ndarray
        The transformed forecast, transformed back.
    transformed : Forecast
        The forecast on the scale of the fit.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.BoxCox(kalman.Theta(12), power=0), datasets.airline())
    >>> forecast = fit.forecast()
    >>> bool(forecast.median < forecast.mean)
    True
    """

    median: ResultArray
    transformed: Forecast
    _powers: Floats

    def interval(self, level: float = 0.95) -> Interval:
        return Interval._make(
            _inverse(end, self._powers) for end in self.transformed.interval(level)
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BoxCoxFit(Fitted):
    """The fit of a `BoxCox`. Its `forecast` gives a `BoxCoxForecast`.

    Attributes
    ----------
    specification : BoxCox
        What was fitted.
    transformed : result of `fit`
        The fit to the transformed series, with its parameters and components. Its likelihood is not
        comparable between powers.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.BoxCox(kalman.Theta(12), power=0), datasets.airline())
    >>> float(fit.power), fit.transformed.form
    (0.0, 'seasonal Theta')
    """

    specification: BoxCox
    transformed: Fitted
    _batch: Batch
    _powers: Floats

    @property
    def power(self) -> PerSeries:
        """Each series' power, as given or as chosen."""
        return self._by_series(self._powers)

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> BoxCoxForecast:
        inner = self.transformed.forecast(steps, regressors=regressors, device=device)
        layout, powers = self._batch.layout, self._powers[:, None, None]
        shape, cost = (len(powers), inner.mean.shape[-2], 1), 30.0 * _NODES * inner.mean.shape[-2]
        effort = Effort(len(powers) * cost, inner.mean.size, 5 * inner.mean.nbytes, 40)
        with use(device, inner.mean, effort=effort) as selected:
            inputs = inner.mean.reshape(shape), inner.var.reshape(shape), powers
            outputs = {name: selected.empty_result(shape) for name in ("mean", "var", "median")}
            engine.run(
                _moments,
                len(powers),
                selected,
                cost=cost,
                label="Box-Cox",
                inputs=[engine.OnDevice(array) for array in inputs],
                outputs=[engine.OnDevice(array) for array in outputs.values()],
                scratch=64 * _NODES * shape[1],
            )
            arrays = {name: layout.restore(selected.deliver(a)) for name, a in outputs.items()}
        shared = {field.name: getattr(inner, field.name) for field in fields(Forecast)}
        return BoxCoxForecast(**shared | arrays, transformed=inner, _powers=layout.restore(powers))

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table, with a row for each series.

        Returns
        -------
        DataFrame
            It has the column `power`, and then those of the transformed fit's table.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.BoxCox(kalman.Theta(12), power=0), datasets.airline())
        >>> list(fit.to_frame())[:3]
        ['power', 'form', 'alpha']
        """
        table: pd.DataFrame = self.transformed.to_frame()
        table.insert(0, "power", self._powers)
        return table

    @property
    def _status(self) -> Any:
        return self.transformed._status

    def _heading(self) -> str:
        return f"{self.specification}: {self._counts()}"
