"""The one loop that cuts a batch into chunks: threads, memory, progress and Ctrl-C."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import settings
from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads as blas_threads
from gpustat._backend.device import Device

# Costs are rough nanoseconds on one CPU core. They shape the chunks, never the results.
LONGEST_CHUNK = 20e6
SHORTEST_CHUNK = 0.5e6  # Below this, waking a thread costs more than it saves.
SHORT_JOB = 100e6  # It ends so soon that Ctrl-C can wait for it.
GPU_SPEEDUP = 500
MOST_THREADS = 1024


class Chunk(NamedTuple):
    """Problems start to stop. A kernel whose one problem can take long polls `cancelled`."""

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
        """Its numbers, if the problems are counted from `first`."""
        return Chunk(first + self.start, first + self.stop, self.cancelled)


def run(
    work: Callable[[Chunk], object],
    count: int,
    device: Device,
    *,
    cost: float | Floats,
    label: str | None,
    scratch: float = 0,
    grain: int = 1,
    most: int | None = None,
    in_order: bool = False,
) -> None:
    """Call `work` on chunks that cover problems 0 to `count`; it writes its own results.

    Args:
        cost: Nanoseconds a problem: one figure for all, or one each.
        label: The name of the progress bar, or None for no bar.
        scratch: The bytes that `work` allocates for each problem.
        grain: Chunks start at multiples of this: the problems that share a vector.
        most: The largest chunk, if there is a limit besides time and memory.
        in_order: Run one chunk after another in the calling thread, as users' functions need.
    """
    if count == 0:
        return
    threads = 1 if device.is_gpu or in_order else settings.thread_count()
    most = most or count
    if scratch:
        device.require(
            scratch * min(grain, count), "the smallest piece of the job", "make it smaller"
        )
        fitting = max(int(device.budget() / scratch), grain)
        threads = min(threads, fitting // grain)
        most = min(most, fitting // threads)
    speedup = GPU_SPEEDUP if device.is_gpu else 1
    bounds, total = _cut(count, cost, LONGEST_CHUNK * speedup, threads, most, grain)
    cancelled = np.zeros(1, np.uint8)
    chunks = [Chunk(start, stop, cancelled) for start, stop in bounds]
    if len(chunks) == 1 and total <= LONGEST_CHUNK:
        work(chunks[0])
        return
    with progress(label, count) as advance:
        if device.is_gpu or in_order:
            for chunk in chunks:
                stop_if_abandoned()
                work(chunk)
                if device.is_gpu:  # Launches return at once; queued work cannot be interrupted.
                    device.xp.cuda.get_current_stream().synchronize()
                advance(chunk.size)
        else:
            _share_out(work, chunks, threads, advance, caller_works=total <= SHORT_JOB)


def _cut(
    count: int, cost: float | Floats, longest: float, threads: int, most: int, grain: int
) -> tuple[list[tuple[int, int]], float]:
    """Chunk bounds and the total cost. Chunks shrink at the end, so threads finish together."""
    spent = np.cumsum(cost, dtype=float) if np.ndim(cost) else None
    total = float(cost * count if spent is None else spent[-1])
    bounds, start = [], 0
    while start < count:
        done = 0.0 if start == 0 else total * start / count if spent is None else spent[start - 1]
        share = longest if threads == 1 else (total - done) / (2 * threads)
        share = min(max(share, SHORTEST_CHUNK), longest)
        if spent is None:
            size = int(share // max(float(cost), 1e-9))
        else:
            size = int(np.searchsorted(spent, done + share, "right")) - start
        size = min(size, most)
        stop = count if start + size >= count else min(start + max(size // grain, 1) * grain, count)
        bounds.append((start, stop))
        start = stop
    return bounds, total


def _share_out(
    work: Callable[[Chunk], object],
    chunks: list[Chunk],
    threads: int,
    advance: Callable[[int], Any],
    caller_works: bool,
) -> None:
    """Workers take chunks in turn. A caller that only waits sees Ctrl-C at once, but costs a
    short job the waking of one more thread.
    """
    waiting, lock, cancelled = iter(chunks), threading.Lock(), chunks[0].cancelled

    def take_chunks() -> None:
        finished = 0
        while not cancelled[0]:
            with lock:
                advance(finished)
                chunk = next(waiting, None)
            if chunk is None:
                return
            work(chunk)
            finished = chunk.size

    try:
        helpers = min(threads, len(chunks)) - caller_works
        running = {_pool().submit(copy_context().run, take_chunks) for _ in range(helpers)}
        if caller_works:
            take_chunks()
        while running:
            stop_if_abandoned()
            # The timeout lets in a signal that was delivered to another thread.
            done, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
            for worker in done:
                worker.result()
    finally:
        cancelled[0] = 1


def size_on_one_thread(cost: float, most: int, grain: int = 1) -> int:
    """That of `run`'s chunks. Pieces of whole chunks round as one machine's thread does."""
    return max(min(int(LONGEST_CHUNK // max(cost, 1e-9)), most) // grain, 1) * grain


def stop_if_abandoned() -> None:
    """Dask cannot interrupt a task, so this is how Ctrl-C reaches a worker."""
    if settings.current().is_abandoned():
        raise CancelledError


@cache
def _pool() -> ThreadPoolExecutor:
    """It starts a thread only when none is idle, so concurrent callers never queue."""
    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="gpustat")


@contextmanager
def progress(label: str | None, total: int | None) -> Iterator[Callable[[int], Any]]:
    """A function that advances a bar on standard error, shown once a job has run for a second."""
    wanted = settings.current().progress
    if label is None or not (sys.stderr and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, delay=1, leave=False, unit_scale=True) as bar:
        yield bar.update


if hasattr(os, "register_at_fork"):  # A child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
