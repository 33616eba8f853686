from functools import partial

import numpy as np
import pytest
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from benchmarks.conftest import fastest
from gpustat.bench import WORKLOADS


def statsmodels_filter(arguments, y, series, univariate):
    observed, states = arguments["design"].shape
    own = {name: arguments[name][series] for name in ("transition", "state_cov", "obs_cov")}
    peer = KalmanFilter(
        observed, states, design=arguments["design"], selection=np.eye(states), **own
    )
    peer.bind(y[series].copy())
    peer.initialize_known(arguments["initial_mean"], arguments["initial_cov"])
    peer.filter_univariate = univariate
    return peer


def logliks(filters):
    return [peer.loglike() for peer in filters]


@pytest.mark.parametrize(("shape", "target"), [("2x1", 150), ("4x2", 100), ("13x1", 20)])
def test_likelihood(race, shape, target):
    trial = WORKLOADS[f"kalman-{shape}"](False)
    arguments, y = trial.inputs

    def built(count, univariate):
        return [statsmodels_filter(arguments, y, series, univariate) for series in range(count)]

    univariate = fastest({choice: partial(logliks, built(200, choice)) for choice in (False, True)})
    peer = partial(logliks, built(len(y), univariate))
    np.testing.assert_allclose(trial.run(), peer(), 1e-8)
    race(trial.description, trial.run, "statsmodels", peer, target)
