"""How much of a call on the CPU is spent outside our kernels, which release the GIL."""

import statistics
import time
from contextlib import contextmanager
from unittest.mock import patch

import gpustat
from gpustat._backend import jit

REPEAT_SECONDS, MAX_REPEATS = 1, 25


@contextmanager
def kernel_clock():
    """A list that gets the seconds of each kernel's run, on whichever thread."""
    seconds = []

    def timed(entry_point):
        def call(*args):
            start = time.perf_counter()
            result = entry_point(*args)
            seconds.append(time.perf_counter() - start)
            return result

        return call

    with patch.dict(jit.ENTRY_POINTS, {key: timed(f) for key, f in jit.ENTRY_POINTS.items()}):
        yield seconds


def cpu_milliseconds(job):
    """The median time of a call on one thread, and that of its part outside the kernels.

    That part includes NumPy, SciPy and BLAS, which release the GIL for some of their work.
    """
    totals, outside = [], []
    with gpustat.config(device="cpu", threads=1):
        job()
        while len(totals) < MAX_REPEATS and sum(totals) < REPEAT_SECONDS:
            with kernel_clock() as in_kernels:
                start = time.perf_counter()
                answer = job()
                totals.append(time.perf_counter() - start)
            outside.append(totals[-1] - sum(in_kernels))
            del answer
    return 1e3 * statistics.median(totals), 1e3 * statistics.median(outside)
