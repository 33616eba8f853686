"""The results of simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.result import Result
from gpustat.kalman._series.layout import Layout, long_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """Series drawn from a model.

    Attributes:
        y: The observations, (series, time, observed).
        states: The states behind them, (series, time, states).
        seed: Pass it as `rng` to repeat the draws.
    """

    y: Any
    states: Any
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series and time, and the columns `y_0`, ..., `state_0`, ..."""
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
    """Paths of the state drawn from their joint distribution given the data.

    Attributes:
        states: (series, draws, time, states), without the series axis if `y` had none.
        status: "ok", or what was wrong with that series.
        seed: Pass it as `rng` to repeat the draws.
    """

    states: Any
    status: Any
    seed: int
    _layout: Layout
    _names: Sequence[str] | None

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series, draw and time, and the columns `state_0`, ..."""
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
