"""Kalman filters."""

import statistics
import tracemalloc
import warnings
from functools import cache, partial

import numpy as np
import pytest
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace import kalman_smoother
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.conftest import fastest, seconds
from gpustat import kalman
from gpustat.bench import WORKLOADS
from gpustat.bench._suites.kalman import FITS, fit_trial
from tests.support import python

# A few series in 10,000 may stop short. Each workload checks that 99% converge.
pytestmark = pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")

MOMENTS = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
HEADLINES = {
    "2x1": "Kalman likelihood, 10,000 series x 500",
    "arima": "ARIMA(1,1,1) fits, 10,000 series x 500",
}
PEERS = {
    "trend": partial(UnobservedComponents, level="local linear trend"),
    "arima": partial(ARIMA, order=(1, 1, 1)),
    "airline": partial(ARIMA, order=(0, 1, 1), seasonal_order=(0, 1, 1, 12)),
}


@pytest.fixture(scope="module")
def simulated():
    """Several tests fit the same series."""
    return cache(fit_trial)


def statsmodels_smoother(arguments, y, series, univariate):
    observed, states = arguments["design"].shape
    arrays = {name: arguments[name][series] for name in ("transition", "state_cov", "obs_cov")}
    peer = kalman_smoother.KalmanSmoother(
        observed, states, design=arguments["design"], selection=np.eye(states), **arrays
    )
    peer.bind(y[series].copy())
    peer.initialize_known(arguments["initial_mean"], arguments["initial_cov"])
    peer.filter_univariate, peer.smoother_output = univariate, MOMENTS
    return peer


def statsmodels_call(trial, call, count):
    """The peer takes the series one by one, so it gets `count` and its time is scaled up."""

    def built(series, univariate):
        peers = [statsmodels_smoother(*trial.inputs, row, univariate) for row in range(series)]
        return lambda: [call(peer) for peer in peers]

    return built(
        count, fastest({choice: built(min(count, 50), choice) for choice in (False, True)})
    )


def statsmodels_fits(name, y):
    with warnings.catch_warnings(action="ignore"):
        options = {"disp": False} if name == "trend" else {}
        return np.array([PEERS[name](series).fit(**options).params for series in y])


@pytest.mark.parametrize(
    ("shape", "target"), [("2x1", 250), ("4x2", 150), ("13x1", 40), ("short", None), ("long", None)]
)
def test_likelihood(race, shape, target):
    trial = WORKLOADS[f"kalman-{shape}"]()
    count = min(series := len(trial.inputs[1]), 1000)
    peer = statsmodels_call(trial, lambda smoother: smoother.loglike(), count)
    np.testing.assert_allclose(trial.run()[:count], peer(), 1e-8)
    options = {"peer_share": count / series, "headline": HEADLINES.get(shape, "")}
    race(trial.description, trial.run, "statsmodels", peer, target, **options)


@pytest.mark.parametrize(
    ("shape", "target"), [("2x1", 30), ("4x2", 30), ("13x1", 50), ("short", None), ("long", None)]
)
def test_smoother(race, shape, target):
    def moments(peer):
        result = peer.smooth()
        return result.smoothed_state.T, result.smoothed_state_cov.diagonal().copy()

    trial = WORKLOADS[f"smoother-{shape}"]()
    count = min(series := len(trial.inputs[1]), 200 if shape != "long" else 20)
    peer, ours = statsmodels_call(trial, moments, count), trial.run()
    np.testing.assert_allclose(np.stack([ours.mean, ours.var], 1)[:count], peer(), 1e-6, 1e-7)
    options = {"peer_share": count / series, "peer_runs": 3}
    race(trial.description, trial.run, "statsmodels", peer, target, **options)


@pytest.mark.parametrize(
    ("name", "target"),
    [("trend", 600), ("arima", 400), ("airline", 600), ("short", None), ("long", None)],
)
def test_fit(race, simulated, name, target):
    trial = simulated(name, 10_000) if name in FITS else WORKLOADS[f"fit-{name}"]()
    y, count = trial.inputs[1], 4 if name == "long" else 20
    peer = partial(statsmodels_fits, name if name in PEERS else "trend", y[:count])
    assert trial.is_right(trial.run())
    options = {"peer_share": count / len(y), "peer_runs": 2, "simd_bound": False, "scales": True}
    options["headline"] = HEADLINES.get(name, "")
    race(trial.description, trial.run, "statsmodels", peer, target, **options)


@pytest.mark.parametrize("name", FITS)
def test_maxima(record, name):
    specification, y = fit_trial(name, 500).inputs
    fit = kalman.fit(specification, y)
    theirs = specification.model(dict(zip(fit.params, statsmodels_fits(name, y).T, strict=True)))
    lead = fit.loglik - kalman.loglik(theirs, y)
    share = np.mean(lead > -1e-3)
    figure = f"{share:.1%}; higher by 0.001 on {np.mean(lead > 1e-3):.1%}"
    record(f"{specification}: as high as statsmodels", figure, "99%", share >= 0.99)
    assert share >= 0.99


@pytest.mark.parametrize("name", FITS)
def test_fits_scale(record, simulated, name):
    small, large = (simulated(name, series) for series in (10_000, 100_000))
    fit_trial(name, 500).run()  # Compiles.
    before, middle, after = seconds(small.run), seconds(large.run), seconds(small.run)
    ratio = middle / 10 / statistics.mean([before, after])
    record(large.description, f"{ratio:.2f}x the time a series of 10,000", "1.3x", ratio <= 1.3)


def test_memory(record, simulated):
    calls = {
        "Fit of 100,000 x 500": simulated("trend", 100_000).run,
        "Smoother (13,1), 2,000 x 500": WORKLOADS["smoother-13x1"]().run,
    }
    model = kalman.Structural("linear", 12).model(
        dict.fromkeys(["var_obs", "var_level", "var_slope", "var_seasonal"], 1)
    )
    y = np.random.default_rng(0).normal(size=500_000)
    calls["Smoother (13,1), diffuse, 1 x 500,000"] = partial(kalman.smooth, model, y)
    for name, call in calls.items():
        tracemalloc.start()
        result = call()
        retained, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        record(
            f"{name}: memory", f"{(peak - retained) / 1e6:.0f} MB", "1 GB", peak - retained < 1e9
        )


FIRST_CALLS = {
    "the smoother (13,1)": "kalman.smooth(model(13, 1), y(1))",
    "the smoother (32,8)": "kalman.smooth(model(32, 8), y(8))",
    "the smoother (200,100)": "kalman.smooth(model(200, 100), y(100))",
    "the square-root smoother": "kalman.smooth(model(13, 1), y(1), square_root=True)",
    "draws of states": "kalman.sample_states(model(13, 1), y(1))",
    "an airline fit with gaps": "kalman.fit(kalman.ARIMA((0, 1, 1), (0, 1, 1, 12)), gaps)",
    "a structural fit with regressors": (
        "kalman.fit(kalman.Structural('linear', 12), gaps, regressors=np.sqrt(range(40)))"
    ),
}


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_compile_time(record, tmp_path, name):
    code = f"""
        import time, numpy as np, pandas
        from gpustat import datasets, kalman
        kalman._kernels.system.MIN_SPECIALISED_WORK = 0
        arguments = lambda shape: datasets.trend_series(2, 1, *shape)[0]
        model = lambda *shape: kalman.StateSpace(**arguments(shape), diffuse=True)
        y = lambda observed: np.random.default_rng(0).normal(size=(2, 40, observed))
        gaps = y(1)
        gaps[0, 20] = np.nan
        times = []
        for _ in range(2):
            start = time.perf_counter()
            {FIRST_CALLS[name]}
            times.append(time.perf_counter() - start)
        print(times[0] - times[1])
    """
    spent = float(python(code, NUMBA_CACHE_DIR=str(tmp_path), GPUSTAT_DEVICE="cpu"))
    record(f"Compile {name}", f"{spent:.1f} s", "10 s", spent < 10)
