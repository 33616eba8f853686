"""Any pair, in 32 or 64 bits, with its band and its traceback."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cigars import build_cigars
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import TASK, AlignmentPlan, Tasks, Window, allocate_steps

MIN_BITS = 32
THREADS = 128
ROWS = 8  # Of the query, in each lane's registers; kRows in the kernel.
TEAMS = np.array([8, 16, 32])  # Lanes to a pair: the fewest that cover the query, else the most.
TILE_COLUMNS = 512
LONG_PAIR = 2**26  # Cells. One warp would work on it long after the rest of the GPU had finished.
CELL_COST = 0.5


def max_stored_cells(device: Device) -> int:
    return min(2**24, device.budget() // 32)


def sweep_pairs(
    plan: AlignmentPlan, tasks: Tasks, order: Integers, cigars: NDArray[Any] | None, device: Device
) -> None:
    rows, columns, bits = tasks["rows"][order], tasks["columns"][order], plan.bits(tasks[order])
    bits, teams = np.maximum(bits, MIN_BITS), TEAMS[np.searchsorted(TEAMS[:-1] * ROWS, rows)]
    cells = (rows + 1) * columns
    is_long = (cells > max(LONG_PAIR, cells.sum() / 1024)) & (rows > WARP * ROWS) & (cigars is None)
    for k, width in zip(order[is_long].tolist(), bits[is_long].tolist(), strict=True):
        edge = np.zeros((tasks["columns"][k] + 1, 2), f"int{width}")
        sweep_window(plan, tasks[k : k + 1], Window(), edge, None, np.zeros(1, np.uint8), device)

    # Pairs of one class need the same kernel, and within a factor of two the same memory.
    sizes = (2 * columns + (cigars is not None) * cells) * bits // 8 + 2 * (rows + columns)
    classes = np.column_stack([bits, teams, np.frexp(sizes + TASK.itemsize)[1]])
    keys = classes @ [2**16, 2**8, 1] * ~is_long
    for key in np.unique(keys[~is_long]):
        alike = np.flatnonzero(keys == key)
        alike = alike[np.argsort(-columns[alike])]
        width, team, size_class = classes[alike[0]].tolist()

        def work(_: Chunk, part: Integers, kind: tuple[int, int] = (width, team)) -> None:
            _sweep_whole(plan, tasks, part, *kind, cigars, device)

        batch.run(
            work,
            len(alike),
            device,
            cost=CELL_COST * cells[alike],
            label="alignment",
            inputs=[order[alike]],
            scratch=2.0**size_class,
            max_size=max(2**30 >> size_class, 1),
        )


def sweep_window(
    plan: AlignmentPlan,
    tasks: Tasks,
    window: Window,
    edge: Integers,
    steps: Integers | None,
    cancelled: Integers,
    device: Device,
) -> None:
    task, xp = tasks[0], device.xp
    top, left = window.top, window.left
    bottom, right = min(window.bottom, int(task["rows"])), min(window.right, int(task["columns"]))
    strips, segments = blocks_for(bottom - top, WARP * ROWS), blocks_for(right - left, TILE_COLUMNS)
    table, copies, gpu_edge = device.put_all(
        [plan.table, tasks.repeat(strips).view(np.int64), edge]
    )
    inputs, types = _inputs(plan, table, 8 * edge.itemsize, device)
    saved_registers = xp.empty(strips * WARP * (2 * ROWS + 1), edge.dtype)
    cells = xp.empty(1 if steps is None else (bottom - top + 1) * (right - left), edge.dtype)
    kernel = Kernel("align/wavefront.cu", "sweep_tiles", types)
    for wave in range(strips + segments - 1):
        first, stop = max(wave - segments + 1, 0), min(wave + 1, strips)
        kernel.launch(
            stop - first,
            WARP,
            *(*inputs, copies, top, bottom, left, right, first, wave, TILE_COLUMNS),
            *(gpu_edge, saved_registers, steps is not None, cells),
        )
        if wave % 256 == 255:  # Queued work cannot be interrupted.
            xp.cuda.get_current_stream().synchronize()
    if steps is None:
        edge[:] = gpu_edge.get()
        if window.seeks_end:
            ends = _get_tasks(copies)
            tasks[0] = ends[np.lexsort((ends["end_column"], -ends["score"]))[0]]
        return
    shifted = tasks.copy()
    shifted["steps"] = -(top + left)
    moves = steps[task["steps"] + top + left : task["steps"] + bottom + right]
    gpu_task, offsets = device.put_all([shifted.view(np.int64), np.zeros(1, np.int64)])
    gpu_moves = xp.zeros(len(moves), np.uint8)
    Kernel("align/traceback.cu", "trace_back", types).launch(
        1, 1, *inputs, gpu_task, 1, top, bottom, left, cells, offsets, gpu_moves
    )
    moves[:], traced = gpu_moves.get(), _get_tasks(gpu_task)
    for name in ("row", "column", "value", "in_gap"):
        tasks[name] = traced[name]


def _sweep_whole(
    plan: AlignmentPlan,
    tasks: Tasks,
    part: Integers,
    bits: int,
    team: int,
    cigars: NDArray[Any] | None,
    device: Device,
) -> None:
    traces, xp, count = cigars is not None, device.xp, len(part)
    step_count = allocate_steps(tasks, part) if traces else 0
    rows, columns = tasks["rows"][part], tasks["columns"][part]
    edge_starts = np.append(0, np.cumsum(2 * (columns + 1) * (rows > team * ROWS)))
    cell_starts = np.append(0, np.cumsum((rows + 1) * columns * traces))
    edges, cells = (xp.empty(max(int(s[-1]), 1), f"int{bits}") for s in (edge_starts, cell_starts))
    table, gpu_tasks, edge_offsets, offsets = device.put_all(
        [plan.table, tasks[part].view(np.int64), edge_starts, cell_starts]
    )
    inputs, types = _inputs(plan, table, bits, device)
    Kernel("align/wavefront.cu", "sweep_pairs", (*types, team)).launch(
        blocks_for(count, THREADS // team),
        THREADS,
        *(*inputs, gpu_tasks, count, edges, edge_offsets, traces, cells, offsets),
    )
    if cigars is None:
        tasks[part] = _get_tasks(gpu_tasks)
        return
    steps = xp.zeros(step_count, np.uint8)
    Kernel("align/traceback.cu", "trace_back", types).launch(
        blocks_for(count, WARP),
        WARP,
        *inputs,
        gpu_tasks,
        count,
        *Window()[:3],
        cells,
        offsets,
        steps,
    )
    tasks[part] = _get_tasks(gpu_tasks)
    cigars[part] = build_cigars(plan, tasks, part, steps.get())


def _inputs(
    plan: AlignmentPlan, table: Array, bits: int, device: Device
) -> tuple[tuple[Any, ...], tuple[str, str, str]]:
    """The leading arguments and template parameters, which all these kernels share."""
    codes = upload(plan.queries, device)[0], upload(plan.targets, device)[0]
    types = "int" if bits == 32 else "i64", code_type(plan.queries), code_type(plan.targets)
    return (*codes, table, plan.table.shape[1], *plan.rules), types


def _get_tasks(words: Array) -> Tasks:
    return words.get().view(TASK)
