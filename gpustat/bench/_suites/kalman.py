"""The workloads of Kalman filters, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, kalman
from gpustat._backend.arrays import Floats
from gpustat.bench._trial import Case, Trial, Workload

# A specification, its steps, and the range of each parameter. Variances are uniform in logarithm.
FITS: dict[str, tuple[Any, int, dict[str, tuple[float, float]]]] = {
    "trend": (
        kalman.Structural("linear"),
        500,
        {"var_obs": (0.3, 3), "var_level": (0.01, 1), "var_slope": (1e-5, 0.1)},
    ),
    "arima": (
        kalman.ARIMA((1, 1, 1)),
        500,
        {"ar1": (-0.9, 0.9), "ma1": (-0.9, 0.9), "sigma2": (0.3, 3)},
    ),
    "airline": (
        kalman.ARIMA((0, 1, 1), seasonal=(0, 1, 1, 12)),
        144,
        {"ma1": (-0.9, 0.3), "sma1": (-0.9, -0.1), "sigma2": (0.3, 3)},
    ),
}


def _plain(arguments: dict[str, Floats], y: Floats, series: int) -> tuple[float, Floats, Floats]:
    """The likelihood, and the first state's smoothed moments, by filtering a copy of it too."""
    transition, noise, errors = (
        arguments[k][series] for k in ("transition", "state_cov", "obs_cov")
    )
    size, loglik = len(transition), 0.0
    mean, cov = np.tile(arguments["initial_mean"], 2), np.tile(arguments["initial_cov"], (2, 2))
    transition = np.block([[transition, 0 * transition], [0 * transition, np.eye(size)]])
    noise = np.pad(noise, (0, size))
    for row in y[series]:
        seen = ~np.isnan(row)
        design = np.pad(arguments["design"][seen], [(0, 0), (0, size)])
        error, spread = row[seen] - design @ mean, design @ cov @ design.T + errors[seen][:, seen]
        precision = np.linalg.inv(spread)
        loglik -= (np.linalg.slogdet(2 * np.pi * spread)[1] + error @ precision @ error) / 2
        gain = cov @ design.T @ precision
        mean = transition @ (mean + gain @ error)
        cov = transition @ (cov - gain @ design @ cov) @ transition.T + noise
    return loglik, mean[size:], cov.diagonal()[size:]


def _likelihood(shape: tuple[int, int], series: int, steps: int, quick: bool) -> Trial:
    series = max(series // 20, 4) if quick else series
    arguments, y = datasets.trend_series(series, steps, *shape)
    sample = [0, series // 2, series - 1]

    def is_right(logliks: Any) -> bool:
        expected = [_plain(arguments, y, number)[0] for number in sample]
        return bool(np.isfinite(logliks).all()) and np.allclose(logliks[sample], expected, 1e-9, 0)

    description = "Kalman likelihood ({},{}), {:,} series x {:,}".format(*shape, series, steps)
    run = partial(kalman.loglik, kalman.StateSpace(**arguments), y)
    return Trial(description, run, is_right, series * steps, "steps", (arguments, y))


def _smoother(shape: tuple[int, int], series: int, steps: int, quick: bool) -> Trial:
    series = max(series // 20, 4) if quick else series
    arguments, y = datasets.trend_series(series, steps, *shape)

    def is_right(result: kalman.SmoothResult) -> bool:
        found = result.mean[-1, 0], result.var[-1, 0]
        return np.allclose(found, _plain(arguments, y, series - 1)[1:], 1e-8, 1e-9)

    description = "Kalman smoother ({},{}), {:,} series x {:,}".format(*shape, series, steps)
    run = partial(kalman.smooth, kalman.StateSpace(**arguments), y)
    return Trial(description, run, is_right, series * steps, "steps", (arguments, y))


def fit_trial(name: str, series: int, steps: int | None, quick: bool) -> Trial:
    (specification, usual, ranges), rng = FITS[name], np.random.default_rng(2026)
    series, steps = max(series // 20, 4) if quick else series, steps or usual
    truth = {}
    for key, (low, high) in ranges.items():
        share = rng.random(series)
        truth[key] = low * (high / low) ** share if low > 0 else low + (high - low) * share
    pieces = np.array_split(np.arange(series), -(-series // 2000))  # To hold few states at once.
    models = (specification.model({key: truth[key][own] for key in truth}) for own in pieces)
    y = np.concatenate([kalman.simulate(model, steps, rng=rng).y[..., 0] for model in models])

    def beats_the_truth(fit: kalman.Fit) -> bool:
        model = specification.model({key: truth[key][pieces[0]] for key in truth})
        is_higher = fit.loglik[pieces[0]] >= kalman.loglik(model, y[pieces[0]]) - 1e-6
        return bool(is_higher.mean() >= 0.99 and fit.converged.mean() >= 0.99)

    description = f"Fit {specification}, {series:,} series x {steps:,}"
    run = partial(kalman.fit, specification, y)
    return Trial(description, run, beats_the_truth, series, "fits", (specification, y))


WORKLOADS: dict[str, Workload] = {
    "kalman-2x1": partial(_likelihood, (2, 1), 10_000, 500),
    "kalman-4x2": partial(_likelihood, (4, 2), 10_000, 500),
    "kalman-13x1": partial(_likelihood, (13, 1), 10_000, 500),
    "kalman-short": partial(_likelihood, (2, 1), 5000, 120),
    "kalman-long": partial(_likelihood, (2, 1), 50, 5000),
    "smoother-2x1": partial(_smoother, (2, 1), 2000, 500),
    "smoother-4x2": partial(_smoother, (4, 2), 2000, 500),
    "smoother-13x1": partial(_smoother, (13, 1), 2000, 500),
    "smoother-short": partial(_smoother, (2, 1), 5000, 120),
    "smoother-long": partial(_smoother, (2, 1), 50, 5000),
    "fit-trend": partial(fit_trial, "trend", 10_000, None),
    "fit-arima": partial(fit_trial, "arima", 10_000, None),
    "fit-airline": partial(fit_trial, "airline", 10_000, None),
    "fit-short": partial(fit_trial, "trend", 5000, 120),
    "fit-long": partial(fit_trial, "trend", 50, 5000),
}


def _filter_case(series: int, states: int, observed: int, diffuse: int, root: bool) -> list[Any]:
    arguments, y = datasets.trend_series(series, 37 if states < 32 else 5, states, observed)
    model = kalman.StateSpace(**arguments, diffuse=np.arange(states) < diffuse)
    smoothed = kalman.smooth(model, y, square_root=root)
    if states > 2:
        return [smoothed.loglik, smoothed.mean, smoothed.var]
    filtered, ahead = kalman.filter(model, y), kalman.forecast(model, y, 3)
    arrays = [array for own in (smoothed, filtered, ahead) for array in (own.mean, own.var)]
    return [kalman.loglik(model, y), filtered.innovations, filtered.state.cov, *arrays]


def _simulation_case() -> list[Any]:
    eye = np.eye(5)
    model = kalman.StateSpace(transition=0.9 * eye, design=eye, state_cov=eye + 1, obs_cov=eye)
    drawn = kalman.simulate(model, 9, series=131, rng=1)
    return [drawn.y, drawn.states, kalman.james_stein(model, drawn.y).mean]


def cases() -> Iterator[Case]:
    for shape in (
        (131, 2, 1, 2, False),
        (9, 13, 2, 4, False),
        (5, 5, 1, 5, True),
        (2, 35, 3, 4, False),
    ):
        name = "Kalman, {} series of ({},{}), {} diffuse".format(*shape) + ", roots" * shape[4]
        yield name, partial(_filter_case, *shape)
    yield "Simulation and the James-Stein filter", _simulation_case
