"""A stand-in for the `cupy` namespace."""

from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

import cupy
import numpy as np

from .array import DeviceArray, allocate, on_device, upload
from .module import RawModule

__all__ = ["RawModule", "asarray", "asnumpy", "cuda", "empty", "empty_like", "ndarray"]

MEMORY = 2**30

ndarray = DeviceArray


def _like(real: Any, **members: Any) -> SimpleNamespace:
    """A stand-in that may have only names which the real thing has."""
    for name in members:
        getattr(real, name)
    return SimpleNamespace(**members)


def _enter_device(index: int) -> nullcontext:
    if index != 0:
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    return nullcontext()


cuda = _like(
    cupy.cuda,
    Device=_enter_device,
    get_current_stream=lambda: _like(cupy.cuda.Stream, synchronize=lambda: None),
    memory=_like(cupy.cuda.memory, OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
    runtime=_like(
        cupy.cuda.runtime,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: {"name": b"simulated GPU"},
        memGetInfo=lambda: (MEMORY, MEMORY),
    ),
)


def get_default_memory_pool() -> SimpleNamespace:
    return _like(cupy.get_default_memory_pool(), free_bytes=lambda: 0)


def from_dlpack(tensor: Any) -> DeviceArray:
    """In the simulator, a foreign tensor's capsule is the device array behind it."""
    return tensor.__dlpack__()


def empty(shape: int | tuple[int, ...], dtype: Any = float, order: str = "C") -> DeviceArray:
    return DeviceArray(allocate(shape, dtype, order))


def empty_like(prototype: DeviceArray) -> DeviceArray:
    return empty(prototype.shape, prototype.dtype, "F" if np.isfortran(prototype._data) else "C")


def asarray(data: Any, dtype: Any = None, order: Any = None) -> DeviceArray:
    if not isinstance(data, DeviceArray):
        return upload(np.asarray(data, dtype, order))
    converted = np.asarray(data._data, dtype, order)
    return data if converted is data._data else upload(converted)


def asnumpy(data: Any) -> np.ndarray:
    return data.get() if isinstance(data, DeviceArray) else np.asarray(data)


class _Namespace:
    def __init__(self, host: ModuleType, device: ModuleType):
        self._host, self._device = host, device

    def __getattr__(self, name: str) -> Any:
        model, value = getattr(self._device, name), getattr(self._host, name)
        if isinstance(value, ModuleType):
            return _Namespace(value, model)
        return value if model is value or not callable(value) else on_device(value, model)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name == "random":  # CuPy's random streams differ from NumPy's.
        raise AttributeError(name)
    return getattr(_Namespace(np, cupy), name)
