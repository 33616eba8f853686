"""Short or narrow pairs, a pair to a lane, if all that counts is whether letters are identical."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, aligned, load, select, splat, store, vmax, vmin
from gpustat.align._kernels.cpu.borders import left_border, top_border
from gpustat.align._kernels.cpu.traceback import end_at, trace_back
from gpustat.align._kernels.plan import (
    GLOBAL,
    LOCAL,
    OVERLAP,
    AlignmentPlan,
    Inputs,
    Rules,
    Tasks,
    Window,
    minus_infinity,
)

LANES = BYTES // 2
MIN_PAIRS = LANES // 2
MAX_ROWS, MAX_COLUMNS = 511, 1023
MAX_BANDED_ROWS, MAX_DIAGONALS = 2047, 255  # Of a longer pair.
_MINUS_INFINITY, _NO_LIMIT = minus_infinity(16), 2**15 - 1
_ROWS, _COLUMNS, _LOW, _HIGH, _BEST, _END = range(0, 6 * LANES, LANES)  # Vectors of `by_lane`.


class Scratch(NamedTuple):
    cells: Integers  # One column, or all of them for a traceback.
    gaps_right: Integers
    query_kinds: Integers
    target_kinds: Integers
    ceilings: Integers  # By diagonal: minus infinity in the lanes whose band leaves it out.
    by_lane: Integers
    row_offsets: Integers


def is_suitable(
    plan: AlignmentPlan, rows: Integers, columns: Integers, max_bytes: int
) -> NDArray[np.bool_]:
    """The short pairs to align here, if there are enough of them to fill half the lanes."""
    is_short = (rows <= MAX_ROWS) & (columns <= MAX_COLUMNS)
    return _if_they_fit(is_short, plan, (rows, columns, rows), max_bytes)


def is_narrow(
    plan: AlignmentPlan, rows: Integers, columns: Integers, diagonals: Integers, max_bytes: int
) -> NDArray[np.bool_]:
    """The same for longer pairs in a band. The bands of a block may lie side by side."""
    is_chosen = (rows <= MAX_BANDED_ROWS) & (diagonals <= MAX_DIAGONALS)
    return _if_they_fit(is_chosen, plan, (rows, columns, 2 * diagonals), max_bytes)


def _if_they_fit(
    is_chosen: NDArray[np.bool_], plan: AlignmentPlan, sizes: tuple[Integers, ...], max_bytes: int
) -> NDArray[np.bool_]:
    if np.count_nonzero(is_chosen) < MIN_PAIRS or plan.match_and_mismatch() is None:
        return np.zeros_like(is_chosen)
    rows, columns, stored_rows = (size[is_chosen].max() for size in sizes)
    has_room = stored_rows * columns * BYTES <= max_bytes
    return is_chosen & plan.fits(16, rows, columns, True) & has_room


def order_by_shape(rows: Integers, columns: Integers, diagonals: Integers) -> Integers:
    """An order in which neighbours have about one shape. Keys of 16 bits sort in linear time."""
    keys = rows >> 4 << 11 | columns >> 5 << 6 | np.minimum(diagonals >> 2, 63)
    return np.argsort(keys.astype(np.uint16), kind="stable")


def sweep(plan: AlignmentPlan, tasks: Tasks, order: Integers, ops: Integers | None) -> int:
    """Score these tasks, and trace them into `ops`. Returns the number of operations."""
    rows, columns = tasks["rows"][order].max() + 1, tasks["columns"][order].max() + 1
    stride = min(rows, tasks["high"][order].max() - tasks["low"][order].min() + 2)
    vectors = rows + (ops is not None) * stride * columns, rows, rows, columns, rows + columns, 6
    scratch = Scratch._make(
        [*(aligned(count * LANES, np.int16) for count in vectors), np.arange(rows) * LANES]
    )
    ops = np.empty(0, np.uint32) if ops is None else ops
    return _sweep(plan.inputs, plan.rules, plan.match_and_mismatch(), tasks, order, ops, scratch)


@inline
def _interleave(codes: Any, kinds: Any, padded: int, padding: int, lanes: Any) -> None:
    for k in range(len(codes)):
        lanes[k * LANES] = kinds[codes[k]]
    for k in range(len(codes), padded):
        lanes[k * LANES] = padding


@inline
def _begin_block(inputs: Inputs, tasks: Tasks, members: Integers, scratch: Scratch) -> Any:
    """Put each pair in its lane. Returns the shape and band that hold them all."""
    queries, targets, _, query_kinds, target_kinds = inputs
    by_lane, rows, columns, low, high = scratch.by_lane, 0, 0, 0, 0
    for lane in range(LANES):
        task = tasks[members[min(lane, len(members) - 1)]]
        by_lane[_ROWS + lane], by_lane[_COLUMNS + lane] = task.rows, task.columns
        by_lane[_LOW + lane], by_lane[_HIGH + lane] = task.low, task.high
        rows, columns = max(rows, task.rows), max(columns, task.columns)
        low, high = min(low, task.low), max(high, task.high)
    for lane, number in enumerate(members):
        task = tasks[number]
        query = queries[task.query : task.query + task.rows]
        target = targets[task.target : task.target + task.columns]
        _interleave(query, query_kinds, rows, -1, scratch.query_kinds[lane:])
        _interleave(target, target_kinds, columns, -2, scratch.target_kinds[lane:])
    lows, highs = load(by_lane, _LOW, LANES), load(by_lane, _HIGH, LANES)
    for diagonal in range(low, high + 1):
        is_inside = (lows <= diagonal) & (highs >= diagonal)
        ceiling = select(is_inside, splat(np.int16(_NO_LIMIT), LANES), _MINUS_INFINITY)
        store(scratch.ceilings, (high - diagonal) * LANES, ceiling)
    return rows, columns, low, high


@inline
def _end_row(rules: Rules, task: Any, cells: Any, column: int, score: int) -> int:
    """The first row of the last column at which the path may end with this score."""
    if rules.mode != LOCAL and (rules.mode != OVERLAP or column < task.columns):
        return task.rows
    row = max(column - task.high, 1)
    while cells[row * LANES] != score:
        row += 1
    return row


@kernel
def _sweep(
    inputs: Inputs,
    rules: Rules,
    scores: tuple[int, int],
    tasks: Tasks,
    order: Integers,
    ops: Integers,
    scratch: Scratch,
) -> int:
    cells, gaps_right, query_kinds, target_kinds, ceilings, by_lane, row_offsets = scratch
    first_gap, gap_extend = rules.gap_open + rules.gap_extend, rules.gap_extend
    zero, traces, op_count = splat(np.int16(0), LANES), len(ops) > 0, 0
    match, mismatch, unreachable = zero + scores[0], zero + scores[1], zero + _MINUS_INFINITY
    floor = zero if rules.mode == LOCAL else unreachable
    for start in range(0, len(order), LANES):
        members = order[start : start + LANES]
        rows, columns, low, high = _begin_block(inputs, tasks, members, scratch)
        lane_rows, lane_columns = load(by_lane, _ROWS, LANES), load(by_lane, _COLUMNS, LANES)
        fewest_rows = by_lane[_ROWS:_COLUMNS].min()
        # Columns may overlap where they lie outside the band.
        stride = min(rows + 1, high - low + 2) * LANES if traces else 0
        for i in range(rows + 1):
            cell = unreachable
            if i <= -low:
                cell = vmin(zero + left_border(rules, i), load(ceilings, (high + i) * LANES, LANES))
                store(cells, i * LANES, cell)
            store(gaps_right, i * LANES, cell - first_gap)
        best, end = zero if rules.mode >= OVERLAP else unreachable, zero

        for j in range(1, columns + 1):
            upper, lower, here = max(j - high, 1), min(j - low, rows), j * stride
            letter, before = load(target_kinds, (j - 1) * LANES, LANES), here - stride
            diagonal, gap_down = load(cells, before + (upper - 1) * LANES, LANES), unreachable
            ceiling_offset, highest = (high - j) * LANES, unreachable
            if j <= high:
                cell = vmin(zero + top_border(rules, j), load(ceilings, ceiling_offset, LANES))
                store(cells, here, cell)
                gap_down = cell - first_gap
            for at in range(upper * LANES, (lower + 1) * LANES, LANES):
                is_match = load(query_kinds, at - LANES, LANES) == letter
                gap_right = load(gaps_right, at, LANES)
                ceiling = load(ceilings, ceiling_offset + at, LANES)
                partial = vmax(vmax(diagonal + select(is_match, match, mismatch), gap_right), floor)
                cell = vmin(vmax(partial, gap_down), ceiling)
                diagonal, highest = load(cells, before + at, LANES), vmax(highest, cell)
                store(cells, here + at, cell)
                store(gaps_right, at, vmax(gap_right - gap_extend, cell - first_gap))
                gap_down = vmax(gap_down - gap_extend, vmin(partial, ceiling) - first_gap)

            if rules.mode != LOCAL:
                last = unreachable
                for i in range(max(upper, fewest_rows), lower + 1):
                    last = select(lane_rows == i, load(cells, here + i * LANES, LANES), last)
                final = highest if rules.mode == OVERLAP else last
                earlier = (
                    unreachable
                    if rules.mode == GLOBAL
                    else select(lane_columns > j, last, unreachable)
                )
                highest = select(lane_columns == j, final, earlier)
            best, end = vmax(best, highest), select(highest > best, j, end)

        store(by_lane, _BEST, best)
        store(by_lane, _END, end)
        for lane, number in enumerate(members):
            task, column = tasks[number], by_lane[_END + lane]
            task.score = by_lane[_BEST + lane]
            if traces and column > 0:
                row = _end_row(rules, task, cells[column * stride + lane :], column, task.score)
                end_at(task, task.score, row, column)
                whole, task.first_op = Window(0, rows, 0, columns, True), op_count
                trace_back(inputs, rules, task, whole, (cells[lane:], stride, row_offsets), ops)
                op_count += task.op_count
    return op_count
