"""The results of the filter, the smoother and the forecast."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpustat._backend.arrays import on_device_of
from gpustat._core.types import ResultArray
from gpustat.kalman._results.estimates import Estimates
from gpustat.kalman._results.state import State
from gpustat.kalman._series.types import (
    PerSeries,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FilterResult(Estimates):
    """The state at each time, given the data up to then.

    Arrays have no series axis if `y` had none, and are NaN past the end of a shorter series.

    Attributes
    ----------
    mean, var : ndarray
        The moments, as (series, time, states). They are NaN while a state is diffuse.
    cov : ndarray or None
        With `cov="full"`, the covariances as (series, time, states, states).
    loglik : float, ndarray or Series
        Each series' log-likelihood, with any data before a resumed state.
    innovations : ndarray
        The standardised errors, as (series, time, observed). Each observation is predicted from
        earlier times and from the earlier variables of its row. They are NaN where it is missing,
        and in the diffuse phase.
    innovation_var : ndarray
        The variances of those errors before they were standardised.
    diffuse_steps : int, ndarray or Series
        The length of each series' diffuse phase.
    state : State
        Where to resume when more observations come.
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.

    Examples
    --------
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.filter(level, [1120, 1160, 963]).innovations.round(2).ravel()
    array([  nan,  0.22, -1.14])
    """

    loglik: PerSeries
    cov: ResultArray | None
    innovations: ResultArray
    innovation_var: ResultArray
    diffuse_steps: PerSeries
    state: State

    _TITLE = "Kalman filter"
    _PER_SERIES = "loglik", "diffuse_steps", "status"

    @property
    def prediction_errors(self) -> ResultArray:
        """The innovations in the units of y."""
        with on_device_of(self.innovations):
            return self.innovations * self.innovation_var**0.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SmoothResult(Estimates):
    """The state at each time, given all the data.

    Arrays have no series axis if `y` had none, and are NaN past the end of a shorter series.

    Attributes
    ----------
    mean, var : ndarray
        The moments, as (series, time, states). They are NaN for a diffuse state that the data do
        not determine.
    cov : ndarray or None
        With `cov="full"`, the covariances as (series, time, states, states).
    loglik : float, ndarray or Series
        Each series' log-likelihood.
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.smooth(level, datasets.nile(), cov="full").cov.shape
    (100, 1, 1)
    """

    loglik: PerSeries
    cov: ResultArray | None

    _TITLE = "Kalman smoother"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Estimates):
    """The distribution of the observations after the end of each series.

    Attributes
    ----------
    mean, var : ndarray
        The moments, as (series, steps, observed), without the series axis if `y` had none. The
        variances include the uncertainty of a diffuse start.
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.forecast(level, datasets.nile(), 3).var.round().ravel()
    array([20600., 22069., 23538.])
    """

    _TITLE = "Forecast"

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Give the forecasts as a table.

        Parameters
        ----------
        level : float
            The probability of the intervals.

        Returns
        -------
        DataFrame
            It has a row for each series and step, and each variable's `mean`, `var`, `low` and
            `high`.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> kalman.forecast(level, datasets.nile()).to_frame(0.8).round()
               mean      var    low   high
        year
        1971  798.0  20600.0  614.0  982.0
        """
        arrays = {"mean": self.mean, "var": self.var, **self.interval(level)._asdict()}
        table = self._table(arrays)
        return table if self.mean.shape[-1] > 1 else table.set_axis(list(arrays), axis=1)

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()
