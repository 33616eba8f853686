import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError, datasets, kalman
from tests.kalman.cases import LEVEL, RandomBatch


def assert_normal(draws, mean, cov):
    """Whitened, the draws have to be standard normal and uncorrelated."""
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    limit = 5 / len(draws) ** 0.5
    assert np.abs(white.mean(axis=1)).max() < limit
    assert np.abs(np.cov(white) - np.eye(len(cov))).max() < limit * 2**0.5
    assert stats.kstest(white.ravel(), "norm").pvalue > 0.001


def test_simulations_have_the_models_joint_distribution(device):
    batch = RandomBatch(2, 2, 0, True, True, series=1, steps=4)
    drawn = kalman.simulate(batch.model, 4, series=3000, rng=1)
    _, means, joint = batch.condition(0, np.full((4, 2), np.nan))
    assert_normal(drawn.states.reshape(3000, 8), means.ravel(), joint.reshape(8, 8))
    Z, H, d = (batch.arrays(0, 4)[key] for key in "ZHd")
    errors = drawn.y - np.einsum("tij,stj->sti", Z, drawn.states)
    for t in range(4):
        assert_normal(errors[:, t], d[t], H[t])


def test_sampled_states_match_the_smoothed_moments_with_intercepts_and_gaps(device, is_simulated):
    batch, draws = (
        RandomBatch(3, 2, 2, True, False, series=2, steps=5),
        500 if is_simulated else 5000,
    )
    batch.y[:, 2] = np.nan
    paths = kalman.sample_states(batch.model, batch.y, draws, rng=1).states
    for s, y in enumerate(batch.y):
        _, means, joint = batch.condition(s, y)
        assert_normal(paths[s].reshape(draws, 15), means.ravel(), joint.reshape(15, 15))


def test_a_seed_gives_the_same_draws_on_any_device_and_in_any_chunks(device):
    model = kalman.StateSpace(**datasets.trend_series(37, 1)[0])
    usual = kalman.simulate(model, 30, device="cpu")
    paths = kalman.sample_states(model, usual.y, 3, rng=5, device="cpu")
    with gpustat.config(threads=3, memory=200_000):
        assert_allclose(kalman.simulate(model, 30, rng=usual.seed).y, usual.y, 0, 1e-11)
        assert_allclose(
            kalman.sample_states(model, usual.y, 3, rng=5).states, paths.states, 0, 1e-11
        )
    assert_array_equal(usual.to_frame().loc[(36, 29)], [*usual.y[36, 29], *usual.states[36, 29]])
    assert paths.to_frame().loc[(1, 2, 3), "state_1"] == paths.states[1, 2, 3, 1]
    assert "37 series" in repr(paths) + repr(usual)


def test_paths_of_bad_and_short_series_are_blank():
    with pytest.warns(DataWarning, match="1 of 3 series"):
        result = kalman.sample_states(
            kalman.StateSpace(**LEVEL), [[1, 2, 3], [1, 2], [1, np.inf]], 4
        )
    assert_array_equal(
        np.isnan(result.states[..., 0]).sum(axis=1), [[0, 0, 0], [0, 0, 4], [4, 4, 4]]
    )


def test_refusals():
    model = kalman.StateSpace(**datasets.trend_series(3, 1)[0])
    with pytest.raises(InputError, match="arrays for 3 series"):
        kalman.simulate(model, 5, series=4)
    with pytest.raises(InputError, match="memory budget"):
        kalman.simulate(kalman.StateSpace(**LEVEL), 10**9, series=10**9)
