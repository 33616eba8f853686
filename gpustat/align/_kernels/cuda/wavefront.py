"""Any pair, in 32 or 64 bits, with its band and its traceback."""

from functools import partial
from typing import Any

import numpy as np

from gpustat._backend import batch, transfers
from gpustat._backend.arrays import Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.paths import MOVE_BITS, MOVE_MASK, OpLog, max_ops
from gpustat.align._kernels.plan import TASK, AlignmentPlan, Tasks, Window

MIN_BITS = 32
THREADS = 128
ROWS = 8  # Of the query, in each lane's registers; kRows in the kernel.
TEAMS = np.array([8, 16, 32])  # Lanes to a pair: the fewest that cover the query, else the most.
RELAY = 0  # In place of a team: a warp to each strip of the pair.
LONG_PAIR = 2**20  # Cells. One warp would work on it long after the rest of the GPU had finished.
MAX_CELLS_AT_ONCE = 2**40  # A launch cannot be interrupted.
MAX_CHUNK_BYTES = 2**33
CELL_COST = 0.5


def max_stored_cells(device: Device) -> int:
    return min(2**30, device.budget() // 32)


def stored_cells(rows: Any, columns: Any, diagonals: Any) -> Any:
    """Columns overlap where they lie outside the band."""
    return np.minimum(rows + 1, diagonals) * columns + rows + 1


def sweep_pairs(
    plan: AlignmentPlan, tasks: Tasks, order: Integers, log: OpLog | None, device: Device
) -> None:
    chosen = tasks[order]
    rows, columns, bits = chosen["rows"], chosen["columns"], np.maximum(plan.bits(chosen), MIN_BITS)
    cells = stored_cells(rows, columns, chosen["high"] - chosen["low"] + 1)
    is_long = (cells > max(LONG_PAIR, cells.sum() / 1024)) & (rows > WARP * ROWS)
    teams = np.where(is_long, RELAY, TEAMS[np.searchsorted(TEAMS[:-1] * ROWS, rows)])

    # Pairs of one class need the same kernel, and within a factor of eight the same memory.
    sizes = 2 * columns * bits // 8 + TASK.itemsize
    if log is not None:
        sizes += cells * bits // 8 + 8 * max_ops(rows, columns)
    keys = bits << 16 | teams << 8 | np.frexp(sizes)[1] // 3
    for key in np.unique(keys).tolist():
        alike = np.flatnonzero(keys == key)
        alike, size = alike[np.argsort(-columns[alike])], int(sizes[alike].max())
        batch.run(
            partial(_sweep_whole, plan, tasks, key >> 16, key >> 8 & 255, log, device),
            len(alike),
            device,
            cost=CELL_COST * cells[alike],
            label="alignment",
            inputs=[order[alike]],
            scratch=size,
            max_size=max(MAX_CHUNK_BYTES // size, 1),
        )


def sweep_window(
    plan: AlignmentPlan,
    tasks: Tasks,
    window: Window,
    edge: Integers,
    ops: Integers | None,
    cancelled: Integers,
    device: Device,
) -> None:
    swept = tasks.copy()
    found = _sweep(plan, swept, window, 8 * edge.itemsize, RELAY, edge, ops is not None, device)
    count = int(tasks["op_count"][0])
    if ops is not None and len(found):
        if count and (ops[count - 1] ^ found[0]) & MOVE_MASK == 0:  # One run crosses the edge.
            count -= 1
            found[0] += ops[count] >> MOVE_BITS << MOVE_BITS
        ops[count : count + len(found)] = found
    tasks[:] = swept
    tasks["first_op"], tasks["op_count"] = 0, count + len(found)


def _sweep_whole(
    plan: AlignmentPlan,
    tasks: Tasks,
    bits: int,
    team: int,
    log: OpLog | None,
    device: Device,
    _: Chunk,
    part: Integers,
) -> None:
    swept = tasks[part]
    rows, columns = int(swept["rows"][0]), int(swept["columns"][0])
    if len(part) == 1 and log is None and rows * columns > MAX_CELLS_AT_ONCE:
        edge = np.zeros((columns + 1, 2), f"int{bits}")
        height = blocks_for(MAX_CELLS_AT_ONCE // columns, WARP * ROWS) * WARP * ROWS
        for top in range(0, rows, height):
            _sweep(plan, swept, Window(top, top + height), bits, RELAY, edge, False, device)
    else:
        ops = _sweep(plan, swept, Window(), bits, team, None, log is not None, device)
        if log is not None:
            swept["first_op"] += log.add(ops)
    tasks[part] = swept


def _sweep(
    plan: AlignmentPlan,
    tasks: Tasks,
    window: Window,
    bits: int,
    team: int,
    edge: Integers | None,
    traces: bool,
    device: Device,
) -> Integers:
    """Sweep the window of each task, and return any operations. An `edge` is that of one task."""
    xp, count, score_type = device.xp, len(tasks), f"int{bits}"
    rows = np.minimum(tasks["rows"], window.bottom) - window.top
    columns = np.minimum(tasks["columns"], window.right) - window.left
    sizes = np.zeros((4, count + 1), np.int64)  # Strips, words of edges, cells and operations.
    sizes[0, 1:] = blocks_for(rows, (team or WARP) * ROWS)
    sizes[1, 1:] = 2 * (columns + 1) * ((sizes[0, 1:] > 1) | (team == RELAY))
    if traces:
        sizes[2, 1:] = stored_cells(rows, columns, tasks["high"] - tasks["low"] + 1)
        sizes[3, 1:] = max_ops(rows, columns) + 1
    starts = sizes.cumsum(axis=1)
    strips, edge_size, cell_count, op_count = starts[:, -1].tolist()
    tasks["first_op"], words = starts[3, :-1], tasks.view(np.int64)
    kinds = (side.astype(np.int32) for side in (plan.query_kinds, plan.target_kinds))
    counters = np.zeros(1, np.uint64), np.zeros(1 + strips * (team == RELAY), np.int32)
    codes = upload(plan.queries, device)[0], upload(plan.targets, device)[0]
    table, gpu_words, *offsets, query_kinds, target_kinds, op_total, progress = device.put_all(
        [plan.table, words, *starts[:3], *kinds, *counters]
    )
    edges = xp.empty(max(edge_size, 1), score_type) if edge is None else device.put(edge)
    cells = xp.empty(cell_count, score_type) if traces else None
    inputs = *codes, table, plan.table.shape[1], *plan.rules, gpu_words, count
    types = "int" if bits == 32 else "i64", code_type(plan.queries), code_type(plan.targets)
    buffers = edges, offsets[1], cells, offsets[2]
    if team == RELAY:
        Kernel("align/wavefront.cu", "sweep_strips", types).launch(
            strips, WARP, *inputs, *buffers, *window, offsets[0], progress
        )
    else:
        Kernel("align/wavefront.cu", "sweep_pairs", (*types, team)).launch(
            blocks_for(count, THREADS // team), THREADS, *inputs, *buffers
        )
    downloads = [transfers.Pair(words, gpu_words)]
    if not traces:
        transfers.download(downloads + ([] if edge is None else [transfers.Pair(edge, edges)]))
        return np.empty(0, np.uint32)
    scratch, ops = xp.empty(op_count, np.uint32), xp.empty(op_count, np.uint32)
    Kernel("align/traceback.cu", "trace_back", types).launch(
        blocks_for(count, THREADS // WARP),
        THREADS,
        *(*inputs, *window[:3], cells, offsets[2], query_kinds, target_kinds),
        *(scratch, ops, op_total),
    )
    transfers.download(downloads)
    return to_host(ops[: int(tasks["op_count"].sum())])
