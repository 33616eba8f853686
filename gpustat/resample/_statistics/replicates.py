"""Computes replicates chunk by chunk, in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend import batch, chunks, settings
from gpustat._backend.arrays import Array, fill, gpu_of
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask import pieces
from gpustat._backend.device import Device
from gpustat._core.streams import MAX_REPLICATES
from gpustat.resample._kernels.arguments import Target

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
    `max_chunk` limits the size of a chunk. With `writes`, `compute` also takes a `Target` to fill.
    """

    compute: Callable[..., Array]
    device: Device
    cost: float
    scratch: float
    grain: int = 1
    max_chunk: int | None = None
    in_order: bool = False
    writes: bool = False
    _recipe: tuple[Any, ...] = ()

    @classmethod
    def in_place(
        cls, write: Callable[[Chunk, Target], None], device: Device, cost: float, scratch: float = 0
    ) -> "Replicates":
        """For a kernel that writes its replicates where they stay, with `scratch` for a thread."""
        return cls(write, device, cost, scratch, grain=32, writes=True)

    @classmethod
    def of(cls, make: Callable[..., "Replicates"], *arguments: Any) -> "Replicates":
        """Return `make(*arguments)`, and remember the call so that Dask workers can repeat it."""
        return replace(make(*arguments), _recipe=(make, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicates.of, self._recipe

    def collect(
        self, rows: int, numbers: range, label: str | None = None, out: Array | None = None
    ) -> Array:
        """The replicates of those numbers, as (rows, replicates) on the device.

        They are also put in `out`, which may be anywhere and whose last axis is theirs.
        """
        on_cluster = bool(self._recipe and settings.current().cluster) and self.device.home is None
        if out is not None and (on_cluster or not self.can_fill(out)):
            values = self.collect(rows, numbers, label)
            fill(out, values.reshape(out.shape))
            return values
        shape = rows, len(numbers)
        if not on_cluster:
            values = self.device.xp.empty(shape) if out is None else out.reshape(shape)
            self._fill(numbers.start, label, values)
            return values
        values = np.empty(shape)
        if self.in_order:  # A user's function may be far slower than its cost says.
            cost, grain = max(self.cost, pieces.SMALL_JOB), 1
        elif self.writes:
            cost, grain = self.cost, self.grain
        else:
            cost, grain = self.cost, min(self.grain, self._max_size)
            grain = chunks.size_on_one_thread(cost, self._max_size, grain)
        # A worker cuts its piece into chunks itself, since their size depends on its device.
        batch.run(
            lambda piece, part: self._fill_anywhere(numbers.start + piece.start, label, part),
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

    def can_fill(self, out: Array) -> bool:
        """Whether kernels can write to this array."""
        return gpu_of(out) == self.device.index and out.flags.c_contiguous

    @property
    def _max_size(self) -> int:
        if self.writes:
            return MAX_REPLICATES
        affordable = (WORKSPACE if self.device.is_gpu else CACHE) / self.scratch
        return min(max(int(affordable), self.grain), self.max_chunk or MAX_REPLICATES)

    def _fill_anywhere(self, first: int, label: str | None, out: Array) -> None:
        if self.can_fill(out) or not self.writes:
            self._fill(first, label, out)
        else:
            self._fill(first, label, values := self.device.xp.empty(out.shape))
            fill(out, values)

    def _fill(self, first: int, label: str | None, values: Array) -> None:
        def work(chunk: Chunk) -> None:
            if self.writes:
                self.compute(chunk.after(first), Target(values, first))
                return
            with np.errstate(all="ignore"):  # NaN is reported afterwards.
                part = values[:, chunk.rows]
                fill(part, self.compute(chunk.after(first)).reshape(part.shape))

        count = values.shape[1]
        max_size = min(self._max_size, self.max_chunk or max(count, 1))
        thread_bytes = self.scratch * (1 if self.writes else max_size)
        threads = max(int(WORKSPACE / max(thread_bytes, 1)), 1)
        with (
            settings.config(threads=threads) if threads < settings.thread_count() else nullcontext()
        ):
            batch.run(
                work,
                count,
                self.device,
                cost=self.cost,
                label=label,
                scratch=0 if self.writes else self.scratch,
                grain=min(self.grain, max_size),
                max_size=max_size,
                schedule="in order" if self.in_order else "threads",
            )
