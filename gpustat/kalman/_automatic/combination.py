"""The automatic forecaster, which averages several others."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Floats, Integers, gpu_of, on_device_of
from gpustat._backend.device import Device
from gpustat._core.types import DeviceChoice
from gpustat._errors import DataWarning
from gpustat.kalman._automatic.smoothing import AutoETS, Theta
from gpustat.kalman._automatic.smoothing_fit import SmoothingFit
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.task import Forecaster, Task
from gpustat.kalman._kernels import statuses
from gpustat.kalman._results.filtered import Forecast, SmoothResult
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.regressors import as_regressors
from gpustat.kalman._series.types import (
    RegressorValues,
)
from gpustat.kalman._specifications.auto_arima import AutoARIMA, AutoARIMAFit

if TYPE_CHECKING:
    import pandas as pd

MAX_ARIMA_PERIOD = 52  # With a longer one, ARIMA is slow and has few periods to learn from.
_REGULAR = statuses.OK, statuses.NOT_CONVERGED, statuses.GAPS
_FORECASTING = *_REGULAR, statuses.EXACT, statuses.SHORT, statuses.CONSTANT, statuses.INTERMITTENT


class Auto(Forecaster["Combination"]):
    """The mean of the forecasts of `AutoETS`, `Theta` and `AutoARIMA`.

    Its variance is the mean of their variances plus the variance of their means, so its intervals
    widen where the models disagree. A series that is short, constant or intermittent does without
    ARIMA, as all do if the period is above 52.

    Only ARIMA can use regressors, so with them it forecasts alone, and takes a period of up to 504.
    A series that it cannot fit is then forecast by the other two without the regressors, and its
    status says what went wrong.

    Parameters
    ----------
    period : int
        The steps in a seasonal cycle, or 1 for none.

    References
    ----------
    Petropoulos and Svetunkov (2020), A simple combination of univariate models, International
    Journal of Forecasting 36, 110-115.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.Auto(12), datasets.airline())
    >>> fit.forecast(2).mean.round(-1).ravel()
    array([440., 430.])
    """

    def __init__(self, period: int = 1) -> None:
        self._ets, self._theta = AutoETS(period), Theta(period)
        self.period = self._ets.period

    def __repr__(self) -> str:
        return f"Auto({self.period})"

    def _arima(self, regressors: int) -> AutoARIMA:
        """With regressors it forecasts alone, so it must have the season, however long."""
        return AutoARIMA(self.period if regressors or self.period <= MAX_ARIMA_PERIOD else 1)

    def _cost(self, steps: int, regressors: int) -> float:
        members = self._ets, self._theta, self._arima(regressors)
        return sum(member._cost(steps, regressors) for member in members)

    def _fit(self, task: Task) -> "Combination":
        task = task._replace(errors=False)
        plain = task._replace(regressors=as_regressors(None))
        ets, theta = self._ets._fit(plain), self._theta._fit(plain)
        arima = self._arima(len(task.regressors.names))._fit(task)
        takes_part = np.isin([ets._status, theta._status, arima._status], _FORECASTING).T
        status = ets._status
        if task.regressors.names:
            takes_part[:, :2] &= ~takes_part[:, 2:]
            status = np.where(takes_part[:, 2] | (status == statuses.OK), arima._status, status)
        else:
            takes_part[:, 2] &= np.isin(status, _REGULAR) & (self.period <= MAX_ARIMA_PERIOD)
        return Combination(
            specification=self,
            fits=(ets, theta, arima),
            device=task.device.name,
            _weights=takes_part / np.maximum(takes_part.sum(axis=1, keepdims=True), 1),
            _codes=status,
            _batch=task.batch,
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Combination(Fitted):
    """The fit of an `Auto`, which averages the forecasts of three models.

    Attributes
    ----------
    specification : Auto
        What was fitted.
    fits : tuple
        The fits of `AutoETS`, `Theta` and `AutoARIMA`.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.Auto(12), datasets.airline())
    >>> fit.weights.round(2)
             ets  theta  arima
    series
    0       0.33   0.33   0.33
    """

    specification: Auto
    fits: tuple[SmoothingFit, SmoothingFit, AutoARIMAFit]
    _batch: Batch
    _weights: Floats
    _codes: Integers

    @property
    def weights(self) -> "pd.DataFrame":
        """Each model's share of each series' forecast."""
        import pandas as pd

        index = self._batch.layout.series_index(len(self._weights)).rename("series")
        return pd.DataFrame(self._weights, index, ["ets", "theta", "arima"], copy=True)

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        # A series that ARIMA could not fit does without it, so that is no cause for a warning.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            mixture = self.fits[2].forecast(steps, regressors=regressors, device=device)
        total = self._weights[:, 2]
        for fit, weight in zip(self.fits[:2], self._weights.T, strict=False):
            total = total + weight
            share = np.divide(weight, total, out=np.ones_like(total), where=total > 0)
            share = self._batch.layout.restore(share[:, None, None])
            mixture = _mixed(fit.forecast(steps, device=device), mixture, share)
        return replace(mixture, status=self.status)

    def components(self, *, device: DeviceChoice = None) -> SmoothResult:
        """Give the level, slope and season of each series' ETS model.

        Parameters
        ----------
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothResult
            The states after each observation. Their variances are 0.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Auto(12), datasets.airline())
        >>> fit.components().mean.shape
        (144, 3)
        """
        return self.fits[0].components(device=device)

    def to_frame(self) -> "pd.DataFrame":
        """Give the models behind each series' forecast as a row of a table.

        Returns
        -------
        DataFrame
            It has the names of the `ets` and `arima` models, the three weights, and the status.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Auto(12), datasets.airline())
        >>> fit.to_frame()["ets"].tolist()
        ['ETS(M,A,M)']
        """
        table = self.weights.add_prefix("weight_")
        table.insert(0, "ets", np.ravel(self.fits[0].form))
        orders = self.fits[2].to_frame()["specification"].to_numpy()
        table.insert(1, "arima", np.where(self._weights[:, 2] > 0, orders, None))
        return table.assign(status=np.ravel(self.status))

    @property
    def _status(self) -> Integers:
        return self._codes

    def _heading(self) -> str:
        return f"{self.specification}: {self._counts()}"


def _mixed(first: Forecast, second: Forecast, share: Floats) -> Forecast:
    """The mixture that is `first` with this probability. A part with no share may be NaN."""
    device = Device(gpu_of(first.mean))
    with on_device_of(first.mean):
        xp, share = device.xp, device.put(share)
        for part, other, is_absent in (first, second, share == 0), (second, first, share == 1):
            xp.copyto(part.mean, other.mean, where=is_absent)
            xp.copyto(part.var, other.var, where=is_absent)
        distance = first.mean - second.mean
        var = share * first.var + (1 - share) * (second.var + share * distance**2)
        return replace(first, mean=second.mean + share * distance, var=var)
