"""The workloads of Kalman filters, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, kalman
from gpustat._backend.arrays import Floats
from gpustat.bench._trial import Case, Demand, Trial, Workload
from gpustat.kalman._linear.scan import MIN_STEPS

FAMILY = "Kalman filters"

# A specification, its states and steps, and each parameter's range (log-uniform if positive).
FITS: dict[str, tuple[Any, int, int, dict[str, tuple[float, float]]]] = {
    "trend": (
        kalman.Structural("linear"),
        2,
        500,
        {"var_obs": (0.3, 3), "var_level": (0.01, 1), "var_slope": (1e-5, 0.1)},
    ),
    "arima": (
        kalman.ARIMA((1, 1, 1)),
        2,
        500,
        {"ar1": (-0.9, 0.9), "ma1": (-0.9, 0.9), "sigma2": (0.3, 3)},
    ),
    "airline": (
        kalman.ARIMA((0, 1, 1), seasonal=(0, 1, 1, 12)),
        14,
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


def _update_flops(states: int, observed: int) -> int:
    """The flops of a step's gain, mean and covariance. A sparse transition may cost none."""
    return observed * states * (states + 4)


def _likelihood(shape: tuple[int, int], steps: int, series: int) -> Trial:
    arguments, y = datasets.trend_series(series, steps, *shape)
    sample = [0, series // 2, series - 1]

    def is_right(logliks: Any) -> bool:
        expected = [_plain(arguments, y, number)[0] for number in sample]
        return bool(np.isfinite(logliks).all()) and np.allclose(logliks[sample], expected, 1e-9, 0)

    description = "Kalman likelihood ({},{}), {:,} series x {:,}".format(*shape, series, steps)
    run = partial(kalman.loglik, kalman.StateSpace(**arguments), y)
    demand: Demand = {"memory": y.nbytes, "float64": series * steps * _update_flops(*shape)}
    inputs = arguments, y
    return Trial(description, run, is_right, series * steps, "steps", inputs, lambda _: demand)


def _smoother(shape: tuple[int, int], steps: int, series: int) -> Trial:
    arguments, y = datasets.trend_series(series, steps, *shape)

    def is_right(result: kalman.SmoothResult) -> bool:
        moments = result.mean[-1, 0], result.var[-1, 0]
        return np.allclose(moments, _plain(arguments, y, series - 1)[1:], 1e-8, 1e-9)

    def demand(result: kalman.SmoothResult) -> Demand:
        """The backward pass updates as much as the filter, and takes a quadratic form a state."""
        flops = 2 * _update_flops(*shape) + shape[0] ** 2 * (shape[0] + 1)
        return {"memory": y.nbytes + 2 * result.mean.nbytes, "float64": series * steps * flops}

    description = "Kalman smoother ({},{}), {:,} series x {:,}".format(*shape, series, steps)
    run = partial(kalman.smooth, kalman.StateSpace(**arguments), y)
    return Trial(description, run, is_right, series * steps, "steps", (arguments, y), demand)


def _long_series(steps: int) -> tuple[dict[str, Floats], Floats]:
    """One series of a linear trend, with a diffuse start and 5% missing."""
    rng = np.random.default_rng(2026)
    slope_shocks, shocks, errors = rng.normal(size=(3, steps)) * [[1e-3], [0.3], [1]]
    y = (slope_shocks.cumsum() + shocks).cumsum() + errors
    y[rng.random(steps) < 0.05] = np.nan
    arguments = {"transition": np.tri(2).T, "design": np.eye(1, 2), "obs_cov": np.eye(1)}
    return arguments | {"state_cov": np.diag([0.3**2, 1e-6])}, y


def _scan(function: Any, steps: int) -> Trial:
    arguments, y = _long_series(steps)
    model, smooths = kalman.StateSpace(**arguments), function is kalman.smooth

    def is_right(result: Any) -> bool:
        """Square roots are never scanned, so they check the answer step by step."""
        expected = function(model, y, square_root=True, device="cpu")
        if not smooths:
            return bool(np.isclose(result, expected, 1e-9, 0))
        return np.allclose((result.mean, result.var), (expected.mean, expected.var), 1e-9, 1e-9)

    description = f"Kalman {'smoother' if smooths else 'likelihood'} (2,1), 1 series x {steps:,}"
    demand: Demand = {"memory": y.nbytes * (5 if smooths else 1)}
    run = partial(function, model, y)
    return Trial(description, run, is_right, steps, "steps", (arguments, y), lambda _: demand)


def fit_trial(name: str, series: int, steps: int | None = None) -> Trial:
    (specification, states, usual, ranges), rng = FITS[name], np.random.default_rng(2026)
    steps, truth = steps or usual, {}
    for key, (low, high) in ranges.items():
        share = rng.random(series)
        truth[key] = low * (high / low) ** share if low > 0 else low + (high - low) * share
    pieces = np.array_split(np.arange(series), -(-series // 2000))  # To hold few states at once.
    models = (specification.model({key: truth[key][rows] for key in truth}) for rows in pieces)
    y = np.concatenate([kalman.simulate(model, steps, rng=rng).y[..., 0] for model in models])

    def beats_the_truth(fit: kalman.Fit) -> bool:
        model = specification.model({key: truth[key][pieces[0]] for key in truth})
        is_higher = np.asarray(fit.loglik)[pieces[0]] >= kalman.loglik(model, y[pieces[0]]) - 1e-6
        return bool(is_higher.mean() >= 0.99 and fit.converged.mean() >= 0.99)

    def demand(fit: kalman.Fit) -> Demand:
        """Each of Newton's steps needs a likelihood for each term of a quadratic."""
        coordinates = len(ranges) - 1  # The scale has a closed form.
        likelihoods = fit.iterations.sum() * (coordinates + 1) * (coordinates + 2) / 2
        return {"float64": likelihoods * steps * _update_flops(states, 1)}

    description = f"Fit {specification}, {series:,} series x {steps:,}"
    run = partial(kalman.fit, specification, y)
    return Trial(description, run, beats_the_truth, series, "fits", (specification, y), demand)


WORKLOADS: dict[str, Workload] = {
    "kalman-2x1": Workload(partial(_likelihood, (2, 1), 500), 500, 10_000, 1_000_000, 9),
    "kalman-4x2": Workload(partial(_likelihood, (4, 2), 500), 500, 10_000, 500_000, 9),
    "kalman-13x1": Workload(partial(_likelihood, (13, 1), 500), 500, 10_000, 300_000, 5),
    "kalman-short": Workload(partial(_likelihood, (2, 1), 120), 250, 5000, 2_000_000, 5),
    "kalman-long": Workload(partial(_likelihood, (2, 1), 5000), 4, 50, 50),
    "smoother-2x1": Workload(partial(_smoother, (2, 1), 500), 100, 2000, 300_000, 9),
    "smoother-4x2": Workload(partial(_smoother, (4, 2), 500), 100, 2000, 150_000, 8),
    "smoother-13x1": Workload(partial(_smoother, (13, 1), 500), 100, 2000, 50_000, 8),
    "smoother-short": Workload(partial(_smoother, (2, 1), 120), 250, 5000, 1_000_000, 7),
    "smoother-long": Workload(partial(_smoother, (2, 1), 5000), 4, 50, 50),
    "scan-likelihood": Workload(partial(_scan, kalman.loglik), 60_000, 1_000_000, 1_000_000),
    "scan-smoother": Workload(partial(_scan, kalman.smooth), 60_000, 1_000_000, 1_000_000),
    "fit-trend": Workload(partial(fit_trial, "trend"), 500, 10_000, 200_000, 3),
    "fit-arima": Workload(partial(fit_trial, "arima"), 500, 10_000, 200_000, 3),
    "fit-airline": Workload(partial(fit_trial, "airline"), 500, 10_000, 200_000),
    "fit-short": Workload(partial(fit_trial, "trend", steps=120), 250, 5000, 200_000),
    "fit-long": Workload(partial(fit_trial, "trend", steps=5000), 4, 50, 50),
}


def _filter_case(series: int, states: int, observed: int, diffuse: int, root: bool) -> list[Any]:
    arguments, y = datasets.trend_series(series, 37 if states < 32 else 5, states, observed)
    model = kalman.StateSpace(**arguments, diffuse=np.arange(states) < diffuse)
    smoothed = kalman.smooth(model, y, square_root=root)
    if states > 2:
        return [smoothed.loglik, smoothed.mean, smoothed.var]
    filtered, ahead = kalman.filter(model, y), kalman.forecast(model, y, 3)
    arrays = [
        array for result in (smoothed, filtered, ahead) for array in (result.mean, result.var)
    ]
    return [kalman.loglik(model, y), filtered.innovations, filtered.state.cov, *arrays]


def _simulation_case() -> list[Any]:
    eye = np.eye(5)
    model = kalman.StateSpace(transition=0.9 * eye, design=eye, state_cov=eye + 1, obs_cov=eye)
    drawn = kalman.simulate(model, 9, series=131, rng=1)
    return [drawn.y, drawn.states, kalman.james_stein(model, drawn.y).mean]


def _structural_case() -> list[Any]:
    y = np.random.default_rng(1).normal(size=(2, 9, 70))
    y[1, 0, 50], y[1, 1, 40:] = np.nan, np.nan
    return [kalman.fit(kalman.Structural(), y[0].cumsum(axis=1) + y[1]).loglik]


def _scan_case() -> list[Any]:
    arguments, y = _long_series(MIN_STEPS)
    model = kalman.StateSpace(**arguments)
    filtered, smoothed = kalman.filter(model, y), kalman.smooth(model, y)
    return [filtered.loglik, filtered.mean, filtered.var, smoothed.mean, smoothed.var]


def cases() -> Iterator[Case]:
    for shape in (
        (131, 2, 1, 2, False),
        (9, 13, 2, 4, False),
        (5, 5, 1, 5, True),
        (2, 35, 3, 4, False),
    ):
        name = "Kalman, {} series of ({},{}), {} diffuse".format(*shape) + ", roots" * shape[4]
        yield name, partial(_filter_case, *shape)
    yield "Kalman, a scan of one long series", _scan_case
    yield "Simulation and the James-Stein filter", _simulation_case
    yield "Fits of a structural model", _structural_case
