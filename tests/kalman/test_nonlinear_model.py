"""Writing a nonlinear model, and drawing from one."""

import math
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gpustat import DataWarning, InputError, kalman


def walk(**changes):
    arguments = {
        "transition": lambda x, noise, t, p: x + noise,
        "observe": lambda x, t, p: x,
        "obs_cov": 1,
        "initial_mean": [0],
        "initial_cov": 1,
    }
    return kalman.Nonlinear(**arguments | changes)


def branches(x, noise, t, p):
    if x[0] > 0:
        return x
    return noise


def test_a_branch_is_refused_with_its_line_and_a_remedy():
    line = branches.__code__.co_firstlineno + 1
    with pytest.raises(InputError, match=rf"(?s)transition.*np.where.*line {line}: if x\[0\] > 0"):
        walk(transition=branches)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": lambda x, noise, t, p: [math.exp(x[0])]}, "in place of math's"),
        ({"transition": lambda x, noise, t, p: [np.ones(9)[t]]}, "as its inputs"),
        ({"transition": lambda x, noise, t, p: x + np.random.default_rng().random()}, "np.random"),
        ({"transition": lambda x, noise, t, p: x * p["rho"]}, "p has no 'rho'"),
        ({"transition": lambda x, noise, t, p: [x[0], x[0]]}, "must return the 1 state"),
        ({"obs_cov": None}, "both observe and obs_cov"),
        ({"initial_cov": -1}, "initial_cov is not a covariance"),
        ({"obs_cov": lambda p: p["h"], "params": {"h": [1, -1]}}, r"obs_cov\[1\] is not a cov"),
        ({"params": {"a": [1, 2], "b": [1, 2, 3]}}, "different numbers of series"),
        ({"params": {"a": np.nan}}, "must be finite"),
        ({"params": {"a": 1}, "inputs": {"a": [1, 2]}}, "both params and inputs"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        walk(**changes)


@pytest.mark.parametrize(
    ("log_density", "observed"),
    [
        (lambda y, x, t, p: y[0] * x[1], 1),
        (lambda y, x, t, p: y * x[1], 1),
        (lambda y, x, t, p: y[2] * x[1], 3),
        (lambda y, x, t, p: -np.sum((y - x) ** 2), 2),
        (lambda y, x, t, p: -np.sum((y - np.ones((5, 2)) @ x) ** 2), 5),
    ],
)
def test_a_log_density_tells_how_many_variables_are_observed(log_density, observed):
    model = walk(observe=None, obs_cov=None, log_density=log_density, initial_mean=[0, 0])
    assert model.observed == observed


def test_a_move_has_the_time_and_inputs_of_the_step_that_it_leaves():
    u = np.arange(8.0).reshape(2, 4) ** 2
    model = walk(
        transition=lambda x, noise, t, p: [p["a"] * x[0] + t + p["u"]],
        observe=lambda x, t, p: [x[0] - p["u"], t],
        obs_cov=0,
        initial_mean=[[1], [2]],
        initial_cov=0,
        params={"a": [0.5, 2]},
        inputs={"u": u},
    )
    drawn = kalman.simulate(pickle.loads(pickle.dumps(model)), 4, rng=1)
    x = drawn.states[..., 0]
    assert x[:, 0].tolist() == [1, 2]
    np.testing.assert_allclose(x[:, 1:], ([[0.5], [2]] * x + np.arange(4) + u)[:, :-1])
    np.testing.assert_allclose(drawn.y, np.dstack([x - u, np.tile(np.arange(4), (2, 1))]))
    with pytest.raises(InputError, match="each of 5 steps"):
        kalman.simulate(model, 5)


def test_simulated_volatility_has_its_stationary_law():
    drawn = kalman.simulate(kalman.StochasticVolatility(-1, 0.8, 0.6), 2, series=40_000, rng=1)
    x = drawn.states[..., 0]
    np.testing.assert_allclose(x.mean(axis=0), -1, atol=0.02)
    np.testing.assert_allclose(np.cov(x.T), [[1, 0.8], [0.8, 1]], atol=0.03)
    assert np.var(drawn.y * np.exp(-drawn.states / 2)) == pytest.approx(1, abs=0.02)


def test_lorenz_96_follows_its_differential_equation():
    drawn = kalman.simulate(kalman.Lorenz96(5, dt=0.01, obs_cov=4), 3, series=2000, rng=1)

    def rate(_, x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    exact = solve_ivp(rate, (0, 0.02), drawn.states[0, 0], rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(drawn.states[0, 2], exact, atol=1e-5)
    assert np.var(drawn.y - drawn.states) == pytest.approx(4, rel=0.03)


def test_a_log_density_needs_a_sampler_to_draw_observations():
    arguments = {"observe": None, "obs_cov": None, "log_density": lambda y, x, t, p: y[1] * x[0]}
    with pytest.warns(DataWarning, match="sample="):
        assert np.isnan(kalman.simulate(walk(**arguments), 3).y).all()
    drawn = kalman.simulate(walk(**arguments, sample=lambda rng, x, t, p: [x[0], x[0] + t]), 3)
    np.testing.assert_allclose(drawn.y[0, :, 1] - drawn.y[0, :, 0], [0, 1, 2], atol=1e-12)
