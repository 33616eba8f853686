"""Runs a job over chunks of replicates, in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend import chunks, pieces, settings
from gpustat._backend.arrays import Array, fill
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.streams import MOST_REPLICATES

WORKSPACE = 170e6  # The scratch of all threads together, unless a single chunk needs more.
CACHE = 2e6  # On a CPU, what one kernel writes should still be near when the next reads it.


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
    _recipe: tuple[Any, ...] = ()

    @classmethod
    def of(cls, make: Callable[..., "Replicates"], *arguments: Any) -> "Replicates":
        """`make(*arguments)`, which a cluster's workers can repeat for their own devices."""
        return replace(make(*arguments), _recipe=(make, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicates.of, self._recipe

    def collect(self, rows: int, numbers: range, label: str | None = None) -> Array:
        """The replicates of those numbers, as (rows, replicates) on the device."""
        is_spread = bool(self._recipe and settings.current().cluster) and self.device.home is None
        values = (np if is_spread else self.device.xp).empty((rows, len(numbers)))
        work = partial(self._fill, numbers.start, label)
        if not is_spread:
            work(slice(0, len(numbers)), values)
            return values
        if self.in_order:  # A user's function may be far slower than its cost says.
            cost, grain = max(self.cost, pieces.SMALL_JOB), 1
        else:
            cost, grain = self.cost, min(self.grain, self._most)
            grain = chunks.size_on_one_thread(cost, self._most, grain)
        pieces.spread(
            work,
            len(numbers),
            self.device,
            cost=cost,
            label=label,
            writes=[values],
            axis=1,
            grain=grain,
        )
        return self.device.put(values)

    @property
    def _most(self) -> int:
        fitting = (WORKSPACE if self.device.is_gpu else CACHE) / self.scratch
        return min(max(int(fitting), self.grain), self.most or MOST_REPLICATES)

    def _fill(self, first: int, label: str | None, numbers: slice, values: Array) -> None:
        def work(chunk: Chunk) -> None:
            with np.errstate(all="ignore"):  # NaN is reported afterwards.
                found = self.compute(chunk.after(first + numbers.start))
                fill(values[:, chunk.rows], found.reshape(len(values), chunk.size))

        count = values.shape[1]
        most = min(self._most, self.most or max(count, 1))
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
