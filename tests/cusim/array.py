"""A NumPy-backed array that refuses what `cupy.ndarray` refuses.

The real CuPy imports without a GPU, so its names and signatures decide what is allowed.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn

import cupy
import numpy as np

from . import ledger, streams
from .ledger import off_the_clock
from .streams import Allocation, StreamError, current_gpu, get_current_stream

POISON = 0x7FF5A5A5
"""A NaN as float32 and, doubled, as float64."""
ALIGNMENT = 256
REDZONE = 4096
DLPACK_CUDA = 2
UFUNC_KEYWORDS = {"out", "dtype", "casting"}
IN_PLACE = {"fill", "copyto", "putmask"}


def allocate(shape: int | tuple[int, ...], dtype: Any = float, order: Any = "C") -> np.ndarray:
    """Return poisoned memory, aligned like CuPy's and far from any other allocation."""
    streams.refuse_in_capture("an allocation")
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


def require_current(*arrays: DeviceArray) -> None:
    """CuPy would refuse, or reach across with a warning, or use the wrong GPU's stream."""
    for array in arrays:
        if array._gpu != current_gpu.get():
            raise ValueError(f"an array on GPU {array._gpu} was used on GPU {current_gpu.get()}")


def _unwrap(value: Any, operands: list[DeviceArray]) -> Any:
    """Adds the device arrays that it finds to `operands`."""
    if isinstance(value, DeviceArray):
        operands.append(value)
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(part, operands) for part in value)
    return value


def _wrap(value: Any, operands: list[DeviceArray]) -> Any:
    """Keep views as views and, like CuPy, return reductions as 0-d device arrays."""
    if isinstance(value, tuple | list):
        return tuple(_wrap(part, operands) for part in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    data = np.asarray(value)
    if len(operands) == 1 and data.base is not None and data.base is operands[0]._data.base:
        return DeviceArray(data, operands[0]._gpu)  # A view takes no work, so any GPU can make it.
    require_current(*operands)
    return upload(data) if data.base is None else DeviceArray(data)


def _operate(name: str, work: Callable[[], Any], operands: list[DeviceArray]) -> Any:
    """Run a function that returns views or new arrays. Only the new ones take a launch."""
    result = _wrap(work(), operands)
    used = {operand._allocation for operand in operands}
    parts = result if isinstance(result, tuple) else (result,)
    made = [a for a in parts if isinstance(a, DeviceArray) and a._allocation not in used]
    if any(array._data.size for array in made + operands * bool(made)):
        get_current_stream().enqueue(bool, used, [array._allocation for array in made])
        ledger.launch(ledger.KERNELS_OF.get(name, 1))
        if name in ledger.SIZED_BY_DATA:
            ledger.copy("down", 8)
            ledger.wait()
    return result


def _operate_in_place(
    name: str, work: Callable[[], Any], target: DeviceArray, operands: list[DeviceArray]
) -> None:
    require_current(*operands)
    stream = get_current_stream()
    stream.enqueue(work, [operand._allocation for operand in operands], [target._allocation])
    if target._data.size and not stream.is_capturing():
        ledger.launch(ledger.KERNELS_OF.get(name, 1))


def _assign(data: np.ndarray, key: Any, value: Any) -> None:
    before = data[key]
    value = np.broadcast_to(value, np.shape(before))
    if np.shares_memory(before, value) and before.ctypes.data != value.ctypes.data:
        raise ValueError("an array was copied onto a part of itself")
    data[key] = value
    if not np.array_equal(data[key], value.astype(data.dtype), equal_nan=True):
        raise ValueError("different values were written through a repeated index")


def _require_like_numpy(function: Any, args: tuple[Any, ...]) -> None:
    """Refuse the calls for which CuPy differs from NumPy, though their signatures agree."""
    if function is np.power and np.iscomplexobj(args[0]):
        raise TypeError("CuPy takes complex powers by logarithms, which lose a complex step")
    if function is np.ndarray.sort and not args[0].flags.c_contiguous:
        raise NotImplementedError("CuPy sorts only C-contiguous arrays in place")


@cache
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

    @off_the_clock
    def call(*args: Any, **kwargs: Any) -> Any:
        if keywords is not None and (unknown := kwargs.keys() - keywords):
            raise TypeError(f"CuPy's {function.__name__} takes no {sorted(unknown)}")
        if is_ufunc and any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("CuPy ufuncs take no Python sequences")
        is_in_place = function is np.ndarray.sort or function.__name__ in IN_PLACE
        target = args[0] if is_in_place else kwargs.get("out")
        if is_ufunc and len(args) > function.nin:
            target = args[function.nin]
        target = target[0] if isinstance(target, tuple) else target
        args = _unwrap(args, operands := [])
        kwargs = {name: _unwrap(value, operands) for name, value in kwargs.items()}
        _require_like_numpy(function, args)
        work = partial(function, *args, **kwargs)
        if target is None:
            return _operate(function.__name__, work, operands)
        _operate_in_place(function.__name__, work, target, operands)
        return None if is_in_place else target

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data: np.ndarray, gpu: int | None = None):
        self._data, self._gpu = data, current_gpu.get() if gpu is None else gpu
        self._allocation, self.device = Allocation.of(data), SimpleNamespace(id=self._gpu)
        # As in CuPy, reading these costs the host next to nothing.
        self.shape, self.dtype, self.flags = data.shape, data.dtype, data.flags
        self.ndim, self.size, self.nbytes = data.ndim, data.size, data.nbytes

    @off_the_clock
    def __del__(self) -> None:
        """Giving large buffers back to the system is slow, where CuPy's pool would keep them."""
        vars(self).clear()

    @off_the_clock
    def get(self, stream: Any = None, out: Any = None, blocking: bool = True) -> np.ndarray:
        """A copy into page-locked memory that does not block arrives when the host waits."""
        require_current(self)
        stream, values = stream or get_current_stream(), self._data.copy()
        if values.itemsize >= 4 and (values.reshape(-1).view(np.uint32) == POISON).any():
            raise RuntimeError("uninitialised device memory was copied to the host")
        if not self._data.flags.c_contiguous:
            ledger.launch()
        out = np.empty_like(values) if out is None else self._require_twin(out)
        is_queued = not blocking and streams.is_page_locked(out)
        ledger.copy("down", values.nbytes, is_queued and self._allocation)
        stream.enqueue_copy("down", self._allocation, partial(np.copyto, out, values))
        if not is_queued:
            streams.finish(stream)
            if values.size:
                ledger.wait()
        return out

    @off_the_clock
    def set(self, arr: np.ndarray, stream: Any = None) -> None:
        """Page-locked memory must keep its values until the host has waited for the copy."""
        require_current(self)
        if not self._data.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        sent = self._require_twin(arr).tobytes() if streams.is_page_locked(arr) else None

        def require_unchanged() -> None:
            if sent is not None and arr.tobytes() != sent:
                raise StreamError("page-locked memory was changed before its upload had finished")

        (stream or get_current_stream()).enqueue_copy("up", self._allocation, require_unchanged)
        ledger.copy("up", arr.nbytes, sent is not None and self._allocation)
        self._data[...] = self._require_twin(arr)

    def _require_twin(self, host: Any) -> np.ndarray:
        if not isinstance(host, np.ndarray) or (host.dtype, host.shape) != (self.dtype, self.shape):
            raise TypeError("a copy needs a NumPy array of the same type and shape")
        if not host.flags.c_contiguous:
            raise RuntimeError("a copy needs a contiguous array on the host")
        return host

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._gpu

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("implicit conversion to a NumPy array is not allowed; use .get()")

    @off_the_clock
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or not hasattr(cupy, ufunc.__name__):
            return NotImplemented
        return on_device(ufunc, getattr(cupy, ufunc.__name__))(*args, **kwargs)

    @off_the_clock
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data" or not hasattr(cupy.ndarray, name):
            raise AttributeError(f"device arrays have no {name!r}")
        value = getattr(self._data, name)
        if callable(value):
            method = on_device(getattr(np.ndarray, name), getattr(cupy.ndarray, name))
            return partial(method, self)
        return _wrap(value, [self])

    @off_the_clock
    def __getitem__(self, key: Any) -> Any:
        """Like CuPy, return a single element as a 0-d view rather than a copy."""
        key = _unwrap(key if isinstance(key, tuple) else (key,), operands := [self])
        key = key if any(part is ... for part in key) else (*key, ...)
        has_mask = any(operand._data.dtype == bool for operand in operands[1:])
        return _operate("nonzero" if has_mask else "take", lambda: self._data[key], operands)

    @off_the_clock
    def __setitem__(self, key: Any, value: Any) -> None:
        """Threads write in any order, and CuPy does not drop a value's leading axes of 1."""
        if isinstance(value, list | tuple):
            raise TypeError("CuPy fills an array from no Python sequence")
        key, value = _unwrap((key, value), operands := [self])
        _operate_in_place("assign", partial(_assign, self._data, key, value), self, operands)

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())
