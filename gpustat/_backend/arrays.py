"""Tells GPU arrays from host arrays, and moves data between them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import gpu, transfers

Array: TypeAlias = Any  # NumPy's or CuPy's.
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def gpu_of(value: Any) -> int | None:
    """The index of the GPU that holds a CuPy, PyTorch, JAX or other DLPack array."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return index if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def as_array(value: Any) -> Array:
    """A NumPy or CuPy array, wherever `value` already is."""
    if gpu_of(value) is None:
        return np.asarray(value)
    cupy = gpu.cupy()
    return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)


def on_device_of(value: Any) -> AbstractContextManager[Any]:
    """Make the GPU that holds `value` current. CuPy works on the current one, and on its stream."""
    index = gpu_of(value)
    return nullcontext() if index is None else gpu.cupy().cuda.Device(index)


def to_host(value: Any) -> NDArray[Any]:
    if gpu_of(value) is None:
        return np.asarray(value)
    with on_device_of(value):
        array = as_array(value)
        fill(result := np.empty(array.shape, array.dtype), array)
        return result


def picked(array: Array, *key: Integers | slice) -> Array:
    """`array[key]`, where the indices are on the host and the array may be on any GPU."""
    if gpu_of(array) is None:
        return array[key]
    with on_device_of(array):
        return array[tuple(p if isinstance(p, slice) else transfers.upload(p) for p in key)]


def fill(target: Array, values: Array) -> None:
    """`target[...] = values`, where the target may be on the host and the values on a GPU."""
    if gpu_of(values) is None or not isinstance(target, np.ndarray):
        target[...] = values
    elif target.shape != values.shape:
        target[...] = to_host(values)
    else:
        with on_device_of(values):
            transfers.download([transfers.Pair(target, gpu.cupy().asarray(values, order="C"))])
