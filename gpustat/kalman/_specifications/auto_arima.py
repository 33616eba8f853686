"""ARIMA models whose orders each series chooses."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import whole_number
from gpustat._core.types import DeviceChoice
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.result import Fit, aicc
from gpustat.kalman._fitting.selection import Selection
from gpustat.kalman._fitting.task import Forecaster, Task, estimate
from gpustat.kalman._kernels.system import MAX_STATES
from gpustat.kalman._models.model import Source
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.regressors import Regressors
from gpustat.kalman._series.types import (
    Panels,
    PerSeries,
    RegressorValues,
)
from gpustat.kalman._specifications.arima import ARIMA
from gpustat.kalman._specifications.auto_arima_search import CHOICES, Candidates, candidates

if TYPE_CHECKING:
    import pandas as pd

_ORDERS = ["p", "d", "q", "P", "D", "Q", "mean"]


class AutoARIMA(Forecaster["AutoARIMAFit"]):
    """An `ARIMA` model whose differences and orders each series chooses.

    A series is differenced at the season's lag if the season holds over 64% of its variance about
    the trend. It is then differenced until the KPSS test finds no unit root, at most twice. The
    tests are of what any regressors leave.

    Of all models with p + q + P + Q up to 4 and P and Q up to 2, with and without a mean or drift,
    the one with the least AICc wins. A model is left out if one of its lags exceeds a third of the
    series, or if it has a root within 1% of the unit circle. Two differences leave no drift. Each
    candidate is searched from one start, so `ARIMA` with the same orders can find a higher maximum.

    Parameters
    ----------
    period : int
        The steps in a seasonal cycle, or 1 for none.

    References
    ----------
    Hyndman and Khandakar (2008), Automatic time series forecasting: the forecast package for R,
    Journal of Statistical Software 27(3).

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.AutoARIMA(12), np.log(datasets.airline()))
    >>> fit.orders
            p  d  q  P  D  Q   mean
    series
    0       0  1  1  0  1  1  False
    """

    def __init__(self, period: int = 1) -> None:
        self.period = whole_number(period, "the period", 1, MAX_STATES - 8)

    def __repr__(self) -> str:
        return f"AutoARIMA({self.period})"

    def _cost(self, steps: int, regressors: int) -> float:
        return Candidates(self.period)._cost(steps, regressors)

    def _fit(self, task: Task) -> "AutoARIMAFit":
        fit = estimate(Candidates(self.period), task._replace(start=None))
        return AutoARIMAFit(specification=self, _all_terms=fit, device=fit.device)


class _Chosen(ARIMA):
    """Its orders depend on the data, so its filter takes the kernel that is compiled already."""

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        source = super()._source(params, series, regressors, steps)
        return source._replace(structure=source.structure._replace(is_small_batch=True))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AutoARIMAFit(Fitted):
    """The ARIMA model that each series chose.

    Its forecasts correct `sigma2` for the degrees of freedom that the coefficients took.

    Attributes
    ----------
    specification : AutoARIMA
        What was fitted.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.AutoARIMA(12), np.log(datasets.airline()))
    >>> fit.params.round(3)
              ma1   sma1  sigma2
    series
    0      -0.402 -0.557   0.001
    """

    specification: AutoARIMA
    _all_terms: Fit

    @property
    def orders(self) -> "pd.DataFrame":
        """A row for each series: p, d, q, P, D, Q, and whether it has a mean or drift."""
        import pandas as pd

        index = self._batch.layout.series_index(len(self._orders)).rename("series")
        return pd.DataFrame(self._orders, index, _ORDERS, copy=True).astype({"mean": bool})

    @property
    def params(self) -> "pd.DataFrame":
        """Each series' estimates, with NaN for a parameter that its model does not have."""
        return self._where_present(self._all_terms.params)

    @property
    def se(self) -> "pd.DataFrame":
        """The standard errors of `params`."""
        return self._where_present(self._all_terms.se)

    @property
    def loglik(self) -> PerSeries:
        """The log-likelihood of the chosen model."""
        return self._all_terms.loglik

    @property
    def aicc(self) -> PerSeries:
        """The AICc of the chosen model."""
        solution, parameters = self._all_terms._solution, self._is_present.sum(axis=1)
        return self._by_series(aicc(solution.loglik, parameters, solution.informative))

    @property
    def observations(self) -> PerSeries:
        """The values that are not missing, less those that differencing uses up."""
        return self._all_terms.observations

    def chosen(self) -> list[Fit]:
        """Split the series by the model that they chose.

        Returns
        -------
        list of Fit
            A fit for each model that was chosen, with only the series that chose it.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.AutoARIMA(12), np.log(datasets.airline()))
        >>> fit.chosen()[0].specification
        ARIMA(0,1,1)(0,1,1)[12]
        """
        models, choice = np.unique(self._orders, axis=0, return_inverse=True)
        return [
            self._as_fit(orders, self._all_terms._only(np.flatnonzero(choice.ravel() == number)))
            for number, orders in enumerate(models.tolist())
        ]

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        return self._by_differences().forecast(steps, regressors=regressors, device=device)

    def plot(
        self, series: Hashable = None, *, steps: int = 0, regressors: RegressorValues = None
    ) -> Panels:
        return self._by_differences().plot(series, steps=steps, regressors=regressors)

    def to_frame(self) -> "pd.DataFrame":
        """Give each series' model as a row of a table.

        Returns
        -------
        DataFrame
            It has the `specification`, the parameters, their standard errors as `se_...`, the
            log-likelihood, the AICc, the observations and the status.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.AutoARIMA(12), np.log(datasets.airline()))
        >>> fit.to_frame()["specification"].tolist()
        ['ARIMA(0,1,1)(0,1,1)[12]']
        """
        import pandas as pd

        models, choice = np.unique(self._orders, axis=0, return_inverse=True)
        names = np.array([repr(self._arima(orders)) for orders in models.tolist()], object)
        table = pd.concat([self.params, self.se.add_prefix("se_")], axis=1)
        table.insert(0, "specification", names[choice.ravel()])
        figures = "loglik", "aicc", "observations", "status"
        return table.assign(**{name: np.ravel(getattr(self, name)) for name in figures})

    @property
    def _batch(self) -> Batch:
        return self._all_terms._batch

    @property
    def _status(self) -> Integers:
        return self._all_terms._status

    @cached_property
    def _orders(self) -> Integers:
        kinds, d, seasonal_d = self._all_terms._solution.params[:, -len(CHOICES) :].astype(int).T
        p, q, seasonal_p, seasonal_q, mean = candidates(self.specification.period)[kinds].T
        return np.column_stack([p, d, q, seasonal_p, seasonal_d, seasonal_q, mean])

    @property
    def _is_present(self) -> Any:
        """Whether each series' model has each parameter."""
        widths = candidates(self.specification.period).max(axis=0)
        orders = self._orders[:, [0, 2, 3, 5, 6]].T
        terms = [
            np.arange(width) < order[:, None] for width, order in zip(widths, orders, strict=True)
        ]
        always = np.ones(
            (len(self._orders), len(self._all_terms._model.regressors.names) + 1), bool
        )
        return np.hstack([*terms, always])

    def _by_differences(self) -> Selection:
        """Series with the same differences share a filter, in which their absent terms are 0."""
        # All have a mean, which is NaN in a series that has no fit, and so are its forecasts.
        p, _, q, seasonal_p, _, seasonal_q, _ = self._orders.max(axis=0, initial=0).tolist()
        fit = self._as_fit([p, 0, q, seasonal_p, 0, seasonal_q, 1], self._all_terms)
        solution, coefficients = fit._solution, self._is_present.sum(axis=1) - 1
        df = np.maximum(solution.informative - coefficients, 1)
        solution.params[:, -1] *= solution.informative / df
        no_errors = np.broadcast_to(np.nan, solution.se.shape)
        solution = solution._replace(se=no_errors, status=np.zeros_like(solution.status))

        group, fits = 2 * self._orders[:, 1] + self._orders[:, 4], []
        groups = np.unique(group if len(group) else 0)
        for d, seasonal_d in (divmod(number, 2) for number in groups.tolist()):
            specification = self._arima([p, d, q, seasonal_p, seasonal_d, seasonal_q, 1])
            model = replace(fit._model, specification=specification)
            fits.append(replace(fit, _model=model, _solution=solution))
        criteria = (group[:, None] != groups).astype(float)  # Each series chooses its own group.
        return Selection(fits=tuple(fits), _criteria=criteria, device=self.device)

    def _arima(self, orders: list[int]) -> ARIMA:
        p, d, q, *seasonal, mean = orders
        return _Chosen((p, d, q), (*seasonal, self.specification.period), mean=bool(mean))

    def _as_fit(self, orders: list[int], fit: Fit) -> Fit:
        """A copy of the part of a fit of all terms that a model of these orders has."""
        specification, model, solution = self._arima(orders), fit._model, fit._solution
        columns = [fit._names.index(name) for name in specification._names(model.regressors.names)]
        solution = solution._replace(params=solution.params[:, columns], se=solution.se[:, columns])
        model = replace(model, specification=specification, params=solution.params)
        return replace(fit, _model=model, _solution=solution)

    def _where_present(self, table: "pd.DataFrame") -> "pd.DataFrame":
        is_present = self._is_present
        return table.iloc[:, : -len(CHOICES)].where(is_present).loc[:, is_present.any(axis=0)]

    def _heading(self) -> str:
        return self._all_terms._heading()

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()[["specification", "sigma2", "aicc", "status"]]
