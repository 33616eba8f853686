"""Reads how fast a device is at this moment.

The engine's chunk loop has no part in a reading, so a fault there cannot pass for a busy machine.
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from gpustat._backend.device import Device
from gpustat._backend.settings import thread_count
from gpustat._errors import DeviceError
from gpustat.bench._ceilings.probes import PERIOD, PROBES, Probe, twin

Rates: TypeAlias = dict[str, float]  # Bytes or operations a second, by ceiling.

READING_SECONDS = 0.005  # The minimum. It grows with the threads, which take time to wake.
SECONDS_PER_THREAD = 0.0005
PIECES_PER_THREAD = 4  # So that a fast core need not wait for a slow one.
# The lengths of the arrays. Those that are streamed must be several times the caches.
CPU_STREAM, CPU_STREAM_PER_THREAD, GPU_STREAM, GPU_VALUES = 2**24, 2**21, 2**26, 2**24


class Reading(NamedTuple):
    """`crowding` is the threads' wall time divided by their CPU time."""

    rates: Rates
    crowding: float


class _Seconds(NamedTuple):
    elapsed: float
    busy: float


class _TimedProbe:
    """One probe, repeated for enough rounds to be timed reliably."""

    def __init__(self, probe: Probe, device: Device, pool: Executor) -> None:
        self._probe, self._device, self._pool = probe, device, pool
        self._threads = 1 if device.is_gpu else thread_count()
        pieces = 1 if device.is_gpu else PIECES_PER_THREAD * self._threads
        grain = math.lcm(twin(device).GRAIN, PERIOD)
        length = max(self._length() // (pieces * grain), 1) * grain
        self._pieces = [probe.arrays(device, length) for _ in range(pieces)]
        self._work, self._rounds, self._done = probe.work * pieces * length, 1, 0
        enough = max(READING_SECONDS, SECONDS_PER_THREAD * self._threads)
        can_repeat = device.is_gpu or not probe.streams  # A CPU would find its piece in the cache.
        # Busy time decides, as on a crowded machine even one round may wait long for its turn.
        while min(self._verified_run().busy for _ in range(2)) < enough and can_repeat:
            self._rounds *= 2

    @property
    def work(self) -> int:
        return self._work * self._rounds

    def _length(self) -> int:
        if not self._probe.streams:
            return GPU_VALUES if self._device.is_gpu else 0  # A CPU's piece is one grain.
        on_cpu = max(CPU_STREAM, CPU_STREAM_PER_THREAD * self._threads)
        return GPU_STREAM if self._device.is_gpu else on_cpu

    def run(self) -> _Seconds:
        waiting, device = iter(self._pieces), self._device

        def take_pieces() -> float:
            began = time.thread_time()
            for arrays in waiting:
                self._probe.run(twin(device), self._rounds, *arrays)
            return time.thread_time() - began

        start = time.perf_counter()
        helpers = [self._pool.submit(take_pieces) for _ in range(self._threads - 1)]
        busy = take_pieces() + sum(helper.result() for helper in helpers)
        wait_for(device)
        elapsed = time.perf_counter() - start
        self._done += self._rounds
        return _Seconds(elapsed, elapsed if device.is_gpu else busy / self._threads)

    def _verified_run(self) -> _Seconds:
        seconds, probe = self.run(), self._probe
        if not all(probe.is_right(arrays[0], self._done) for arrays in self._pieces):
            raise DeviceError(f"{self._device.name} got the test of {probe.title.lower()} wrong")
        return seconds


class Ceilings:
    """Reads the rate of every probe, in some milliseconds each. The `best` are the ceilings."""

    def __init__(self, device: Device, pool: Executor) -> None:
        self._probes = {name: _TimedProbe(probe, device, pool) for name, probe in PROBES.items()}
        self.best: Rates = dict.fromkeys(PROBES, 0.0)

    def read(self) -> Reading:
        times = {name: probe.run() for name, probe in self._probes.items()}
        rates = {name: probe.work / times[name].elapsed for name, probe in self._probes.items()}
        self.best = {name: max(rates[name], best) for name, best in self.best.items()}
        elapsed, busy = map(sum, zip(*times.values(), strict=True))
        return Reading(rates, elapsed / busy)


@contextmanager
def ceilings_of(device: Device) -> Iterator[Ceilings]:
    with ThreadPoolExecutor(thread_count()) as pool:
        yield Ceilings(device, pool)


def wait_for(device: Device) -> None:
    if device.is_gpu:
        device.xp.cuda.get_current_stream().synchronize()
