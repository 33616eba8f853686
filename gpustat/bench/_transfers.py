"""Times the copies between host and GPU that a job makes."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from gpustat._backend import transfers
from gpustat._backend.device import Device
from gpustat.bench._ceilings.readings import wait_for


def transfer_seconds(job: Callable[[], Any], device: Device) -> float:
    """Run `job` with a clock on the engine's uploads and downloads.

    The GPU is drained around each copy, so that kernels are not counted, and the run is slower.
    """
    if not device.is_gpu:
        return 0
    times = list[float]()

    def clocked(owner: object, name: str) -> AbstractContextManager[Any]:
        copy = getattr(owner, name)

        def call(*args: Any, **options: Any) -> Any:
            wait_for(device)
            start = time.perf_counter()
            result = copy(*args, **options)
            wait_for(device)
            times.append(time.perf_counter() - start)
            return result

        return patch.object(owner, name, call)

    with (
        clocked(transfers.Upload, "__init__"),
        clocked(transfers.Upload, "finish"),
        clocked(transfers, "download"),
    ):
        job()
    return sum(times)
