"""A NumPy-backed array that refuses what `cupy.ndarray` refuses.

The real CuPy imports without a GPU, so its names and signatures decide what is allowed.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, NoReturn

import cupy
import numpy as np

POISON = 0x7FF5A5A5
"""A NaN as float32 and, doubled, as float64."""
ALIGNMENT = 256
REDZONE = 4096
DLPACK_CUDA = 2
UFUNC_KEYWORDS = {"out", "dtype", "casting"}


def allocate(shape: int | tuple[int, ...], dtype: Any = float, order: Any = "C") -> np.ndarray:
    """Return poisoned memory, aligned like CuPy's and far from any other allocation."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"unsupported device dtype {dtype}")
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.full((size + 2 * REDZONE) // 4, POISON, np.uint32).view(np.uint8)
    start = REDZONE - raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape, order=order)


def upload(data: np.ndarray) -> DeviceArray:
    copy = allocate(data.shape, data.dtype, "F" if np.isfortran(data) else "C")
    copy[...] = data
    return DeviceArray(copy)


def _unwrap(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value: Any) -> Any:
    """Keep views as views and, like CuPy, return reductions as 0-d device arrays."""
    if isinstance(value, np.ndarray | np.generic):
        data = np.asarray(value)
        return upload(data) if data.base is None else DeviceArray(data)
    if isinstance(value, tuple | list):
        return tuple(map(_wrap, value))
    return value


def _keywords(model: Any) -> set[str] | None:
    """Return the keywords that a CuPy callable takes, or None if it takes any or does not say."""
    if isinstance(model, cupy.ufunc):
        return UFUNC_KEYWORDS
    try:
        text = str(inspect.signature(model))
    except (TypeError, ValueError):
        text = (model.__doc__ or "").partition("\n")[0]  # Cython embeds the signature here.
    return set(re.findall(r"\w+", text)) if "(" in text and "**" not in text else None


def on_device(function: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """Run NumPy's `function` on device arrays, accepting only calls that CuPy's `model` accepts."""
    is_ufunc, keywords = isinstance(function, np.ufunc), _keywords(model)

    def call(*args: Any, **kwargs: Any) -> Any:
        if keywords is not None and (unknown := kwargs.keys() - keywords):
            raise TypeError(f"CuPy's {function.__name__} takes no {sorted(unknown)}")
        if is_ufunc and any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("CuPy ufuncs take no Python sequences")
        return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data: np.ndarray):
        self._data = data

    def get(self) -> np.ndarray:
        host = self._data.copy()
        if host.itemsize >= 4 and (host.reshape(-1).view(np.uint32) == POISON).any():
            raise RuntimeError("uninitialised device memory was copied to the host")
        return host

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("implicit conversion to a NumPy array is not allowed; use .get()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or not hasattr(cupy, ufunc.__name__):
            return NotImplemented
        return on_device(ufunc, getattr(cupy, ufunc.__name__))(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data" or not hasattr(cupy.ndarray, name):
            raise AttributeError(f"device arrays have no {name!r}")
        value = getattr(self._data, name)
        if callable(value):
            method = on_device(getattr(np.ndarray, name), getattr(cupy.ndarray, name))
            return lambda *args, **kwargs: method(self, *args, **kwargs)
        return _wrap(value)

    def __getitem__(self, key: Any) -> Any:
        """Like CuPy, return a single element as a 0-d view rather than a copy."""
        key = _unwrap(key if isinstance(key, tuple) else (key,))
        return _wrap(self._data[key if any(part is ... for part in key) else (*key, ...)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data[_unwrap(key)] = _unwrap(value)

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())
