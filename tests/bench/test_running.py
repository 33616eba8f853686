"""Ceilings, timing and verification."""

import dataclasses
import getpass
import itertools
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gpustat
from gpustat import bench
from gpustat._backend import gpu, transfers
from gpustat._backend.device import use
from gpustat.bench import _timing, _transfers
from gpustat.bench._ceilings import _cpu, probes, readings
from gpustat.bench._suites import FAMILIES

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture
def add(monkeypatch):
    """Registers a workload around a function."""

    def register(name, run, is_right=lambda answer: True, demand=lambda answer: {}):
        trial = bench.Trial(name, run, is_right, 100, "steps", None, demand)
        monkeypatch.setitem(bench.WORKLOADS, name, bench.Workload(lambda _: trial, 0, 0, 0))
        monkeypatch.setitem(FAMILIES, name, "Tests")

    return register


@pytest.fixture
def a_gpu(cuda, monkeypatch):
    """The simulator has no driver to ask."""
    monkeypatch.setattr(cuda.cuda.runtime, "driverGetVersion", lambda: 13020, raising=False)
    return cuda


STEPS = {
    "memory": lambda x, start, bits: x + start,
    "float64": lambda x, start, bits: x + 1,
    "short": lambda x, start, bits: 0 if x + 1 == 2 ** (bits - 1) else x + 1,
    "multiply": lambda x, start, bits: x % 2**32 * 4_294_957_665 + x // 2**32,
}


@pytest.mark.parametrize("name", probes.PROBES)
def test_a_ceiling_does_all_the_work_that_it_counts(device, name):
    probe, rounds = probes.PROBES[name], 3 if name == "memory" else 130
    with use(device) as target:
        arrays = probe.arrays(target, 12_288)
        probe.run(probes.twin(target), rounds, *arrays)
        values = target.deliver(arrays[0])
        assert probe.is_right(arrays[0], rounds)
        assert not probe.is_right(arrays[0], rounds + 1)
    expected = list(range(128))
    for _ in range(rounds):
        expected = [STEPS[name](x, k, 8 * values.itemsize) for k, x in enumerate(expected)]
    assert values.tolist() == expected * 96


def test_a_ceiling_is_work_over_time_on_all_threads(monkeypatch):
    done, clock = [], itertools.count(step=0.5)
    real = _cpu.multiply_add
    clocks = SimpleNamespace(perf_counter=lambda: next(clock), thread_time=time.thread_time)
    monkeypatch.setattr(readings, "time", clocks)
    monkeypatch.setattr(readings, "READING_SECONDS", 0.002)
    monkeypatch.setattr(
        _cpu, "multiply_add", lambda x, n, *a: done.append(len(x) * n) or real(x, n, *a)
    )
    with gpustat.config(threads=3), use("cpu") as cpu, readings.ceilings_of(cpu) as ceilings:
        done.clear()
        assert ceilings.read().rates["float64"] == ceilings.best["float64"] == 2 * sum(done) / 0.5
    assert sum(done) > 1e6, "a long wait for its turn must not pass for enough work"


def test_a_ceiling_that_skips_its_work_is_refused(monkeypatch):
    monkeypatch.setattr(_cpu, "multiply_add", lambda *_: None)
    with pytest.raises(gpustat.DeviceError, match="float64"):
        bench.run("permutation", size="quick")


def test_rounds_interleave_and_compiling_stands_apart(add, monkeypatch):
    now, order, costs = [0.0], [], {"a": [10, 1, 3, 2, 2, 5], "b": [1] * 6}

    def job(name):
        order.append(name)
        now[0] += costs[name].pop(0)

    monkeypatch.setattr(_timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    add("a", lambda: job("a"), demand=lambda _: {"memory": 4, "float64": 30})
    add("b", lambda: job("b"))
    record = bench.run(["a", "b", "a"], rounds=5)
    assert "".join(order) == "ab" * 6
    row = record.measurements[0]
    assert row.seconds == [1, 3, 2, 2, 5]
    assert (row.throughput, row.spread, row.compile_seconds) == (50, 0.5, 8)
    hardware = bench.Hardware("", {"memory": 10, "float64": 100})
    record = dataclasses.replace(record, devices={"cpu": hardware})
    assert record.share(row) == (0.2, "memory")
    assert record.share(dataclasses.replace(row, transfer_seconds=1)) == (0.4, "memory")
    assert record.to_frame()["ceiling"].tolist() == ["memory", ""]


@pytest.mark.parametrize("wrong_call", [0, 3])
def test_a_wrong_answer_gets_no_score(add, wrong_call):
    add("flaky", itertools.count().__next__, lambda answer: answer != wrong_call)
    record = bench.run("flaky", rounds=3)
    assert not record.is_right
    assert record.measurements[0].seconds == []
    assert np.isnan(record.to_frame().loc[0, ["throughput", "share"]].tolist()).all()


def test_an_error_costs_one_score_and_leaks_nothing(add, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "probe", lambda _: gpu.Probe(problem=f"no {tmp_path}/libcuda.so"))
    add("broken", (tmp_path / "absent").read_text)
    add("sound", lambda: 0)
    with pytest.warns(RuntimeWarning, match="broken failed on cpu"):
        record = bench.run(["broken", "sound"], rounds=1)
    assert [row.problem for row in record.measurements] == ["failed with FileNotFoundError", ""]
    record.save(path := tmp_path / "record.json")
    assert bench.load(path) == record
    for private in ("/", f'"{socket.gethostname()}"', f'"{getpass.getuser()}"'):
        assert private not in path.read_text().replace(record.devices["cpu"].model, "")


def test_auto_measures_every_device_but_scores_no_host_job_on_a_gpu(a_gpu, add, monkeypatch):
    small = dataclasses.replace(bench.WORKLOADS["kalman-2x1"], quick=3)
    monkeypatch.setitem(bench.WORKLOADS, "kalman-2x1", small)
    add("host", lambda: gpustat.align.pairs(["A"], ["A"], gpustat.align.Scoring(), device="cpu"))
    record = bench.run(["kalman-2x1", "host"], size="quick", rounds=1, device="auto")
    assert record.is_right
    rows = [(row.name, row.device, row.transfer_seconds > 0) for row in record.measurements]
    assert rows[:3] == [
        ("kalman-2x1", "cpu", False),
        ("host", "cpu", False),
        ("kalman-2x1", "cuda:0", True),
    ]
    assert record.software["driver"] == "for CUDA 13.2"
    assert "Transfer" in str(record).partition("cuda:0")[2]
    with pytest.raises(gpustat.InputError, match="only the CPU can run host"):
        bench.run("host", rounds=1, device="cuda")


@pytest.mark.parametrize("size", [3, 10**6], ids=["direct", "staged"])
def test_only_copies_count_as_transfers(cuda, monkeypatch, size):
    def job():
        array = target.put(target.put(np.ones(size)))
        target.deliver(array + array)

    clock, before = itertools.count(), transfers.download
    monkeypatch.setattr(_transfers, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    with use("cuda") as target:
        assert _transfers.transfer_seconds(job, target) == 3  # An upload has two steps.
    assert transfers.download is before


def test_large_sizes_that_do_not_fit_are_refused_at_once():
    with (
        gpustat.config(memory="4GB"),
        pytest.raises(gpustat.InputError, match="large size of blup"),
    ):
        bench.run(["permutation", "blup"], size="large")
