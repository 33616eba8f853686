"""The particle filter, smoother and MCMC, against the Kalman filter and quadrature.

The statistical tests are too large for the simulator, which is held to the CPU's very numbers.
"""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpustat
from gpustat import ConvergenceWarning, DataWarning, InputError, kalman
from gpustat.bench._suites import particles as suite
from tests.kalman.test_ledger import counts_of
from tests.oracles.grid_filter import on_grid

METHODS = pytest.mark.parametrize("method", ["bootstrap", "auxiliary"])
GRID = np.linspace(-9, 9, 901)
VOLATILITY = kalman.StochasticVolatility(0, 0.8, 0.6)
RETURNS = np.array([0.3, -1.2, 2.5, np.nan, 0.1, -0.05, 3.2, -1.9, 0.4, 0.2, np.nan, 1.0])
COUNTS = np.array([2, 0, 3, np.nan, 4, 9, 7, 12, 8, 1.0])


def exact_volatility(y):
    def density(y, x):
        return stats.norm.pdf(y, 0, np.exp(x / 2))

    return on_grid(y, GRID, (0, 1), lambda x: 0.8 * x, 0.6, density)


def exact_counts(sigma, grid=GRID):
    def density(y, x):
        return stats.poisson.pmf(y, np.exp(x))

    return on_grid(COUNTS, grid, (0, 2), lambda x: x, sigma, density)


def linear(steps, **changes):
    """Two series with their own dynamics, correlated errors, and a drift that varies."""
    rng = np.random.default_rng(3)
    arguments = {
        "transition": [[[0.9, 0.2], [0, 0.5]], [[0.6, -0.3], [0, 0.8]]],
        "design": [[1, 0.5], [0, 1]],
        "state_cov": [[0.5, 0.2], [0.2, 0.4]],
        "obs_cov": [[2, 0.6], [0.6, 1.5]],
        "state_intercept": rng.normal(size=(1, steps, 2)),
        "initial_mean": [1, -1],
        "initial_cov": [[1, 0.3], [0.3, 2]],
    }
    y = rng.normal(size=(2, steps, 2))
    y[0, 2], y[1, 0, 0], y[1, 3, 1] = np.nan, np.nan, np.nan
    return kalman.StateSpace(**arguments | changes), y


@METHODS
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"selection": [[1], [0.5]], "state_cov": 0.7},
        {"obs_cov": np.linspace(2, 3, 8)[None, :, None, None] * [[1, 0.3], [0.3, 1]]},
    ],
    ids=["plain", "singular noise", "varying errors"],
)
def test_a_linear_model_agrees_with_the_kalman_filter(real_device, method, changes):
    model, y = linear(8, **changes)
    result = kalman.particle_filter(model, y, 100_000, method=method, smooth=True, rng=1)
    filtered, smoothed = kalman.filter(model, y), kalman.smooth(model, y)
    np.testing.assert_allclose(result.loglik, filtered.loglik, atol=0.06)
    for ours, exact in (result, filtered), (result.smoothed, smoothed):
        np.testing.assert_allclose(ours.mean, exact.mean, atol=0.06)
        np.testing.assert_allclose(ours.var, exact.var, rtol=0.1)


@METHODS
@pytest.mark.parametrize("name", ["volatility", "counts"])
def test_one_state_agrees_with_quadrature(real_device, method, name):
    model, y, (loglik, filtered, smoothed) = {
        "volatility": (VOLATILITY, RETURNS, exact_volatility(RETURNS)),
        "counts": (kalman.PoissonLevel(0.5), COUNTS, exact_counts(0.5)),
    }[name]
    levels = [0.05, 0.5, 0.95]
    result = kalman.particle_filter(
        model, y, 100_000, method=method, quantiles=levels, smooth=True, rng=1
    )
    assert result.loglik == pytest.approx(loglik, abs=0.04)
    for ours, exact in (result, filtered), (result.smoothed, smoothed):
        np.testing.assert_allclose(ours.mean[:, 0], exact @ GRID, atol=0.02)
        quantiles = [np.interp(levels, row.cumsum() - row / 2, GRID) for row in exact]
        np.testing.assert_allclose(ours.quantiles[:, 0], quantiles, atol=0.05)
    assert np.array_equal(result.interval(0.9).high, result.quantiles[..., 2])


@METHODS
@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
def test_the_likelihood_is_unbiased_with_a_few_particles(real_device, method):
    y = np.tile(RETURNS, (20_000, 1))
    result = kalman.particle_filter(VOLATILITY, y, 5, method=method, threshold=0.8, rng=1)
    ratios = np.exp(result.loglik - exact_volatility(RETURNS)[0])
    assert abs(ratios.mean() - 1) < 3.5 * stats.sem(ratios) < 0.05
    assert np.log(ratios).mean() < -0.2


def test_the_smoother_does_not_degenerate_over_a_long_series(real_device):
    y = kalman.simulate(VOLATILITY, 600, rng=2).y.ravel()
    result = kalman.particle_filter(VOLATILITY, y, 1000, smooth=True, rng=1)
    errors = result.smoothed.mean[:, 0] - exact_volatility(y)[2] @ GRID
    assert np.sqrt(np.mean(errors[:100] ** 2)) < 0.08


@pytest.mark.parametrize("count", [2, 7, 128, 513, 1500])
def test_the_estimates_are_those_of_the_last_particles(count):
    levels = [1e-6, 0.3, 0.9]
    result = kalman.particle_filter(VOLATILITY, RETURNS[:1], count, quantiles=levels, rng=1)
    x, weights = result.state.particles[:, 0], result.state.weights
    expected = np.quantile(x, levels, weights=weights, method="inverted_cdf")
    assert result.quantiles[0, 0].tolist() == expected.tolist()
    assert result.mean[0, 0] == pytest.approx(weights @ x)
    assert result.var[0, 0] == pytest.approx(weights @ (x - weights @ x) ** 2)
    assert result.ess[0] == pytest.approx(1 / (weights @ weights))


@pytest.mark.parametrize(("series", "count"), [(1, 9000), (40, 600)])
def test_threads_change_nothing(series, count):
    options = {"method": "auxiliary", "quantiles": [0.1, 0.9], "smooth": True, "rng": 1}
    results = []
    for threads in (1, 3):
        with gpustat.config(device="cpu", threads=threads):
            result = kalman.particle_filter(VOLATILITY, [RETURNS] * series, count, **options)
        results.append(pd.concat([result.to_frame(), result.smoothed.to_frame()]))
    assert results[0].equals(results[1])


@METHODS
def test_resuming_equals_one_run(real_device, method):
    model, y = linear(8)
    whole = kalman.particle_filter(model, y, 700, method=method, rng=4)
    first = pickle.loads(
        pickle.dumps(kalman.particle_filter(model, y[:, :5], 700, method=method, rng=4))
    )
    rest = kalman.particle_filter(model, y[:, 5:], method=method, state=first.state)
    assert np.array_equal(rest.mean, whole.mean[:, 5:])
    assert np.array_equal(rest.loglik, whole.loglik)
    with pytest.raises(InputError, match="state is for 2 series of 700 particles"):
        kalman.particle_filter(model, y[:, 5:], 800, state=first.state)


def test_series_parameters_and_inputs_are_matched_by_label():
    dates = pd.date_range("2024-01-01", periods=6)
    y = pd.DataFrame({"a": RETURNS[:6], "b": RETURNS[6:]}, dates)
    build = partial(
        kalman.Nonlinear,
        transition=lambda x, noise, t, p: p["gain"] * p["u"] + noise,
        observe=lambda x, t, p: x,
        obs_cov=9,
        initial_mean=0,
        initial_cov=1,
    )
    u = pd.Series(np.linspace(0, 1, 6), dates)
    labelled = build(params={"gain": pd.Series({"b": 2, "a": 1})}, inputs={"u": u[::-1]})
    plain = build(params={"gain": [1, 2]}, inputs={"u": u.to_numpy()})
    result = kalman.particle_filter(labelled, y.drop(dates[3])[::-1], rng=1)
    y.iloc[3] = np.nan
    expected = kalman.particle_filter(plain, y.to_numpy().T, rng=1)
    assert np.array_equal(result.mean, expected.mean)
    assert result.loglik["b"] == expected.loglik[1]
    assert result.to_frame().loc[("b", dates[3]), "ess"] == expected.ess[1, 3]
    first = kalman.particle_filter(labelled, y[:2], rng=1)
    assert np.array_equal(
        kalman.particle_filter(labelled, y[2:], state=first.state).mean, result.mean[:, 2:]
    )
    assert len(result.plot("b")) == len(result.plot_ess("b").lines) == 1


def test_bad_series_get_a_status_and_spare_the_others(device):
    y = [RETURNS[:4], [0.1, 1e4, 0.1], [0.1, np.inf, 0.1], [np.nan, np.nan]]
    with pytest.warns(DataWarning, match="'collapsed'.*'impossible'"):
        result = kalman.particle_filter(VOLATILITY, y, 200, smooth=True, rng=1)
    assert result.status.tolist() == ["ok", "collapsed", "impossible", "ok"]
    assert np.isfinite(result.loglik[:2]).all()
    assert result.loglik[2:].tolist() == [-np.inf, 0]
    assert np.isfinite(result.mean[..., 0]).sum(axis=1).tolist() == [4, 3, 1, 2]
    assert np.isfinite(result.smoothed.mean[..., 0]).sum(axis=1).tolist() == [4, 3, 0, 2]


def test_a_particle_outside_the_domain_has_no_weight():
    model = kalman.Nonlinear(
        transition=lambda x, noise, t, p: np.log(x),
        log_density=lambda y, x, t, p: np.log(x[0] ** 2) - np.log(x[0] * x[0] + y[0]),
        initial_mean=0,
        initial_cov=1,
    )
    result = kalman.particle_filter(model, [0, 0], 20_000, rng=1)
    assert result.loglik == pytest.approx(np.log(0.5), abs=0.02)
    assert result.mean[1, 0] == pytest.approx(-(np.euler_gamma + np.log(2)) / 2, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kalman.particle_filter(VOLATILITY, RETURNS, 0), "particles must be"),
        (lambda: kalman.particle_filter(VOLATILITY, RETURNS, quantiles=50), "between 0 and 1"),
        (lambda: kalman.particle_filter(*linear(4, initial_cov=None)), "starts diffuse"),
        (lambda: kalman.particle_filter(*linear(4, obs_cov=np.ones((2, 2)))), "singular"),
        (lambda: kalman.particle_filter(VOLATILITY, np.ones(10**5), 10**7, smooth=True), "budget"),
        (lambda: kalman.particle_mcmc(VOLATILITY, RETURNS, {"phi": (0, 1)}), "no parameter 'phi'"),
        (lambda: kalman.particle_mcmc(VOLATILITY, RETURNS, {"rho": (0, 0.5)}), "strictly between"),
        (lambda: kalman.particle_mcmc(VOLATILITY, RETURNS, {"rho": (0, None)}), "finite bounds"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("high", [2, None])
def test_the_chains_sample_the_exact_posterior(real_device, high):
    sigmas = np.linspace(0.05, high or 3, 60)
    logs = [exact_counts(sigma, GRID[::2])[0] for sigma in sigmas] - sigmas**2
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    posterior = kalman.particle_mcmc(
        kalman.PoissonLevel(0.5),
        COUNTS,
        {"sigma": (0, high)},
        lambda p: -(p["sigma"] ** 2),
        particles=60,
        n_samples=4000,
        rng=1,
    )
    row = pickle.loads(pickle.dumps(posterior)).summary().loc["sigma"]
    assert posterior.converged
    assert row["mean"] == pytest.approx(weights @ sigmas, abs=4 * row["monte_carlo_error"])
    assert row["sd"] ** 2 == pytest.approx(weights @ (sigmas - weights @ sigmas) ** 2, rel=0.15)


def test_short_chains_warn():
    with pytest.warns(ConvergenceWarning, match="sigma has an R-hat"):
        posterior = kalman.particle_mcmc(
            VOLATILITY, RETURNS, {"sigma": (0, 2)}, n_samples=10, rng=1
        )
    assert "NOT converged" in repr(posterior)
    assert len(posterior.plot_traces().axes) == 2


def test_a_gpu_gives_the_numbers_of_the_cpu_for_a_model_of_several_states(cuda):
    model, y = linear(4)
    options = {"method": "auxiliary", "smooth": True, "quantiles": 0.5, "rng": 1}
    expected = kalman.particle_filter(model, y, 70, device="cpu", **options)
    result = kalman.particle_filter(model, cuda.asarray(y), 70, **options)
    assert isinstance(result.mean, cuda.ndarray)
    for ours, theirs in (result, expected), (result.smoothed, expected.smoothed):
        pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), rtol=1e-9)


@pytest.mark.usefixtures("simulator")
def test_the_ledger_does_not_grow_with_the_steps_or_the_series():
    few, many = (counts_of(suite.volatility(size).run) for size in [(1, 100, 2), (3, 100, 60)])
    for kind, limit in {"launches": 4, "waits": 2, "copies": 5}.items():
        assert few[kind] == many[kind] <= limit, kind
    # A series of many blocks replays a graph of steps, and only its last particles come back.
    wide = counts_of(suite.volatility((1, 4200, 3)).run)
    assert wide["launches"] <= 4
    assert wide["waits"] <= 3
    assert wide["bytes_down"] < 17 * 4200
