"""Races a workload against its peer, and records the figures beside their targets."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import count
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

import gpustat
from benchmarks.collector import Collector
from gpustat._backend import settings, simd
from gpustat.bench import Figure

MIN_ROUNDS, ROUNDS_PER_PEER_RUN, BUDGET_SECONDS = 3, 3, 3
TWO_THREAD_TARGET = 1.7
CORES, COLLECTOR = pytest.StashKey[int](), pytest.StashKey[Collector]()


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def twice_at_once(job):
    """Two separate one-thread calls show what two cores of this machine can give at present."""
    with ThreadPoolExecutor(2) as pool:
        for call in [pool.submit(copy_context().run, job) for _ in range(2)]:
            call.result()


def as_ratio(speedup):
    return f"{speedup:.3g}x" if speedup >= 1 else f"{1 / speedup:.3g} runs"


def fastest(jobs):
    """The key of the peer's best settings, each given two tries."""
    return min(jobs, key=lambda key: min(seconds(jobs[key]) for _ in range(2)))


@pytest.fixture(autouse=True, scope="module")
def _one_cpu_thread():
    """It holds for the modules' own fixtures too."""
    with gpustat.config(device="cpu", threads=1, progress=False), threadpool_limits(1):
        yield


@pytest.fixture
def record(request):
    """Adds a row to the tables: a name, a figure, its target or "none", and whether that is met."""
    rows = request.config.stash[COLLECTOR].rows[request.node]

    def add(name, figure, target, is_met, **of_a_race):
        rows.append(Figure(name, str(figure), str(target), bool(is_met), **of_a_race))

    return add


@pytest.fixture
def race(benchmark, record, request):
    """Time ours and the peer's in turn, so that a busy spell of the machine slows both.

    A `simd_bound` target is for AVX-512 and is halved without it. Such a job also has to scale,
    and `scales` overrides that. A peer that takes problems one by one may get a `peer_share`.
    A `headline` is a short name that puts the row in the README.
    """
    has_two_cores = request.config.stash[CORES] > 1

    def run(
        name,
        ours,
        peer_name,
        peer,
        target,
        simd_bound=True,
        peer_runs=5,
        peer_share=1,
        scales=None,
        headline="",
    ):
        peer_times, two_thread_times, pair_times, turns = [], [], [], count()
        # A long job averages its own noise, so it needs fewer rounds.
        affordable = min(round(BUDGET_SECONDS / seconds(ours)), ROUNDS_PER_PEER_RUN * peer_runs)
        rounds = max(affordable, peer_runs, MIN_ROUNDS)

        def others():
            if next(turns) * peer_runs >= len(peer_times) * rounds:
                peer_times.append(seconds(peer) / peer_share)
            if (simd_bound if scales is None else scales) and target and has_two_cores:
                with gpustat.config(threads=2):
                    two_thread_times.append(seconds(ours))
                pair_times.append(seconds(lambda: twice_at_once(ours)))

        benchmark.pedantic(ours, setup=others, rounds=rounds)
        our_seconds, peer_seconds = benchmark.stats["median"], statistics.median(peer_times)
        speedup = peer_seconds / our_seconds
        benchmark.extra_info.update(peer=peer_name, peer_seconds=peer_seconds)
        as_target = as_ratio if target and target < 1 else "{:.3g}x".format
        target = target / 2 if target and simd_bound and simd.BYTES < 64 else target
        record(
            name,
            f"{our_seconds:.4g} s, {peer_name} {peer_seconds:.4g} s: {as_ratio(speedup)}",
            as_target(target) if target else "none",
            speedup >= (target or 0),
            seconds=our_seconds,
            peer=peer_name,
            peer_seconds=peer_seconds,
            headline=headline,
        )
        if two_thread_times:
            gain = our_seconds / statistics.median(two_thread_times)
            pair_gain = 2 * our_seconds / statistics.median(pair_times)
            figure = f"{gain:.2f}x; two separate calls {pair_gain:.2f}x"
            record("  two threads", figure, f"{TWO_THREAD_TARGET}x", gain >= TWO_THREAD_TARGET)

    return run


def pytest_addoption(parser):
    parser.addoption("--store", type=Path, metavar="FOLDER", help="where to keep the results")


def pytest_configure(config):
    config.stash[CORES] = settings.thread_count()
    config.stash[COLLECTOR] = Collector(config.getoption("--store"))
    config.pluginmanager.register(config.stash[COLLECTOR])
