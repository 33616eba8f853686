"""The one cache of what an object keeps on a device between calls."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import transfers
from gpustat._backend.device import Device
from gpustat._backend.threads import map_rows

Value = TypeVar("Value")


class _Entry(NamedTuple):
    value: Any
    version: Hashable
    built: Any  # On a GPU, the event that passes when the value's uploads and kernels have.


class Resident:
    """An attribute of a model, database or data set. It is freed with its owner, and is empty in
    a pickle or a deep copy.

    What it holds is shared between threads and streams, so nobody may write to it.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()

    def get(
        self, device: Device, name: Hashable, build: Callable[[], Value], version: Hashable = None
    ) -> Value:
        """What `build` returned on this device, ready for the current stream.

        Args:
            version: A value is built again when this differs. Where a user can still write to the
                arrays behind it, pass their `fingerprint`.
        """
        key = device.xp, device.index, name
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._entries and self._entries[key].version != version:
                del self._entries[key]  # The old and the new may not both fit.
            if key not in self._entries:
                value = build()
                built = transfers.mark() if device.is_gpu else None
                self._entries[key] = _Entry(value, version, built)
            entry = self._entries[key]
        if device.is_gpu:
            device.xp.cuda.get_current_stream().wait_event(entry.built)
        return entry.value


def fingerprint(array: NDArray[Any]) -> tuple[int, ...]:
    """128-bit hashes of an array's values, which threads compute at the speed of memory."""
    from xxhash import xxh3_128_intdigest

    return tuple(map_rows(lambda rows: xxh3_128_intdigest(np.ascontiguousarray(rows).data), array))
