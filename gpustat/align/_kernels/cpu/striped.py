"""One pair over all the lanes: each lane owns a stripe of a strip of rows (Farrar 2007).

A gap that runs down from one stripe into the next is found by a prefix scan after each column
(Daily 2016). A column is stored as a vector of the cells just above each stripe, and then a vector
for each row of the stripes.

A traceback stores the cells of one strip only. If there are several, the sweep down saves the edge
above each, and they are swept again from the bottom up, in the columns that the path can cross.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    any_lane,
    convert,
    iota,
    is_set,
    load,
    select,
    shift_up,
    splat,
    store,
    vmax,
)
from gpustat.align._kernels.cpu.borders import left_border, top_border
from gpustat.align._kernels.cpu.traceback import end_at, leftmost_crossing, trace_back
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

MAX_HEIGHT, MIN_HEIGHT = 1024, 128  # Of a strip. The tallest still fits the first-level cache.
MAX_TRACED_HEIGHT = 512  # Of a strip that is swept twice.
MAX_WHOLE_ROWS, MAX_WHOLE_CELLS = 4096, 2**20  # Of a traceback in one strip, to stay in the cache.


class Scratch(NamedTuple):
    cells: Integers  # One column, or all of them for a traceback.
    gaps_right: Integers
    profile: Integers  # For each target letter, its scores against the strip.
    is_profiled: Integers
    row_offsets: Integers  # Where a column holds each row.
    codes: Integers  # The strip's letters, in the order of a column.
    lane_buffer: Integers  # To read single lanes.
    saved: Integers  # The edge above each strip, if there is a traceback through several.


def stored_cells(rows: Any, columns: Any, diagonals: Any) -> Any:
    return sum(_storage(rows, columns, diagonals, _heights(rows, columns, diagonals, True)))


def _heights(rows: Any, columns: Any, diagonals: Any, traces: bool) -> Any:
    """Of the strips. Most of one that is taller than the band would lie outside it."""
    heights = np.maximum(diagonals // MIN_HEIGHT, 1) * MIN_HEIGHT
    heights = np.minimum(heights, np.minimum(rows, MAX_TRACED_HEIGHT if traces else MAX_HEIGHT))
    if not traces:
        return heights
    is_small = (rows <= MAX_WHOLE_ROWS) & (rows * columns <= MAX_WHOLE_CELLS)
    return np.where(is_small & (rows < 2 * diagonals), rows, heights)


def _storage(rows: Any, columns: Any, diagonals: Any, heights: Any) -> tuple[Any, Any]:
    """For the cells of a strip, and for the saved edges."""
    width, strips = np.minimum(columns, diagonals + heights) + 1, -(-rows // np.maximum(heights, 1))
    return (heights + BYTES) * width, 2 * width * strips * (strips > 1)


def sweep(
    plan: AlignmentPlan,
    tasks: Tasks,
    order: Integers,
    window: Window,
    edge: Integers,
    ops: Integers | None,
    cancelled: Integers,
) -> int:
    """Sweep the window of each of these tasks in the integers of `edge`, and trace it into `ops`.

    Returns the number of operations.
    """
    lanes, letters = BYTES // edge.itemsize, plan.table.shape[1]
    rows = np.minimum(tasks["rows"][order], window.bottom) - window.top
    columns = np.minimum(tasks["columns"][order], window.right) - window.left
    shape = rows, columns, tasks["high"][order] - tasks["low"][order] + 1
    heights = _heights(*shape, traces=ops is not None)
    tallest = int(heights.max()) + 2 * lanes
    cells, saved = (tallest, 0) if ops is None else map(np.max, _storage(*shape, heights))
    scratch = Scratch(
        cells=aligned(cells, edge.dtype),
        gaps_right=aligned(tallest, edge.dtype),
        profile=aligned(letters * tallest, edge.dtype),
        is_profiled=np.empty(letters, np.uint8),
        row_offsets=np.empty(tallest, np.int64),
        codes=np.empty(tallest, np.uint32),
        lane_buffer=aligned(lanes, edge.dtype),
        saved=np.empty((saved // 2, 2), edge.dtype),
    )
    ops = np.empty(0, np.uint32) if ops is None else ops
    run = _sweep(8 * edge.itemsize)
    return run(
        plan.inputs, plan.rules, tasks, order, heights, window, edge, ops, scratch, cancelled
    )


@inline
def _begin_strip(
    inputs: Inputs, rules: Rules, task: Any, strip: Window, scratch: Scratch, shape: Any
) -> None:
    """Lay the strip's rows out in stripes, and fill in its left border."""
    (queries, _, table, _, _), (lanes, height, lowest) = inputs, shape
    cells, gaps_right, _, is_profiled, row_offsets, codes, _, _ = scratch
    is_profiled[:], row_offsets[0] = False, 0
    for stripe in range(lanes):
        for k in range(height + 1):
            row, at = strip.top + stripe * height + k, k * lanes + stripe
            is_open = strip.left == 0 and -row >= task.low
            cells[at] = left_border(rules, row) if is_open else lowest
            if k > 0:
                row_offsets[row - strip.top], gaps_right[at] = at, lowest
                codes[at] = queries[task.query + row - 1] if row <= strip.bottom else len(table) - 1


@inline
def _gaps_entering(leaving: Any, from_top: int, stripe_cost: int, lowest: int, lanes: int) -> Any:
    """The best gap that runs down into each stripe, from the gaps that leave each by itself."""
    gaps = shift_up(leaving, 1, from_top)
    gaps = vmax(gaps, shift_up(gaps, 1, lowest) - stripe_cost)
    if lanes > 2:
        gaps = vmax(gaps, shift_up(gaps, 2, lowest) - 2 * stripe_cost)
    if lanes > 4:
        gaps = vmax(gaps, shift_up(gaps, 4, lowest) - 4 * stripe_cost)
    if lanes > 8:
        gaps = vmax(gaps, shift_up(gaps, 8, lowest) - 8 * stripe_cost)
    if lanes > 16:
        gaps = vmax(gaps, shift_up(gaps, 16, lowest) - 16 * stripe_cost)
    return gaps


@inline
def _first_highest(cells: Any, column: int, highest: Any, lanes: int) -> tuple[int, int]:
    """The stripe with the highest cell of a column, and that cell's first row in it."""
    stripe, k = 0, 1
    for other in range(1, lanes):
        stripe = other if highest[other] > highest[stripe] else stripe
    while cells[column + k * lanes + stripe] != highest[stripe]:
        k += 1
    return stripe, k


@cache
def _sweep(bits: int) -> Any:
    lanes, lowest = 8 * BYTES // bits, minus_infinity(bits)
    lane: Any = np.dtype(f"int{bits}").type

    @kernel
    def sweep(
        inputs: Inputs,
        rules: Rules,
        tasks: Tasks,
        order: Integers,
        heights: Integers,
        window: Window,
        edge: Integers,
        ops: Integers,
        scratch: Scratch,
        cancelled: Integers,
    ) -> int:
        _, targets, table, _, _ = inputs
        cells, gaps_right, profile, is_profiled, row_offsets, codes, lane_buffer, saved = scratch
        first_gap, gap_extend = rules.gap_open + rules.gap_extend, rules.gap_extend
        unreachable, traces, op_count = splat(lane(lowest), lanes), len(ops) > 0, 0
        floor = splat(lane(0 if rules.mode == LOCAL else lowest), lanes)
        best_match = 0
        for code in range(len(table) if saved.size else 0):
            for entry in table[code]:
                best_match = max(best_match, entry)
        for rank, number in enumerate(order):
            task, tallest = tasks[number], heights[rank]
            bottom, right = min(window.bottom, task.rows), min(window.right, task.columns)
            for j in range(window.left, right + 1 if window.top == 0 else 0):
                cell = top_border(rules, j) if j <= task.high else lowest
                edge[j - window.left, 0], edge[j - window.left, 1] = cell, cell - first_gap
            strips, task.first_op = -((window.top - bottom) // tallest), op_count
            width = min(right - window.left, task.high - task.low + 1 + tallest) + 1
            sweeps_twice = traces and strips > 1

            for turn in range(2 * strips if sweeps_twice else strips):
                index, is_return = min(turn, 2 * strips - 1 - turn), turn >= strips
                top = window.top + index * tallest
                rows, left = min(tallest, bottom - top), max(window.left, top + task.low - 1)
                strip = Window(top, top + rows, left, min(right, top + rows + task.high), True)
                if sweeps_twice:
                    upper_edge, copy = edge[left - window.left :], saved[index * width :]
                    source, target = (copy, upper_edge) if is_return else (upper_edge, copy)
                    for k in range(strip.right - left + 1):
                        target[k, 0], target[k, 1] = source[k, 0], source[k, 1]
                if is_return:
                    has_started = rules.mode == LOCAL and task.value == 0
                    if task.row <= top or task.column == 0 or has_started:
                        continue
                    crossing = leftmost_crossing(rules, best_match, task, top, window.left, edge)
                    rows, left = task.row - top, max(crossing - 1, left)
                    strip = Window(top, task.row, left, task.column, False)
                walks = is_return or (traces and strips == 1)
                height = -(-rows // lanes)
                size = (height + 1) * lanes
                stride = size if walks else 0
                _begin_strip(inputs, rules, task, strip, scratch, (lanes, height, lowest))
                first_rows = convert(iota(lanes), lane) * height + 1

                for j in range(left + 1, strip.right + 1):
                    if is_set(cancelled):
                        return 0
                    letter, here = targets[task.target + j - 1], (j - left) * stride
                    scores, before = letter * size, here - stride
                    if not is_profiled[letter]:
                        is_profiled[letter] = True
                        for at in range(lanes, size):
                            profile[scores + at] = table[codes[at], letter]
                    upper, lower = max(j - task.high - top, 1), min(j - task.low - top, rows)
                    is_clipped = upper > 1 or lower < rows

                    diagonal, gap_down, row = load(cells, before, lanes), unreachable, first_rows
                    for at in range(lanes, size, lanes):
                        to_left = load(cells, before + at, lanes)
                        gap_right = vmax(
                            load(gaps_right, at, lanes) - gap_extend, to_left - first_gap
                        )
                        score = vmax(diagonal + load(profile, scores + at, lanes), gap_right)
                        score = vmax(score, floor)
                        if is_clipped:
                            score, row = select(row < upper, unreachable, score), row + 1
                        store(cells, here + at, vmax(score, gap_down))
                        store(gaps_right, at, gap_right)
                        diagonal, gap_down = to_left, vmax(gap_down - gap_extend, score - first_gap)

                    above, from_top = edge[j - window.left, 0], edge[j - window.left, 1]
                    entering = _gaps_entering(
                        gap_down, from_top, height * gap_extend, lowest, lanes
                    )
                    score, highest, row = unreachable, unreachable, first_rows
                    for at in range(lanes, size, lanes):
                        score = vmax(load(cells, here + at, lanes), entering)
                        if is_clipped:
                            score, row = select(row > lower, unreachable, score), row + 1
                        store(cells, here + at, score)
                        highest, entering = vmax(highest, score), entering - gap_extend
                    store(cells, here, shift_up(score, 1, above))
                    store(lane_buffer, 0, vmax(gap_down, entering))
                    last = cells[here + row_offsets[rows]]
                    edge[j - window.left, 0], edge[j - window.left, 1] = (
                        last,
                        lane_buffer[lanes - 1],
                    )

                    if is_return or not window.seeks_end:
                        continue
                    to_beat = max(task.score - (j < task.end_column), lowest)
                    may_end_in_last_row = rules.mode != GLOBAL or j == task.columns
                    if rules.mode == LOCAL or (rules.mode == OVERLAP and j == task.columns):
                        if any_lane(highest > to_beat):
                            store(lane_buffer, 0, highest)
                            stripe, k = _first_highest(cells, here, lane_buffer, lanes)
                            end_at(task, lane_buffer[stripe], top + stripe * height + k, j)
                    elif may_end_in_last_row and strip.bottom == task.rows and last > to_beat:
                        end_at(task, last, task.rows, j)
                if walks:
                    trace_back(inputs, rules, task, strip, (cells, stride, row_offsets), ops)
            op_count += task.op_count
        return op_count

    return sweep
