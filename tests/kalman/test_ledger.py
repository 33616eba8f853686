"""What the filters and fits ask of a GPU. The counts must not grow with the number of series."""

import pytest

from benchmarks import ledger
from gpustat import datasets, kalman
from gpustat.bench._suites import WORKLOADS

LIMITS = {
    "kalman": {"launches": 2, "waits": 2, "copies": 4},
    "smoother": {"launches": 4, "waits": 2, "copies": 6},
    "fit": {"launches": 12, "waits": 3, "copies": 6},
}


def counts_of(call):
    with ledger.simulated_h100():
        call()
        return ledger.record(call)[0].totals()


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("name", [name for name in WORKLOADS if name.split("-")[0] in LIMITS])
def test_a_workload_keeps_to_its_limits_at_two_sizes(name):
    workload, limits = WORKLOADS[name], LIMITS[name.split("-")[0]]
    few, many = (counts_of(workload.prepare(size).run) for size in (2, workload.quick))
    for kind, limit in limits.items():
        assert few[kind] == many[kind] <= limit, kind


def test_neither_a_model_nor_data_on_the_gpu_are_sent_again(simulator):
    arguments, y = datasets.trend_series(50, 20, 2, 1)
    model, on_gpu = kalman.StateSpace(**arguments), simulator.xp.asarray(y)
    assert counts_of(lambda: kalman.loglik(model, y))["bytes_up"] == y.nbytes
    # Only the likelihoods go back up, and no state comes down.
    counts = counts_of(lambda: kalman.smooth(model, on_gpu))
    assert counts["bytes_up"] <= 8 * len(y)
    assert counts["bytes_down"] <= 64 * len(y)
