"""What a cluster's worker does with a piece of a job."""

import pickle
import time
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from gpustat._backend import settings
from gpustat._backend.dask.payloads import Bulk, Payload
from gpustat._backend.device import use


class Answer(NamedTuple):
    value: Any
    seconds: float


def serve(piece: bytes, asked: str, memory: int | None, payload: Payload, *bulks: Bulk) -> Answer:
    """Dask runs a task for each of a worker's threads, so a task takes one, and that much memory.

    Args:
        asked, memory: The caller's choice of device, and its budget.
    """
    import numba
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    share = (worker.memory_manager.memory_limit or 0) // worker.state.nthreads
    for_task = settings.Settings(
        device=device_name(asked),
        threads=1,
        memory=min(filter(None, (memory, share)), default=None),
        progress=False,
        is_abandoned=lambda: task.state == "cancelled",
    )
    numba.set_num_threads(1)  # For users' parallel functions. It holds for this thread only.
    with settings.applied(for_task), use(None) as device:
        work, arguments = payload.open(list(bulks), device), pickle.loads(piece)
        # After the payload has loaded its libraries. It is never lifted, since tasks overlap.
        threadpool_limits(1)
        start = time.perf_counter()
        return Answer(work(*arguments), time.perf_counter() - start)


def device_name(asked: str) -> str:
    """The number of the caller's GPU means nothing here, so "cuda" is the worker's own."""
    default, kind = settings.default_device(), asked.partition(":")[0]
    return default if kind == "auto" or default.startswith(kind) else kind
