"""A digest of all that a CPU kernel's machine code depends on, and of little else."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_BACKEND = Path(__file__).parents[1]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def source_digest(function: FunctionType) -> str:
    """It covers the function's file, the helpers and constants that it reaches, and the compiler.

    Numba itself discards a cached kernel when anything in its own file changes.
    """
    own_file = _file_digest(Path(function.__code__.co_filename))
    return digest(_compiler_digest(), own_file, *_describe(function, set()))


def _describe(value: Any, visited: set[Any]) -> Iterator[object]:
    value = getattr(value, "py_func", value)  # A jitted helper stands for its Python function.
    module = getattr(value, "__module__", None) or ""
    if isinstance(value, FunctionType) and not module.startswith(("numpy", "numba")):
        if value not in visited:
            visited.add(value)
            yield from _describe(value.__defaults__, visited)
            yield from _describe_code(value.__code__, value.__globals__, visited)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield getattr(value, "_fields", len(value))
        for entry in value:
            yield from _describe(entry, visited)
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, int | float | complex | str | bytes | np.generic | None):
        yield repr(value)
    elif module.startswith("gpustat."):  # A class or an intrinsic.
        yield getattr(value, "__name__", ""), _file_digest(Path(str(sys.modules[module].__file__)))
    else:
        yield module, getattr(value, "__name__", type(value).__name__)


def _describe_code(code: CodeType, scope: dict[str, Any], visited: set[Any]) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, scope, visited)
        else:
            yield from _describe(constant, visited)
    for value in (scope[name] for name in code.co_names if name in scope):
        yield from _describe(value, visited)
        if isinstance(value, ModuleType) and not value.__name__.startswith(("numpy", "numba")):
            for name in filter(vars(value).__contains__, code.co_names):  # As in `algebra.square`.
                yield from _describe(vars(value)[name], visited)


@cache
def _compiler_digest() -> str:
    names = (
        "jit/__init__.py",
        "jit/pipeline.py",
        "jit/lowering.py",
        "trace/operations.py",
        "elementary.py",
    )
    files = *(_BACKEND / name for name in names), *sorted(_BACKEND.glob("simd/*.py"))
    return digest(*map(_file_digest, files))


@cache
def _file_digest(path: Path) -> str:
    return digest(path.read_bytes()) if path.is_file() else ""
