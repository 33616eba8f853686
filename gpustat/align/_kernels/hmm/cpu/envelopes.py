"""An envelope's score, its null2 correction, and its alignment of the highest expected accuracy.

Backward's rows are stored. Forward then makes each row's posterior probabilities, and replaces the
stored row with the most correct letters that a path to each state can expect (Durbin et al. 1998).
Those keep the mirrored order of registers. A node's INSERT is then that of the node before it, and
its DELETE holds the best way to reach it that does not come from an insertion.
"""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, aligned, fma, is_set, load, shift_up, splat, store, vmax
from gpustat._backend.simd.registers import flush_subnormals, get, lane_max, put, restore, reverse
from gpustat.align._kernels.hmm.cpu.rows import advance, clear, leaving_flank, share, sweep
from gpustat.align._kernels.hmm.tables import (
    CODES,
    DELETE,
    ENDED,
    EXPONENT,
    INSERT,
    LENGTH,
    MATCH,
    OFFSET,
    OUTSIDE,
    RECORD,
    START,
    DomainTables,
)
from gpustat.align._kernels.hmm.work import Work

LANES = BYTES // 4
_ZERO = np.float32(0)


def align(work: Work, tables: DomainTables, paths: Array, results: Array) -> None:
    scratch = aligned(work.scratch, np.float32)
    _align(work.codes, work.tasks, tables, scratch, work.cancelled, paths, results)


@inline
def _best_of_earlier_lanes(best: Any) -> Any:
    best = shift_up(best, 1, 0.0)
    best = vmax(best, shift_up(best, 1, 0.0))
    best = vmax(best, shift_up(best, 2, 0.0))
    best = vmax(best, shift_up(best, 4, 0.0))
    return vmax(best, shift_up(best, 8, 0.0))


@inline
def _accuracy_row(
    odds: Any, letter: int, rows: Any, row: int, forward: int, usage: int, weight: float, best: Any
) -> Any:
    """Replace a stored row. `best` is what a lane's first node can be reached with from the left.

    It adds the row's matches to each node's usage, and returns the best of each lane.
    """
    span, top = odds.shape[1], splat(_ZERO, LANES)
    above = row + 3 * span + 1
    inserted = shift_up(get(rows, forward + 3 * (span - 1) + INSERT), 1, 0.0)
    left = shift_up(get(rows, above), 1, 0.0)
    for k in range(span):
        at = 3 * (span - 1 - k)
        # Both sweeps have counted the letter's odds.
        matched = get(rows, forward + 3 * k) / vmax(get(odds, letter * span + k), 1e-30)
        matched = matched * reverse(get(rows, row + at)) * weight
        inserted = inserted * reverse(get(rows, row + at + INSERT))
        put(rows, usage + k, get(rows, usage + k) + matched)
        insertion = get(rows, above + at + INSERT)
        matched += vmax(best, insertion)
        put(rows, row + at, matched)
        put(rows, row + at + INSERT, fma(inserted, weight, vmax(left, insertion)))
        put(rows, row + at + DELETE, best)
        left, inserted = get(rows, above + at), get(rows, forward + 3 * k + INSERT)
        best, top = vmax(best, left), vmax(top, matched)
    return top


@inline
def _cell(rows: Any, span: int, row: int, node: int, state: int) -> Any:
    return rows[
        (row * (3 * span + 1) + 3 * (span - 1 - node % span) + state) * LANES + node // span
    ]


@inline
def _trace(rows: Any, span: int, length: int, last: int, value: Any, path: Any) -> None:
    """From the match of letter `last` that has this value. Letter i has row `length` - i."""
    node, i = 0, last
    while node < span * LANES - 1 and _cell(rows, span, length - i, node, MATCH) != value:
        node += 1
    while node >= 0:
        path[i] = node + 1
        value = _cell(rows, span, length - i, node, DELETE)
        if i == 0 or node == 0:
            return
        i -= 1
        while i > 0 and _cell(rows, span, length - i, node, INSERT) > value:
            path[i] = -node
            i -= 1
            value = _cell(rows, span, length - i, node - 1, MATCH)
        node -= 1
        while node >= 0 and _cell(rows, span, length - i, node, MATCH) != value:
            node -= 1


@kernel
def _align(
    codes: Any, tasks: Any, tables: Any, rows: Any, cancelled: Any, paths: Any, results: Any
) -> None:
    moves, odds, mirrored_moves, mirrored_odds, null2 = tables
    mode, span, excess = flush_subnormals(), odds.shape[1], np.empty(CODES, np.float32)
    stride = 3 * span + 1
    for number in range(len(tasks)):
        task, start, length = tasks[number], tasks[number, START], tasks[number, LENGTH]
        backward, leave = rows[-RECORD * (length + 1) :], leaving_flank(task, False)
        results[number, 0] = sweep(
            mirrored_moves, mirrored_odds, codes, task, -1, rows, stride, backward, False, cancelled
        )
        forward, usage = (length + 2) * stride, (length + 3) * stride
        for row in (forward - stride, forward, usage):
            clear(rows, row, span, 0.0)
        totals, top = (1.0, 0.0, 0.0, 0.0), splat(_ZERO, LANES)
        begun = ended = before = after = 0.0  # Probabilities so far, and the flanks' expectations.
        best, last, last_value = -math.inf, 0, _ZERO
        for i in range(length):
            if is_set(cancelled):
                break
            letter, row = codes[start + i], length - i
            weight = share(backward, row, length, totals[EXPONENT])
            begun += weight * totals[OUTSIDE] * backward[RECORD * row + ENDED]
            totals = advance(
                moves, odds, letter, rows, forward, forward, totals, leave, False, False
            )
            weight = min(share(backward, row, length, totals[EXPONENT]) / leave, 1e30)
            reached = vmax(_best_of_earlier_lanes(top), before)
            top = _accuracy_row(odds, letter, rows, row * stride, forward, usage, weight, reached)
            before, after = before + (1 - begun), after + ended
            weight = share(backward, row - 1, length, totals[EXPONENT])
            ended += weight * totals[ENDED] * backward[RECORD * (row - 1) + OUTSIDE]
            value = lane_max(top)
            if value - after > best:
                best, last, last_value = value - after, i, value
        _trace(rows, span, length, last, last_value, paths[task[OFFSET] :])

        total = splat(_ZERO, CODES)
        for node in range(span * LANES):
            used = rows[(usage + node % span) * LANES + node // span]
            total = fma(load(null2, node * CODES, CODES), used, total)
        store(excess, 0, total / length)
        correction = 0.0
        for at in range(start, start + length):
            correction += math.log(max(1.0 + excess[codes[at]], 1e-30))
        results[number, 1], results[number, 2] = correction, (best + after) / length
    restore(mode)
