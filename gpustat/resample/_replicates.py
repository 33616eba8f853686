"""Runs a job over chunks of replicates, in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend import chunks, settings
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.resample import _cpu, _cuda

WORKSPACE = 170e6  # The scratch of all threads together, unless a single chunk needs more.
CACHE = 2e6  # On a CPU, what one kernel writes should still be near when the next reads it.


def kernels(device: Device) -> Any:
    """The module of the device's kernels."""
    return _cuda if device.is_gpu else _cpu


def serial_blas() -> AbstractContextManager[Any]:
    """For matrix products within chunks: our threads share those out, so BLAS needs none."""
    with settings.config(threads=1):
        return chunks.blas_threads()


@dataclass(frozen=True)
class Replicates:
    """Computes a statistic for any chunk of replicates, which are the last axis of its result.

    `cost`, `scratch`, `grain`, `most` and `in_order` are as in `chunks.run`.
    """

    compute: Callable[[Chunk], Array]
    device: Device
    cost: float
    scratch: float
    grain: int = 1
    most: int | None = None
    in_order: bool = False

    def collect(self, rows: int, numbers: range, label: str | None = None) -> Array:
        """The replicates of those numbers, as (rows, replicates) on the device."""
        values = self.device.xp.empty((rows, len(numbers)))

        def work(chunk: Chunk) -> None:
            numbered = Chunk(numbers[chunk.start], numbers[chunk.stop - 1] + 1, chunk.cancelled)
            with np.errstate(all="ignore"):  # NaN is reported afterwards.
                values[:, chunk.rows] = self.compute(numbered).reshape(rows, chunk.size)

        self.run(work, len(numbers), label)
        return values

    def run(self, work: Callable[[Chunk], None], count: int, label: str | None) -> None:
        fitting = (WORKSPACE if self.device.is_gpu else CACHE) / self.scratch
        most = min(max(int(fitting), self.grain), self.most or max(count, 1))
        threads = max(int(WORKSPACE / (most * self.scratch)), 1)
        with settings.config(threads=min(threads, settings.thread_count())):
            chunks.run(
                work,
                count,
                self.device,
                cost=self.cost,
                label=label,
                scratch=self.scratch,
                grain=min(self.grain, most),
                most=most,
                in_order=self.in_order,
            )
