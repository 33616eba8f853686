"""Predicts a job's time on the CPU and on a GPU, from prices measured beside an H100.

Times are nanoseconds. They choose a device and shape chunks, and never change a result.
"""

import math
from typing import NamedTuple

GPU_SPEEDUP = 500  # Of a full GPU over one CPU core.
PROBLEMS_PER_CORE = 100  # A GPU needs about this many problems at once to match one core.
CALL, LAUNCH = 200e3, 10e3
HANDOVER = 200e3  # Waking a thread, and its turn with the GIL before and after a kernel.
BYTES_PER_THREAD, MAX_BYTES = 6, 25  # What staged copies move in a nanosecond.


def useful_threads(cost: float, threads: int) -> int:
    """The number that minimises cost / n + n HANDOVER, if there are that many."""
    return max(min(threads, int(math.sqrt(cost / HANDOVER))), 1)


class Effort(NamedTuple):
    """What `device="auto"` needs to know of a job.

    Attributes:
        cost: Its time on one CPU core.
        problems: How many independent pieces a GPU can work on at once.
        traffic: The bytes that would be copied to and from a GPU.
        launches: The kernels and CuPy operations that it would take there.
        scaling: What each further CPU thread adds, as a share of the first.
    """

    cost: float
    problems: float
    traffic: float = 0
    launches: float = 1
    scaling: float = 0.7

    def on_cpu(self, threads: int) -> float:
        helpers = min(useful_threads(self.cost, threads), max(self.problems, 1)) - 1
        return self.cost / (1 + self.scaling * helpers) + HANDOVER * helpers

    def on_gpu(self, threads: int) -> float:
        speedup = min(max(self.problems, 1) / PROBLEMS_PER_CORE, GPU_SPEEDUP)
        bandwidth = min(BYTES_PER_THREAD * threads, MAX_BYTES)
        return CALL + LAUNCH * self.launches + self.traffic / bandwidth + self.cost / speedup
