"""The result of the ensemble filter, and where it stopped."""

from dataclasses import dataclass

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.types import ResultArray
from gpustat.kalman._results.estimates import Estimates
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.types import (
    PerSeries,
)


@dataclass(frozen=True, repr=False, eq=False)
class EnsembleState:
    """The ensemble one step past the data. Pass it as `state=` to go on with more of them.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> kalman.ensemble_filter(kalman.Lorenz96(6), np.ones((1, 3, 6)), members=8, rng=1).state
    EnsembleState(1 series, 8 members of 6 state(s), after 3 steps)
    """

    _members: Floats
    _totals: Floats
    _steps: Integers
    _layout: Layout  # Its timeline starts at the next step.

    @property
    def members(self) -> ResultArray:
        """The ensemble as (series, members, states), without the series axis if `y` had none."""
        return self._layout.restore(self._members)

    def _only(self, rows: Integers) -> "EnsembleState":
        layout = self._layout.only(rows, len(self._steps))
        return EnsembleState(self._members[rows], self._totals[rows], self._steps[rows], layout)

    def __repr__(self) -> str:
        series, members, states = self._members.shape
        return (
            f"EnsembleState({series:,} series, {members:,} members of {states:,} state(s), "
            f"after {self._steps.max(initial=0):,} steps)"
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EnsembleResult(Estimates):
    """The members' mean and variance at each time, given the data up to then.

    Attributes
    ----------
    loglik : array_like
        That of each series, if the observations were normal with the members' moments.
    state : EnsembleState
        Where to resume when more observations come.
    seed : int
        Passing it as `rng` repeats the run.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> kalman.ensemble_filter(kalman.Lorenz96(6), np.ones((1, 3, 6)), members=8, rng=1).var.shape
    (1, 3, 6)
    """

    loglik: PerSeries
    state: EnsembleState
    seed: int

    _TITLE = "Ensemble filter"
