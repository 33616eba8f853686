"""One nonlinear model for many tests, so that they share its kernels. With no bend it is linear."""

import numpy as np

from gpustat import kalman

STEPS = 80
FORCE = np.cos(np.arange(STEPS))
START = {"initial_mean": np.array([0.5, -0.2]), "initial_cov": np.array([[0.3, 0.1], [0.1, 0.2]])}
CORRELATION = np.array([[1.0, 0.4], [0.4, 2.0]])


def transition(x, noise, t, p):
    pull = x[0] + p["bend"] * (np.sin(x[0]) - x[0])
    shock = p["sigma"] * (noise[1] + p["bend"] * x[0] * noise[0]) + p["bend"] * noise[0] ** 2 / 9
    return [x[0] + 0.3 * x[1], p["damping"] * x[1] - 0.3 * pull + p["force"] + t / 100 + shock]


def observe(x, t, p):
    return [x[0] + p["bend"] * x[1] ** 2, x[0] - x[1]]


def pendulum(force=FORCE, **params):
    return kalman.Nonlinear(
        transition=transition,
        observe=observe,
        obs_cov=lambda p: p["variance"] * CORRELATION,
        params={"bend": 0.5, "damping": 0.8, "sigma": 0.3, "variance": 0.1} | params,
        inputs={"force": force},
        **START,
    )


def straight(damping=0.8, sigma=0.3, variance=0.1):
    """The pendulum with no bend, as a StateSpace."""
    drift = np.outer(FORCE + np.arange(STEPS) / 100, [0, 1])
    return kalman.StateSpace(
        transition=[[1, 0.3], [-0.3, damping]],
        design=[[1, 0], [1, -1]],
        state_cov=np.diag([0, sigma**2]),
        obs_cov=variance * CORRELATION,
        state_intercept=drift[None],
        **START,
    )


def observations(series, steps):
    """With some single values missing, and all of step 3."""
    y = kalman.simulate(straight(), steps, series=series, rng=1, device="cpu").y
    y[np.random.default_rng(1).random(y.shape) < 0.15] = y[:, 3] = np.nan
    return y
