"""Edit distance by bit vectors (Myers 1999), in a band that widens until its distance proves it.

A word holds the differences between neighbouring cells of a column, for 64 rows. Each lane of a
strip has one word, and runs one column behind the lane above, whose carry it takes. The query is
padded at its top, so that its last row is the last of a strip. Arrays over the target's columns are
reversed, which gives the lanes consecutive entries. kernels/align/edits.cu is the twin.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import aligned, iota, is_set, load, select, shift_up, store
from gpustat.align._kernels.cpu.listed import locate, run
from gpustat.align._kernels.cpu.traceback import stop_at
from gpustat.align._kernels.paths import DELETION, INSERTION, MATCH, OpLog, add_run
from gpustat.align._kernels.plan import GLOBAL, AlignmentPlan, Inputs, PairList, Rules

LANES, WORD = 8, 64
HEIGHT = LANES * WORD
FIRST_SLACK, GROWTH = 32, 4
STEP_COST = 6.0  # Rough nanoseconds for a column of a strip.

_PLUS = 1  # A carry is 1 if its cell is one above the cell to its left, and 2 if one below.
_UNKNOWN_KINDS = 2  # Kinds start at minus this.
_BYTES_PER_COLUMN = 12


class Scratch(NamedTuple):
    equal: Integers  # By kind of letter, then lane: the rows of the strip that hold it.
    letters: Integers  # By column, where `equal` has its letter.
    carries: Integers  # By column, below the last strip that was swept.


class Band(NamedTuple):
    query: int
    rows: int
    columns: int
    low: int
    high: int


def align(
    plan: AlignmentPlan,
    pairs: PairList,
    records: NDArray[Any],
    log: OpLog | None,
    max_bytes: int,
) -> Integers:
    """Returns the pairs with an empty sequence, and those whose traceback would not fit."""
    if _BYTES_PER_COLUMN * pairs.max_columns > max_bytes:
        return np.arange(pairs.size)
    kinds = max(plan.query_kinds.max(), plan.target_kinds.max()) + _UNKNOWN_KINDS + 1

    def align_chunk(columns: int, *arguments: Any) -> int:
        size = columns + 2 * LANES
        scratch = Scratch(
            aligned(kinds * LANES, np.uint64), np.zeros(size, np.uint32), np.zeros(size, np.uint64)
        )
        return _align(plan.inputs, plan.rules, scratch, max_bytes, *arguments)

    def cost(rows: Integers, columns: Integers) -> Any:
        return STEP_COST * (rows // (2 * HEIGHT) + 1) * columns + rows

    return run(align_chunk, cost, plan, pairs, records, log)


@inline
def _band(query: int, rows: int, columns: int, slack: int) -> Band:
    excess = columns - rows
    return Band(query, rows, columns, min(excess, 0) - slack, max(excess, 0) + slack)


@inline
def _sufficient_slack(mode: int, band: Band, distance: int) -> int:
    """To stray a diagonal costs an edit, and in a global alignment another to return."""
    excess = band.columns - band.rows
    return (distance - abs(excess)) // 2 if mode == GLOBAL else distance - max(-excess, 0)


@inline
def _first_top(rows: int) -> int:
    return (rows - 1) % HEIGHT + 1 - HEIGHT


@inline
def _span(band: Band, top: int) -> tuple[int, int]:
    """A strip sweeps the columns after the first of these, up to the second."""
    return max(top + band.low, 0), min(top + HEIGHT + band.high, band.columns)


@inline
def _sweep_strip(
    inputs: Inputs, mode: int, band: Band, strip: Any, scratch: Scratch, stored: Any
) -> None:
    """Move the carries down a strip, given as its top, left and right. Keep its bits in `stored`.

    Rows before the query copy the top border: they rise along it, or match everything.
    """
    (top, left, right), (equal, letters, carries) = strip, scratch
    lane, query = iota(LANES), pointer(inputs.queries, band.query + top)
    zero = lane ^ lane
    padding = select(lane * WORD + WORD <= max(-top, 0), ~zero, zero)
    partly_padded = (zero + 1 << max(-top, 0) % WORD) - 1
    padding = select(lane == max(-top, 0) // WORD, partly_padded, padding)
    for at in range(0, len(equal), LANES):
        store(equal, at, zero if mode == GLOBAL else padding)
    words, kinds = pointer(equal, _UNKNOWN_KINDS * LANES), pointer(inputs.query_kinds, 0)
    for row in range(max(-top, 0), HEIGHT):
        words[kinds[query[row]] * LANES + (row >> 6)] |= np.uint64(1) << np.uint64(row & 63)

    rises, falls, carry, offsets = ~padding, zero, zero, pointer(letters, 0)
    first, entering = band.columns + LANES - 1 - left, pointer(carries, 0)
    for step in range(right - left + LANES - 1):
        at = first - step
        carry, matches = shift_up(carry, 1, entering[at]), zero
        for k in range(LANES):  # These become blends, which beat a gather.
            matches = select(lane == k, load(equal, offsets[at + k], LANES), matches)
        plus, minus = carry & _PLUS, carry >> 1
        seeds = matches | minus
        level = (((seeds & rises) + rises) ^ rises) | seeds | falls  # Equal to the diagonal's cell.
        right_rises, right_falls = falls | ~(level | rises), rises & level
        if len(stored):
            store(stored, 2 * step * LANES, level)
            store(stored, (2 * step + 1) * LANES, right_rises)
        shifted, vertical = right_rises << 1 | plus, matches | falls
        rises, falls = right_falls << 1 | minus | ~(vertical | shifted), shifted & vertical
        carry = right_rises >> WORD - 1 | right_falls >> WORD - 1 << 1
        store(carries, at, carry)  # The last lane's is the last to be written.
        if step < LANES - 1:
            rises, falls = select(lane > step, ~padding, rises), select(lane > step, zero, falls)


@inline
def _open_columns(mode: int, band: Band, top: int, carries: Integers) -> None:
    """Set the carries into a strip where the strip above did not reach."""
    is_first, last = top <= 0, band.columns + LANES
    start = 0 if is_first else _span(band, top - HEIGHT)[1]
    for at in range(last - _span(band, top)[1], last - start):
        carries[at] = 0 if is_first and mode != GLOBAL else _PLUS


@inline
def _distance(
    inputs: Inputs, mode: int, band: Band, scratch: Scratch, cancelled: Integers
) -> tuple[int, int]:
    """The least distance in the band, and the first column in which it ends."""
    value, best, end = 0, band.rows + band.columns, band.columns
    carries = pointer(scratch.carries, band.columns + LANES)
    for top in range(_first_top(band.rows), band.rows, HEIGHT):
        if is_set(cancelled):
            return 0, 0
        (left, right), is_last = _span(band, top), top + HEIGHT == band.rows
        _open_columns(mode, band, top, scratch.carries)
        _sweep_strip(inputs, mode, band, (top, left, right), scratch, scratch.equal[:0])
        value += HEIGHT + min(top, 0)
        seeks_end = is_last and mode != GLOBAL
        for column in range(left + 1, (right if is_last else _span(band, top + HEIGHT)[0]) + 1):
            carry: Any = np.int64(carries[-column])
            value += (carry & _PLUS) - (carry >> 1)
            if seeks_end and value < best:
                best, end = value, column
    return value if mode == GLOBAL else best, end


@inline
def _trace(
    inputs: Inputs, mode: int, band: Band, scratch: Scratch, cancelled: Any, path: Any, ops: Any
) -> None:
    """Save the carries into each strip. Then sweep each again, from the bottom, and walk up it."""
    first_top, last, width = _first_top(band.rows), band.columns + LANES, _strip_width(band)
    saved = np.empty(((band.rows - first_top) // HEIGHT, width), np.uint8)
    stored = np.empty(2 * LANES * (width + LANES), np.uint64)
    query, kinds = pointer(inputs.queries, band.query - 1), pointer(inputs.query_kinds, 0)
    carries, letters = pointer(scratch.carries, last), pointer(scratch.letters, last)
    i, j, path.matches, strips = band.rows, int(path.end_column), 0, len(saved)
    for turn in range(1, 2 * strips):
        number, walks = strips - 1 - abs(turn - strips), turn >= strips
        top = first_top + number * HEIGHT
        left, right = _span(band, top)
        if j == 0 or is_set(cancelled):
            break
        if turn <= strips:
            _open_columns(mode, band, top, scratch.carries)
            for k in range(right - left):
                saved[number, k] = carries[-1 - left - k]
        else:
            for k in range(j - left):
                carries[-1 - left - k] = saved[number, k]
        strip = top, left, j if walks else right
        _sweep_strip(inputs, mode, band, strip, scratch, stored[: len(stored) * walks])
        while walks and i > max(top, 0) and j > 0:
            same, longest = 0, min(i - max(top, 0), j)
            while same < longest and (
                (kinds[query[i - same]] + _UNKNOWN_KINDS) * LANES == letters[same - j]
            ):
                same += 1
            add_run(ops, path, MATCH, same)
            i, j, path.matches = i - same, j - same, path.matches + same
            if same == longest:
                break
            lane, bit = divmod(i - top - 1, WORD)
            at = 2 * (j - left - 1 + lane) * LANES + lane
            move = DELETION if np.int64(stored[at + LANES]) >> bit & 1 else INSERTION
            move = move if np.int64(stored[at]) >> bit & 1 else MATCH
            add_run(ops, path, move, 1)
            i, j = i - (move != DELETION), j - (move != INSERTION)
    stop_at(ops, path, mode, i, j)


@inline
def _strip_width(band: Band) -> int:
    return min(HEIGHT + band.high - band.low, band.columns)


@kernel
def _align(
    inputs: Inputs,
    rules: Rules,
    scratch: Scratch,
    max_bytes: int,
    listed: Any,
    cancelled: Integers,
    paths: NDArray[Any],
    is_left: NDArray[np.bool_],
    ops: Integers,
) -> int:
    """Returns the number of operations."""
    kinds, op_count = pointer(inputs.target_kinds, 0), 0
    for pair, path in enumerate(paths):
        query, rows, target, columns = locate(listed, pair)
        if min(rows, columns) == 0:
            continue
        codes, letters = pointer(inputs.targets, target), pointer(scratch.letters, columns + LANES)
        for k in range(columns):
            letters[-1 - k] = (kinds[codes[k]] + _UNKNOWN_KINDS) * LANES
        slack = rows if rows <= HEIGHT else FIRST_SLACK
        while True:
            band = _band(query, rows, columns, slack)
            distance, end = _distance(inputs, rules.mode, band, scratch, cancelled)
            needed = _sufficient_slack(rules.mode, band, distance)
            if needed <= slack:
                break
            # A narrow band's distance is often the true one, so its verdict is worth some trust.
            slack = needed if needed <= GROWTH * (slack + HEIGHT) else GROWTH * slack + HEIGHT
        path.score = -distance * rules.gap_extend
        if len(ops):
            band = _band(query, rows, columns, needed)
            if rules.mode != GLOBAL:  # The path cannot stray far from the diagonal of its end.
                band = Band(query, rows, columns, end - rows - distance, end - rows + distance)
            if (rows // HEIGHT + 16 * LANES) * _strip_width(band) > max_bytes:
                continue
            path.end_row, path.end_column, path.first_op, path.op_count = rows, end, op_count, 0
            _trace(inputs, rules.mode, band, scratch, cancelled, path, ops)
            op_count += path.op_count
        is_left[pair] = False
    return op_count
