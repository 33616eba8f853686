"""What the results that are made of other fits have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers, to_host
from gpustat._core.result import Result
from gpustat.kalman._kernels.statuses import STATUS_MESSAGES
from gpustat.kalman._results import plots
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._series.batch import Batch


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DerivedFit(Result):
    specification: Any
    _batch: Batch

    @property
    def status(self) -> Any:
        return self._batch.layout.restore(np.array(["ok", *STATUS_MESSAGES], object)[self._status])

    @property
    def converged(self) -> Any:
        """Whether the status is "ok"."""
        return self._batch.layout.restore(self._status == 0)

    @abstractmethod
    def forecast(
        self, steps: int = 1, *, regressors: Any = None, device: str | None = None
    ) -> Forecast: ...

    def plot(self, series: Any = None, *, steps: int = 0, regressors: Any = None) -> Any:
        """Draw one series with a forecast of `steps` and its 95% interval. Returns the axes."""
        (y, lengths, layout, _), axes = self._batch, plots.panels(1)
        row = layout.position(series, len(y))
        history = to_host(y[row, : int(lengths[row]), 0])
        times = layout.only(np.array([row]), len(y)).on_calendar().time_index(len(history))
        label = str(layout.series_index(len(y))[row]) if layout.batched else "y"
        if not steps:
            plots.history(axes[0], times, history, None, label)
            return axes
        forecast = self.forecast(steps, regressors=regressors)
        future = forecast._layout.only(np.array([row]), len(y)).time_index(steps)
        if future.name == "horizon":  # The times cannot be continued, so steps are counted.
            end = self._batch.up_to_last_values().lengths[row]
            times, future = np.arange(len(history)), future + end - 1
        plots.history(axes[0], times, history, None, label)
        arrays = forecast.mean, *forecast.interval()
        mean, low, high = (to_host(array.reshape(len(y), -1)[row]) for array in arrays)
        (line,) = axes[0].plot(plots.positions(future), mean, linewidth=1.2)
        shade = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
        axes[0].fill_between(plots.positions(future), low, high, **shade)
        return axes

    @property
    @abstractmethod
    def _status(self) -> Integers: ...

    def _heading(self) -> str:
        count, steps, _ = self._batch.y.shape
        return f"{self.specification}: {count:,} series, {steps:,} steps"
