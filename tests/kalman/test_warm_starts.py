"""Fits that start from an earlier one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import InputError, kalman
from gpustat.kalman import ARIMA, Custom, Structural, matrix


def noisy_walk(var_obs, var_level):
    noise = {"state_cov": matrix([[var_level]]), "obs_cov": matrix([[var_obs]])}
    return {"transition": 1, "design": 1} | noise


@pytest.fixture(scope="module")
def frame():
    model = Structural().model({"var_obs": [1, 4, 0.2, 2], "var_level": [0.5, 0.1, 3, 1]})
    return pd.DataFrame(kalman.simulate(model, 120, rng=1).y[..., 0].T, columns=list("abcd"))


@pytest.mark.parametrize(
    "specification",
    [
        Structural(),
        ARIMA((0, 1, 1)),
        Custom(noisy_walk, {"var_obs": 1, "var_level": 1}, variances=["var_obs", "var_level"]),
    ],
    ids=repr,
)
def test_series_start_from_their_own_estimates_by_name(frame, specification):
    cold = kalman.fit(specification, frame)
    warm = kalman.fit(specification, frame, start=kalman.fit(specification, frame[["c", "a"]]))
    assert warm.converged.all()
    assert_allclose(warm.loglik, cold.loglik, 0, 1e-6)
    assert_allclose(warm.se, cold.se, 1e-3)
    assert (warm.iterations[["a", "c"]] <= 2).all()
    assert (cold.iterations[["a", "c"]] > 2).all()
    assert_array_equal(warm.params.loc[["b", "d"]], cold.params.loc[["b", "d"]])


def test_a_choice_starts_from_a_choice_on_fewer_data(device, frame):
    candidates, y = [Structural(), ARIMA((0, 1, 1))], frame.to_numpy().T[:2, :50]
    earlier = kalman.fit(candidates[::-1], y[:, :-3], device="cpu")
    warm, cold = kalman.fit(candidates, y, start=earlier), kalman.fit(candidates, y, device="cpu")
    for ours, theirs in zip(warm.fits, cold.fits, strict=True):
        assert_allclose(ours.loglik, theirs.loglik, 0, 1e-6)


@pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")
def test_a_series_that_had_no_fit_takes_the_usual_starts(frame):
    earlier = kalman.fit(Structural(), frame.assign(a=1.0, b=np.nan))
    warm = kalman.fit(Structural(), frame, start=earlier)
    assert_array_equal(warm.params[:2], kalman.fit(Structural(), frame).params[:2])


def test_a_start_that_does_not_suit_is_refused(frame):
    earlier = kalman.fit(Structural(), frame)
    with pytest.raises(InputError, match=r"a result of kalman\.fit, not DataFrame"):
        kalman.fit(Structural(), frame, start=earlier.params)
    with pytest.raises(InputError, match=r"a fit of Structural\(linear\)"):
        kalman.fit(Structural("linear"), frame, start=earlier)
    with pytest.raises(InputError, match="4 series and y has 2"):
        kalman.fit(Structural(), frame.to_numpy().T[:2], start=earlier)
