"""The particle filter on stochastic volatility."""

import math
import subprocess
import sys
from functools import partial

import numba
import numpy as np
import pytest

from gpustat.bench._suites import particles as suite

NAME = "Stochastic volatility, 10,000 particles x 1,000 steps"
FIRST_CALL = """
import time
import numpy as np
from gpustat import kalman
start = time.perf_counter()
model = kalman.Nonlinear(
    transition=lambda x, noise, t, p: [0.9 * x[0] + x[1], 0.5 * np.tanh(x[1]) + 0.3 * noise[1]],
    log_density=lambda y, x, t, p: -(x[0] + y[0] ** 2 * np.exp(-x[0])) / 2,
    initial_mean=[0, 0], initial_cov=np.eye(2))
kalman.particle_filter(model, np.ones(100), 1000, rng=1, device="cpu")
print(time.perf_counter() - start)
"""


@numba.njit(fastmath=True)
def numba_loop(y, count, mu, rho, sigma, rng):
    """The same filter, with the same moments, by NumPy's ziggurat normals."""
    x, spare, weights = np.empty(count), np.empty(count), np.empty(count)
    logs, moments, loglik = np.full(count, -math.log(count)), np.empty((len(y), 2)), 0.0
    for t in range(len(y)):
        peak = -1e300
        for i in range(count):
            shock = sigma * rng.standard_normal()
            x[i] = mu + (rho * (x[i] - mu) + shock if t else shock / math.sqrt(1 - rho**2))
            logs[i] -= (math.log(2 * math.pi) + x[i] + y[t] ** 2 * math.exp(-x[i])) / 2
            peak = max(peak, logs[i])
        total = squares = first = second = 0.0
        for i in range(count):
            weight = weights[i] = math.exp(logs[i] - peak)
            total, squares = total + weight, squares + weight * weight
            first, second = first + weight * x[i], second + weight * x[i] * x[i]
        moments[t] = first / total, second / total - (first / total) ** 2
        loglik += peak + math.log(total)
        logs -= peak + math.log(total)
        if total * total < squares * count / 2:
            shift, parent, reach = rng.random(), 0, weights[0]
            for i in range(count):
                while reach < (i + shift) * total / count and parent < count - 1:
                    parent += 1
                    reach += weights[parent]
                spare[i] = x[parent]
            x, spare = spare, x
            logs[:] = -math.log(count)
    return loglik, moments


@pytest.fixture(scope="module")
def trial():
    return suite.WORKLOADS["particles"]("standard")


def test_against_a_numba_loop(race, trial):
    model, y, count = trial.inputs
    peer = partial(numba_loop, y.ravel(), count, *model.params.values(), np.random.default_rng(1))
    assert peer()[0] == pytest.approx(trial.run().loglik[0], abs=2)
    race(NAME, trial.run, "a Numba loop", peer, 2, simd_bound=False, scales=True)


def test_against_the_particles_library(race, trial):
    library = pytest.importorskip("particles")
    from particles import collectors, state_space_models

    model, y, count = trial.inputs

    def peer():
        problem = state_space_models.Bootstrap(
            state_space_models.StochVol(**model.params), y.ravel()
        )
        run = library.SMC(fk=problem, N=count, collect=[collectors.Moments()])
        run.run()
        return run.logLt

    assert peer() == pytest.approx(trial.run().loglik[0], abs=2)
    race(NAME, trial.run, "particles", peer, 10, simd_bound=False)


def test_many_series(race):
    trial = suite.WORKLOADS["particles-batch"]("standard")
    model, y, count = trial.inputs
    rng = np.random.default_rng(1)

    def peer():
        return [numba_loop(row.ravel(), count, *model.params.values(), rng) for row in y]

    peer()
    race(trial.description, trial.run, "a Numba loop", peer, 2, simd_bound=False, scales=True)


def test_the_first_call_of_a_new_model(record, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_CALL]))
    record("First particle filter, with an empty cache", f"{seconds:.1f} s", "10 s", seconds < 10)
