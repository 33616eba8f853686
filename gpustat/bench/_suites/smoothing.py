"""The workloads of automatic forecasting, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import kalman
from gpustat._backend.arrays import Floats
from gpustat.bench._trial import Case, Demand, Trial, Workload

FAMILY = "Kalman filters"
PERIOD, STEPS, NOISE = 12, 120, 0.04


def monthly_series(series: int, steps: int) -> Floats:
    """A wandering level times a season, with errors of `NOISE` times their product."""
    rng = np.random.default_rng(2026)
    alpha, amplitude, phase = rng.uniform([0.1, 0, 0], [0.7, 0.3, 6], (series, 3)).T[..., None]
    errors = rng.normal(0, NOISE, (series, steps))
    growth = 1 + alpha * errors
    season = 1 + amplitude * np.sin(phase + 2 * np.pi / PERIOD * np.arange(steps))
    return np.asarray(100 * growth.cumprod(axis=1) / growth * season * (1 + errors))


def _automatic(specification: Any, series: int) -> Trial:
    whole = monthly_series(series, STEPS + 1)
    y, following = whole[:, :-1].copy(), whole[:, -1]

    def is_right(fit: Any) -> bool:
        errors = following / fit.forecast().mean.ravel() - 1
        return bool(np.sqrt(np.mean(errors**2)) < NOISE * (1.15 + 3 / np.sqrt(2 * series)))

    description = f"Fit {specification}, {series:,} series x {STEPS}"
    run = partial(kalman.fit, specification, y)
    # The number of likelihoods depends on the search, so only reading the data is essential.
    demand: Demand = {"memory": y.nbytes}
    return Trial(description, run, is_right, series, "fits", (specification, y), lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "auto": Workload(partial(_automatic, kalman.Auto(PERIOD)), 2, 100, 20_000),
    "auto-ets": Workload(partial(_automatic, kalman.AutoETS(PERIOD)), 20, 2000, 200_000),
    "auto-theta": Workload(partial(_automatic, kalman.Theta(PERIOD)), 500, 10_000, 1_000_000, 6),
    "auto-arima": Workload(partial(_automatic, kalman.AutoARIMA(PERIOD)), 4, 200, 20_000),
}


def _case() -> list[Any]:
    """The search's last digits depend on rounding, so only what follows from it is compared."""
    y = monthly_series(5, 40)
    y[0, [0, 17]] = np.nan
    specification = kalman.ETS("M", "N", "N")
    fit, given = kalman.fit(specification, y), specification.apply({"alpha": 0.3, "level": 100}, y)
    forecast = given.forecast(3)
    return [fit.loglik, given.loglik, given.fitted(), forecast.mean, forecast.var]


def _arima_case() -> list[Any]:
    y = monthly_series(2, 14)
    y[0, [1, 9]] = np.nan
    chosen = kalman.fit(kalman.AutoARIMA(), y)
    return [kalman.fit(kalman.ARIMA((1, 2, 0)), y).loglik, chosen.aicc]


def _choice_case() -> list[Any]:
    """Searches that only rank models stop early, so their choices are compared, not their ends."""
    fit = kalman.fit(kalman.Auto(), monthly_series(2, 14) + [[0], [9]] * np.arange(14))
    ets, _, arima = fit.fits
    return [table.to_numpy(float) for table in (fit.weights, ets.params.notna(), arima.orders)]


def cases() -> Iterator[Case]:
    yield "Exponential smoothing", _case
    yield "ARIMA, with given and with chosen orders", _arima_case
    yield "Auto's choices of ETS, Theta and ARIMA models", _choice_case
