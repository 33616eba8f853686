"""Resampling."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import stats

import gpustat
from benchmarks.conftest import fastest
from benchmarks.numba_loops import LOOPS
from gpustat import resample
from gpustat.bench import WORKLOADS

MAX_MEGABYTES = 500
HEADLINES = {"mean": "BCa interval, n = 1,000, B = 100,000"}


def at_best_batch(peer, batches, **trial_size):
    """The batch is chosen on a shorter run, whose cost for each resample is the same."""
    best = fastest({batch: partial(peer, batch=batch, **trial_size) for batch in batches})
    return partial(peer, batch=best)


def correlation(x, y, axis):
    """Three times as fast as `scipy.stats.pearsonr`."""
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def checked(peer, ours, tolerance):
    """The peer's timed runs also show that its intervals are ours, in standard errors."""

    def run():
        gaps = np.subtract(peer().confidence_interval, ours.confidence_interval)
        assert np.abs(gaps / ours.standard_error).mean() < tolerance

    return run


@pytest.mark.parametrize(
    ("name", "function", "target"),
    [("mean", np.mean, 7), ("median", np.median, 15), ("pearson", correlation, 15)],
)
def test_bca(race, name, function, target):
    trial = WORKLOADS[f"bootstrap-{name}"]()
    data, count = trial.inputs
    peer = partial(stats.bootstrap, data, function, paired=len(data) > 1, n_resamples=count, rng=1)
    peer = at_best_batch(peer, (10, 30, 100, 300, 1000), n_resamples=count // 10)
    options = {"peer_runs": 3, "headline": HEADLINES.get(name, "")}
    race(trial.description, trial.run, "SciPy", checked(peer, trial.run(), 0.07), target, **options)


@pytest.mark.parametrize("name", LOOPS)
def test_against_a_numba_loop(race, name):
    """The loop only draws and takes two percentiles, where ours also corrects them by BCa."""
    trial = WORKLOADS[f"bootstrap-{name}"]()
    data, count = trial.inputs

    def peer():
        return np.quantile(LOOPS[name](*data, count), [0.025, 0.975])

    ours = trial.run(method="percentile")
    np.testing.assert_allclose(peer(), ours.confidence_interval, 0, 0.07 * ours.standard_error)
    race(trial.description, trial.run, "a tuned Numba loop", peer, 2, simd_bound=False)


def test_bca_of_a_large_sample(race):
    trial = WORKLOADS["bootstrap-large"]()
    data, count = trial.inputs
    peer = partial(stats.bootstrap, data, np.mean, n_resamples=count, rng=1)
    peer = at_best_batch(peer, (1, 3, 10, 30), n_resamples=120, method="percentile")
    race(trial.description, trial.run, "SciPy", checked(peer, trial.run(), 0.3), 100, peer_runs=1)


def test_a_batch_of_data_sets(race):
    trial = WORKLOADS["bootstrap-batch"]()
    data, count = trial.inputs
    peer = partial(stats.bootstrap, data, np.mean, axis=1, n_resamples=count, rng=1)
    peer = at_best_batch(peer, (1, 3, 10, 30, 100), n_resamples=count // 10, method="percentile")
    race(trial.description, trial.run, "SciPy", checked(peer, trial.run(), 0.2), 3, peer_runs=2)


def test_permutation(race):
    def difference(x, y, axis):
        return x.mean(axis) - y.mean(axis)

    trial = WORKLOADS["permutation"]()
    data, count = trial.inputs
    peer = partial(stats.permutation_test, data, difference, n_resamples=count, rng=1)
    peer = at_best_batch(peer, (10, 30, 100, 300, 1000), n_resamples=count // 10)
    np.testing.assert_allclose(trial.run().pvalue, peer().pvalue, atol=0.02)
    headline = "Permutation test, n = 1,000, B = 100,000"
    race(trial.description, trial.run, "SciPy", peer, 35, peer_runs=3, headline=headline)


@pytest.mark.parametrize(("groups", "products"), [("equal", 1.5), ("unequal", 3)])
def test_max_t(race, groups, products):
    trial = WORKLOADS[f"max-t-{groups}"]()
    values, count = trial.inputs
    labels = np.random.default_rng(1).integers(2, size=(count, len(values))).astype(float)
    block = np.empty((250, values.shape[1]))

    def product():
        for start in range(0, count, len(block)):
            np.matmul(labels[start : start + len(block)], values, out=block)

    assert trial.is_right(trial.run())
    product()
    race(trial.description, trial.run, "a matrix product", product, 1 / products, peer_runs=1)


BCA = partial(resample.bootstrap, n_resamples=16, confidence_level=0.5, rng=1)
LARGE_JOBS = {
    "BCa of mean, n = 10 million": ((1, 10**7), lambda x: BCA(x, "mean")),
    "BCa of median, n = 10 million": ((1, 10**7), lambda x: BCA(x, "median")),
    "permutation, n = 10 million": (
        (2, 5 * 10**6),
        partial(resample.permutation_test, statistic="welch_t", n_resamples=64, rng=1),
    ),
    "max-T, a million features": (
        (40, 10**6),
        partial(resample.max_t, groups=np.arange(40) < 15, n_resamples=99, rng=1),
    ),
}


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("name", LARGE_JOBS)
def test_memory(benchmark, record, name):
    """The peak of NumPy's allocations, results included, with as many threads as might be there."""
    shape, job = LARGE_JOBS[name]
    data = np.random.default_rng(1).normal(size=shape)
    job(data[:, :1000])
    with gpustat.config(threads=16):
        tracemalloc.start()
        benchmark.pedantic(job, (data,))
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    record(
        f"Memory: {name}", f"{megabytes:.0f} MB", f"{MAX_MEGABYTES} MB", megabytes < MAX_MEGABYTES
    )
