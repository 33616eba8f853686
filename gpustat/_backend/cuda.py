"""The one path that compiles and launches CUDA kernels.

CuPy checks nothing at a launch, and passes a Python int as 64 bits whatever the kernel takes. So
every argument is held to the signature in the kernel's source.
"""

import math
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import le
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend import gpu, graphs
from gpustat._errors import DeviceError

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "_kernels" if (_PACKAGE / "_kernels").is_dir() else _PACKAGE.parent / "kernels"

WARP = 32
MAX_THREADS, MAX_BLOCK, MAX_GRID = 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024
_OUT_OF_MEMORY = 2  # The driver's status.
_C_TYPES = {
    "bool": np.bool_,
    "i8": np.int8,
    "u8": np.uint8,
    "int": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
_PYTHON_TYPES: dict[str, Any] = {
    "b": (bool, np.bool_),
    "f": numbers.Real,
    "i": numbers.Integral,
    "u": numbers.Integral,
    "V": tuple,
}

Shape: TypeAlias = int | tuple[int, ...]


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    is_pointer: bool


@dataclass(frozen=True)
class Kernel:
    """A `__global__` function, its template arguments, and macros to define ahead of its file."""

    file: str
    name: str
    template: tuple[int | bool | str, ...] = ()
    macros: tuple[tuple[str, int | str], ...] = ()

    @property
    def expression(self) -> str:
        arguments = ", ".join(str(argument).lower() for argument in self.template)
        return f"{self.name}<{arguments}>" if arguments else self.name

    @property
    def code(self) -> str:
        """Headers are pasted in, because CuPy's cache would not notice a change to one."""
        macros = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        return macros + _with_headers(self.file, set())

    def launch(self, blocks: Shape, threads: Shape, *args: Any, shared_bytes: int = 0) -> None:
        """Run on the current GPU and stream. No blocks is no work, where CuPy would run one.

        Args:
            blocks, threads: The grid and the block, each a number or up to three.
            args: A pointer takes an array or None, and `Longs<N>` takes N integers.
            shared_bytes: The dynamic shared memory of each block.
        """
        xp = gpu.cupy()
        loaded = _load(self, xp, xp.cuda.runtime.getDevice())
        grid, block = _geometry(self.name, blocks, threads)
        values = loaded.convert(args)
        if 0 not in grid:
            graphs.keep_alive(values)
            loaded.start(grid, block, values, shared_bytes)


class _Loaded:
    """A kernel on one GPU. Each combination of arguments' types is checked when it first comes."""

    def __init__(self, kernel: Kernel, xp: Any, index: int) -> None:
        self._kernel, self._xp, self._index = kernel, xp, index
        self._parameters = _parameters(kernel)
        self._scalars = [
            (position, _converter(parameter))
            for position, parameter in enumerate(self._parameters)
            if not parameter.is_pointer
        ]
        self._accepted: set[tuple[Any, ...]] = set()
        self._function: Any = None
        self._shared_limit = DEFAULT_SHARED_BYTES

    def convert(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        array = self._xp.ndarray
        signature = tuple(
            [
                (a.dtype, a.flags.c_contiguous, a.device.id) if type(a) is array else type(a)
                for a in args
            ]
        )
        if signature not in self._accepted:
            self._check(args)
            self._accepted.add(signature)
        values = list(args)
        for position, convert in self._scalars:
            values[position] = convert(values[position])
        return tuple(values)

    def _check(self, args: tuple[Any, ...]) -> None:
        name, parameters = self._kernel.name, self._parameters
        if len(args) != len(parameters):
            raise TypeError(f"{name} takes {len(parameters)} arguments, not {len(args)}")
        for (parameter, dtype, is_pointer), value in zip(parameters, args, strict=True):
            where, given = f"{name}: {parameter} must be", type(value).__name__
            if not is_pointer:
                if not isinstance(value, _PYTHON_TYPES[dtype.kind]):
                    raise TypeError(f"{where} a {dtype} scalar, not {given}")
            elif value is not None:
                if type(value) is not self._xp.ndarray or value.device.id != self._index:
                    raise TypeError(f"{where} an array on cuda:{self._index}, not {given}")
                if value.dtype != dtype or not value.flags.c_contiguous:
                    raise TypeError(f"{where} a C-contiguous array of {dtype}")

    def start(self, grid: Any, block: Any, values: tuple[Any, ...], shared_bytes: int) -> None:
        """The driver needs memory for code and stacks, and cannot take CuPy's idle blocks."""
        for _ in range(2):
            try:
                self._function = self._function or _compile(self._kernel, self._xp)
                if shared_bytes > self._shared_limit:  # More than the default must be asked for.
                    self._function.max_dynamic_shared_size_bytes = shared_bytes
                    self._shared_limit = shared_bytes
                return self._function(grid, block, values, shared_mem=shared_bytes)
            except self._xp.cuda.driver.CUDADriverError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                self._xp.get_default_memory_pool().free_all_blocks()
        raise DeviceError(
            f"cuda:{self._index} ran out of memory to start {self._kernel.name}; "
            "lower gpustat.config(memory=...) or pass device='cpu'"
        )


_load = cache(_Loaded)


def _converter(parameter: Parameter) -> Callable[[Any], Any]:
    dtype = parameter.dtype
    if dtype.kind == "V":  # CuPy passes a host array of one struct by value.
        return lambda integers: np.array(integers, np.int64).view(dtype).reshape(())
    if dtype.kind in "iu":  # From a Python int, NumPy refuses what is out of range.
        return lambda value: dtype.type(int(value))
    return dtype.type


@lru_cache(1024)
def _geometry(name: str, blocks: Shape, threads: Shape) -> tuple[tuple[int, ...], ...]:
    grid, block = (tuple(np.atleast_1d(shape).tolist()) for shape in (blocks, threads))
    is_inside = all(map(le, grid, MAX_GRID)) and all(map(le, block, MAX_BLOCK))
    has_threads = min(block) > 0 and math.prod(block) <= MAX_THREADS
    if not (is_inside and has_threads and min(grid) >= 0 and max(len(grid), len(block)) <= 3):
        raise ValueError(f"{name}: cannot launch {blocks} blocks of {threads} threads")
    return grid, block


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def _with_headers(file: str, seen: set[str]) -> str:
    if file in seen:
        return ""
    seen.add(file)
    text = (FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"\n', lambda match: _with_headers(match[1], seen), text)


@cache
def _parameters(kernel: Kernel) -> list[Parameter]:
    declaration = re.search(
        r"(?:template <([^>]*)>\s*)?__global__ void (?:__launch_bounds__\([^)]*\)\s*)?"
        rf"{kernel.name}\(([^)]*)\)",
        kernel.code,
    )
    if not declaration:
        raise LookupError(f"{kernel.file} declares no kernel {kernel.name}")
    template_names = re.findall(r"(\w+)\s*(?:,|$)", declaration[1] or "")
    bound = dict(zip(template_names, map(str, kernel.template), strict=True))
    parameters = []
    for text in declaration[2].split(","):
        c_type, *length, name = re.findall(r"\b(?!const\b|__restrict__)\w+", text)
        dtype = f"V{8 * int(length[0])}" if length else _C_TYPES[bound.get(c_type, c_type)]
        parameters.append(Parameter(name, np.dtype(dtype), "*" in text))
    return parameters


def _compile(kernel: Kernel, xp: Any) -> Any:
    module = xp.RawModule(
        code=kernel.code, options=("-std=c++17",), name_expressions=[kernel.expression]
    )
    return module.get_function(kernel.expression)
