"""The one function that runs a batch: on threads, on a GPU, or over a cluster.

A family says what its problems, inputs, outputs, cost and scratch are. This module cuts the batch
into chunks that fit in memory, moves their data, shows progress, and lets Ctrl-C through.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpustat._backend import chunks, settings, threads, transfers
from gpustat._backend.arrays import Array, Floats, gpu_of
from gpustat._backend.chunks import LONGEST_CHUNK, Chunk
from gpustat._backend.dask import pieces
from gpustat._backend.device import Device
from gpustat._backend.prediction import GPU_SPEEDUP, useful_threads
from gpustat._backend.progress import progress

SHORT_JOB = 100e6  # Nanoseconds. It ends so soon that Ctrl-C can wait for it.
# A GPU's chunk moves at most this many bytes, so that copies overlap kernels, unless it would then
# have too few problems to fill the card.
GPU_CHUNK_BYTES, GPU_CHUNK_PROBLEMS = 2**30, 2**14


class OnDevice(NamedTuple):
    """Marks an input or output whose rows `work` gets in the device's memory.

    An input arrives in C order, converted to `dtype` if one is given.
    """

    array: Array
    dtype: Any = None


def run(
    work: Callable[..., Any],
    count: int,
    device: Device,
    *,
    cost: float | Floats,
    label: str | None,
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    axis: int = 0,
    collect: Callable[[Any], object] = lambda _: None,
    scratch: float | Callable[[Device], float] = 0,
    grain: int = 1,
    max_size: int | None = None,
    schedule: Literal["threads", "in order", "whole"] = "threads",
    distribute: bool = False,
) -> None:
    """Call `work(chunk, *inputs, *outputs)` on chunks that cover problems 0 to `count`.

    Args:
        cost: Nanoseconds a problem on one CPU core: one figure for all, or one each.
        label: The name of the progress bar, or None for no bar.
        inputs: Anything that can be sliced by problem, or None. `work` gets its chunk's part.
        outputs: Likewise, arrays for `work` to fill, which have the problems along `axis`.
        collect: With the schedule "whole", `work` may yield. This gets each thing that it yields,
            in any order, in the calling process.
        scratch: The bytes that `work` allocates for each problem.
        grain: Chunks start at multiples of this: the problems that share a vector.
        max_size: The largest chunk, if there is a limit besides time and memory.
        schedule: "in order" runs one chunk after another in the calling thread, as users'
            functions need. "whole" is for work that runs batches of its own: its one chunk is all
            the problems, or all those that a cluster's worker was sent.
        distribute: Whether a cluster may share the batch. All that `work` holds then goes to each
            worker once, so it must hold no results, and no arrays of a GPU.
    """
    arrays = *inputs, *outputs
    staged = {k: a.dtype for k, a in enumerate(arrays) if isinstance(a, OnDevice)}
    arrays = tuple(a.array if isinstance(a, OnDevice) else a for a in arrays)
    local = _Local(
        work, device, label, len(inputs), staged, axis, scratch, grain, max_size, schedule
    )
    has_cluster = distribute and settings.current().cluster is not None
    if has_cluster and device.home is None and chunks.total_cost(cost, count) > pieces.SMALL_JOB:
        pieces.distribute(
            local,
            count,
            device,
            cost=cost,
            label=label,
            inputs=arrays[: len(inputs)],
            outputs=arrays[len(inputs) :],
            axis=axis,
            collect=collect,
            grain=grain,
            max_size=max_size if schedule == "whole" else None,
        )
        return
    with settings.config(cluster=False) if has_cluster else nullcontext():
        for item in local(slice(0, count), cost, *arrays) or ():
            collect(item)


@dataclass(frozen=True)
class _Local:
    """Runs some of a batch's problems in this process, which may be a cluster's worker."""

    work: Callable[..., Any]
    device: Device
    label: str | None
    input_count: int
    staged: dict[int, Any]  # The type of each array that is `OnDevice`, by its position.
    axis: int
    scratch: float | Callable[[Device], float]
    grain: int
    max_size: int | None
    schedule: str

    def __call__(self, rows: slice, cost: float | Floats, *arrays: Any) -> Any:
        """`cost` and the arrays are those of the `rows` alone."""
        count, device, cancelled = rows.stop - rows.start, self.device, np.zeros(1, np.uint8)
        if self.schedule == "whole":
            return self.work(Chunk(rows.start, rows.stop, cancelled), *arrays)
        if count == 0:
            return None
        total = chunks.total_cost(cost, count)
        workers, max_size = self._limits(count, total, arrays)
        longest = LONGEST_CHUNK * (GPU_SPEEDUP if device.is_gpu else 1)
        bounds = chunks.cut(count, cost, longest, workers, max_size, self.grain)
        tasks = [
            (Chunk(rows.start + start, rows.start + stop, cancelled), slice(start, stop))
            for start, stop in bounds
        ]
        with progress(self.label if total > LONGEST_CHUNK or tasks[1:] else None, count) as advance:
            if device.is_gpu:
                self._pipeline(tasks, arrays, advance)
            elif self.schedule == "in order" or (len(tasks) == 1 and total <= LONGEST_CHUNK):
                for task in tasks:
                    threads.stop_if_abandoned()
                    self._on_cpu(*task, arrays)
                    advance(task[0].size)
            else:
                threads.share(
                    lambda task: self._on_cpu(*task, arrays),
                    tasks,
                    workers,
                    caller_works=total <= SHORT_JOB,
                    on_done=lambda task: advance(task[0].size),
                    cancelled=cancelled,
                )
        return None

    def _limits(self, count: int, total: float, arrays: tuple[Any, ...]) -> tuple[int, int]:
        """The threads and the largest chunk with which all of them stay in the memory budget."""
        device, grain, max_size = self.device, self.grain, self.max_size or count
        is_serial = device.is_gpu or self.schedule == "in order"
        workers = 1 if is_serial else useful_threads(total, settings.thread_count())
        scratch = self.scratch(device) if callable(self.scratch) else self.scratch
        moved = sum(arrays[k].nbytes for k in self.staged if self._is_copied(k, arrays[k])) / count
        if moved and device.is_gpu:
            max_size = min(max_size, max(int(GPU_CHUNK_BYTES / moved), GPU_CHUNK_PROBLEMS))
        if size := scratch + 2 * moved:  # One chunk's data travel while another's are in use.
            if (fitting := int(device.budget() / size)) < min(grain, count):
                smallest = size * min(grain, count)
                device.require(smallest, "the smallest piece of the job", "make it smaller")
            workers = max(min(workers, fitting // grain), 1)
            max_size = min(max_size, max(fitting, grain) // workers)
        return workers, max_size

    def _is_copied(self, position: int, array: Array) -> bool:
        dtype = self.staged[position] or array.dtype
        is_usable = array.flags.c_contiguous and array.dtype == dtype
        return gpu_of(array) != self.device.index or not is_usable

    def _parts(self, rows: slice, arrays: tuple[Any, ...]) -> list[Any]:
        along_axis = *(slice(None),) * self.axis, rows
        return [
            None if array is None else array[rows if position < self.input_count else along_axis]
            for position, array in enumerate(arrays)
        ]

    def _on_cpu(self, chunk: Chunk, rows: slice, arrays: tuple[Any, ...]) -> None:
        parts = self._parts(rows, arrays)
        for position, dtype in self.staged.items():
            if position < self.input_count:
                parts[position] = self.device.put(parts[position], dtype)
        self.work(chunk, *parts)

    def _pipeline(
        self,
        tasks: list[tuple[Chunk, slice]],
        arrays: tuple[Any, ...],
        advance: Callable[[int], Any],
    ) -> None:
        """A chunk's kernels overlap the last chunk's download and the next one's upload."""
        upcoming, running = self._prepare(tasks[0][1], arrays), None
        for number, (chunk, _) in enumerate(tasks, 1):
            threads.stop_if_abandoned()
            parts, downloads = upcoming()
            if number < len(tasks):
                upcoming = self._prepare(tasks[number][1], arrays)
            self.work(chunk, *parts)
            del parts
            launched = transfers.mark() if len(tasks) > 1 else None
            if running:
                advance(_bring_down(*running))
            running = downloads, launched, chunk.size
        if running:
            advance(_bring_down(*running))

    def _prepare(
        self, rows: slice, arrays: tuple[Any, ...]
    ) -> Callable[[], tuple[list[Any], list[transfers.Pair]]]:
        """Allocate a chunk's inputs on the GPU. The function that it returns sends them."""
        parts = self._parts(rows, arrays)
        sent = [position for position in self.staged if position < self.input_count]
        finish = self.device.start_put([parts[k] for k in sent], [self.staged[k] for k in sent])

        def send() -> tuple[list[Any], list[transfers.Pair]]:
            placed, downloads = dict(zip(sent, finish(), strict=True)), []
            for position in self.staged.keys() - sent:
                if isinstance(target := parts[position], np.ndarray):
                    placed[position] = self.device.xp.empty(target.shape, target.dtype)
                    downloads.append(transfers.Pair(target, placed[position]))
            return [placed.get(position, part) for position, part in enumerate(parts)], downloads

        return send


def _bring_down(downloads: list[transfers.Pair], launched: Any, size: int) -> int:
    """Queued work cannot be interrupted, so the host stays at most one chunk ahead of the GPU."""
    transfers.download(downloads, launched)
    if launched is not None:
        launched.synchronize()
    return size
