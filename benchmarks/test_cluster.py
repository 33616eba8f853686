"""Two one-thread worker processes against one."""

import time

import numpy as np

import gpustat
from gpustat import resample
from tests.support import two_workers

MIN_SECONDS, TARGET = 20, 1.6
DATA = np.random.default_rng(1).lognormal(size=100_000)


def bootstrap(client, count):
    """The seconds that it takes, and the replicates."""
    start = time.perf_counter()
    with gpustat.config(cluster=client):
        result = resample.bootstrap((DATA,), "mean", n_resamples=count, rng=1)
    return time.perf_counter() - start, result.bootstrap_distribution


def test_two_workers(benchmark, record, tmp_path):
    bootstrap(False, 999)
    # The fastest of some tries, so that a busy spell cannot make the job too short.
    each = min(bootstrap(False, 5000)[0] for _ in range(3)) / 5000
    count = round(1.2 * MIN_SECONDS / each)
    with two_workers(tmp_path) as client:
        bootstrap(client, count // 20)  # Each worker loads its kernels.
        two, replicates = benchmark.pedantic(bootstrap, (client, count))
        client.cluster.scale(1)
        while len(client.nthreads()) > 1:
            time.sleep(0.1)
        one, expected = bootstrap(client, count)
    np.testing.assert_array_equal(replicates, expected)
    figure = f"{two:.3g} s, one worker {one:.3g} s: {one / two:.2f}x"
    is_met = one / two >= TARGET and one >= MIN_SECONDS
    record("bootstrap on two Dask workers", figure, f"{TARGET}x", is_met)
