"""Forward, Backward and Viterbi, a row at a time. `tables` explains the layout and the sums."""

import math
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import aligned, is_set, shift_up, vmax
from gpustat._backend.simd.registers import (
    filled,
    flush_subnormals,
    get,
    lane_count,
    lane_max,
    lane_sum,
    put,
    restore,
    times,
    times_plus,
)
from gpustat.align._kernels.hmm.tables import (
    DD,
    DELETE,
    DM,
    ENDED,
    ENTRY,
    EXIT,
    EXPONENT,
    II,
    IM,
    INSERT,
    LENGTH,
    MD,
    MI,
    MM,
    MOVES,
    OFFSET,
    OUTSIDE,
    PREFIX,
    RECORD,
    RESCALE_BITS,
    START,
    TARGET_LENGTH,
    WITH_HIT,
    DomainTables,
    Striped,
)
from gpustat.align._kernels.hmm.work import Work

_RESCALE = 2.0**RESCALE_BITS


def score(work: Work, tables: Striped, is_viterbi: bool, results: Array) -> None:
    scratch = aligned(work.scratch, np.float64)
    _score(is_viterbi)(work.codes, work.tasks, *tables, scratch, work.cancelled, results)


def decode(
    work: Work, tables: DomainTables, posteriors: Array, limits: Array, results: Array
) -> None:
    scratch = aligned(work.scratch, np.float32)
    _decode(work.codes, work.tasks, tables, limits, scratch, work.cancelled, posteriors, results)


@inline
def _join(x: Any, weight: Any, others: Any, is_viterbi: bool) -> Any:
    return vmax(times(x, weight), others) if is_viterbi else times_plus(x, weight, others)


@inline
def _leaving(moves: Any, rows: Any, row: int, k: int, carry: Any, is_viterbi: bool) -> Any:
    """What each lane's node k passes on to the match state of the node after it."""
    at, move = row + 3 * k, MOVES * k
    deleted = _join(carry, get(moves, move + PREFIX), get(rows, at + DELETE), is_viterbi)
    total = times(get(rows, at), get(moves, move + MM))
    total = _join(get(rows, at + INSERT), get(moves, move + IM), total, is_viterbi)
    return _join(deleted, get(moves, move + DM), total, is_viterbi)


@inline
def next_row(
    moves: Any,
    odds: Any,
    letter: int,
    rows: Any,
    old: int,
    new: int,
    begin: Any,
    nothing: Any,
    is_viterbi: bool,
) -> Any:
    """Fill the row at register `new` from that at `old`, which may be the same.

    It returns each lane's paths that end a hit here. `nothing` is the value of no path.
    """
    span = odds.shape[1]
    carry = get(rows, old + 3 * span)
    arriving = shift_up(_leaving(moves, rows, old, span - 1, carry, is_viterbi), 1, nothing)
    deleted = ended = filled(carry, nothing)
    for k in range(span):
        move = MOVES * k
        entering = _join(begin, get(moves, move + ENTRY), arriving, is_viterbi)
        matched = times(entering, get(odds, letter * span + k))
        arriving = _leaving(moves, rows, old, k, carry, is_viterbi)
        extended = times(get(rows, old + 3 * k + INSERT), get(moves, move + II))
        inserted = _join(get(rows, old + 3 * k), get(moves, move + MI), extended, is_viterbi)
        put(rows, new + 3 * k, matched)
        put(rows, new + 3 * k + INSERT, inserted)
        put(rows, new + 3 * k + DELETE, deleted)
        if is_viterbi:
            ended = vmax(ended, matched)
        else:
            ended = times_plus(matched, get(moves, move + EXIT), ended)
        opened = times(matched, get(moves, move + MD))
        deleted = _join(deleted, get(moves, move + DD), opened, is_viterbi)

    scan, lanes = MOVES * span, lane_count(carry)
    deleted = _join(shift_up(deleted, 1, nothing), get(moves, scan), deleted, is_viterbi)
    if lanes > 2:
        deleted = _join(shift_up(deleted, 2, nothing), get(moves, scan + 1), deleted, is_viterbi)
    if lanes > 4:
        deleted = _join(shift_up(deleted, 4, nothing), get(moves, scan + 2), deleted, is_viterbi)
    if lanes > 8:
        deleted = _join(shift_up(deleted, 8, nothing), get(moves, scan + 3), deleted, is_viterbi)
    if lanes > 16:
        deleted = _join(shift_up(deleted, 16, nothing), get(moves, scan + 4), deleted, is_viterbi)
    put(rows, new + 3 * span, shift_up(deleted, 1, nothing))
    return ended


@inline
def leaving_flank(task: Any, is_multihit: bool) -> float:
    """A target's letters are shared among three flanks, or two if it can have only one hit."""
    return float((2 + is_multihit) / (task[TARGET_LENGTH] + 2 + is_multihit))


@inline
def clear(rows: Any, row: int, span: int, nothing: Any) -> None:
    for at in range(row, row + 3 * span + 1):
        put(rows, at, filled(get(rows, 0), nothing))


@inline
def advance(
    moves: Any,
    odds: Any,
    letter: int,
    rows: Any,
    old: int,
    new: int,
    totals: tuple[float, float, float, float],
    leave: float,
    is_multihit: bool,
    is_viterbi: bool,
) -> tuple[float, float, float, float]:
    """`next_row` in odds. It takes the record of the old row, and returns that of the new."""
    outside, _, with_hit, exponent = totals
    ends = next_row(moves, odds, letter, rows, old, new, outside * leave, 0.0, is_viterbi)
    ended = np.float64(lane_max(ends) if is_viterbi else lane_sum(ends))
    again = 0.5 * ended if is_multihit else 0.0
    outside, with_hit = outside * (1 - leave), with_hit * (1 - leave)
    outside = max(outside, again) if is_viterbi else outside + again
    with_hit = max(with_hit, again) if is_viterbi else with_hit + (ended - again)
    if with_hit <= _RESCALE:
        return outside, ended, with_hit, exponent
    for at in range(new, new + 3 * odds.shape[1] + 1):
        put(rows, at, get(rows, at) * (1 / _RESCALE))
    return outside / _RESCALE, ended / _RESCALE, with_hit / _RESCALE, exponent + RESCALE_BITS


@inline
def sweep(
    moves: Any,
    odds: Any,
    codes: Any,
    task: Any,
    step: int,
    rows: Any,
    row_stride: int,
    records: Any,
    is_multihit: bool,
    cancelled: Any,
) -> float:
    """Forward's nats of a task's letters, which a `step` of -1 reads from the end.

    It keeps the record of every row, from row 0 before the letters, and with a stride their cells.
    """
    length, leave = task[LENGTH], leaving_flank(task, is_multihit)
    first = task[START] + (0 if step > 0 else length - 1)
    totals = 1.0, 0.0, 0.0, 0.0
    clear(rows, 0, odds.shape[1], 0.0)
    for i in range(length + 1):
        for field in range(RECORD):
            records[np.uintp(RECORD * i + field)] = totals[field]
        if i == length or is_set(cancelled):
            break
        letter, old = codes[np.uintp(first + step * i)], i * row_stride
        new = old + row_stride
        totals = advance(moves, odds, letter, rows, old, new, totals, leave, is_multihit, False)
    return nats_of(totals, leave)


@inline
def nats_of(totals: tuple[float, float, float, float], leave: float) -> float:
    return float(np.log(totals[WITH_HIT] * leave) + totals[EXPONENT] * math.log(2))


@inline
def share(records: Any, row: int, last: int, exponent: float) -> float:
    """What makes a probability of a product of odds: one from this row of a finished sweep, and
    one with this exponent from the opposite sweep."""
    exponent += records[RECORD * row + EXPONENT] - records[RECORD * last + EXPONENT]
    return math.ldexp(1 / np.float64(records[RECORD * last + WITH_HIT]), int(exponent))


@cache
def _score(is_viterbi: bool) -> Any:
    @kernel
    def score(
        codes: Any, tasks: Any, moves: Any, odds: Any, rows: Any, cancelled: Any, results: Any
    ) -> None:
        for number in range(len(tasks)):
            start, length = tasks[number, START], tasks[number, LENGTH]
            totals, leave = (1.0, 0.0, 0.0, 0.0), leaving_flank(tasks[number], True)
            clear(rows, 0, odds.shape[1], 0.0)
            for at in range(start, start + length):
                if is_set(cancelled):
                    return
                totals = advance(
                    moves, odds, codes[at], rows, 0, 0, totals, leave, True, is_viterbi
                )
            results[number] = nats_of(totals, leave)

    return score


@kernel
def _decode(
    codes: Any,
    tasks: Any,
    tables: Any,
    limits: Any,
    scratch: Any,
    cancelled: Any,
    posteriors: Any,
    results: Any,
) -> None:
    mode = flush_subnormals()
    for number in range(len(tasks)):
        task, length = tasks[number], tasks[number, LENGTH]
        size = RECORD * (length + 1)
        forward, backward = scratch[-size:], scratch[-2 * size : -size]
        results[number] = sweep(
            tables.moves, tables.odds, codes, task, 1, scratch, 0, forward, True, cancelled
        )
        if results[number] <= limits[number]:
            continue
        moves, odds = tables.mirrored_moves, tables.mirrored_odds
        sweep(moves, odds, codes, task, -1, scratch, 0, backward, True, cancelled)
        for i in range(length):
            # A hit begins or ends at this letter if one sweep ends it, and the other is outside.
            before, after = RECORD * i, RECORD * (length - 1 - i)
            weight = 0.5 * share(backward, length - i, length, forward[before + EXPONENT])
            begins = weight * forward[before + OUTSIDE] * backward[after + RECORD + ENDED]
            weight = 0.5 * share(forward, i + 1, length, backward[after + EXPONENT])
            ends = weight * backward[after + OUTSIDE] * forward[before + RECORD + ENDED]
            posteriors[task[OFFSET] + i, 0], posteriors[task[OFFSET] + i, 1] = begins, ends
    restore(mode)
