"""The base of results that hold a mean and a variance for each series and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from gpustat._backend.arrays import Array, on_device_of, to_host
from gpustat._core.checks import choice, fraction
from gpustat._core.result import Result
from gpustat.kalman._results import plots
from gpustat.kalman._series.layout import Layout

if TYPE_CHECKING:
    import pandas as pd


class Interval(NamedTuple):
    low: Any
    high: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimates(Result):
    """Arrays are (series, time, ...), without the series axis if `y` had none.

    Attributes:
        mean: The estimates.
        var: Their variances.
        status: "ok", or what was wrong with that series.
    """

    mean: Any
    var: Any
    status: Any
    _layout: Layout
    _names: Sequence[Any] | None = None

    _TITLE: ClassVar[str]
    _PER_SERIES: ClassVar[tuple[str, ...]] = ("loglik", "status")

    def interval(self, level: float = 0.95) -> Interval:
        """Bounds that hold each value with this probability, shaped like `mean`."""
        with on_device_of(self.mean):
            half_width = float(ndtri((1 + fraction(level, "level")) / 2)) * self.var**0.5
            return Interval(self.mean - half_width, self.mean + half_width)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series and time, and the columns `mean_0`, ..., `var_0`, ..."""
        return self._table({"mean": self.mean, "var": self.var})

    def plot(self, series: Any = None, *, states: Sequence[Any] | None = None) -> Any:
        """Draw one series with 95% intervals, by default its first states. Returns the axes."""
        names = [str(name) for name in self._labels()]
        drawn = names[:4] if states is None else [choice(str(s), "states", names) for s in states]
        axes = plots.panels(len(drawn))
        for ax, name in zip(axes, drawn, strict=True):
            self._draw(ax, series, names.index(name), name)
        return axes

    def _draw(self, ax: Any, series: Any, column: int, label: str) -> None:
        index, times = self._locate(series)
        mean, var = (to_host(array[*index, :, column]) for array in (self.mean, self.var))
        plots.band(ax, times, mean, var, label)

    def _locate(self, series: Any) -> tuple[tuple[int, ...], Any]:
        """A series' index into the arrays, and its times."""
        count = np.size(self.status)
        row = self._layout.position(series, count) if self._layout.batched else 0
        layout = self._layout.only(np.array([row]), count).on_calendar()
        return (row,) * self._layout.batched, layout.time_index(self.mean.shape[-2])

    def _labels(self) -> Sequence[Any]:
        return range(self.mean.shape[-1]) if self._names is None else self._names

    def _table(self, arrays: dict[str, Array]) -> "pd.DataFrame":
        labelled = {kind: (array, self._labels()) for kind, array in arrays.items()}
        return self._layout.table(np.size(self.status), self.mean.shape[-2], 0, **labelled)

    def _heading(self) -> str:
        return f"{self._TITLE}: {np.size(self.status):,} series, {self.mean.shape[-2]:,} steps"

    def _summary(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {name: to_host(getattr(self, name)).ravel() for name in self._PER_SERIES}
        return pd.DataFrame(columns, self._layout.series_index(np.size(self.status)))
