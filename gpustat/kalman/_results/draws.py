"""The results of simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpustat._core.result import Result
from gpustat._core.types import ResultArray
from gpustat.kalman._series.layout import Layout, long_table
from gpustat.kalman._series.types import TextPerSeries

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """Series drawn from a model.

    Attributes
    ----------
    y : ndarray
        The observations, as (series, time, observed).
    states : ndarray
        The states behind them, as (series, time, states).
    seed : int
        Pass it as `rng` to repeat the draws.

    Examples
    --------
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.simulate(level, 10, rng=1).states.shape
    (1, 10, 1)
    """

    y: ResultArray
    states: ResultArray
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """Give the draws as a table.

        Returns
        -------
        DataFrame
            It has a row for each series and time, and a column for each variable and state.

        Examples
        --------
        >>> from gpustat import kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> list(kalman.simulate(level, 10, rng=1).to_frame())
        ['y_0', 'state_0']
        """
        series, steps, observed = self.y.shape
        return long_table(
            {"series": range(series), "time": range(steps)},
            y=(self.y, range(observed)),
            state=(self.states, range(self.states.shape[2])),
        )

    def _heading(self) -> str:
        return "Simulation: {:,} series, {:,} steps".format(*self.y.shape)

    def _summary(self) -> "pd.DataFrame":
        return replace(self, y=self.y[:1], states=self.states[:1]).to_frame()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StateSamples(Result):
    """Paths of the state, drawn from their joint distribution given the data.

    Attributes
    ----------
    states : ndarray
        The paths, as (series, draws, time, states), without the series axis if `y` had none.
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.
    seed : int
        Pass it as `rng` to repeat the draws.

    Examples
    --------
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.sample_states(level, [1120, 1160, 963], draws=5, rng=1).states.shape
    (5, 3, 1)
    """

    states: ResultArray
    status: TextPerSeries
    seed: int
    _layout: Layout
    _names: Sequence[str] | None

    def to_frame(self) -> "pd.DataFrame":
        """Give the paths as a table.

        Returns
        -------
        DataFrame
            It has a row for each series, draw and time, and a column for each state.

        Examples
        --------
        >>> from gpustat import kalman
        >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
        >>> kalman.sample_states(level, [1120, 1160, 963], draws=5, rng=1).to_frame().shape
        (15, 1)
        """
        draws, steps, states = self.states.shape[-3:]
        labelled = self.states, self._names or range(states)
        return self._layout.table(np.size(self.status), steps, draws, state=labelled)

    def _heading(self) -> str:
        draws, steps, _ = self.states.shape[-3:]
        return f"State samples: {np.size(self.status):,} series, {draws:,} draws, {steps:,} steps"

    def _summary(self) -> "pd.DataFrame":
        first = self.states[:1, :1] if self._layout.batched else self.states[:1]
        layout = self._layout.only(np.zeros(1, int), np.size(self.status))
        return replace(self, states=first, status="ok", _layout=layout).to_frame()
