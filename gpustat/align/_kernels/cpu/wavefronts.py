"""Global alignment of similar pairs, in time that grows with their differences.

This is the wavefront algorithm (Marco-Sola et al. 2021). Scores become costs under which identical
letters are free, so costs never fall along a diagonal. The *front* of a cost then needs only the
last row of each diagonal that costs no more. A pair is left to the other kernels as soon as its
fronts widen faster than they advance. On a GPU, proven bands do this job.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import BYTES, convert, iota, is_set, load, splat, store, vmax, vmin
from gpustat._backend.simd.masks import lane_bits, lowest_bit
from gpustat.align._kernels.cpu.listed import locate, run
from gpustat.align._kernels.cpu.traceback import stop_at
from gpustat.align._kernels.paths import DELETION, INSERTION, MATCH, OpLog, add_run
from gpustat.align._kernels.plan import GLOBAL, AlignmentPlan, Inputs, PairList

LANES = BYTES // 4
MAX_BYTES = 2**25  # Of the fronts that one thread keeps.
MAX_STEP = 64  # The cost of a mismatch or of a gap's first letter. More leaves most fronts idle.
# Fronts beat a band while they hold less than this share of the matrix's cells.
MAX_SHARE_OF_CELLS = 0.03
MIN_REACH = 32  # The diagonals on each side that even a short pair may take.
LETTER_COST, CELL_COST = 5.0, 0.001  # Rough nanoseconds, for pairs that differ by 2%.

_STRIDE = 16  # The letters that are compared at once.
_NEVER = -(2**30)  # The row of a diagonal that a cost does not reach.
_QUERY_END, _TARGET_END = 255, 254  # Unknown letters have these kinds, which equal no other.


class Costs(NamedTuple):
    """Twice a path's score is `match` for each letter of both sequences, less `unit` costs."""

    match: int
    unit: int
    mismatch: int
    gap_open: int
    gap_extend: int
    step: int  # How far back in cost a front looks.
    margin: int  # The diagonals beyond each side of a front that later ones read.


class Scratch(NamedTuple):
    query: Integers  # The kinds of its letters. So is `target`.
    target: Integers
    fronts: Integers  # One after another. Without a traceback they wrap around.
    centres: Integers  # By cost plus `step`, where its front has the main diagonal.
    gaps: Integers  # The last rows that end in a gap, by cost modulo gap_extend and by direction.


def align(
    plan: AlignmentPlan,
    pairs: PairList,
    records: NDArray[Any],
    log: OpLog | None,
    max_bytes: int,
) -> Integers:
    """Returns the pairs that differ too much."""
    costs, longest = _costs(plan), max(pairs.max_rows, pairs.max_columns)
    if costs is None or 2 * longest > max_bytes:
        return np.arange(pairs.size)
    share = math.sqrt(MAX_SHARE_OF_CELLS / costs.gap_extend)
    reach, size = _capacity(costs, MIN_REACH + int(share * longest), max_bytes, log is not None)
    if reach < 0:
        return np.arange(pairs.size)

    def align_chunk(_: int, *arguments: Any) -> int:
        steps = reach + costs.margin
        scratch = Scratch(
            query=np.empty(longest + _STRIDE, np.uint8),
            target=np.empty(longest + _STRIDE, np.uint8),
            fronts=np.empty(size, np.int32),
            centres=np.empty(costs.step + costs.gap_extend * steps, np.int64),
            gaps=np.full((costs.gap_extend, 4 * steps), _NEVER, np.int32),
        )
        return _align(plan.inputs, costs, (share, reach), scratch, *arguments)

    def cost(rows: Integers, columns: Integers) -> Any:
        return LETTER_COST * rows + CELL_COST * rows * columns

    return run(align_chunk, cost, plan, pairs, records, log)


def _costs(plan: AlignmentPlan) -> Costs | None:
    """None unless all that counts is whether letters are identical, and every difference costs."""
    mode, gap_open, gap_extend = plan.rules
    if mode != GLOBAL or (scores := plan.match_and_mismatch()) is None:
        return None
    match, costs = (
        scores[0],
        (2 * (scores[0] - scores[1]), 2 * gap_open, 2 * gap_extend + scores[0]),
    )
    if min(costs[::2]) == 0 or max(plan.query_kinds.max(), plan.target_kinds.max()) >= _TARGET_END:
        return None
    unit = math.gcd(*costs)
    mismatch, gap_open, gap_extend = (cost // unit for cost in costs)
    step = max(mismatch, gap_open + gap_extend)
    margin = step // gap_extend + 2 + LANES
    is_usable = step <= MAX_STEP
    return Costs(match, unit, mismatch, gap_open, gap_extend, step, margin) if is_usable else None


def _capacity(costs: Costs, wanted: int, max_bytes: int, traces: bool) -> tuple[int, int]:
    """The largest reach up to `wanted` whose fronts fit, and their entries."""
    entries, padding = min(max_bytes, MAX_BYTES) // 4, 2 * costs.margin + 1
    if traces:  # About gap_extend fronts have each reach.
        reach = min(wanted, math.isqrt(entries // costs.gap_extend) - padding)
        return reach, costs.gap_extend * (reach + padding) ** 2
    reach = min(wanted, (entries // (costs.step + 3) - padding) // 2)
    return reach, (costs.step + 3) * (2 * reach + padding)


@inline
def _reach(costs: Costs, cost: int) -> int:
    """How many diagonals a path of this cost can stray from the main one."""
    return max(cost - costs.gap_open, 0) // costs.gap_extend


@inline
def _spell(codes: Integers, start: int, length: int, kinds: Integers, end: int, text: Any) -> None:
    letters, table, copies = pointer(codes, start), pointer(kinds, 0), pointer(text, 0)
    for k in range(length):
        copies[k] = table[letters[k]]
    copies[length] = end


@inline
def _advance(costs: Costs, cost: int, rows: int, columns: int, scratch: Scratch) -> None:
    """Fill a front with the rows that one more mismatch or letter of a gap leads to.

    A gap moves on by one diagonal for each `gap_extend`, so it keeps its entry in `gaps`.
    """
    fronts, centres, gaps = (
        scratch.fronts,
        pointer(scratch.centres, costs.step + cost),
        scratch.gaps,
    )
    here, cheaper, mismatched = centres[0], centres[-1], centres[-costs.mismatch]
    opened, reach = centres[-costs.gap_open - costs.gap_extend], _reach(costs, cost)
    moves, middle = cost // costs.gap_extend, gaps.shape[1] // 2
    right = cost % costs.gap_extend * gaps.shape[1] + middle - costs.margin - moves
    down = cost % costs.gap_extend * gaps.shape[1] + middle + moves
    last_rows = splat(np.int32(columns + reach), LANES) - convert(iota(LANES), np.int32)
    for k in range(-reach, reach + 1, LANES):
        deleted = vmax(load(fronts, opened + k - 1, LANES), load(gaps, right + k, LANES))
        inserted = vmax(load(fronts, opened + k + 1, LANES), load(gaps, down + k, LANES)) + 1
        store(gaps, right + k, deleted)
        store(gaps, down + k, inserted)
        row = vmax(load(fronts, cheaper + k, LANES), load(fronts, mismatched + k, LANES) + 1)
        row = vmax(row, vmax(deleted, inserted))
        store(fronts, here + k, vmin(vmin(row, last_rows), splat(np.int32(rows), LANES)))
        last_rows = last_rows - LANES


@inline
def _extend(scratch: Scratch, centre: int, reach: int, margin: int) -> int:
    """Follow identical letters along each diagonal of a front. Returns its furthest row."""
    query, target, front, furthest = (
        scratch.query,
        scratch.target,
        pointer(scratch.fronts, centre),
        0,
    )
    for k in range(-reach, reach + 1):
        row = np.int64(front[k])
        while True:
            differences = lane_bits(load(query, row, _STRIDE) != load(target, row + k, _STRIDE))
            if differences:
                break
            row += _STRIDE
        row += lowest_bit(differences)
        front[k], furthest = row, max(furthest, row)
    for k in range(reach + 1, reach + margin + 1):
        front[k] = front[-k] = _NEVER
    return furthest


@inline
def _sweep(costs: Costs, rows: int, columns: int, limit: int, scratch: Scratch, stop: Any) -> int:
    """The least cost of the pair, or -1 if it would take a reach beyond `limit`."""
    fronts, centres, margin = pointer(scratch.fronts, 0), pointer(scratch.centres, 0), costs.margin
    first = 2 * margin + 1  # The entries before it are the front of every negative cost.
    for k in range(first):
        fronts[k] = _NEVER
    for k in range(costs.step):
        centres[k] = margin
    free, cost, furthest, result, excess = first, 0, 0, -1, columns - rows
    allowance = min(limit, MIN_REACH // 2 + limit // 16)  # The rest must be earned by advancing.
    while result < 0 and not is_set(stop):
        reach = _reach(costs, cost)
        if (reach - allowance) * rows > (limit - allowance) * furthest:
            break
        free = free if free + first + 2 * reach <= len(scratch.fronts) else first
        centres[costs.step + cost] = centre = free + margin + reach
        free += first + 2 * reach
        _advance(costs, cost, rows, columns, scratch)
        if cost == 0:
            fronts[centre] = 0
        furthest = _extend(scratch, centre, reach, margin)
        if abs(excess) <= reach and fronts[centre + excess] == rows:
            result = cost
        cost += 1
    middle = scratch.gaps.shape[1] // 2
    used = min(2 * (cost // costs.gap_extend) + margin, middle)
    for phase in range(costs.gap_extend):
        gaps = pointer(scratch.gaps, phase * scratch.gaps.shape[1] + middle)
        for k in range(-used, used):
            gaps[k] = _NEVER
    return result


@inline
def _is_within(costs: Costs, scratch: Scratch, row: int, column: int, cost: int) -> bool:
    """Whether a cell costs at most this much."""
    if cost < 0 or abs(column - row) > _reach(costs, cost):
        return False
    return scratch.fronts[scratch.centres[costs.step + cost] + column - row] >= row


@inline
def _gap(costs: Costs, scratch: Scratch, row: int, column: int, cost: int, is_down: bool) -> int:
    """The length of the shortest gap in this direction that gives the cell its cost, or 0."""
    for length in range(1, (row if is_down else column) + 1):
        i, j = (row - length, column) if is_down else (row, column - length)
        if not _is_within(costs, scratch, i, j, cost - length * costs.gap_extend):
            break  # A longer gap would have lowered that cell as it passed.
        if _is_within(costs, scratch, i, j, cost - length * costs.gap_extend - costs.gap_open):
            return length
    return 0


@inline
def _trace(costs: Costs, scratch: Scratch, cost: int, path: Any, ops: Integers) -> None:
    """It breaks ties as `traceback.trace_back` does."""
    query, target = pointer(scratch.query, -1), pointer(scratch.target, -1)
    i, j, path.matches = int(path.end_row), int(path.end_column), 0
    while True:
        same, longest = 0, min(i, j)
        while same < longest and query[i - same] == target[j - same]:
            same += 1
        add_run(ops, path, MATCH, same)
        i, j, path.matches = i - same, j - same, path.matches + same
        if same == longest:
            break
        is_mismatch = _is_within(costs, scratch, i - 1, j - 1, cost - costs.mismatch)
        move, length = MATCH, int(is_mismatch)
        while length == 0:
            move = DELETION if move == MATCH else INSERTION
            length = _gap(costs, scratch, i, j, cost, move == INSERTION)
        add_run(ops, path, move, length)
        i, j = i - length * (move != DELETION), j - length * (move != INSERTION)
        cost -= costs.mismatch if move == MATCH else costs.gap_open + length * costs.gap_extend
    stop_at(ops, path, GLOBAL, i, j)


@kernel
def _align(
    inputs: Inputs,
    costs: Costs,
    limits: tuple[float, int],
    scratch: Scratch,
    listed: Any,
    cancelled: Integers,
    paths: NDArray[Any],
    is_left: NDArray[np.bool_],
    ops: Integers,
) -> int:
    """`limits` bound a pair's reach, as a share of its length and outright.

    Returns the number of operations.
    """
    op_count = 0
    for pair, path in enumerate(paths):
        query, rows, target, columns = locate(listed, pair)
        shorter = min(rows, columns)
        limit = min(shorter, MIN_REACH + int(limits[0] * shorter), limits[1])
        if shorter == 0 or abs(columns - rows) > limit:
            continue
        _spell(inputs.queries, query, rows, inputs.query_kinds, _QUERY_END, scratch.query)
        _spell(inputs.targets, target, columns, inputs.target_kinds, _TARGET_END, scratch.target)
        cost = _sweep(costs, rows, columns, limit, scratch, cancelled)
        if cost < 0:
            continue
        path.score, is_left[pair] = (costs.match * (rows + columns) - costs.unit * cost) // 2, False
        if len(ops):
            path.end_row, path.end_column, path.first_op, path.op_count = rows, columns, op_count, 0
            _trace(costs, scratch, cost, path, ops)
            op_count += path.op_count
    return op_count
