"""One series of a million steps, in parallel over time."""

import numpy as np
import pytest
from statsmodels.tsa.statespace import kalman_smoother

from gpustat.bench import WORKLOADS

PEER_STEPS = 100_000  # Its time is linear in the steps, and is scaled up.


@pytest.mark.parametrize("name", ["likelihood", "smoother"])
def test_one_long_series(race, name):
    trial = WORKLOADS[f"scan-{name}"]()
    arguments, y = trial.inputs
    peer = kalman_smoother.KalmanSmoother(1, 2, selection=np.eye(2), **arguments)
    peer.bind(y[:PEER_STEPS].copy())
    peer.initialize_diffuse()
    peer.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    assert trial.is_right(trial.run())
    call = peer.loglike if name == "likelihood" else peer.smooth
    race(trial.description, trial.run, "statsmodels", call, None, peer_share=PEER_STEPS / len(y))
