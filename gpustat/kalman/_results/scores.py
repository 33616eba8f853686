"""The result of cross-validation, and the measures of a forecast's accuracy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import choice
from gpustat._core.result import Result
from gpustat._core.types import ResultArray
from gpustat.kalman._series.layout import Layout, long_table
from gpustat.kalman._series.types import (
    PerSeries,
)

if TYPE_CHECKING:
    import pandas as pd

_AXES = "series", "window", "horizon"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CrossValidation(Result):
    """Forecasts from several times in each series' past, beside what happened.

    Each score has a value for each series, over all its windows, steps and variables. It leaves out
    missing values, and windows that have no fit. Arrays have no series axis if `y` had none.

    Attributes
    ----------
    period : int
        The lag of the naive forecast that scales MASE.
    level : float
        The probability of the intervals.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> scores = kalman.cross_validate(kalman.Theta(12), datasets.airline(), steps=6)
    >>> scores.mean.shape, scores.forecasts.shape
    ((3, 6, 1), (18, 6))
    """

    period: int
    level: float
    _arrays: dict[str, Floats]  # The actual, mean, low and high values.
    _scale: Floats  # The naive forecast's mean absolute error before each window.
    _origins: Integers  # The steps before each window.
    _status: Any
    _layout: Layout

    @property
    def actual(self) -> ResultArray:
        """What happened, as (series, windows, steps, observed)."""
        return self._layout.restore(self._arrays["actual"])

    @property
    def mean(self) -> ResultArray:
        """The forecasts, shaped like `actual`. They are NaN in a window that has no fit."""
        return self._layout.restore(self._arrays["mean"])

    @property
    def status(self) -> ResultArray:
        """The status of each window's fit, as (series, windows)."""
        return self._layout.restore(self._status)

    @property
    def mase(self) -> PerSeries:
        """The mean absolute error, divided by that of the naive forecast in the fitted data.

        It leaves out a window whose earlier data never change over a period, or span no more than
        one.
        """
        return self._layout.restore(self._score("mase"))

    @property
    def smape(self) -> PerSeries:
        """The mean of `200 * abs(actual - forecast) / (abs(actual) + abs(forecast))`."""
        return self._layout.restore(self._score("smape"))

    @property
    def rmse(self) -> PerSeries:
        """The root of the mean squared error."""
        return self._layout.restore(self._score("rmse"))

    @property
    def coverage(self) -> PerSeries:
        """The share of the actual values that lie within their intervals."""
        return self._layout.restore(self._score("coverage"))

    @property
    def forecasts(self) -> "pd.DataFrame":
        """A table with a row for each series, window and time.

        It has the `cutoff`, which is the last time fitted, the `horizon`, and the values `actual`,
        `mean`, `low` and `high`.
        """
        (count, _, steps, observed), layout = self._arrays["mean"].shape, self._layout
        labels = range(observed) if layout.variables is None else layout.variables
        table = long_table(self._axes(), **{k: (v, labels) for k, v in self._arrays.items()})
        table = table if observed > 1 else table.set_axis(list(self._arrays), axis=1)
        length = self._origins.max() + steps
        times = layout.time_index(length)
        cutoffs = self._origins - 1 + length * np.arange(count)[:, None] * (len(times) > length)
        is_inside = (self._origins > 0).repeat(steps)
        cutoffs = cutoffs.repeat(steps)[is_inside]
        table = table[is_inside].reset_index("horizon")
        table.insert(0, "cutoff", times[cutoffs])
        table = table.set_index(times[cutoffs + table["horizon"].to_numpy()], append=True)
        return table if layout.batched else table.droplevel("series")

    def to_frame(self, by: str = "series") -> "pd.DataFrame":
        """Give the four scores as a table, with the number of forecasts behind them.

        Parameters
        ----------
        by : {"series", "window", "horizon"}
            What a row stands for. The last two pool the series.

        Returns
        -------
        DataFrame
            Its columns are `mase`, `smape`, `rmse`, `coverage` and `forecasts`.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> scores = kalman.cross_validate(kalman.Theta(12), datasets.airline(), steps=2)
        >>> scores.to_frame(by="horizon")["rmse"].round().tolist()
        [22.0, 13.0]
        """
        import pandas as pd

        by = choice(by, "by", _AXES)
        names = "mase", "smape", "rmse", "coverage", "forecasts"
        index = pd.Index(self._axes()[by], tupleize_cols=False).rename(by)
        return pd.DataFrame({name: self._score(name, _AXES.index(by)) for name in names}, index)

    def _score(self, name: str, axis: int = 0) -> Any:
        actual, mean, low, high = self._arrays.values()
        error, others = np.abs(actual - mean), tuple({0, 1, 2, 3} - {axis})
        if name == "forecasts":
            return np.isfinite(error).sum(axis=others)
        with np.errstate(invalid="ignore", divide="ignore"):
            if name == "mase":
                terms = error / self._scale[:, :, None]
            elif name == "smape":
                terms = np.where(error == 0, 0, 200 * error / (np.abs(actual) + np.abs(mean)))
            elif name == "rmse":
                terms = error**2
            else:
                terms = np.where(np.isnan(error), np.nan, (low <= actual) & (actual <= high))
            score = finite_mean(terms, others)
        return np.sqrt(score) if name == "rmse" else score

    def _axes(self) -> dict[str, Any]:
        count, windows, steps, _ = self._arrays["mean"].shape
        labels = self._layout.series_index(count), range(1, windows + 1), range(1, steps + 1)
        return dict(zip(_AXES, labels, strict=True))

    def _heading(self) -> str:
        count, windows, steps, _ = self._arrays["mean"].shape
        return (
            f"Cross-validation: {count:,} series, {windows:,} windows of {steps:,} steps, MASE at "
            f"lag {self.period}, {100 * self.level:g}% intervals"
        )


def finite_mean(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The mean of the finite values, or NaN if there are none."""
    is_finite = np.isfinite(values)
    count = is_finite.sum(axis=axis)
    return values.sum(axis=axis, where=is_finite) / np.where(count, count, np.nan)
