"""What resampling asks of a GPU. The counts must not grow with the data sets or the resamples."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import ledger
from gpustat import resample
from gpustat.bench._suites import WORKLOADS

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

SIZES = (300, 40), (1000, 4200)
# The most launches, and two sizes.
LIMITS = {
    "bootstrap-mean": (10, *SIZES),
    "bootstrap-median": (10, (300, 40), (500, 200)),
    "bootstrap-pearson": (10, (300, 40), (1000, 200)),
    "bootstrap-large": (10, (5000, 10), (10_000, 40)),
    "bootstrap-batch": (10, 2, 20),
    "permutation": (4, 100, 20_000),
}
X, Y = np.random.default_rng(1).normal(size=(2, 40))


def counts_of(call):
    with ledger.simulated_h100():
        call()
        return ledger.record(call)[0].totals()


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("name", LIMITS)
def test_a_workload_keeps_to_its_limits_at_two_sizes(name):
    launches, *sizes = LIMITS[name]
    few, many = (counts_of(WORKLOADS[name].prepare(size).run) for size in sizes)
    assert few["launches"] == many["launches"] <= launches
    assert few["waits"] == many["waits"] <= 2
    assert few["copies"] == many["copies"]
    assert many["bytes_down"] <= 200 * (sizes[1] if name == "bootstrap-batch" else 1)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("max-t-equal", [(50, 40), (2100, 70)]),
        ("max-t-unequal", [(50, 40), (100, 300)]),
        ("cluster-mass", [((6, 6), 10), ((20, 20), 30)]),
        ("cluster-tfce", [((6, 6), 10), ((9, 9), 20)]),
    ],
)
def test_features_go_up_once_and_are_never_picked_on_the_host(name, sizes):
    trials = [WORKLOADS[name].prepare(size) for size in sizes]
    few, many = (counts_of(trial.run) for trial in trials)
    assert few["launches"] == many["launches"] <= 30
    assert few["waits"] == many["waits"] <= 3
    assert many["bytes_up"] < 1.5 * trials[1].inputs[0].nbytes + 2**18 * (name == "cluster-tfce")


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("procedure", "field"),
    [
        (resample.bootstrap, "bootstrap_distribution"),
        (resample.permutation_test, "null_distribution"),
    ],
)
def test_replicates_come_down_once_when_they_are_read_or_pickled(procedure, field):
    def run(device):
        return procedure((X, Y), "mean_difference", n_resamples=500, rng=1, device=device)

    with ledger.simulated_h100():
        result, unread = run("cuda"), run("cuda")
        reads = repr, lambda r: getattr(r, field), lambda r: getattr(r, field)
        moved = [ledger.record(lambda f=f: f(result))[0].totals()["bytes_down"] for f in reads]
        pickled = pickle.dumps(unread)
    assert moved == [0, 8 * 500, 0]
    assert_allclose(getattr(result, field), getattr(run("cpu"), field), atol=1e-14)
    for copy in pickle.loads(pickled), dataclasses.replace(result, seed=2):
        assert type(vars(copy)[field]) is np.ndarray
        assert_array_equal(getattr(copy, field), getattr(result, field))


def _with_gaps(count):
    values = np.where(np.arange(40)[:, None] == np.arange(count), np.nan, X[:, None])
    return resample.bootstrap((values,), "mean", nan_policy="omit", n_resamples=40, rng=1)


def _in_strata(count):
    scheme = resample.Strata(np.arange(40) % (count // 2))
    return resample.bootstrap((X,), "mean", method="studentized", scheme=scheme, n_resamples=40)


def _of_samples(count):
    return resample.permutation_test(np.resize(X, (count, 3)), "f_oneway", n_resamples=40)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("job", [_with_gaps, _in_strata, _of_samples])
def test_counts_do_not_grow_with_the_columns_strata_or_samples(job):
    few, many = (counts_of(lambda count=count: job(count)) for count in (17, 34))
    assert (few["launches"], few["waits"]) == (many["launches"], many["waits"])
