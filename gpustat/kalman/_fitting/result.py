"""A fit, and what follows from it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers, picked, to_host
from gpustat._core.checks import whole_number
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.kalman._fitting.specification import Estimated, Solution, Specification
from gpustat.kalman._kernels.statuses import EXACT, STATUS_MESSAGES
from gpustat.kalman._linear import filtering, forecasting, simulation, smoothing
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._results import plots
from gpustat.kalman._results.draws import StateSamples
from gpustat.kalman._results.filtered import FilterResult, Forecast, SmoothResult
from gpustat.kalman._series import matching
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns

if TYPE_CHECKING:
    import pandas as pd


def aicc(loglik: Floats, parameters: int, observations: Floats) -> Floats:
    """Hurvich and Tsai's (1989) criterion, which is infinite with too few observations."""
    df = observations - parameters - 1
    penalty = np.where(df > 0, parameters * observations / np.maximum(df, 1), np.inf)
    return 2 * (penalty - loglik)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """Maximum-likelihood estimates. Figures have a value a series, or are numbers for one series.

    A series whose status is neither "ok" nor "not converged" has NaN figures. Of those, only one
    that the model fits exactly still has forecasts and components.
    """

    _model: Estimated
    _solution: Solution
    _batch: Batch
    _columns: Columns = NO_COLUMNS

    @property
    def specification(self) -> Specification:
        return self._model.specification

    @property
    def params(self) -> "pd.DataFrame":
        """A row for each series."""
        is_exact = self._solution.status[:, None] == EXACT
        return self._by_parameter(np.where(is_exact, np.nan, self._solution.params))

    @property
    def se(self) -> "pd.DataFrame":
        """From the observed information. NaN on a bound, or where the likelihood is flat."""
        return self._by_parameter(self._solution.se)

    @property
    def loglik(self) -> Any:
        return self._by_series(self._solution.loglik)

    @property
    def observations(self) -> Any:
        """Those that are not missing, less those spent on the diffuse start."""
        return self._by_series(self._solution.informative.astype(int))

    @property
    def aic(self) -> Any:
        return self._by_series(2 * (self._parameter_count - self._solution.loglik))

    @property
    def aicc(self) -> Any:
        return self._by_series(
            aicc(self._solution.loglik, self._parameter_count, self._solution.informative)
        )

    @property
    def bic(self) -> Any:
        penalty = self._parameter_count * np.log(np.maximum(self._solution.informative, 1))
        return self._by_series(penalty - 2 * self._solution.loglik)

    @property
    def status(self) -> Any:
        return self._by_series(np.array(["ok", *STATUS_MESSAGES], object)[self._solution.status])

    @property
    def converged(self) -> Any:
        """Whether the estimates were confirmed to be a maximum."""
        return self._by_series(self._solution.status == 0)

    @property
    def iterations(self) -> Any:
        return self._by_series(self._solution.iterations)

    @property
    def model(self) -> StateSpace:
        """The fitted models, to simulate from or to filter other data with."""
        if np.isnan(self._model.params).any():
            raise InputError("some series have no fit; use specification.model(params.dropna())")
        model = self.specification._state_space(self._model.params, self._model.regressors)
        layout = self._batch.layout
        timeline = layout.timeline if self._model.regressors.names else None
        return model._with_labels(layout.series, layout.variables, timeline)

    def forecast(
        self, steps: int = 1, *, regressors: Any = None, device: str | None = None
    ) -> Forecast:
        """Forecast each series from its last observation.

        `regressors` holds their future values, unless the fit was given those already. A DataFrame
        is matched by its times, any ids, and its column names.
        """
        model = self._with_future(steps, regressors)._model
        matching.require_future(model.regressors, self._batch, int(steps))
        return forecasting.forecast(model, self._batch, steps, device=device)

    def filter(self, *, cov: str = "diag", device: str | None = None) -> FilterResult:
        """Its `innovations` are the residuals."""
        return filtering.filter(self._model, self._batch, cov=cov, device=device)

    def smooth(self, *, cov: str = "diag", device: str | None = None) -> SmoothResult:
        return smoothing.smooth(self._model, self._batch, cov=cov, device=device)

    def sample_states(
        self, draws: int = 1, *, rng: Any = None, device: str | None = None
    ) -> StateSamples:
        return simulation.sample_states(self._model, self._batch, draws, rng=rng, device=device)

    def components(self, *, device: str | None = None) -> SmoothResult:
        """The smoothed level, slope, seasonals and cycle; or ARIMA's y less its regression."""
        model, names = self._model, self.specification._components()
        return smoothing.smooth_states(model, self._batch, names, device)

    def plot(self, series: Any = None, *, steps: int = 0, regressors: Any = None) -> Any:
        """Draw one series with a forecast of `steps`, above its components. Returns the axes."""
        row = self._batch.layout.position(series, len(self._batch.y))
        single = (self._with_future(steps, regressors) if steps else self)._only(np.array([row]))
        parts, y = single.components(), to_host(single._batch.y)[0, :, 0]
        shown = [] if parts._labels() == ["signal"] else list(parts._labels())[:5]
        axes, layout = plots.panels(1 + len(shown)), single._batch.layout.on_calendar()
        times, forecast = layout.time_index(len(y)), single.forecast(steps) if steps else None
        label = single._batch.layout.series[0] if self._batch.layout.batched else "y"
        plots.history(axes[0], times, y, forecast, str(label))
        for column, (ax, name) in enumerate(zip(axes[1:], shown, strict=True)):
            parts._draw(ax, None, column, str(name))
        return axes

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series: the parameters, their `se_...`, the criteria and the status."""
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

    def _by_series(self, values: Any) -> Any:
        return self._batch.layout.restore(values.copy())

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
        count, steps, _ = self._batch.y.shape
        converged = np.count_nonzero(self._solution.status == 0)
        return f"{self.specification}: {count:,} series, {steps:,} steps, {converged:,} converged"

    def _summary(self) -> "pd.DataFrame":
        return self.params.assign(
            **{n: np.ravel(getattr(self, n)) for n in ("loglik", "aic", "status")}
        )
