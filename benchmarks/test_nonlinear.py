"""The unscented and ensemble filters."""

import numpy as np
import pytest

from gpustat import kalman
from gpustat.bench._suites import nonlinear as suite
from tests.oracles.nonlinear import lorenz96
from tests.support import python

PEER_EXPERIMENTS = 50
FIRST_CALL = """
import time
import numpy as np
from gpustat import kalman
from gpustat.bench._suites.nonlinear import glider
start = time.perf_counter()
kalman.{}(glider(), np.ones((1, 100, 2)) * [60, 0.3], device="cpu")
print(time.perf_counter() - start)
"""


def test_unscented_filter_against_dynamax(race, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    monkeypatch.setenv("NPROC", "1")  # The size of XLA's pools of threads.
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    jax = pytest.importorskip("jax", reason="the peer needs jax and dynamax")
    jax.config.update("jax_enable_x64", True)
    peer = pytest.importorskip("dynamax.nonlinear_gaussian_ssm", reason="dynamax is the peer")
    trial, xp = suite.unscented_trial(10_000), jax.numpy
    params = peer.ParamsNLGSSM(
        initial_mean=xp.array(suite.START["initial_mean"]),
        initial_covariance=xp.array(suite.START["initial_cov"]),
        dynamics_function=lambda x: suite.glide(x, suite.DRAG, xp),
        dynamics_covariance=xp.diag(suite.SHOCKS**2),
        emission_function=lambda x: suite.radar(x, xp),
        emission_covariance=xp.diag(suite.ERRORS**2),
    )
    points = peer.UKFHyperParams(alpha=1, beta=0.625, kappa=-1)  # These are our default's.

    @jax.jit
    @jax.vmap
    def moments(y):
        result = peer.unscented_kalman_filter(params, y, points)
        variances = result.filtered_covariances.diagonal(axis1=1, axis2=2)
        return result.marginal_loglik, result.filtered_means, variances

    y, ours = xp.array(trial.inputs), trial.run()
    assert trial.is_right(ours)
    np.testing.assert_allclose(moments(y)[1], ours.mean, 0, 1e-3)  # It adds 1e-9 to variances.
    race(
        trial.description,
        trial.run,
        "dynamax",
        lambda: jax.block_until_ready(moments(y)),
        3,
        peer_runs=3,
    )


def numpy_transform_filter(mean, y, rng):
    """All the experiments at once, each with its members as rows."""
    count, means = suite.MEMBERS, np.empty(y.shape)
    members = mean + rng.normal(size=(len(y), count, len(mean)))
    for t in range(y.shape[1]):
        centre = members.mean(axis=1, keepdims=True)
        anomalies = members - centre
        values, vectors = np.linalg.eigh(anomalies @ anomalies.mT + (count - 1) * np.eye(count))
        shift = (y[:, t, None] - centre) @ anomalies.mT @ vectors / values[:, None] @ vectors.mT
        root = vectors * np.sqrt((count - 1) / values[:, None]) @ vectors.mT
        members = centre + (suite.INFLATION * root + shift) @ anomalies
        means[:, t], members = members.mean(axis=1), lorenz96(members)
    return means


def test_lorenz96_against_numpy(race):
    trial = suite.lorenz_trial(1000)
    (model, truth), ours = trial.inputs, trial.run()
    assert trial.is_right(ours)

    def peer():
        mean, rng = model._moments["initial_mean"][0], np.random.default_rng(1)
        return numpy_transform_filter(mean, truth.y[:PEER_EXPERIMENTS], rng)

    errors = (x[:PEER_EXPERIMENTS] - truth.states[:PEER_EXPERIMENTS] for x in (peer(), ours.mean))
    np.testing.assert_allclose(*(np.median(error.std(axis=2)) for error in errors), 0.05)
    race(trial.description, trial.run, "NumPy", peer, 5, peer_share=PEER_EXPERIMENTS / 1000)


@pytest.mark.parametrize("function", [kalman.filter, kalman.ensemble_filter, kalman.fit])
def test_a_new_models_first_call(function, record, tmp_path):
    """With an empty cache, so it includes the kernels that all models share."""
    seconds = float(python(FIRST_CALL.format(function.__name__), NUMBA_CACHE_DIR=str(tmp_path)))
    record(f"First {function.__name__} of a new model", f"{seconds:.1f} s", "10 s", seconds < 10)
