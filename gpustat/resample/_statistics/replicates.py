"""Computes replicates chunk by chunk, in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend import batch, chunks, settings
from gpustat._backend.arrays import Array, fill
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask import pieces
from gpustat._backend.device import Device
from gpustat._core.streams import MAX_REPLICATES

WORKSPACE = 170e6  # The scratch of all threads together, unless a single chunk needs more.
CACHE = 2e6  # Bytes of a CPU's chunk, so that one kernel's output is still cached for the next.


def serial_blas() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since our threads already share out the matrix products."""
    with settings.config(threads=1):
        return blas_threads()


@dataclass(frozen=True)
class Replicates:
    """Computes a statistic for any chunk of replicates, which are the last axis of its result.

    `cost`, `scratch` and `grain` are as in `batch.run`, and `in_order` chooses that schedule.
    `max_chunk` limits the size of a chunk.
    """

    compute: Callable[[Chunk], Array]
    device: Device
    cost: float
    scratch: float
    grain: int = 1
    max_chunk: int | None = None
    in_order: bool = False
    _recipe: tuple[Any, ...] = ()

    @classmethod
    def of(cls, make: Callable[..., "Replicates"], *arguments: Any) -> "Replicates":
        """Return `make(*arguments)`, and remember the call so that Dask workers can repeat it."""
        return replace(make(*arguments), _recipe=(make, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicates.of, self._recipe

    def collect(self, rows: int, numbers: range, label: str | None = None) -> Array:
        """The replicates of those numbers, as (rows, replicates) on the device."""
        on_cluster = bool(self._recipe and settings.current().cluster) and self.device.home is None
        values = (np if on_cluster else self.device.xp).empty((rows, len(numbers)))
        if not on_cluster:
            self._fill(numbers.start, label, values)
            return values
        if self.in_order:  # A user's function may be far slower than its cost says.
            cost, grain = max(self.cost, pieces.SMALL_JOB), 1
        else:
            cost, grain = self.cost, min(self.grain, self._max_size)
            grain = chunks.size_on_one_thread(cost, self._max_size, grain)
        # A worker cuts its piece into chunks itself, since their size depends on its device.
        batch.run(
            lambda piece, part: self._fill(numbers.start + piece.start, label, part),
            len(numbers),
            self.device,
            cost=cost,
            label=label,
            outputs=[values],
            axis=1,
            grain=grain,
            schedule="whole",
            distribute=True,
        )
        return self.device.put(values)

    @property
    def _max_size(self) -> int:
        affordable = (WORKSPACE if self.device.is_gpu else CACHE) / self.scratch
        return min(max(int(affordable), self.grain), self.max_chunk or MAX_REPLICATES)

    def _fill(self, first: int, label: str | None, values: Array) -> None:
        def work(chunk: Chunk, part: Array) -> None:
            with np.errstate(all="ignore"):  # NaN is reported afterwards.
                computed = self.compute(chunk.after(first))
                fill(part, computed.reshape(part.shape))

        count = values.shape[1]
        max_size = min(self._max_size, self.max_chunk or max(count, 1))
        threads = max(int(WORKSPACE / (max_size * self.scratch)), 1)
        with settings.config(threads=min(threads, settings.thread_count())):
            batch.run(
                work,
                count,
                self.device,
                cost=self.cost,
                label=label,
                outputs=[values],
                axis=1,
                scratch=self.scratch,
                grain=min(self.grain, max_size),
                max_size=max_size,
                schedule="in order" if self.in_order else "threads",
            )
