"""Our own pool of threads. Numba's `prange` breaks under concurrent callers and after a fork."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import settings

MAX_THREADS = 1024
_BYTES_AT_ONCE = 2**21

Task = TypeVar("Task")
Value = TypeVar("Value")


def share(
    work: Callable[[Task], object],
    tasks: Sequence[Task],
    threads: int,
    *,
    caller_works: bool = True,
    on_done: Callable[[Task], Any] = lambda _: None,
    cancelled: NDArray[np.uint8] | None = None,
) -> None:
    """Let threads take the tasks in turn, until all are done or one raises.

    Args:
        caller_works: A caller that only waits sees Ctrl-C at once, but costs a short job the
            waking of one more thread.
        on_done: Called with each finished task, by one thread at a time.
        cancelled: A flag that is set on the way out, for kernels that poll it.
    """
    remaining, lock = iter(tasks), threading.Lock()
    stop = np.zeros(1, np.uint8) if cancelled is None else cancelled

    def take_tasks() -> None:
        while not stop[0]:
            with lock:
                task = next(remaining, None)
            if task is None:
                return
            work(task)
            with lock:
                on_done(task)

    try:
        helpers = min(threads, len(tasks)) - caller_works
        running = {pool().submit(copy_context().run, take_tasks) for _ in range(helpers)}
        if caller_works:
            take_tasks()
            # A thread that has not woken yet would find nothing to do.
            running = {helper for helper in running if not helper.cancel()}
        while running:
            stop_if_abandoned()
            # The timeout lets in a signal that was delivered to another thread.
            done, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
            for helper in done:
                helper.result()
    finally:
        stop[0] = 1


def map_rows(function: Callable[[NDArray[Any]], Value], array: NDArray[Any]) -> list[Value]:
    """`function` of each run of an array's rows, in order. NumPy releases the GIL for its work."""
    if (count := min(array.nbytes // _BYTES_AT_ONCE, len(array))) < 2:
        return [function(array)]
    parts, values = np.array_split(array, count), dict[int, Value]()
    share(lambda k: values.update({k: function(parts[k])}), range(count), settings.thread_count())
    return [values[k] for k in range(count)]


def stop_if_abandoned() -> None:
    """Dask cannot interrupt a task, so this is how Ctrl-C reaches a worker."""
    if settings.current().is_abandoned():
        raise CancelledError


@cache
def pool() -> ThreadPoolExecutor:
    """It starts a thread only when none is idle, so concurrent callers never queue."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="gpustat")


if hasattr(os, "register_at_fork"):  # A child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=pool.cache_clear)
