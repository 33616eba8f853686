"""`cupy.RawModule` for the CPU: g++ builds the source and `runtime.cpp` runs it."""

from __future__ import annotations

import ctypes as ct
import hashlib
import math
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from pathlib import Path

import numpy as np

from . import ledger
from .array import DeviceArray, require_current
from .ledger import off_the_clock
from .streams import get_current_stream

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("CUSIM_CACHE", Path.home() / ".cache" / "cusim"))
DEFAULT_SHARED_BYTES = 48 * 1024
MAX_SHARED_BYTES = 227 * 1024
CXX = shlex.split("g++ -std=c++17 -g1 -fPIC -fno-plt -fcf-protection=none -fno-strict-aliasing")
KERNEL_FLAGS = shlex.split("""
    -fno-extern-tls-init -fno-gnu-unique -ffp-contract=off -Werror=return-type
    -Werror=uninitialized -ftrivial-auto-var-init=pattern
""")
CHECKING_FLAGS = shlex.split("""
    -O1 --param=tsan-instrument-func-entry-exit=0 -fsanitize=thread,bounds-strict
    -fsanitize=alignment,signed-integer-overflow,integer-divide-by-zero,shift-exponent
""")

Order = IntEnum("Order", "FORWARD REVERSE SHUFFLED", start=0)
Space = IntEnum("Space", "READ_ONLY GLOBAL STATIC_SHARED DYNAMIC_SHARED", start=0)


@dataclass
class Settings:
    """Read at each use."""

    order: Order = Order.SHUFFLED
    seed: int = 1
    gpus: int = 1
    memory: int = 2**30
    checks: bool = True  # Without them, the kernels that are built next run many times faster.
    shared_limit: int = 64 * 1024  # That of sm_75, the smallest supported.


settings = Settings()


class KernelError(RuntimeError):
    """A build or launch that would fail, or be undefined, on a GPU."""


class _Region(ct.Structure):
    _fields_ = [
        ("name", ct.c_char_p),
        ("start", ct.c_void_p),
        ("bytes", ct.c_size_t),
        ("item_shift", ct.c_int),
        ("space", ct.c_int),
    ]


class _Launch(ct.Structure):
    _fields_ = [
        ("entry", ct.c_void_p),
        ("args", ct.POINTER(ct.c_void_p)),
        ("regions", ct.POINTER(_Region)),
        ("region_count", ct.c_int),
        ("grid", ct.c_uint * 3),
        ("block", ct.c_uint * 3),
        ("order", ct.c_int),
        ("seed", ct.c_uint),
        ("static_shared_budget", ct.c_long),
        ("error_pc", ct.c_void_p),
        ("error", ct.c_char * 256),
    ]


def _run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise KernelError(done.stderr)
    return done.stdout


def _cached(key: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes for this key. Processes may ask for it at once."""
    target = CACHE / (hashlib.sha256(repr((CXX, key)).encode()).hexdigest()[:20] + suffix)
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            make(draft := Path(folder, "draft"))
            draft.replace(target)
    return target


@cache
def _dialect(flags: tuple[str, ...]) -> Path:
    """All headers as one, precompiled, which halves the time to build a small kernel."""
    parts = HERE / "shim.h", *sorted(HERE.glob("instructions/*.h"))
    text = "".join(f'#line 1 "{part.name}"\n{part.read_text()}' for part in parts)
    header = _cached((text, flags), ".h", lambda path: path.write_text(text))
    _cached((text, flags), ".h.gch", lambda path: _run(*CXX, *flags, header, "-o", path))
    return header


def _build(source: str, flags: Sequence[str], defines: Sequence[str], *libraries: str) -> Path:
    options = *flags, *defines, "-include", _dialect(tuple(flags))

    def make(path: Path) -> None:
        _run(*CXX, *options, "-xc++", "-c", "-", "-o", f"{path}.o", stdin=source)
        _run("g++", "-shared", "-Wl,-Bsymbolic,-z,defs", f"{path}.o", *libraries, "-o", path)

    return _cached((source, options, libraries), ".so", make)


@cache
def _runtime() -> ct.PyDLL:
    """Loaded as a PyDLL so that the GIL serialises launches."""
    return ct.PyDLL(str(_build((HERE / "runtime.cpp").read_text(), ["-O2"], [])))


def _translation_unit(code: str, names: Sequence[str]) -> str:
    dynamic = set(re.findall(r"extern\s+__shared__[^;]*?(\w+)\s*\[\s*\]", code))
    lines = [
        f'#line 1 "kernel.cu"\n{code}',
        f"alignas(16) thread_local char sim_dynamic[{MAX_SHARED_BYTES}];",
        'extern "C" void* sim_dynamic_address() { return sim_dynamic; }',
        'extern "C" void sim_origin() {}',
        *(f'asm(".globl {name}; .set {name}, sim_dynamic");' for name in sorted(dynamic)),
    ]
    for i, name in enumerate(names):
        lines.append(f'extern "C" void sim_entry{i}(void** a) {{ sim::invoke(&{name}, a); }}')
        lines.append(f'extern "C" void sim_describe{i}(char* s) {{ sim::describe(&{name}, s); }}')
    return "\n".join(lines)


def _dimensions(what: str, sizes: tuple[int, ...], limits: tuple[int, int, int]) -> tuple[int, ...]:
    if not isinstance(sizes, tuple):
        raise TypeError(f"{what} must be a tuple")
    padded = (*sizes, 1, 1)[:3]
    if not all(1 <= size <= limit for size, limit in zip(padded, limits, strict=True)):
        raise KernelError(f"{what} {sizes} is outside (1, 1, 1)..{limits}")
    return padded


class RawModule:
    @off_the_clock
    def __init__(
        self, *, code: str, name_expressions: Sequence[str], options: tuple[str, ...] = ()
    ):
        defines = [option for option in options if option.startswith(("-D", "-I"))]
        flags = [*KERNEL_FLAGS, *(CHECKING_FLAGS if settings.checks else ["-O2"])]
        self._names = list(name_expressions)
        self._path = _build(_translation_unit(code, self._names), flags, defines, _runtime()._name)
        self._library = ct.PyDLL(str(self._path))
        self._library.sim_dynamic_address.restype = ct.c_void_p
        rows = (row.split() for row in _run("readelf", "-sWC", self._path).splitlines())
        self._symbols = {
            " ".join(row[7:]): (int(row[1], 16), int(row[2], 0), row[3])
            for row in rows
            if len(row) > 7 and row[3] in ("TLS", "FUNC")
        }

    def get_function(self, name: str) -> RawKernel:
        index = self._names.index(name)
        signature = ct.create_string_buffer(4096)
        self._library[f"sim_describe{index}"](signature)
        return RawKernel(self, self._address(f"sim_entry{index}"), signature.value.decode().split())

    def _address(self, function: str) -> int:
        return ct.cast(self._library[function], ct.c_void_p).value or 0

    def _shared_regions(self, dynamic_bytes: int) -> list[_Region]:
        dynamic = self._library.sim_dynamic_address()
        dynamic_offset = self._symbols["sim_dynamic"][0]
        regions = [_Region(b"dynamic shared", dynamic, dynamic_bytes, 0, Space.DYNAMIC_SHARED)]
        for name, (offset, size, kind) in self._symbols.items():
            if kind == "TLS" and size and offset != dynamic_offset:
                label, start = name.rpartition("::")[2].encode(), dynamic + offset - dynamic_offset
                regions.append(_Region(label, start, size, 0, Space.STATIC_SHARED))
        return regions

    def _locate(self, pc: int) -> str:
        offset = pc - 1 - self._address("sim_origin") + self._symbols["sim_origin"][0]
        frames = _run("addr2line", "-sie", self._path, hex(offset))
        return next(iter(re.findall(r"kernel\.cu:\d+", frames)), "?")


@dataclass
class RawKernel:
    _module: RawModule
    _entry: int
    _parameters: list[str]
    max_dynamic_shared_size_bytes: int | None = None

    @off_the_clock
    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
    ) -> None:
        grid = _dimensions("grid", grid, (2**31 - 1, 65535, 65535))
        block = _dimensions("block", block, (1024, 1024, 64))
        if math.prod(block) > 1024:
            raise KernelError(f"block {block} has more than 1024 threads")
        opted_in = self.max_dynamic_shared_size_bytes
        limit = DEFAULT_SHARED_BYTES if opted_in is None else min(opted_in, settings.shared_limit)
        if shared_mem > limit:
            raise KernelError(f"{shared_mem} bytes of dynamic shared memory exceed {limit}")
        total_limit = DEFAULT_SHARED_BYTES if opted_in is None else settings.shared_limit
        if len(args) != len(self._parameters):
            raise TypeError(f"kernel takes {len(self._parameters)} arguments, got {len(args)}")

        regions = []
        values = [self._marshal(i, arg, regions) for i, arg in enumerate(args)]
        reads, writes = (
            [
                a._allocation
                for a, p in zip(args, self._parameters, strict=True)
                if p[0] == mode and a is not None
            ]
            for mode in "rw"
        )
        stream, budget = get_current_stream(), min(DEFAULT_SHARED_BYTES, total_limit - shared_mem)
        stream.enqueue(
            partial(self._run, grid, block, values, regions, shared_mem, budget), reads, writes
        )
        if not stream.is_capturing():
            ledger.launch()

    def _run(self, grid, block, values, regions, shared_mem, static_shared_budget) -> None:
        regions = self._module._shared_regions(shared_mem) + regions
        regions.sort(key=lambda region: region.space == Space.READ_ONLY)
        launch = _Launch(
            self._entry,
            (ct.c_void_p * len(values))(*(value.ctypes.data for value in values)),
            (_Region * len(regions))(*regions),
            len(regions),
            grid,
            block,
            settings.order,
            settings.seed,
            static_shared_budget,
        )
        _runtime().sim_launch(ct.byref(launch))
        if launch.error:
            where = f"{self._module._locate(launch.error_pc)}: " if launch.error_pc else ""
            raise KernelError(where + launch.error.decode())

    def _marshal(self, i: int, arg: object, regions: list[_Region]) -> np.ndarray:
        """Return the bytes of argument `i`, adding the memory it points at to `regions`."""
        mode, dtype = self._parameters[i][0], np.dtype(self._parameters[i][1:])
        if mode == "v" and dtype.kind == "V":  # CuPy passes a host array of one struct by value.
            if not isinstance(arg, np.ndarray) or (arg.size, arg.itemsize) != (1, dtype.itemsize):
                raise TypeError(f"argument {i} must be one struct of {dtype.itemsize} bytes")
            return arg.copy()
        if mode == "v":
            if not isinstance(arg, np.generic | int | float) or np.asarray(arg).dtype != dtype:
                raise TypeError(f"argument {i} must be a {dtype} scalar, got {type(arg).__name__}")
            return np.array(arg)
        if arg is None:
            return np.array(0, np.uintp)
        if not isinstance(arg, DeviceArray):
            raise TypeError(f"argument {i} must be a device array, got {type(arg).__name__}")
        require_current(arg)
        data = arg._data
        if dtype.kind != "V" and data.dtype != dtype:
            raise TypeError(f"argument {i} must hold {dtype}, got {data.dtype}")
        if not data.flags.c_contiguous:
            raise TypeError(f"argument {i} is not C-contiguous")
        space = Space.READ_ONLY if mode == "r" else Space.GLOBAL
        shift = data.itemsize.bit_length() - 1
        regions.append(
            _Region(f"argument {i}".encode(), data.ctypes.data, data.nbytes, shift, space)
        )
        return np.array(data.ctypes.data, np.uintp)
