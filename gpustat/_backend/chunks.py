"""Chunks: the runs of a batch's problems that one kernel call takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats
from gpustat._backend.prediction import HANDOVER

# Costs are rough nanoseconds on one CPU core. They shape the chunks, never the results.
LONGEST_CHUNK = 20e6


class Chunk(NamedTuple):
    """Problems start to stop of the batch. A kernel whose one problem is long polls `cancelled`."""

    start: int
    stop: int
    cancelled: NDArray[np.uint8]

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def size(self) -> int:
        return self.stop - self.start

    def after(self, first: int) -> "Chunk":
        """The same chunk, if the problems are numbered from `first`."""
        return self._replace(start=first + self.start, stop=first + self.stop)


def total_cost(cost: float | Floats, count: int) -> float:
    return float(cost.sum() if isinstance(cost, np.ndarray) and cost.ndim else cost * count)


def cut(
    count: int, cost: float | Floats, longest: float, threads: int, max_size: int, grain: int
) -> list[tuple[int, int]]:
    """The chunks' bounds. Chunks shrink towards the end, so that threads finish together."""
    spent = np.cumsum(cost, dtype=float) if np.ndim(cost) else None
    total = float(cost * count if spent is None else spent[-1])
    # While one thread is in a kernel, all the others must have time for their turns with the GIL.
    shortest = min(10 * threads * HANDOVER, total / threads)
    bounds, start = [], 0
    while start < count:
        done = 0.0 if start == 0 else total * start / count if spent is None else spent[start - 1]
        share = longest if threads == 1 else (total - done) / (2 * threads)
        share = min(max(share, shortest), longest)
        if spent is None:
            size = int(share // max(float(cost), 1e-9))
        else:
            size = int(np.searchsorted(spent, done + share, "right")) - start
        # Threads round up to whole grains, so that equal shares leave no tiny chunk over.
        size = min(size + (grain - 1) * (threads > 1), max_size)
        stop = count if start + size >= count else min(start + max(size // grain, 1) * grain, count)
        bounds.append((start, stop))
        start = stop
    return bounds


def size_on_one_thread(cost: float, max_size: int, grain: int = 1) -> int:
    """The size of `cut`'s chunks. A cluster that keeps to it rounds as one machine does."""
    return max(min(int(LONGEST_CHUNK // max(cost, 1e-9)), max_size) // grain, 1) * grain
