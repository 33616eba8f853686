"""A fit, and what follows from it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers, picked
from gpustat._core.checks import whole_number
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.specification import Estimated, Solution, Specification
from gpustat.kalman._kernels.statuses import EXACT
from gpustat.kalman._linear import filtering, forecasting, simulation, smoothing
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._results import plots
from gpustat.kalman._results.draws import StateSamples
from gpustat.kalman._results.filtered import FilterResult, Forecast, SmoothResult
from gpustat.kalman._series import matching
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns
from gpustat.kalman._series.types import (
    Panels,
    PerSeries,
    RegressorValues,
)

if TYPE_CHECKING:
    import pandas as pd


def aicc(loglik: Floats, parameters: int, observations: Floats) -> Floats:
    """Hurvich and Tsai's (1989) criterion, which is infinite with too few observations."""
    df = observations - parameters - 1
    penalty = np.where(df > 0, parameters * observations / np.maximum(df, 1), np.inf)
    return 2 * (penalty - loglik)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Fitted):
    """The maximum-likelihood estimates of one specification, for each series.

    A figure such as `loglik` is a number for one series, an array for a batch, and a pandas Series
    if the series have names. The figures are NaN if the status is neither "ok" nor "not converged".
    Of such series, only one that the model fits exactly still has forecasts and components.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
    >>> fit.params.round(-1)
            var_obs  var_level
    series
    0       15100.0     1470.0
    >>> fit.status, round(float(fit.aicc), 1)
    ('ok', 1269.2)
    """

    _model: Estimated
    _solution: Solution
    _batch: Batch
    _columns: Columns = NO_COLUMNS

    @property
    def specification(self) -> Specification:
        """What was fitted."""
        return self._model.specification

    @property
    def params(self) -> "pd.DataFrame":
        """The estimates, with a row for each series and a column for each parameter."""
        is_exact = self._solution.status[:, None] == EXACT
        return self._by_parameter(np.where(is_exact, np.nan, self._solution.params))

    @property
    def se(self) -> "pd.DataFrame":
        """The standard errors, from the observed information.

        They are NaN on a bound, and where the likelihood is flat.
        """
        return self._by_parameter(self._solution.se)

    @property
    def loglik(self) -> PerSeries:
        """The log-likelihood at the estimates."""
        return self._by_series(self._solution.loglik)

    @property
    def observations(self) -> PerSeries:
        """The values that are not missing, less those spent on the diffuse start."""
        return self._by_series(self._solution.informative.astype(int))

    @property
    def aic(self) -> PerSeries:
        """Akaike's information criterion, which counts every column of `params`."""
        return self._by_series(2 * (self._parameter_count - self._solution.loglik))

    @property
    def aicc(self) -> PerSeries:
        """The AIC corrected for small samples, whose size is `observations`."""
        return self._by_series(
            aicc(self._solution.loglik, self._parameter_count, self._solution.informative)
        )

    @property
    def bic(self) -> PerSeries:
        """The Bayesian information criterion, for a sample of `observations`."""
        penalty = self._parameter_count * np.log(np.maximum(self._solution.informative, 1))
        return self._by_series(penalty - 2 * self._solution.loglik)

    @property
    def iterations(self) -> PerSeries:
        """The iterations of the climb that reached the best maximum."""
        return self._by_series(self._solution.iterations)

    @property
    def model(self) -> StateSpace:
        """The fitted `StateSpace`, to simulate from or to filter other data with.

        It finds its series in labelled data by name. It is built each time that you ask for it, so
        keep it in a variable to use it again.
        """
        if np.isnan(self._model.params).any():
            raise InputError("some series have no fit; use specification.model(params.dropna())")
        model = self.specification._state_space(self._model.params, self._model.regressors)
        layout = self._batch.layout
        timeline = layout.timeline if self._model.regressors.names else None
        return model._with_labels(layout.series, layout.variables, timeline)

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        model = self._with_future(steps, regressors)._model
        matching.require_future(model.regressors, self._batch, int(steps))
        return forecasting.forecast(model, self._batch, steps, device=device)

    def filter(self, *, cov: str = "diag", device: DeviceChoice = None) -> FilterResult:
        """Run the filter at the estimates.

        Parameters
        ----------
        cov : {"diag", "full"}
            "full" keeps the whole covariance matrices, and not only the variances.
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        FilterResult
            Its `innovations` are the standardised residuals.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
        >>> fit.filter().innovations[:3].round(2).ravel()
        array([  nan,  0.22, -1.14])
        """
        return filtering.filter(self._model, self._batch, cov=cov, device=device)

    def smooth(self, *, cov: str = "diag", device: DeviceChoice = None) -> SmoothResult:
        """Run the smoother at the estimates.

        Parameters
        ----------
        cov : {"diag", "full"}
            "full" keeps the whole covariance matrices, and not only the variances.
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothResult
            All the states, given all the data.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
        >>> fit.smooth().mean[[0, -1]].round().ravel()
        array([1112.,  798.])
        """
        return smoothing.smooth(self._model, self._batch, cov=cov, device=device)

    def sample_states(
        self, draws: int = 1, *, rng: Seed = None, device: DeviceChoice = None
    ) -> StateSamples:
        """Draw paths of the state given the data, at the estimates.

        Parameters
        ----------
        draws : int
            The number of paths for each series.
        rng : int or Generator, optional
            The seed. The default is a new one, which the result records.
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        StateSamples
            The paths.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
        >>> fit.sample_states(20, rng=1).states.shape
        (20, 100, 1)
        """
        return simulation.sample_states(self._model, self._batch, draws, rng=rng, device=device)

    def components(self, *, device: DeviceChoice = None) -> SmoothResult:
        """Smooth the parts of each series, without the other states.

        A structural model has a level, and any slope, seasonals and cycle. ARIMA has only the
        `signal`, which is y less its regression.

        Parameters
        ----------
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothResult
            The components' means and variances.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
        >>> list(fit.components().to_frame())
        ['mean_level', 'var_level']
        """
        model, names = self._model, self.specification._components()
        return smoothing.smooth_states(model, self._batch, names, device)

    def plot(
        self, series: Hashable = None, *, steps: int = 0, regressors: RegressorValues = None
    ) -> Panels:
        row = self._batch.layout.position(series, len(self._batch.y))
        single = (self._with_future(steps, regressors) if steps else self)._only(np.array([row]))
        parts = single.components()
        shown = [] if parts._labels() == ["signal"] else list(parts._labels())[:5]
        axes = plots.panels(1 + len(shown))
        single._draw(axes[0], 0, single.forecast(steps) if steps else None)
        for column, (ax, name) in enumerate(zip(axes[1:], shown, strict=True)):
            parts._draw(ax, None, column, str(name))
        return axes

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table, with a row for each series.

        Returns
        -------
        DataFrame
            It has the parameters, their standard errors as `se_...`, the criteria and the status.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.Structural("level"), datasets.nile())
        >>> fit.to_frame()[["var_level", "se_var_level"]].round(-2)
                var_level  se_var_level
        series
        0          1500.0        1300.0
        """
        import pandas as pd

        figures = "loglik", "aic", "aicc", "bic", "observations", "status"
        table = pd.concat([self.params, self.se.add_prefix("se_")], axis=1)
        return table.assign(**{name: np.ravel(getattr(self, name)) for name in figures})

    @property
    def _parameter_count(self) -> int:
        return self.specification._parameter_count(self._model.regressors.names)

    @property
    def _names(self) -> list[str]:
        return self.specification._names(self._model.regressors.names)

    @property
    def _status(self) -> Integers:
        return np.asarray(self._solution.status)

    def _by_parameter(self, values: Floats) -> "pd.DataFrame":
        import pandas as pd

        index = self._batch.layout.series_index(len(values)).rename("series")
        return pd.DataFrame(values, index, self._names, copy=True)

    def _with_future(self, steps: int, future: Any) -> "Fit":
        past, steps = self._model.regressors, whole_number(steps, "steps", 1, forecasting.MAX_STEPS)
        regressors = matching.for_forecast(past, future, self._batch, self._columns, steps)
        return replace(self, _model=replace(self._model, regressors=regressors))

    def _only(self, rows: Integers) -> "Fit":
        y, lengths, layout, _ = self._batch
        y = picked(y, rows, slice(lengths[rows].max(initial=1)))
        layout = layout.only(rows, len(lengths))
        solution = Solution._make(array[rows] for array in self._solution)
        batch = Batch(y, lengths[rows], layout)
        return replace(self, _model=self._model.only(rows), _solution=solution, _batch=batch)

    def _heading(self) -> str:
        return f"{self.specification}: {self._counts()}, {np.sum(self.converged):,} converged"

    def _summary(self) -> "pd.DataFrame":
        return self.params.assign(
            **{n: np.ravel(getattr(self, n)) for n in ("loglik", "aic", "status")}
        )
