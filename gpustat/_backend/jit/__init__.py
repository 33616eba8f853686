"""The one policy for compiling CPU kernels, with a disk cache that cannot go stale.

Numba's cache notices changes to a kernel's own file only, and processes that add different
signatures to one entry at once can swap them. So every specialisation gets an entry of its own,
named by all that it depends on.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from gpustat._backend.jit import waiting
from gpustat._backend.jit.digests import digest, source_digest
from gpustat._backend.jit.pipeline import HelperCompiler, KernelCompiler
from gpustat._backend.simd import target

_LAYOUT_FLAGS = 0x101  # NumPy's C_CONTIGUOUS and ALIGNED.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

ENTRY_POINTS: dict[Any, Callable[..., Any]] = {}  # By function and kinds of arguments.
_dispatchers: list[Any] = []  # They own the machine code.


def inline(function: Callable[..., Any]) -> Any:
    """A helper that kernels call and Python never does. It must be global, not a closure."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
    return numba.njit(**options, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """An entry point that releases the GIL. Values in its closure are compile-time constants."""

    def call(*args: Any) -> Any:
        kinds = _kind(args)
        if (entry_point := ENTRY_POINTS.get((function, kinds))) is None:
            # The bare entry point skips Numba's dispatch, which is slow for tuples.
            signature = tuple(map(type_of, args))
            _dispatchers.append(dispatcher := _specialise(function, kinds))
            with waiting.explained(_family(function), _is_cached(dispatcher)):
                entry_point = _loaded(dispatcher, signature) or dispatcher.compile(signature)
            ENTRY_POINTS[function, kinds] = entry_point
        return entry_point(*args)

    return call


def type_of(value: Any) -> Any:
    """Numba's type, except that read-only arrays, such as pandas gives, need no second kernel."""
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(tuple(map(type_of, value)), type(value))
    kind = numba.typeof(value)
    return kind.copy(readonly=False) if isinstance(value, np.ndarray) else kind


def _kind(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """As much of a tuple as decides its Numba type."""
    kinds: list[Any] = [type(values), getattr(values, "_fields", ())]
    for value in values:
        if isinstance(value, np.ndarray):
            flags = value.flags
            kinds.append((value.dtype, value.ndim, flags.num & _LAYOUT_FLAGS, flags.fnc))
        else:
            kinds.append(_kind(value) if isinstance(value, tuple) else type(value))
    return tuple(kinds)


def _specialise(function: Any, kinds: Any) -> Any:
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    machine = target.ISA, target.BYTES, numba.config.BOUNDSCHECK
    name = f"{function.__name__}_{digest(function.__qualname__)[:4]}"
    sources, variant = source_digest(function), digest(constants, kinds, machine)
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__ = f"{name}_{sources}_{variant}"
    options = {"nogil": True, "pipeline_class": KernelCompiler, **_OPTIONS}
    try:
        dispatcher = numba.njit(cache=True, **options)(twin)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**options)(twin)
    _prune(
        Path(dispatcher.stats.cache_path),
        f"{Path(function.__code__.co_filename).stem}.{name}",
        sources,
    )
    return dispatcher


def _loaded(dispatcher: Any, signature: tuple[Any, ...]) -> Any:
    """A cached entry point, or None.

    Numba's own way first imports all that it could compile, which is half a short command's time.
    """
    with global_compiler_lock, suppress(OSError):
        rtsys.initialize(dispatcher.targetctx)
        if _is_cached(dispatcher) and (
            compiled := dispatcher._cache._load_overload(signature, dispatcher.targetctx)
        ):
            dispatcher.add_overload(compiled)
            return compiled.entry_point
    return None


def _family(function: Any) -> str:
    return function.__module__.removeprefix("gpustat.").partition(".")[0]


def _is_cached(dispatcher: Any) -> bool:
    folder = dispatcher.stats.cache_path
    return bool(folder) and any(Path(folder).glob(f"*{dispatcher.py_func.__qualname__}-*.nbi"))


def _prune(cache_folder: Path, name: str, sources: str) -> None:
    """Delete the entries that older sources of this kernel left."""
    for path in cache_folder.glob(f"{name}_*.nb[ci]"):
        if sources not in path.name:
            with suppress(OSError):  # Another process may be pruning too.
                path.unlink()
