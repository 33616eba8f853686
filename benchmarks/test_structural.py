"""Fits of structural models with many states."""

import warnings
from functools import partial

import numpy as np
import pytest
from statsmodels.tsa.statespace.structural import UnobservedComponents

from gpustat import kalman

CASES = {
    "monthly": (12, 0, 200),
    "weekly": (52, 0, 8),
    "50 regressors": (None, 50, 8),
}


def statsmodels_fit(y, period, x):
    model = UnobservedComponents(y, "lltrend", seasonal=period, exog=x, mle_regression=False)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(disp=False)


@pytest.mark.parametrize("name", CASES)
def test_structural_fit(race, name):
    (period, regressors, count), steps = CASES[name], 208
    x = np.random.default_rng(0).normal(size=(steps, regressors)) if regressors else None
    specification = kalman.Structural("linear", period)
    truth = {"var_obs": 1, "var_level": 0.1, "var_slope": 1e-3, "var_seasonal": 0.01}
    model = specification.model(truth, regressors=x)
    y = kalman.simulate(model, steps, series=count, rng=1).y[..., 0]
    ours = partial(kalman.fit, specification, y, regressors=x)
    assert (ours().loglik >= kalman.loglik(model, y)).all()
    peer, label = partial(statsmodels_fit, y[0], period, x), f"{name}, {count} series x {steps}"
    race(f"Fit a structural model: {label}", ours, "statsmodels", peer, None, peer_share=1 / count)
