"""Alignment on the CPU.

Many targets against one query take a lane each (`interleaved`), and so do short pairs of DNA: in
a proven band if they are alike (`similar`), and otherwise in any mode (`paired`). Unit costs take
bit vectors (`edits`), and other similar pairs take `wavefronts`. Any other pair is spread over all
the lanes (`striped`), in the narrowest integers that are sure to hold it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.simd import BYTES
from gpustat.align._kernels.cpu import edits, paired, similar, striped, wavefronts
from gpustat.align._kernels.cpu.interleaved import fill_table
from gpustat.align._kernels.cpu.striped import stored_cells
from gpustat.align._kernels.cpu.survivors import score_survivors
from gpustat.align._kernels.paths import OpLog, max_ops
from gpustat.align._kernels.plan import GLOBAL, INFIX, AlignmentPlan, PairList, Tasks, Window

__all__ = [
    "MIN_BITS",
    "align_listed",
    "fill_table",
    "max_stored_cells",
    "score_survivors",
    "stored_cells",
    "sweep_pairs",
    "sweep_window",
]

MIN_BITS = 16
MAX_PROBE_ROWS = 64
MIN_PROBE_CELLS = 2**21  # A target so long is cut into stretches, which take a lane each.


def max_stored_cells(device: Device) -> int:
    return min(3 * 2**20, _thread_budget(device) // 8)


def align_listed(
    plan: AlignmentPlan, pairs: PairList, records: NDArray[Any], log: OpLog | None, device: Device
) -> Integers:
    budget = _thread_budget(device)
    if plan.match_and_mismatch() is None:
        return np.arange(pairs.size)
    if plan.has_unit_costs() and not _has_short_probes(plan, pairs):
        return edits.align(plan, pairs, records, log, budget)
    rest = similar.align(plan, pairs, records, log, device, budget)
    if plan.rules.mode != GLOBAL or not len(rest):
        return rest
    if len(rest) == pairs.size < paired.MIN_PAIRS:
        return wavefronts.align(plan, pairs, records, log, budget)
    shapes = plan.queries.lengths[pairs.queries[rest]], plan.targets.lengths[pairs.targets[rest]]
    is_short = paired.is_suitable(plan, *shapes, budget)
    if not len(long := rest[~is_short]):
        return rest
    listed, paths = plan.pairs(pairs.queries[long], pairs.targets[long]), records[long]
    left = wavefronts.align(plan, listed, paths, log, budget)
    records[long] = paths
    return np.append(rest[is_short], long[left])


def _has_short_probes(plan: AlignmentPlan, pairs: PairList) -> bool:
    """Whether the queries would fill so little of a strip of bit vectors that lanes are quicker."""
    is_short = plan.rules.mode == INFIX and pairs.max_rows <= MAX_PROBE_ROWS
    are_many = pairs.size >= paired.LANES and pairs.max_columns <= paired.MAX_COLUMNS
    return is_short and (are_many or pairs.cells >= pairs.size * MIN_PROBE_CELLS)


def sweep_pairs(
    plan: AlignmentPlan, tasks: Tasks, order: Integers, log: OpLog | None, device: Device
) -> None:
    if not len(order):
        return
    rows, columns = tasks["rows"][order], tasks["columns"][order]
    diagonals = tasks["high"][order] - tasks["low"][order] + 1
    costs = (np.minimum(rows, diagonals) * (4 / BYTES) + 2) * columns + rows

    def run(sweep: Callable[..., int], chosen: Integers, grain: int = 1) -> None:
        def work(chunk: Chunk) -> None:
            some = chosen[chunk.rows]
            if log is None:
                sweep(order[some], None, chunk.cancelled)
                return
            ops = np.empty(max_ops(rows[some], columns[some]).sum(), np.uint32)
            op_count = sweep(order[some], ops, chunk.cancelled)
            tasks["first_op"][order[some]] += log.add(ops[:op_count].copy())

        batch.run(work, len(chosen), device, cost=costs[chosen], label="alignment", grain=grain)

    def side_by_side(part: Integers, ops: Integers | None, _: Integers) -> int:
        return paired.sweep(plan, tasks, part, ops)

    def one_by_one(bits: int, part: Integers, ops: Integers | None, cancelled: Integers) -> int:
        edge = np.empty((tasks["columns"][part].max() + 1, 2), f"int{bits}")
        return striped.sweep(plan, tasks, part, Window(), edge, ops, cancelled)

    device.require(8 * columns.max(), "the longest target", "align it as the query")
    rest = np.arange(len(order))
    if len(order) >= paired.MIN_PAIRS:
        budget = _thread_budget(device)
        is_short = paired.is_suitable(plan, rows, columns, budget)
        short, rest = rest[is_short], rest[~is_short]
        alike = paired.order_by_shape(rows[short], columns[short], diagonals[short])
        run(side_by_side, short[alike], paired.LANES)
        is_narrow = paired.is_narrow(plan, rows[rest], columns[rest], diagonals[rest], budget)
        narrow, rest = rest[is_narrow], rest[~is_narrow]
        run(side_by_side, narrow[rows[narrow].argsort()], paired.LANES)
    costs += 15 * columns + 10 * rows
    rest = rest[(-costs[rest]).argsort()]
    widths = plan.bits(tasks[order[rest]])
    for bits in set(widths.tolist()):
        run(partial(one_by_one, bits), rest[widths == bits])


def sweep_window(
    plan: AlignmentPlan,
    tasks: Tasks,
    window: Window,
    edge: Integers,
    ops: Integers | None,
    cancelled: Integers,
    device: Device,
) -> None:
    striped.sweep(plan, tasks, np.zeros(1, np.int64), window, edge, ops, cancelled)


def _thread_budget(device: Device) -> int:
    return device.budget() // (2 * settings.thread_count())
