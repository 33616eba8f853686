"""The base of results that hold a mean and a variance for each series and time."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from gpustat._backend.arrays import Array, on_device_of, to_host
from gpustat._core.checks import choice, fraction
from gpustat._core.result import Result
from gpustat._core.types import ResultArray
from gpustat.kalman._results import plots
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.types import Panels, TextPerSeries

if TYPE_CHECKING:
    import pandas as pd


class Interval(NamedTuple):
    """The two ends of an interval.

    Attributes
    ----------
    low, high : ndarray
        The bounds, each shaped like the result's `mean`.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> low, high = kalman.forecast(level, datasets.nile()).interval()
    >>> round(low.item()), round(high.item())
    (517, 1080)
    """

    low: ResultArray
    high: ResultArray


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimates(Result):
    """A mean and a variance for each series and time.

    Arrays have no series axis if `y` had none, and are NaN past the end of a shorter series.

    Attributes
    ----------
    mean, var : ndarray
        The estimates and their variances, as (series, time, states).
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.
    """

    mean: ResultArray
    var: ResultArray
    status: TextPerSeries
    _layout: Layout
    _names: Sequence[Any] | None = None

    _TITLE: ClassVar[str]
    _PER_SERIES: ClassVar[tuple[str, ...]] = ("loglik", "status")

    def interval(self, level: float = 0.95) -> Interval:
        """Give bounds that hold each value with a given probability.

        Parameters
        ----------
        level : float
            The probability of the intervals.

        Returns
        -------
        Interval
            Its `low` and `high` are shaped like `mean`.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> kalman.forecast(level, datasets.nile()).interval(0.8).low.round()
        array([[614.]])
        """
        with on_device_of(self.mean):
            half_width = float(ndtri((1 + fraction(level, "level")) / 2)) * self.var**0.5
            return Interval(self.mean - half_width, self.mean + half_width)

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table.

        Returns
        -------
        DataFrame
            It has a row for each series and time, and the columns `mean_0`, ..., `var_0`, ..., with
            the states' names in place of their numbers if they have any.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> kalman.smooth(level, datasets.nile()).to_frame().tail(2).round()
              mean_0   var_0
        year
        1969   804.0  3243.0
        1970   798.0  4032.0
        """
        return self._table({"mean": self.mean, "var": self.var})

    def plot(self, series: Hashable = None, *, states: Sequence[int | str] | None = None) -> Panels:
        """Draw one series' estimates with their 95% intervals.

        Parameters
        ----------
        series : str or int, optional
            The name or number of the series. The default is the first.
        states : sequence of int or str, optional
            The numbers or names of the states to draw. The default is the first four.

        Returns
        -------
        ndarray of Axes
            A panel for each state.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> axes = kalman.smooth(level, datasets.nile()).plot()
        """
        names = [str(name) for name in self._labels()]
        drawn = names[:4] if states is None else [choice(str(s), "states", names) for s in states]
        axes = plots.panels(len(drawn))
        for ax, name in zip(axes, drawn, strict=True):
            self._draw(ax, series, names.index(name), name)
        return axes

    def _draw(self, ax: Any, series: Any, column: int, label: str) -> None:
        index, times = self._locate(series)
        mean, var = (to_host(array[*index, :, column]) for array in (self.mean, self.var))
        half_width = ndtri(0.975) * np.sqrt(var)
        plots.shaded(ax, times, mean, mean - half_width, mean + half_width, label)

    def _locate(self, series: Any) -> tuple[Any, Any]:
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
