"""A stand-in for the `cupy` namespace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import cupy
import cupyx
import numpy as np

from . import ledger, streams
from .array import DeviceArray, allocate, on_device, require_current, upload
from .ledger import off_the_clock
from .module import RawModule, settings
from .streams import current_gpu

__all__ = ["RawModule", "asarray", "asnumpy", "cuda", "empty", "empty_like", "ndarray"]

ndarray = DeviceArray


def _like(real: Any, **members: Any) -> SimpleNamespace:
    """A stand-in that may have only names which the real thing has."""
    for name in members:
        getattr(real, name)
    return SimpleNamespace(**members)


@contextmanager
def _enter_device(index: int) -> Iterator[None]:
    if not 0 <= index < settings.gpus:
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    token = current_gpu.set(index)
    try:
        yield
    finally:
        current_gpu.reset(token)


class _DriverError(RuntimeError):
    """The real one asks the driver for its message."""

    def __init__(self, status: int):
        self.status = status


_pool = _like(
    cupy.get_default_memory_pool(),
    free_all_blocks=lambda: None,
    free_bytes=lambda: 0,
    get_limit=lambda: 0,
    used_bytes=lambda: 0,
)

cuda = _like(
    cupy.cuda,
    Device=_enter_device,
    driver=_like(cupy.cuda.driver, CUDADriverError=_DriverError),
    Event=streams.Event,
    Stream=streams.Stream,
    alloc_pinned_memory=streams.alloc_pinned_memory,
    get_current_stream=streams.get_current_stream,
    memory=_like(cupy.cuda.memory, OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
    runtime=_like(
        cupy.cuda.runtime,
        getDevice=current_gpu.get,
        getDeviceCount=lambda: settings.gpus,
        getDeviceProperties=lambda index: {
            "name": b"simulated GPU",
            "major": 9,
            "multiProcessorCount": 2,
            "sharedMemPerBlockOptin": settings.shared_limit,
        },
        memGetInfo=lambda: (settings.memory, settings.memory),
    ),
)


def get_default_memory_pool() -> SimpleNamespace:
    return _pool


def from_dlpack(tensor: Any) -> DeviceArray:
    """In the simulator, a foreign tensor's capsule is the device array behind it."""
    return tensor.__dlpack__()


@off_the_clock
def empty(shape: int | tuple[int, ...], dtype: Any = float, order: str = "C") -> DeviceArray:
    return DeviceArray(allocate(shape, dtype, order))


def empty_like(prototype: DeviceArray) -> DeviceArray:
    return empty(prototype.shape, prototype.dtype, "F" if np.isfortran(prototype._data) else "C")


@off_the_clock
def asarray(data: Any, dtype: Any = None, order: Any = None) -> DeviceArray:
    if not isinstance(data, DeviceArray):
        array = upload(np.asarray(data, dtype, order))
        streams.get_current_stream().enqueue_copy("up", array._allocation)
        ledger.copy("up", array._data.nbytes)
        return array
    require_current(data)
    is_same = np.asarray(data._data, dtype, order) is data._data
    return data if is_same else data.astype(dtype or data.dtype, order or "K")


def asnumpy(data: Any) -> np.ndarray:
    return data.get() if isinstance(data, DeviceArray) else np.asarray(data)


def _silent(factorise: Callable[..., Any]) -> Callable[..., Any]:
    """Unless it is asked to raise, CuPy returns whatever a failed factorisation left."""

    def call(matrix: np.ndarray) -> np.ndarray:
        try:
            return factorise(matrix)
        except np.linalg.LinAlgError:
            if cupyx.geterr()["linalg"] == "raise":
                raise
            return np.ones(matrix.shape)

    return call


class _Namespace:
    def __init__(self, host: ModuleType, device: ModuleType):
        self._host, self._device = host, device

    @off_the_clock
    def __getattr__(self, name: str) -> Any:
        model, value = getattr(self._device, name), getattr(self._host, name)
        if isinstance(value, ModuleType):
            return _Namespace(value, model)
        if value is np.linalg.cholesky or value is np.linalg.inv:
            value = _silent(value)
        return value if model is value or not callable(value) else on_device(value, model)


@off_the_clock
def __getattr__(name: str) -> Any:
    if name.startswith("_") or name == "random":  # CuPy's random streams differ from NumPy's.
        raise AttributeError(name)
    return getattr(_Namespace(np, cupy), name)
