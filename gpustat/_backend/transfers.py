"""Copies between the host and a GPU.

A GPU copies at full speed only from page-locked memory, which is too slow to allocate for each
call. So threads move a large array through a few page-locked slabs that are reused. On the way
they convert its type and layout, and they share the first touch of a result's pages.
"""

import math
import mmap
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import gpu, settings, threads

SLAB_BYTES, SLABS = 2**22, 16
SMALL_BYTES = 2**20  # Less than this is copied sooner by the caller than by waking threads.
MAX_THREADS = 8
_ALIGNMENT = 256


class Pair(NamedTuple):
    """Arrays of one shape. The one on the GPU is contiguous; the host's has any layout and type."""

    host: NDArray[Any]
    device: Any


class Upload:
    """Host arrays on their way to the current GPU, in C order and with these types.

    The small ones leave at once, in one copy. The large ones get their memory now and travel in
    `finish`, where they overlap with any kernel that was launched in between.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]], dtypes: Sequence[Any]) -> None:
        xp = gpu.cupy()
        typed = [
            (a, np.dtype(dtype or a.dtype).newbyteorder("="))
            for a, dtype in zip(arrays, dtypes, strict=True)
        ]
        small = iter(_upload_together([entry for entry in typed if _is_small(entry[0])]))
        self._targets = [
            next(small) if _is_small(array) else xp.empty(array.shape, dtype)
            for array, dtype in typed
        ]
        self._large = [
            pair for pair in map(Pair, arrays, self._targets) if not _is_small(pair.host)
        ]
        # CuPy's pool may have handed out memory that this stream's earlier work is still using.
        self._ready = mark() if self._large else None

    def finish(self) -> list[Any]:
        """The arrays on the GPU, ready for what is queued next on the current stream."""
        if self._large:
            consumer = gpu.cupy().cuda.get_current_stream()
            staged(lambda slab, load: slab.send(load, self._ready, consumer), self._large)
        return self._targets


def upload(array: NDArray[Any], dtype: Any = None) -> Any:
    """A copy on the current GPU, in C order."""
    return Upload([array], [dtype]).finish()[0]


def download(pairs: Iterable[Pair], ready: Any = None) -> None:
    """Fill the host arrays once the event `ready` has passed: by default, all queued work."""
    pairs = [pair for pair in pairs if pair.host.size]
    if sum(pair.device.nbytes for pair in pairs) > SMALL_BYTES:
        ready = ready or mark()
        staged(lambda slab, load: slab.receive(load, ready), pairs, ready)
    elif len(pairs) == 1 and ready is None and _are_alike(*pairs[0]):
        pairs[0].device.get(out=pairs[0].host)
    elif pairs:
        with _borrowed_slab() as slab:
            for load in _loads(pairs, SLAB_BYTES):
                slab.receive(load, ready or mark())


def mark() -> Any:
    """An event that passes when the work now queued on the current stream has finished."""
    cuda = gpu.cupy().cuda
    return cuda.get_current_stream().record(cuda.Event(disable_timing=True))


def staged(
    move: Callable[["_Slab", list[Pair]], None], pairs: list[Pair], results_due: Any = None
) -> None:
    """Call `move` on threads, with a slab and as much of the arrays as it holds.

    Until the event `results_due` passes, the threads touch the host's pages.
    """
    if results_due is not None:
        _touch_while_waiting(pairs, results_due)
    xp, workers = gpu.cupy(), min(settings.thread_count(), MAX_THREADS)
    index, total = xp.cuda.runtime.getDevice(), sum(pair.device.nbytes for pair in pairs)

    def move_on_gpu(load: list[Pair]) -> None:
        with xp.cuda.Device(index), _borrowed_slab() as slab:
            move(slab, load)

    # Two loads for each thread let the second be copied on the host while the first travels.
    load_bytes = min(max(total // (2 * workers), SMALL_BYTES), SLAB_BYTES)
    threads.share(move_on_gpu, list(_loads(pairs, load_bytes)), workers)


class _Slab:
    """Page-locked memory, with a stream of its own on each GPU."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._memory: NDArray[np.uint8] | None = None
        self._channels: dict[int, tuple[Any, Any]] = {}  # A stream and an event, by GPU.
        self._last_upload: Any = None

    def send(self, load: list[Pair], ready: Any, consumer: Any) -> None:
        stream, self._last_upload = self._channel(ready)
        for (host, device), buffer in zip(load, self._buffers(load), strict=True):
            np.copyto(buffer, host, casting="unsafe")
            device.set(buffer, stream)
        consumer.wait_event(stream.record(self._last_upload))

    def receive(self, load: list[Pair], ready: Any) -> None:
        stream, _ = self._channel(ready)
        buffers = self._buffers(load)
        for pair, buffer in zip(load, buffers, strict=True):
            pair.device.get(stream, out=buffer, blocking=False)
        stream.synchronize()
        for pair, buffer in zip(load, buffers, strict=True):
            np.copyto(pair.host, buffer, casting="unsafe")

    def _channel(self, ready: Any) -> tuple[Any, Any]:
        """Waits until the slab is free, and makes its stream wait for `ready`."""
        cuda = self._xp.cuda
        if self._last_upload is not None:
            self._last_upload.synchronize()
            self._last_upload = None
        if (index := cuda.runtime.getDevice()) not in self._channels:
            self._channels[index] = cuda.Stream(non_blocking=True), cuda.Event(disable_timing=True)
        self._channels[index][0].wait_event(ready)
        return self._channels[index]

    def _buffers(self, load: list[Pair]) -> list[NDArray[Any]]:
        if self._memory is None:
            self._memory = np.frombuffer(self._xp.cuda.alloc_pinned_memory(SLAB_BYTES), np.uint8)
        return _carve(self._memory, [(pair.host.shape, pair.device.dtype) for pair in load])


@cache
def _idle_slabs(xp: Any) -> queue.SimpleQueue[_Slab]:
    """First in, first out, so that a slab's upload has the longest time to finish."""
    slabs = queue.SimpleQueue[_Slab]()
    for _ in range(SLABS):
        slabs.put(_Slab(xp))
    return slabs


@contextmanager
def _borrowed_slab() -> Iterator[_Slab]:
    idle = _idle_slabs(gpu.cupy())
    slab = idle.get()
    try:
        yield slab
    finally:
        idle.put(slab)


def _loads(pairs: Iterable[Pair], capacity: int) -> Iterator[list[Pair]]:
    """Slices of the arrays, in groups that fit the capacity."""
    load, size = list[Pair](), 0
    for pair in pairs:
        for piece in _slices(pair, capacity):
            if load and size + piece.device.nbytes > capacity:
                yield load
                load, size = [], 0
            load.append(piece)
            size += _padded(piece.device.nbytes)
    yield load


def _slices(pair: Pair, capacity: int) -> Iterator[Pair]:
    host, device = pair
    if device.nbytes <= capacity:
        yield pair
    elif host.flags.c_contiguous and host.ndim > 1:
        yield from _slices(Pair(host.reshape(-1), device.reshape(-1)), capacity)
    elif rows := capacity // (device.nbytes // len(host)):
        for start in range(0, len(host), rows):
            yield Pair(host[start : start + rows], device[start : start + rows])
    else:
        for row in range(len(host)):
            yield from _slices(Pair(host[row], device[row]), capacity)


def _upload_together(typed: list[tuple[NDArray[Any], np.dtype[Any]]]) -> list[Any]:
    xp = gpu.cupy()
    if len(typed) < 2:
        return [xp.asarray(array, dtype, order="C") for array, dtype in typed]
    layout = [(array.shape, dtype) for array, dtype in typed]
    packed = np.zeros(sum(_padded(array.size * dtype.itemsize) for array, dtype in typed), np.uint8)
    for buffer, (array, _) in zip(_carve(packed, layout), typed, strict=True):
        np.copyto(buffer, array, casting="unsafe")
    return _carve(xp.asarray(packed), layout)


def _carve(memory: Any, layout: list[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[Any]:
    """Aligned views of an array of bytes, with these shapes and types."""
    views, start = [], 0
    for shape, dtype in layout:
        size = math.prod(shape) * dtype.itemsize
        views.append(memory[start : start + size].view(dtype).reshape(shape))
        start += _padded(size)
    return views


def _touch_while_waiting(pairs: list[Pair], ready: Any) -> None:
    """The first touch of new pages takes longer than the copy, so it starts beside the kernels."""

    def touch(pages: NDArray[Any]) -> None:
        if not ready.done:
            pages[:: mmap.PAGESIZE // pages.itemsize] = 0

    if not ready.done:
        flat = [pair.host.reshape(-1) for pair in pairs if pair.host.flags.c_contiguous]
        parts = [part for a in flat for part in np.array_split(a, -(-a.nbytes // SLAB_BYTES))]
        threads.share(touch, parts, min(settings.thread_count(), MAX_THREADS))


def _is_small(array: NDArray[Any]) -> bool:
    return array.nbytes <= SMALL_BYTES


def _are_alike(host: NDArray[Any], device: Any) -> bool:
    return host.flags.c_contiguous and host.dtype == device.dtype


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
