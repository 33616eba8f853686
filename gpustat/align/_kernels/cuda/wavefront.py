"""Any pair, in 32 or 64 bits, with its band and its traceback."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cigars import spell
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import TASK, Job, Tasks, Window, allot_steps

MIN_BITS = 32
THREADS = 128
ROWS = 8  # Of the query, in each lane's registers; kRows in the kernel.
TEAMS = np.array([8, 16, 32])  # Lanes to a pair: the fewest that cover the query, else the most.
TILE_COLUMNS = 512
LONG_PAIR = 2**26  # Cells. One warp would work on it long after the rest of the GPU had finished.
CELL_COST = 0.5


def most_kept(device: Device) -> int:
    """The cells of one pair that a traceback may hold."""
    return min(2**24, device.budget() // 32)


def sweep_pairs(
    job: Job, tasks: Tasks, order: Integers, cigars: NDArray[Any] | None, device: Device
) -> None:
    """Score the tasks numbered in `order`. With `cigars` to fill in, trace them too."""
    rows, columns, bits = tasks["rows"][order], tasks["columns"][order], job.bits(tasks[order])
    bits, teams = np.maximum(bits, MIN_BITS), TEAMS[np.searchsorted(TEAMS[:-1] * ROWS, rows)]
    cells = (rows + 1) * columns
    is_long = (cells > max(LONG_PAIR, cells.sum() / 1024)) & (rows > WARP * ROWS) & (cigars is None)
    for k, width in zip(order[is_long].tolist(), bits[is_long].tolist(), strict=True):
        edge = np.zeros((tasks["columns"][k] + 1, 2), f"int{width}")
        sweep_window(job, tasks[k : k + 1], Window(), edge, None, np.zeros(1, np.uint8), device)

    # Pairs of one class need the same kernel, and within a factor of two the same memory.
    sizes = (2 * columns + (cigars is not None) * cells) * bits // 8 + 2 * (rows + columns)
    classes = np.column_stack([bits, teams, np.frexp(sizes + TASK.itemsize)[1]])
    keys = classes @ [2**16, 2**8, 1] * ~is_long
    for key in np.unique(keys[~is_long]):
        alike = np.flatnonzero(keys == key)
        alike = alike[np.argsort(-columns[alike])]
        width, team, size_class = classes[alike[0]].tolist()

        def work(
            chunk: Chunk, own: Integers = order[alike], kind: tuple[int, int] = (width, team)
        ) -> None:
            _sweep_whole(job, tasks, own[chunk.rows], *kind, cigars, device)

        cost, scratch = CELL_COST * cells[alike], 2.0**size_class
        most = max(2**30 >> size_class, 1)
        chunks.run(
            work, len(alike), device, cost=cost, label="alignment", scratch=scratch, most=most
        )


def sweep_window(
    job: Job,
    tasks: Tasks,
    window: Window,
    edge: Integers,
    steps: Integers | None,
    cancelled: Integers,
    device: Device,
) -> None:
    """Move `edge` down a window of the one task; or, given `steps`, trace the path through it."""
    task, xp = tasks[0], device.xp
    top, left = window.top, window.left
    bottom, right = min(window.bottom, int(task["rows"])), min(window.right, int(task["columns"]))
    strips, segments = blocks_for(bottom - top, WARP * ROWS), blocks_for(right - left, TILE_COLUMNS)
    inputs, types = _inputs(job, 8 * edge.itemsize, device)
    copies, own_edge = _put_tasks(np.repeat(tasks, strips), device), device.put(edge)
    sides = xp.empty(strips * WARP * (2 * ROWS + 1), edge.dtype)
    cells = xp.empty(1 if steps is None else (bottom - top + 1) * (right - left), edge.dtype)
    kernel = Kernel("align/wavefront.cu", "sweep_tiles", types)
    for wave in range(strips + segments - 1):
        first, stop = max(wave - segments + 1, 0), min(wave + 1, strips)
        kernel.launch(
            stop - first,
            WARP,
            *(*inputs, copies, top, bottom, left, right, first, wave, TILE_COLUMNS),
            *(own_edge, sides, steps is not None, cells),
        )
        if wave % 256 == 255:  # Queued work cannot be interrupted.
            xp.cuda.get_current_stream().synchronize()
    if steps is None:
        edge[:] = own_edge.get()
        if window.seeks_end:
            ends = _get_tasks(copies)
            tasks[0] = ends[np.lexsort((ends["end_column"], -ends["score"]))[0]]
        return
    moving = tasks.copy()
    moving["steps"] = -(top + left)
    moves = steps[task["steps"] + top + left : task["steps"] + bottom + right]
    offsets = device.put(np.zeros(1, np.int64))
    walker, walked = _put_tasks(moving, device), xp.zeros(len(moves), np.uint8)
    Kernel("align/walk.cu", "walk", types).launch(
        1, 1, *inputs, walker, 1, top, bottom, left, cells, offsets, walked
    )
    moves[:], moved = walked.get(), _get_tasks(walker)
    for name in ("row", "column", "value", "in_gap"):
        tasks[name] = moved[name]


def _sweep_whole(
    job: Job,
    tasks: Tasks,
    part: Integers,
    bits: int,
    team: int,
    cigars: NDArray[Any] | None,
    device: Device,
) -> None:
    traces, xp, count = cigars is not None, device.xp, len(part)
    step_count = allot_steps(tasks, part) if traces else 0
    rows, columns = tasks["rows"][part], tasks["columns"][part]
    edge_starts = np.append(0, np.cumsum(2 * (columns + 1) * (rows > team * ROWS)))
    cell_starts = np.append(0, np.cumsum((rows + 1) * columns * traces))
    edges, cells = (xp.empty(max(int(s[-1]), 1), f"int{bits}") for s in (edge_starts, cell_starts))
    inputs, types = _inputs(job, bits, device)
    own, offsets = _put_tasks(tasks[part], device), device.put(cell_starts)
    Kernel("align/wavefront.cu", "sweep_pairs", (*types, team)).launch(
        blocks_for(count, THREADS // team),
        THREADS,
        *(*inputs, own, count, edges, device.put(edge_starts), traces, cells, offsets),
    )
    if cigars is None:
        tasks[part] = _get_tasks(own)
        return
    steps = xp.zeros(step_count, np.uint8)
    Kernel("align/walk.cu", "walk", types).launch(
        blocks_for(count, WARP), WARP, *inputs, own, count, *Window()[:3], cells, offsets, steps
    )
    tasks[part] = _get_tasks(own)
    cigars[part] = spell(job, tasks, part, steps.get())


def _inputs(job: Job, bits: int, device: Device) -> tuple[tuple[Any, ...], tuple[str, str, str]]:
    """The first arguments of every kernel, and the first of its template."""
    codes = upload(job.queries, device)[0], upload(job.targets, device)[0]
    types = "int" if bits == 32 else "i64", code_type(job.queries), code_type(job.targets)
    return (*codes, device.put(job.table), job.table.shape[1], *job.rules), types


def _put_tasks(tasks: Tasks, device: Device) -> Array:
    return device.put(tasks.view(np.int64))


def _get_tasks(words: Array) -> Tasks:
    return words.get().view(TASK)
