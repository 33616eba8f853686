"""Chooses where a call runs."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._backend import gpu, host, settings, transfers
from gpustat._backend.arrays import gpu_of, to_host
from gpustat._backend.prediction import Effort
from gpustat._errors import DeviceError, InputError, warn

USABLE_SHARE = 0.8  # Of free memory; the rest is for fragmentation, code and stacks.


@dataclass(frozen=True)
class Device:
    """The CPU or one GPU, for the length of one call. GPUs are known by their index."""

    index: int | None = None
    home: int | None = None  # The GPU that holds the caller's arrays, and so gets the results.
    asked: str = field(default="auto", compare=False)  # What a cluster's workers are to use.

    @property
    def is_gpu(self) -> bool:
        return self.index is not None

    @property
    def name(self) -> str:
        return f"cuda:{self.index}" if self.is_gpu else "cpu"

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""
        return gpu.cupy() if self.is_gpu else np

    def put(self, array: Any, dtype: Any = None) -> Any:
        """`array` in this device's memory and in C order, copied only if need be."""
        if not self.is_gpu:
            return np.asarray(to_host(array), dtype, "C")
        if gpu_of(array) != self.index:
            return transfers.upload(to_host(array), dtype)
        return self.xp.asarray(array, dtype=dtype, order="C")

    def put_all(self, arrays: Sequence[Any]) -> list[Any]:
        """`put` several arrays. The small ones travel in one copy."""
        return self.start_put(arrays, [None] * len(arrays))()

    def start_put(self, arrays: Sequence[Any], dtypes: Sequence[Any]) -> Callable[[], list[Any]]:
        """`put_all` in two steps, as `transfers.Upload` has them. It returns the second."""
        placed = {
            position: self.put(array, dtypes[position])
            for position, array in enumerate(arrays)
            if not self.is_gpu or gpu_of(array) == self.index
        }
        if not (remote := [position for position in range(len(arrays)) if position not in placed]):
            return lambda: list(placed.values())
        upload = transfers.Upload([to_host(arrays[k]) for k in remote], [dtypes[k] for k in remote])

        def finish() -> list[Any]:
            placed.update(zip(remote, upload.finish(), strict=True))
            return [placed[position] for position in range(len(arrays))]

        return finish

    def deliver(self, array: Any) -> Any:
        """A result as the kind of array that the caller passed."""
        if self.home is None:
            return to_host(array)[()]
        with gpu.cupy().cuda.Device(self.home):
            return Device(self.home).put(array)

    def budget(self) -> int:
        """The bytes that one call may allocate here."""
        default = host.UNLIMITED if self.is_gpu else host.memory()
        return min(settings.current().memory or default, self._available())

    def _available(self) -> int:
        """The limit that no setting can raise."""
        if not self.is_gpu:
            return int(USABLE_SHARE * host.address_space())
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if limit := pool.get_limit():
            free = min(free, limit - pool.used_bytes())
        return int(USABLE_SHARE * free)

    def require(self, size: float, what: str, hint: str) -> None:
        """Refuse a job before it allocates more than the budget."""
        if size <= (budget := self.budget()):
            return
        if size <= self._available():
            remedy = "allow more with gpustat.config(memory=...)"
        elif self.is_gpu:
            remedy = "pass device='cpu', since the GPU has no more free memory"
        else:
            remedy = "raise the limit that ulimit sets on this process's memory"
        raise InputError(
            f"{what} would take {size / 1e6:,.1f} MB, but the memory budget on {self.name} is "
            f"{budget / 1e6:,.1f} MB, so {100 * budget / size:.2g}% of it would fit; "
            f"{hint}, or {remedy}"
        )

    def empty_result(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
        """An array for chunks to `fill`. It is on the GPU only if the results stay there."""
        return (self.xp if self.home == self.index else np).empty(shape, dtype)


CPU = Device()


@contextmanager
def use(requested: str | None, *inputs: Any, effort: Effort | None = None) -> Iterator[Device]:
    """Enter the device for a public call. A device that is requested holds for the calls within.

    "auto" is the GPU that holds one of `inputs`. Otherwise it is the device that is predicted to
    finish the job's `effort` sooner, which then holds too; or, without an effort, a GPU.
    """
    current = settings.current()
    name = settings.default_device() if requested is None else settings.parse_device(requested)
    home = next((index for index in map(gpu_of, inputs) if index is not None), None)
    asked, automatic = name if requested or current.device else "auto", current.automatic
    if name == "auto" and home is None and effort is not None and automatic is None:
        threads = settings.thread_count()
        automatic = "cpu" if effort.on_cpu(threads) <= effort.on_gpu(threads) else "auto"
    # A job that stays on the CPU does not pay the second that it takes to start a GPU.
    index = _choose((automatic or name) if name == "auto" and home is None else name, home or 0)
    device = Device(index, home, asked)
    within = replace(current, device=name if requested else current.device, automatic=automatic)
    with settings.applied(within), _on_gpu(device) if device.is_gpu else nullcontext():
        yield device


@contextmanager
def _on_gpu(device: Device) -> Iterator[None]:
    """The work ends with the call, so that the next may use its memory on any stream."""
    try:
        with device.xp.cuda.Device(device.index):
            yield
            device.xp.cuda.get_current_stream().synchronize()
    except device.xp.cuda.memory.OutOfMemoryError as error:
        hint = "lower gpustat.config(memory=...) or pass device='cpu'"
        raise DeviceError(f"{device.name} ran out of memory ({error}); {hint}") from error


def _choose(name: str, preferred: int) -> int | None:
    if name == "cpu":
        return None
    index = int(name.partition(":")[2] or preferred)
    if not (problem := gpu.probe(index).problem):
        return index
    if name != "auto":
        raise DeviceError(f"device {name!r} is not usable: {problem}")
    if problem != gpu.NOT_INSTALLED:
        _warn_once(f"running on the CPU: CuPy is installed, but cannot use a GPU ({problem})")
    return None


@cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)


@dataclass(frozen=True)
class DeviceInfo:
    """A device's `name` for `device=`, and its model or the reason that it cannot be used."""

    name: str
    usable: bool
    description: str

    def __repr__(self) -> str:
        return f"{self.name}: {'' if self.usable else 'not usable: '}{self.description}"


def devices() -> list[DeviceInfo]:
    """List the CPU and every GPU.

    Returns
    -------
    list
        An entry for each device. It has the `name` to pass as `device=`, whether the device is
        `usable`, and a `description`, which is its model or the reason that it cannot be used.

    Examples
    --------
    >>> import gpustat
    >>> cpu = gpustat.devices()[0]
    >>> cpu.name, cpu.usable
    ('cpu', True)
    """
    listed = [DeviceInfo("cpu", True, f"{_cpu_model()}, {settings.thread_count()} thread(s)")]
    for index in range(max(gpu.count(), 1)):
        probe = gpu.probe(index)
        listed.append(DeviceInfo(f"cuda:{index}", not probe.problem, probe.problem or probe.name))
    return listed


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()
