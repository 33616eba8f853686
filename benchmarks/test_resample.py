from functools import partial

import numpy as np
from scipy import stats

from benchmarks.conftest import fastest
from gpustat.bench import WORKLOADS


def at_best_batch(peer):
    return partial(
        peer, batch=fastest({b: partial(peer, batch=b) for b in (30, 100, 300, 1000, 3000)})
    )


def test_bca_of_the_mean(race):
    trial = WORKLOADS["bootstrap-mean"](False)
    data, count = trial.inputs
    peer = at_best_batch(partial(stats.bootstrap, data, np.mean, n_resamples=count, rng=1))
    ours, theirs = trial.run(), peer()
    np.testing.assert_allclose(
        ours.confidence_interval, theirs.confidence_interval, 0, 0.07 * ours.standard_error
    )
    race(trial.description, trial.run, "SciPy", peer, 6)


def test_permutation(race):
    def difference(x, y, axis):
        return x.mean(axis) - y.mean(axis)

    trial = WORKLOADS["permutation"](False)
    data, count = trial.inputs
    peer = at_best_batch(
        partial(stats.permutation_test, data, difference, n_resamples=count, rng=1)
    )
    np.testing.assert_allclose(trial.run().pvalue, peer().pvalue, atol=0.02)
    race(trial.description, trial.run, "SciPy", peer, 25)
