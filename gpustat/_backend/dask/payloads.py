"""How work and its data are packed for a cluster's workers."""

import hashlib
import io
import marshal
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.device import Device
from gpustat._errors import InputError

_LARGE = 2**16  # Bytes. Such an array travels by itself, so that the next job can reuse it.


class Rebuilt:
    """It holds a device's arrays, so it travels as its arguments, and is built again there."""

    _arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        self = super().__new__(cls)
        self._arguments = arguments
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


@dataclass
class Bulk:
    """The bytes of a large array. Dask would keep tasks from a new worker if it saw their size."""

    data: NDArray[np.uint8]


class Payload:
    """Pickled work, in which the job's device is left open for the worker's own."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled, self._opened = pickled, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (self._pickled,)

    def open(self, bulks: list[Bulk], device: Device) -> Callable[..., Any]:
        """Each thread gets a copy, since a user's function may write to what it holds."""
        if not hasattr(self._opened, "work"):

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, _: Any) -> Device:
                    return device

            buffers = [bulk.data.copy() for bulk in bulks]
            self._opened.work = Unpickler(io.BytesIO(self._pickled), buffers=buffers).load()
        return self._opened.work


def pack(work: Callable[..., Any], device: Device) -> tuple[Payload, list[tuple[str, memoryview]]]:
    """The payload, and the digest and bytes of each large array that it leaves out."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> str | None:
            return "device" if value is device else None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle drops the file that tracebacks name.
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    file, large = io.BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= _LARGE:
            large.append((hashlib.sha256(data).hexdigest(), data))
        return data.nbytes < _LARGE

    try:
        Pickler(file, 5, stays_inside).dump(work)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"your function cannot be sent to the cluster ({error}); let it make that object "
            "itself, or run it under gpustat.config(cluster=False)"
        ) from error
    return Payload(file.getvalue()), large
