"""Structural and Custom fits: inside the kernel, and driven from the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from gpustat import kalman
from gpustat._backend import trace
from gpustat._core.optimize import Plan
from gpustat.kalman import Custom, Structural, matrix
from gpustat.kalman._kernels.traced import cpu
from gpustat.kalman._models.covariances import are_invalid
from gpustat.kalman._specifications.custom_tracing import _is_covariance


@pytest.fixture
def host_searches(monkeypatch):
    """A list that grows whenever the host drives a search."""
    searches, drive = [], Plan.drive
    monkeypatch.setattr(Plan, "drive", lambda *a, **k: searches.append(1) or drive(*a, **k))
    return searches


def simulated(specification, params, steps, series, regressors=None):
    model = specification.model(params, regressors=regressors)
    return kalman.simulate(model, steps, series=series, rng=1).y


def assert_same_fits(fit, other):
    assert fit.converged.all()
    assert_allclose(fit.loglik, other.loglik, 0, 1e-6)
    assert_allclose(fit.params, other.params, 1e-4, 1e-7)
    assert_allclose(fit.se, other.se, 1e-3)


def common_factor(phi, drift, variance, correlation):
    """A stationary state, seen twice with correlated errors."""
    return {
        "transition": np.tanh(matrix([[phi]])),
        "design": [[1.0], [0.5]],
        "state_intercept": drift[:, None],
        "state_cov": variance[:, None, None],
        "obs_cov": matrix([[1, correlation], [correlation, 1]]),
        "diffuse": False,
    }


def branching(phi, **others):
    return common_factor(np.array([value if value < 9 else 9 for value in phi]), **others)


TRUTH = {"phi": 1.0, "drift": 0.5, "variance": 2.0, "correlation": 0.9}
START = {"phi": 0.1, "drift": 0, "variance": 1, "correlation": 0}
FACTOR = Custom(common_factor, START, variances=["variance"], observed=2)


def test_a_custom_model_gets_the_same_fit_traced_or_not(device, host_searches):
    y = simulated(FACTOR, TRUTH, 40, 2)
    y[0, 3], y[1, 5:9, 0] = np.nan, np.nan
    fit = kalman.fit(FACTOR, y)
    assert not host_searches
    assert_allclose(fit.loglik, kalman.loglik(fit.model, y, device="cpu"), 1e-12)
    untraced = Custom(branching, START, variances=["variance"], observed=2)
    assert_same_fits(fit, kalman.fit(untraced, y, device="cpu"))
    assert host_searches


def test_a_design_that_varies_and_a_given_mean_are_traced(host_searches):
    x = np.random.default_rng(0).normal(size=(1, 90))

    def build(phi, variance):
        arguments = {"transition": matrix([[phi]]), "state_cov": matrix([[variance]])}
        start = {"initial_mean": [3.0], "state_intercept": [1.0], "diffuse": False}
        return arguments | start | {"design": matrix([[x]]), "obs_cov": 1}

    specification = Custom(build, {"phi": 0.1, "variance": 1}, variances=["variance"])
    y = simulated(specification, {"phi": 0.7, "variance": 2}, 80, 2)
    fit = kalman.fit(specification, y)
    assert fit.converged.all()
    assert not host_searches
    assert_allclose(fit.loglik, kalman.loglik(fit.model, y), 1e-12)


def test_a_traced_covariance_is_judged_as_a_plain_one():
    roots = np.random.default_rng(0).normal(size=(60, 3, 2))
    covs = roots @ roots.mT + np.resize([0, 0.1, -1e-4], 60)[:, None, None] * np.eye(3)
    covs[0], covs[1, 0, 1] = 0, 9
    is_valid = trace.record(_is_covariance, (3, 3))(covs)[0]
    assert_array_equal(is_valid == 0, are_invalid(covs))


def test_a_large_structural_model_is_fitted_as_a_small_one(monkeypatch, host_searches):
    specification, x = (
        Structural("level", 4, cycle=True),
        np.random.default_rng(0).random((2, 90, 2)),
    )
    truth = {"var_obs": 1, "var_level": 0.1, "var_seasonal": 0.1, "var_cycle": 1}
    y = simulated(specification, truth | {"cycle_period": 9, "cycle_damping": 0.95}, 90, 2, x)
    fit = kalman.fit(specification, y, regressors=x)
    assert not host_searches
    assert_allclose(fit.loglik, kalman.loglik(fit.model, y), 1e-10)
    monkeypatch.setattr(cpu, "MAX_STATES", 7)
    assert_same_fits(fit, kalman.fit(specification, y, regressors=x))
    assert host_searches


def test_a_cycle_is_bounded_by_its_own_series_and_starts_warm():
    specification, walks = Structural("constant", cycle=True), np.random.default_rng(3)
    short, long = (walks.normal(size=steps).cumsum() for steps in (30, 300))
    alone, beside = kalman.fit(specification, short), kalman.fit(specification, [short, long])
    assert_allclose(beside.params[:1], alone.params, 1e-9)
    assert alone.params["cycle_period"][0] <= 30
    again = kalman.fit(specification, [short, long], start=beside)
    assert_allclose(again.loglik, beside.loglik, 0, 1e-6)
    assert (again.iterations <= 2).all()


def test_the_steady_state_is_left_at_a_gap(device):
    y = simulated(Structural(), {"var_obs": 1, "var_level": 2}, 150, 3)
    y[0, 100], y[1, 70:], y[2, :40] = np.nan, np.nan, np.nan
    fit = kalman.fit(Structural(), y)
    assert fit.converged.all()
    assert_allclose(fit.loglik, kalman.loglik(fit.model, y, device="cpu"), 1e-12)


def test_a_specialised_kernel_fits_as_the_general_one(request):
    y = simulated(Structural(), {"var_obs": 1, "var_level": 0.5}, 150, 9)
    y[0, 100], y[1, 70:] = np.nan, np.nan
    general = kalman.fit(Structural(), y)
    request.getfixturevalue("specialised")
    assert_same_fits(kalman.fit(Structural(), y), general)


@pytest.mark.parametrize("absent", ["var_obs", "var_level", "var_slope"])
def test_any_variance_can_be_exactly_zero(absent):
    specification = Structural("linear")
    truth = {"var_obs": 1, "var_level": 1, "var_slope": 0.3} | {absent: 0}
    y = simulated(specification, truth, 100, 12)
    fit = kalman.fit(specification, y)
    is_zero = (fit.params[absent] == 0).to_numpy()
    assert fit.converged.all()
    assert is_zero.sum() >= 3
    assert_array_equal(fit.se.isna(), fit.params == 0)

    def deviance(variances):
        model = specification.model(dict(zip(truth, variances, strict=True)))
        return -kalman.loglik(model, y[is_zero.argmax()][None])[0]

    plain = optimize.minimize(deviance, np.ones(3), bounds=[(1e-12, None)] * 3)
    assert fit.loglik[is_zero.argmax()] > -plain.fun - 1e-6


def test_a_fit_has_the_same_bits_whatever_its_neighbours():
    rng = np.random.default_rng(0)
    y = (rng.normal(size=(12, 200)) * rng.uniform(0.1, 2, (12, 1))).cumsum(1)
    y += rng.normal(size=y.shape)
    y[::3, 90], y[1::4, :20], y[::5, 150:] = np.nan, np.nan, np.nan
    specification = kalman.Structural("linear")
    together = kalman.fit(specification, y).params.to_numpy()
    alone = [kalman.fit(specification, series).params.to_numpy()[0] for series in y]
    np.testing.assert_array_equal(together, alone)
