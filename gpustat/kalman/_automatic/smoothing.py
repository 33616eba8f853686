"""The specifications of exponential smoothing: ETS, Theta and AutoETS."""

from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import use
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._core.labels import match_labels
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.kalman._automatic.forms import KINDS, NAMES, Contest, Form
from gpustat.kalman._automatic.smoothing_fit import SmoothingFit, track, tracking_effort
from gpustat.kalman._fitting.specification import Estimated, Solution, Specification
from gpustat.kalman._fitting.task import Forecaster, Task, estimate
from gpustat.kalman._kernels import statuses
from gpustat.kalman._kernels.ets import tables as at
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.copying import copy_if_small
from gpustat.kalman._series.reading import as_batch
from gpustat.kalman._series.regressors import as_regressors
from gpustat.kalman._series.types import ColumnNames, Observations

MAX_PERIOD = 1000
MAX_SEARCHED_PERIOD = 24  # Beyond it, the first seasonal states are not searched.

_SIMPLE = at.NAIVE | at.INTERMITTENT
_SIMPLE_FORMS = (
    Form("A", "N", "N", "naive", alphas=(1, 1), needs=at.NAIVE, spare=-1),
    Form("A", "N", "N", "mean demand", (0.05, 0.2), needs=at.INTERMITTENT, excludes=at.NAIVE),
)
_WORDS = {
    "none": "N",
    "additive": "A",
    "add": "A",
    "multiplicative": "M",
    "mul": "M",
    "damped": "Ad",
}


class Smoothing(Specification, Forecaster[SmoothingFit]):
    """Forms of exponential smoothing, of which each series takes the best that suits it."""

    contest: Contest
    # The status of a series that has a trait. A later one overrides an earlier one.
    _STATUSES: tuple[tuple[int, int], ...] = (
        (at.GAPS, statuses.GAPS),
        (at.FEW_CYCLES, statuses.SHORT),
        (at.INTERMITTENT, statuses.INTERMITTENT),
        (at.TINY, statuses.SHORT),
        (at.CONSTANT, statuses.CONSTANT),
    )

    @property
    def period(self) -> int:
        """The steps in a seasonal cycle, or 1 if there is none."""
        return self.contest.period

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.period})"

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        """A model's whole row. A fit shows only the columns that its forms use."""
        if regressors:
            raise InputError(f"{self} takes no regressors; use ARIMA, AutoARIMA or Structural")
        seasons = (f"season{j}" for j in range(1, self.period + 1))
        return [*NAMES, *seasons, "sigma2", "error", "seasonal", "traits", "candidate"]

    def _diffuse_part(self) -> Hashable:
        return Smoothing

    def _estimator(self, task: Task) -> Contest:
        return self.contest

    def _cost(self, steps: int, regressors: int) -> float:
        return self.contest._cost(steps, regressors)

    def _fit(self, task: Task) -> SmoothingFit:
        fit = estimate(self, task, SmoothingFit)
        assert isinstance(fit, SmoothingFit)
        solution = fit._solution
        solution.status[:] = self._statuses(
            solution.status, solution.params[:, at.TRAITS].astype(int)
        )
        solution.loglik[solution.status == statuses.EXACT] = np.nan
        return fit

    def _statuses(self, status: Integers, traits: Integers) -> Integers:
        has_fit = status != statuses.TOO_SHORT
        for trait, code in self._STATUSES:
            status = np.where(has_fit & (traits & trait > 0), code, status)
        return np.where(traits & at.INFINITE, statuses.NOT_FINITE, status)


class ETS(Smoothing):
    """One form of exponential smoothing, fitted by maximum likelihood.

    With the trend q = level + phi * slope and the season s of one period ago, the prediction is q +
    s, or q * s if the season is multiplicative. Its error e moves the states::

        level = q + alpha * e    slope = phi * slope + beta * e    season = s + gamma * e

    With a multiplicative season, e is divided by s in the first two and by q in the last. The
    variance of e is `sigma2`, times the squared prediction if the error is multiplicative. A
    missing value is taken to equal its prediction.

    Parameters
    ----------
    error : {"A", "M"}
        Additive or multiplicative. Those words serve too.
    trend : {"N", "A", "Ad"} or None
        None, additive or damped.
    seasonal : {"N", "A", "M"} or None
        None, additive or multiplicative.
    period : int
        The steps in a seasonal cycle, or 1 for none.

    Notes
    -----
    In a fit, `alpha` lies from 0.0001 to 0.9999, `beta` from 0 to `alpha`, `gamma` from 0 to 1 -
    `alpha`, and `phi` from 0.8 to 0.98. `sigma2` is the sum of squares over the observations less
    the other parameters.

    The parameters `level` and `slope` are the states one step before the first observation.
    `season1`, ... are those that the first observations use, and they average 0, or 1 if they are
    multiplicative. They come from classical decomposition if the period is above 24, or if some
    step of the cycle is always missing. Such a step is forecast as an average one.

    Without a multiplicative season, the results equal those of statsmodels' `ETSModel`, and the
    variances of forecasts are exact. With one, statsmodels updates the season from the new level,
    where R and gpustat use the predicted one, and the variances are a first-order approximation.

    References
    ----------
    Hyndman, Koehler, Ord and Snyder (2008), Forecasting with Exponential Smoothing.

    Examples
    --------
    >>> from gpustat import kalman
    >>> y = [12, 9, 14, 10, 13, 11, 12, 10, 13, 11]
    >>> kalman.fit(kalman.ETS("A", "N", "N"), y).forecast(2).mean.round(1).ravel()
    array([11.5, 11.5])
    """

    _STATUSES = ((at.CONSTANT, statuses.EXACT),)

    def __init__(
        self,
        error: str = "A",
        trend: str | None = "N",
        seasonal: str | None = "N",
        period: int | None = 1,
    ) -> None:
        self.error = _letter(error, "error", ("A", "M"))
        self.trend = _letter(trend, "trend", ("N", "A", "Ad"))
        self.seasonal = _letter(seasonal, "seasonal", ("N", "A", "M"))
        period = 1 if self.seasonal == "N" else whole_number(period, "period", 2, MAX_PERIOD)
        form = Form(self.error, self.trend, self.seasonal, spare=1)
        # A season that is never observed could take any value, and the level would make up for it.
        free = form._replace(frees_seasons=True, excludes=at.UNSEEN_SEASON)
        pair = free, form._replace(needs=at.UNSEEN_SEASON)
        self.contest = Contest(pair if 1 < period <= MAX_SEARCHED_PERIOD else (form,), period, True)

    def __repr__(self) -> str:
        return self.contest.forms[0].name + (f"[{self.period}]" if self.period > 1 else "")

    def apply(
        self,
        params: Mapping[str, ArrayLike],
        y: Observations,
        *,
        series: Hashable = None,
        time: Hashable = None,
        values: ColumnNames = None,
        device: DeviceChoice = None,
    ) -> SmoothingFit:
        """Run the model through the data with given parameters, and estimate nothing.

        Parameters
        ----------
        params : dict or DataFrame
            The parameters by name, as in a fit's `params`. Each is a number, or has a value for
            each series. The default of `sigma2` is the mean squared error.
        y, series, time, values
            The data, as in `loglik`.
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothingFit
            It has the likelihood, the components and the forecasts.

        Examples
        --------
        >>> from gpustat import kalman
        >>> kalman.ETS().apply({"alpha": 0.5, "level": 8}, [10, 11]).forecast().mean
        array([[10.]])
        """
        columns = Columns(series, time, values)
        batch = as_batch(y, 1, columns)
        batch, count = batch._replace(y=copy_if_small(batch.y), origin=None), len(batch.y)
        models = self._models(params, count, batch.layout.series)
        with use(device, batch.y, effort=tracking_effort(batch, 0)) as selected:
            loglik, mse, observations = track(models, batch, selected, totals=True).totals.T
        if "sigma2" not in params:
            models[:, at.SIGMA2] = mse
        status = np.select(
            [observations == 0, ~np.isfinite(mse)], [statuses.TOO_SHORT, statuses.NOT_FINITE]
        )
        models[status > 0, : at.ERROR] = np.nan
        solution = Solution(models, models * np.nan, loglik, observations, 0 * status, status)
        model = Estimated(self, models, np.arange(count), as_regressors(None))
        return SmoothingFit(
            _model=model, _solution=solution, _batch=batch, _columns=columns, device=selected.name
        )

    def _models(self, params: Mapping[str, ArrayLike], count: int, labels: Any) -> Floats:
        names, models = self._names(()), np.zeros((count, self.contest.width))
        needed = [names[column] for column in self.contest.forms[0].columns(self.period)]
        if set(params) - {"sigma2"} != set(needed):
            raise InputError(f"params must have {', '.join(needed)}, not {', '.join(params)}")
        models[:, at.PHI] = 1
        models[:, [at.ERROR, at.SEASON]] = KINDS.index(self.error), KINDS.index(self.seasonal)
        for name in params:
            given = finite_array(match_labels(params[name], labels, name, "y"), name).ravel()
            if len(given) not in (1, count):
                raise InputError(f"{name} has {len(given)} values, but y has {count} series")
            models[:, names.index(name)] = given
        return models

    def _statuses(self, status: Integers, traits: Integers) -> Integers:
        status = super()._statuses(status, traits)
        is_refused = (traits & (at.POSITIVE | at.INFINITE) == 0) & (
            "M" in self.error + self.seasonal
        )
        return np.where(is_refused, statuses.NOT_POSITIVE, status)


class AutoETS(Smoothing):
    """For each series, the form of exponential smoothing with the least AICc.

    All the forms of `ETS` compete, apart from an additive error with a multiplicative season, and a
    multiplicative error whose `sigma2` exceeds about 1. Multiplicative forms need positive values,
    and a season needs two full periods. A series that is very short, constant or intermittent gets
    a simple model, and its status says so.

    To resist overfitting, `alpha` is at least 0.05, `beta` is at most a fifth of `alpha`, and the
    first seasonal states come from classical decomposition. So the likelihood is a little below
    that of `ETS`, and there are no standard errors. Forecasts allow for k parameters estimated from
    n values by multiplying `sigma2` by 1 + k / n.

    Parameters
    ----------
    period : int
        The steps in a seasonal cycle, or 1 for none.

    References
    ----------
    Hyndman, Koehler, Snyder and Grose (2002), International Journal of Forecasting 18, 439-454.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> kalman.fit(kalman.AutoETS(12), datasets.airline()).form
    'ETS(M,A,M)'
    """

    def __init__(self, period: int = 1) -> None:
        period = whole_number(period, "period", 1, MAX_PERIOD)
        forms = [
            Form(
                error, trend, seasonal, alphas=(0.05, 0.9999), max_beta_share=0.2, excludes=_SIMPLE
            )
            for seasonal, error, trend in product(
                "NAM" if period > 1 else "N", "AM", ("N", "A", "Ad")
            )
            if (error, seasonal) != ("A", "M")
        ]
        self.contest = Contest((*forms, *_SIMPLE_FORMS), period)


class Theta(Smoothing):
    """The Theta method: simple exponential smoothing that drifts by half the series' slope.

    A series is seasonally adjusted if its autocorrelation at the period is significant at 10%. The
    adjustment is by classical decomposition, and is multiplicative if all values are positive. The
    parameter `slope` is half the least-squares slope of the adjusted series. Poor series and the
    variances of forecasts are treated as in `AutoETS`.

    Parameters
    ----------
    period : int
        The steps in a seasonal cycle, or 1 for none.

    References
    ----------
    Assimakopoulos and Nikolopoulos (2000), International Journal of Forecasting 16, 521-530.

    Fiorucci, Pellegrini, Louzada, Petropoulos and Koehler (2016), International Journal of
    Forecasting 32, 1151-1161, for the likelihood.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> kalman.fit(kalman.Theta(12), datasets.airline()).forecast(2).mean.round(-1).ravel()
    array([440., 430.])
    """

    def __init__(self, period: int = 1) -> None:
        period = whole_number(period, "period", 1, MAX_PERIOD)
        plain = Form("A", "N", "N", "Theta", (0.1, 0.99), drift=0.5, excludes=_SIMPLE)
        seasonal = plain._replace(label="seasonal Theta", needs=at.HAS_SEASON, spare=0)
        forms = (
            plain._replace(excludes=_SIMPLE | at.HAS_SEASON),
            seasonal._replace(error="S", seasonal="M"),
            seasonal._replace(seasonal="A", excludes=_SIMPLE | at.POSITIVE),
        )
        self.contest = Contest((*forms[: 3 if period > 1 else 1], *_SIMPLE_FORMS), period)


def _letter(given: str | None, name: str, options: tuple[str, ...]) -> str:
    letter = _WORDS.get(str(given).lower())
    return choice(letter if letter in options else given, name, options)
