from dataclasses import replace

import numpy as np
import pytest

import gpustat
from gpustat import bench
from tests.bench.machines import FITFUL, MOODY, QUIET, simulate


def verdicts(old, new, **options):
    return [change.verdict for change in bench.compare(old, new, **options)]


def pair(slowdown=1.0, **options):
    rng = np.random.default_rng(1)
    return simulate(rng, workloads=4), simulate(rng, slowdown=slowdown, workloads=4, **options)


@pytest.mark.parametrize(("mood", "min_detected"), [(QUIET, 0.95), (FITFUL, 0.7), (MOODY, 0.45)])
def test_rates_of_false_alarms_and_of_detection(mood, min_detected):
    rng = np.random.default_rng(2026)

    def is_slower(slowdown, count):
        pairs = ((simulate(rng, mood), simulate(rng, mood, slowdown)) for _ in range(count))
        return np.array([verdicts(*records) for records in pairs]) == "slower"

    assert is_slower(1, 200).any(axis=1).mean() <= 0.01
    assert is_slower(1.3, 40).mean() >= min_detected
    assert is_slower(3, 10).mean() >= 0.99


def test_a_machine_at_half_speed_is_no_regression_and_no_proof_of_none():
    rng = np.random.default_rng(1)
    calm, busy = simulate(rng), simulate(rng, (1, 1))
    changes = bench.compare(calm, busy)
    assert changes[-1].ratio == pytest.approx(2, rel=0.1)
    assert not any(change.is_regression for change in changes)
    assert verdicts(busy, simulate(rng, slowdown=2))[-1] == "unclear"


def test_the_verdicts_mirror_and_follow_the_tolerance():
    old, new = pair([1, 1.4, 0.6, 1.03])
    assert verdicts(old, new) == ["same", "slower", "faster", "same"]
    assert verdicts(new, old) == ["same", "faster", "slower", "same"]
    assert verdicts(old, new, tolerance=1) == ["same"] * 4
    for change, truth in zip(bench.compare(old, new), [1, 1.4, 0.6, 1.03], strict=True):
        assert change.low < truth < change.high


def test_a_crowded_machine_proves_only_large_slowdowns():
    old, new = pair([1, 1.5, 2, 5])
    new = replace(new, measurements=[replace(row, crowding=4) for row in new.measurements])
    assert verdicts(old, new) == ["same", "unclear", "unclear", "slower"]
    assert "wait for cores" in str(new)
    assert "wait for cores" not in str(old)


def test_too_few_rounds_prove_nothing():
    assert set(verdicts(*pair(5, rounds=2))) == {"unclear"}


def test_workloads_that_cannot_be_compared():
    old, new = pair()
    a, b, c, d = new.measurements
    changed = [a, replace(b, problem="wrong answer"), replace(c, amount=5), replace(d, name="e")]
    new = replace(new, measurements=changed)
    assert verdicts(old, new) == ["same", "wrong", "resized", "added", "dropped"]
    assert [change.is_regression for change in bench.compare(old, new)] == [0, 1, 0, 0, 0]
    assert verdicts(new, old)[1] == "mended"
    with pytest.raises(gpustat.InputError, match="no workload of one size"):
        bench.compare(old, replace(new, measurements=changed[2:]))


def test_other_hardware_is_no_excuse():
    rng = np.random.default_rng(1)
    with pytest.warns(gpustat.DataWarning, match="was A CPU and is Another"):
        assert verdicts(simulate(rng), simulate(rng, (1, 1), model="Another"))[-1] == "slower"


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, "wide", [0.1, 0.2]])
def test_bad_tolerances(tolerance):
    with pytest.raises(gpustat.InputError, match="tolerance"):
        bench.compare(*pair(), tolerance=tolerance)
