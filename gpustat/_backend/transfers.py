"""Copies between the host and a GPU.

A GPU copies at full speed only from page-locked memory, which is too slow to allocate for each
call. So a large array passes through a few page-locked slabs that are reused. Threads fill and
empty them, converting the type and layout, while the caller alone speaks to the GPU: each of
CuPy's calls lets go of the GIL, and threads that made them would spend their time waiting for it.
"""

import math
import mmap
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import gpu, settings, threads

SLAB_BYTES, MAX_THREADS, SLABS_IN_FLIGHT = 2**23, 10, 2  # At most 96 MiB are page-locked.
SMALL_BYTES = 2**18  # An array of this size gains nothing from a slab.
THREAD_BYTES = 2**21  # Less than this is copied sooner than a thread wakes.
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
            send_staged(self._large, self._ready)
        return self._targets


def upload(array: NDArray[Any], dtype: Any = None) -> Any:
    """A copy on the current GPU, in C order."""
    return Upload([array], [dtype]).finish()[0]


def download(pairs: Iterable[Pair], ready: Any = None) -> None:
    """Fill the host arrays once the event `ready` has passed: by default, all queued work."""
    pairs = [pair for pair in pairs if pair.host.size]
    if len(pairs) == 1 and ready is None and _is_small(pairs[0].host) and _are_alike(*pairs[0]):
        pairs[0].device.get(out=pairs[0].host)
    elif pairs:
        receive_staged(pairs, ready or mark())


def mark(stream: Any = None) -> Any:
    """An event that passes when the work now queued on a stream, or the current one, is done."""
    cuda = gpu.cupy().cuda
    return (stream or cuda.get_current_stream()).record(cuda.Event(disable_timing=True))


def send_staged(pairs: list[Pair], ready: Any) -> None:
    """Upload once `ready` has passed. What is queued next on the current stream waits for it."""
    with _conveyor(gpu.cupy()).reserved(pairs) as (stream, loads, workers):
        stream.wait_event(ready)
        filling = deque[tuple[_Slab, list[Pair]]]()

        def send(slab: _Slab, buffers: list[Pair]) -> None:
            slab.wait()
            for buffer, device in buffers:
                device.set(buffer, stream)
            slab.travelling = mark(stream)

        for slab, load in loads:
            if len(filling) == workers:
                send(*filling.popleft())
            buffers = slab.buffers(load)
            slab.copy([buffer.host for buffer in buffers], [pair.host for pair in load], workers)
            filling.append((slab, buffers))
        while filling:
            send(*filling.popleft())
        gpu.cupy().cuda.get_current_stream().wait_event(mark(stream))


def receive_staged(pairs: list[Pair], ready: Any) -> None:
    _touch_while_waiting(pairs, ready)
    with _conveyor(gpu.cupy()).reserved(pairs) as (stream, loads, workers):
        stream.wait_event(ready)
        arriving = deque[tuple[_Slab, list[Any], list[Any]]]()

        def unload(slab: _Slab, targets: list[Any], buffers: list[Any]) -> None:
            slab.wait()
            slab.copy(targets, buffers, workers)

        for slab, load in loads:
            if len(arriving) == SLABS_IN_FLIGHT:
                unload(*arriving.popleft())
            buffers = slab.buffers(load)
            for buffer, device in buffers:
                device.get(stream, out=buffer, blocking=False)
            slab.travelling = mark(stream)
            arriving.append((slab, [pair.host for pair in load], [pair.host for pair in buffers]))
        while arriving:
            unload(*arriving.popleft())


class _Slab:
    """Page-locked memory, which is in use by the GPU or by a thread, or is free."""

    def __init__(self, xp: Any) -> None:
        self._memory = np.frombuffer(xp.cuda.alloc_pinned_memory(SLAB_BYTES), np.uint8)
        self.travelling: Any = None  # The event that passes when the GPU has done with it.
        self.copying: Future[None] | None = None

    def wait(self) -> None:
        copying, self.copying = self.copying, None
        if copying is not None:
            copying.result()
        if self.travelling is not None:
            self.travelling.synchronize()
            self.travelling = None

    def buffers(self, load: list[Pair]) -> list[Pair]:
        """The load with parts of this slab in place of its host arrays, once the slab is free."""
        self.wait()
        views = _carve(self._memory, [(host.shape, device.dtype) for host, device in load])
        return [Pair(view, pair.device) for view, pair in zip(views, load, strict=True)]

    def copy(self, targets: list[Any], sources: list[Any], workers: int) -> None:
        def copy_all() -> None:
            for target, source in zip(targets, sources, strict=True):
                np.copyto(target, source, casting="unsafe")

        if workers > 1:
            self.copying = threads.pool().submit(copy_all)
        else:
            copy_all()


class _Conveyor:
    """The process's slabs, and a stream for copies on each GPU. One caller has it at a time."""

    def __init__(self, xp: Any) -> None:
        self._xp, self._lock = xp, threading.Lock()
        self._slabs: list[_Slab] = []
        self._streams: dict[int, Any] = {}

    @contextmanager
    def reserved(self, pairs: list[Pair]) -> Iterator[tuple[Any, Iterator[Any], int]]:
        """The stream, each load with its slab, and the number of threads that are worth waking."""
        cuda, total = self._xp.cuda, sum(pair.device.nbytes for pair in pairs)
        workers = max(min(settings.thread_count(), MAX_THREADS, total // THREAD_BYTES), 1)
        loads = list(_loads(pairs, min(_padded(total // workers + SMALL_BYTES), SLAB_BYTES)))
        with self._lock:
            if (index := cuda.runtime.getDevice()) not in self._streams:
                self._streams[index] = cuda.Stream(non_blocking=True)
            count = min(len(loads), workers + SLABS_IN_FLIGHT)
            self._slabs += [_Slab(self._xp) for _ in range(count - len(self._slabs))]
            slabs = self._slabs[:count]
            try:
                yield self._streams[index], zip(cycle(slabs), loads, strict=False), workers
            finally:
                for slab in slabs:
                    if slab.copying:
                        slab.wait()


_conveyor = cache(_Conveyor)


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

    flat = [pair.host.reshape(-1) for pair in pairs if pair.host.flags.c_contiguous]
    parts = [
        part
        for a in flat
        if a.nbytes > SLAB_BYTES
        for part in np.array_split(a, a.nbytes // SLAB_BYTES)
    ]
    if parts and not ready.done:
        threads.share(touch, parts, min(settings.thread_count(), MAX_THREADS))


def _is_small(array: NDArray[Any]) -> bool:
    return array.nbytes <= SMALL_BYTES


def _are_alike(host: NDArray[Any], device: Any) -> bool:
    return host.flags.c_contiguous and host.dtype == device.dtype


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
