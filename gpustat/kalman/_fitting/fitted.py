"""What all the results of `fit` have in common."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Integers, to_host
from gpustat._core.result import Result
from gpustat._core.types import Axes, DeviceChoice
from gpustat.kalman._kernels.statuses import OK, STATUS_MESSAGES
from gpustat.kalman._results import plots
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.types import Panels, PerSeries, RegressorValues, TextPerSeries


class Fitted(Result):
    """A model for each series of a batch, which can forecast it."""

    if TYPE_CHECKING:  # A subclass has it as a field or as a property.

        @property
        def _batch(self) -> Batch: ...

    @property
    def status(self) -> TextPerSeries:
        """For each series, "ok" or what went wrong."""
        return self._by_series(np.array(["ok", *STATUS_MESSAGES], object)[self._status])

    @property
    def converged(self) -> PerSeries:
        """Whether the status is "ok", so that the estimates were confirmed to be a maximum."""
        return self._by_series(self._status == OK)

    @abstractmethod
    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        """Forecast each series from its last observation.

        The variances leave out the uncertainty of the parameters, unless the model says otherwise.

        Parameters
        ----------
        steps : int
            How many steps to forecast.
        regressors : array_like or DataFrame, optional
            Their future values, unless the fit was given those already. A DataFrame is matched by
            its times, any ids, and the names of its columns.
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        Forecast
            The mean and the variance at each step ahead.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Theta(12), datasets.airline())
        >>> fit.forecast(2).mean.round(-1).ravel()
        array([440., 430.])
        """

    def plot(
        self, series: Hashable = None, *, steps: int = 0, regressors: RegressorValues = None
    ) -> Panels:
        """Draw one series, and a forecast with its 95% interval.

        The components of a state-space model follow in panels below.

        Parameters
        ----------
        series : str or int, optional
            The name or number of the series. The default is the first.
        steps : int
            How far to forecast. The default is to draw no forecast.
        regressors : array_like or DataFrame, optional
            Their future values, unless the fit was given those already. A DataFrame is matched by
            its times, any ids, and the names of its columns.

        Returns
        -------
        ndarray of Axes
            The panels, from top to bottom.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> axes = kalman.fit(kalman.Theta(12), datasets.airline()).plot(steps=24)
        """
        row, axes = self._batch.layout.position(series, len(self._batch.y)), plots.panels(1)
        self._draw(axes[0], row, self.forecast(steps, regressors=regressors) if steps else None)
        return axes

    @property
    @abstractmethod
    def _status(self) -> Integers: ...

    def _by_series(self, values: Any) -> Any:
        return self._batch.layout.restore(values.copy())

    def _draw(self, ax: Axes, row: int, forecast: Forecast | None) -> None:
        """One series' first variable, and its part of the whole batch's forecast."""
        (y, lengths, layout, _), only = self._batch, (np.array([row]), len(self._batch.y))
        history = to_host(y[row, : int(lengths[row]), 0])
        times = layout.only(*only).on_calendar().time_index(len(history))
        label = str(layout.series_index(len(y))[row] if layout.batched else layout.name or "y")
        if forecast:
            future = forecast._layout.only(*only).time_index(forecast.mean.shape[-2])
            if future.name == "horizon":  # The times cannot be continued, so steps are counted.
                end = self._batch.up_to_last_values().lengths[row]
                times, future = np.arange(len(history)), future + end - 1
        ax.plot(plots.positions(times), history, ".-", color="0.25", linewidth=0.6, markersize=2)
        ax.set_ylabel(label, parse_math=False)
        if forecast:
            arrays = forecast.mean, *forecast.interval()
            mean, low, high = (to_host(a[..., 0].reshape(len(y), -1)[row]) for a in arrays)
            plots.shaded(ax, future, mean, low, high, label)

    def _counts(self) -> str:
        count, steps, _ = self._batch.y.shape
        return f"{count:,} series, {steps:,} steps"
