"""The results of the particle filter and smoother."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, on_device_of, picked, to_host
from gpustat._core.draws import tails
from gpustat._core.types import Axes, ResultArray
from gpustat.kalman._results import plots
from gpustat.kalman._results.estimates import Estimates, Interval
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.types import (
    PerSeries,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class ParticleState:
    """The particles at each series' last step. Pass it as `state=` to go on with more data.

    Examples
    --------
    >>> from gpustat import kalman
    >>> state = kalman.particle_filter(kalman.PoissonLevel(), [2, 0, 3], 500, rng=1).state
    >>> state.particles.shape, round(float(state.weights.sum()), 9)
    ((500, 1), 1.0)
    """

    _cloud: Array  # (series, states + 1, particles): the states, and then the log-weights.
    _totals: Floats
    _inputs: Floats  # Of the last step, (series, inputs).
    _layout: Layout  # Its timeline starts at the next step.
    _seed: int

    @property
    def particles(self) -> ResultArray:
        """The states as (series, particles, states), without the series axis if `y` had none."""
        return self._layout.restore(to_host(self._cloud)[:, :-1].mT)

    @property
    def weights(self) -> ResultArray:
        """The weights as (series, particles). They sum to 1, or are NaN for a failed series."""
        logs = np.fmax(to_host(self._cloud)[:, -1], -np.inf)
        with np.errstate(invalid="ignore"):
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return self._layout.restore(weights / weights.sum(axis=1, keepdims=True))

    def __repr__(self) -> str:
        series, rows, particles = self._cloud.shape
        return f"ParticleState({series:,} series, {particles:,} particles of {rows - 1} state(s))"

    def _only(self, rows: Integers) -> "ParticleState":
        return replace(
            self,
            _cloud=picked(self._cloud, rows),
            _totals=self._totals[rows],
            _inputs=self._inputs[rows],
            _layout=self._layout.only(rows, len(self._totals)),
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParticleEstimates(Estimates):
    """The states' `mean`, `var` and `quantiles` from weighted particles, at each step.

    Attributes
    ----------
    levels : tuple of float
        The levels of the quantiles that were asked for.
    quantiles : array
        (series, time, states, levels), without the series axis if `y` had none.

    Examples
    --------
    >>> from gpustat import kalman
    >>> model = kalman.PoissonLevel()
    >>> result = kalman.particle_filter(model, [2, 0, 3], quantiles=0.5, smooth=True, rng=1)
    >>> list(result.smoothed.to_frame())
    ['mean_0', 'var_0', 'q0.5_0']
    """

    levels: tuple[float, ...]
    quantiles: ResultArray

    _TITLE = "Particle smoother"
    _PER_SERIES: ClassVar[tuple[str, ...]] = ("status",)

    def interval(self, level: float = 0.95) -> Interval:
        """Give bounds that hold each state with a given probability.

        They are the particles' quantiles if the filter was asked for those two levels, and
        otherwise a normal approximation.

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
        >>> from gpustat import kalman
        >>> model, levels = kalman.PoissonLevel(), [0.1, 0.9]
        >>> result = kalman.particle_filter(model, [2, 0, 3], quantiles=levels, rng=1)
        >>> result.interval(0.8).low.shape
        (3, 1)
        """
        matches = np.isclose(np.array(tails(level))[:, None], self.levels)
        if not matches.any(axis=1).all():
            return super().interval(level)
        with on_device_of(self.quantiles):
            return Interval(*(self.quantiles[..., k] for k in matches.argmax(axis=1).tolist()))

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table.

        Returns
        -------
        DataFrame
            It has a row for each series and time, and each state's mean, variance and quantiles.

        Examples
        --------
        >>> from gpustat import kalman
        >>> result = kalman.particle_filter(kalman.PoissonLevel(), [2, 0, 3], smooth=True, rng=1)
        >>> list(result.smoothed.to_frame())
        ['mean_0', 'var_0']
        """
        arrays = {f"q{level:g}": self.quantiles[..., k] for k, level in enumerate(self.levels)}
        return self._table({"mean": self.mean, "var": self.var} | arrays)

    def _draw(self, ax: Any, series: Any, column: int, label: str) -> None:
        index, times = self._locate(series)
        mean, low, high = (to_host(a[*index, :, column]) for a in (self.mean, *self.interval()))
        plots.shaded(ax, times, mean, low, high, label)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParticleResult(ParticleEstimates):
    """The state given the data up to each time, as in `ParticleEstimates`.

    Attributes
    ----------
    loglik : array
        The log of an unbiased estimate of each series' likelihood, with any earlier data.
    ess : array
        The effective number of particles at each step, (series, time).
    smoothed : ParticleEstimates or None
        With `smooth=True`, the state given all of `y`.
    state : ParticleState
        Where to resume when more observations come.
    seed : int
        Pass it as `rng` to repeat the run.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.particle_filter(kalman.PoissonLevel(), [2, 0, 3], rng=1).ess.shape
    (3,)
    """

    loglik: PerSeries
    ess: ResultArray
    smoothed: ParticleEstimates | None
    state: ParticleState
    seed: int

    _TITLE = "Particle filter"
    _PER_SERIES = "loglik", "status"

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table.

        Returns
        -------
        DataFrame
            It has the columns of `ParticleEstimates.to_frame`, and `ess`.

        Examples
        --------
        >>> from gpustat import kalman
        >>> list(kalman.particle_filter(kalman.PoissonLevel(), [2, 0, 3], rng=1).to_frame())
        ['mean_0', 'var_0', 'ess']
        """
        count, steps = np.size(self.status), self.ess.shape[-1]
        sizes = self._layout.table(count, steps, ess=(self.ess[..., None], [0]))
        return super().to_frame().assign(ess=sizes.to_numpy()[:, 0])

    def plot_ess(self, series: Hashable = None) -> Axes:
        """Draw one series' effective number of particles. Dips mark surprising observations.

        Parameters
        ----------
        series : optional
            Its label or number. The default is the first.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from gpustat import kalman
        >>> ax = kalman.particle_filter(kalman.PoissonLevel(), [2, 0, 3], rng=1).plot_ess()
        """
        (index, times), (ax,) = self._locate(series), plots.panels(1)
        ax.plot(plots.positions(times), to_host(self.ess[*index, :]), linewidth=0.8)
        ax.set(ylabel="effective particles", ylim=(0, 1.05 * self.state._cloud.shape[2]))
        return ax
