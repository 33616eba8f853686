"""Tells GPU arrays from host arrays, and moves data between them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import gpu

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


def to_host(value: Any) -> NDArray[Any]:
    return np.asarray(value) if gpu_of(value) is None else as_array(value).get()


def fill(target: Array, values: Array) -> None:
    """`target[...] = values`, where the target may be on the host and the values on a GPU."""
    target[...] = to_host(values) if isinstance(target, np.ndarray) else values
