import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpustat import DataWarning, InputError, kalman
from tests.kalman.cases import TREND, RandomBatch
from tests.oracles import gaussian

EYE = np.eye(8)


def sensors(persistence, **changes):
    arguments = {"design": EYE, "state_cov": 0.1 * EYE, "obs_cov": EYE, "diffuse": False}
    return kalman.StateSpace(transition=persistence * EYE, **arguments | changes)


def risk(estimates, truth):
    return ((estimates - truth)[:, 20:] ** 2).sum(axis=2).mean()


def test_against_the_plain_recursion_with_gaps(device):
    batch = RandomBatch(6, 9, 6, False, True)
    batch.y[:, 0], batch.y[3, 5] = 1, np.nan
    result = kalman.james_stein(batch.model, batch.y)
    assert ((result.weight > 0) & (result.weight < 1)).any()
    for s, y in enumerate(batch.y):
        wanted = gaussian.james_stein(y, *(batch.system[key][s, 0] for key in "TZHcd"))
        assert_allclose(result.mean[s], wanted, 1e-7, 1e-9)


@pytest.mark.parametrize("persistence", [0.99, 0.5, 0, -0.9])
def test_it_beats_the_observations_under_right_and_wrong_dynamics(persistence):
    truth = kalman.simulate(sensors(0.99), 120, series=300, rng=1)
    result = kalman.james_stein(sensors(persistence), truth.y)
    ours, filtered = risk(result.mean, truth.states), kalman.filter(sensors(persistence), truth.y)
    assert risk(result.observed_only, truth.states) == pytest.approx(8, rel=0.02)
    assert ours < risk(result.observed_only, truth.states)
    assert (ours < risk(filtered.mean, truth.states)) == (persistence != 0.99)


def test_with_an_effective_dimension_of_two_or_less_it_is_least_squares():
    y = np.random.default_rng(0).normal(size=(2, 9, 8))
    result = kalman.james_stein(sensors(0.5, obs_cov=np.diag([10] + [1] * 7)), y)
    assert_allclose(result.mean, y)
    assert (result.to_frame()["weight"] == 1).all()


def test_an_infinity_spoils_only_its_series(device):
    y = np.ones((2, 3, 8))
    y[0, 1, 2] = np.inf
    with pytest.warns(DataWarning, match="1 of 2"):
        result = kalman.james_stein(sensors(0.5), y)
    assert np.isnan(result.mean).all(axis=(1, 2)).tolist() == [True, False]


def test_models_that_it_cannot_serve_are_refused_with_the_reason():
    with pytest.raises(InputError, match="full column rank"):
        kalman.james_stein(kalman.StateSpace(**TREND), [1, 2, 3])
    with pytest.raises(InputError, match="full column rank"):
        kalman.james_stein(sensors(0.5, design=np.ones((8, 8))), np.ones((1, 3, 8)))
    with pytest.raises(InputError, match="obs_cov must be positive definite"):
        kalman.james_stein(sensors(0.5, obs_cov=np.ones((8, 8))), np.ones((1, 3, 8)))


def test_the_plain_estimator_has_the_risk_of_theory(device):
    x = np.random.default_rng(1).normal(size=(40_000, 10))
    wanted = stats.chi2(10).expect(lambda q: (q - 8) ** 2 / q, lb=8)
    assert (kalman.shrink(x) ** 2).sum(axis=1).mean() == pytest.approx(wanted, rel=0.03)
    for cov in 4, np.full(10, 4), 4 * np.eye(10):
        assert_allclose(kalman.shrink(2 * x[:5] + 7, cov, 7), 2 * kalman.shrink(x[:5]) + 7)
    labelled = kalman.shrink(pd.Series([2.0, 0, 0], list("abc")))
    assert labelled.to_dict() == {"a": 1.5, "b": 0, "c": 0}
