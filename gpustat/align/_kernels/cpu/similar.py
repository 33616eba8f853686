"""Global alignment of short, similar pairs: a pair to a lane of bytes, in a proven band.

A cell holds a cost: what its path has lost against a match for every letter of the query so far.
Costs saturate at 255, which is more than a narrow band could prove. A pair is first swept in a few
diagonals, and once more if its cost shows that a path outside them could be as good.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    BYTES,
    add_sat,
    aligned,
    any_lane,
    convert,
    load,
    lookup32,
    select,
    splat,
    store,
    view,
    vmin,
)
from gpustat.align._kernels.cpu.traceback import stop_at
from gpustat.align._kernels.paths import DELETION, INSERTION, MATCH, OpLog, add_run, max_ops
from gpustat.align._kernels.plan import GLOBAL, SHUFFLE_CODES, AlignmentPlan, PairList

LANES = BYTES
FIRST_WIDTH, MAX_WIDTH = 16, 96  # In diagonals.
MAX_ROWS, MIN_PAIRS = 1024, 8
SATURATED = 255
LETTER_COST = 1.0  # Rough nanoseconds.

_QUAD, _QUADS = 4, 4 * LANES  # Letters move between layouts four at a time.
_STRIDE = 16  # The letters that a traceback compares at once.
_MARGIN = MAX_WIDTH + BYTES  # Around a lane's text. What it holds reaches no cell that counts.
_DONE, _HOPELESS = 0, -1  # In place of the width that a pair needs.


class Costs(NamedTuple):
    match: int  # The score, which every letter of the query is expected to earn.
    mismatch: int
    gap_open: int
    deletion: int
    insertion: int


class Side(NamedTuple):
    """The queries or the targets."""

    codes: Integers
    starts: Integers
    kinds: Integers  # By code, as bytes.
    numbers: Integers  # Of each pair's sequence.
    texts: Integers  # Scratch: the kinds of each lane's letters, a lane to a row.
    letters: Integers  # Scratch: the same, with the lanes side by side.


class Scratch(NamedTuple):
    cells: Integers  # By row, diagonal and lane.
    gaps_down: Integers
    origins: Integers  # For each lane, which diagonal of its band starts in the corner.
    members: Integers


def align(
    plan: AlignmentPlan,
    pairs: PairList,
    records: NDArray[Any],
    log: OpLog | None,
    device: Device,
    max_bytes: int,
) -> Integers:
    """Returns the pairs that no band proved."""
    rows = min(pairs.max_rows, MAX_ROWS)
    cell_bytes, length = (rows + 1) * MAX_WIDTH * LANES, rows + MAX_WIDTH + 2 * _MARGIN
    if pairs.size < MIN_PAIRS or cell_bytes > max_bytes or (costs := _costs(plan)) is None:
        return np.arange(pairs.size)
    kinds = [_as_bytes(side) for side in (plan.query_kinds, plan.target_kinds)]
    unproven, pair_ops = [], 0 if log is None else int(max_ops(rows, rows))

    def work(chunk: Chunk, queries: Integers, targets: Integers, out: NDArray[Any]) -> None:
        texts = np.empty((4, LANES, length), np.uint8)
        sides = (
            Side(plan.queries._codes, plan.queries._starts, kinds[0], queries, *texts[:2]),
            Side(plan.targets._codes, plan.targets._starts, kinds[1], targets, *texts[2:]),
        )
        vectors = (aligned(size, np.uint8) for size in (cell_bytes, (MAX_WIDTH + 1) * LANES, LANES))
        scratch = Scratch._make([*vectors, np.empty(LANES, np.int64)])
        widths, ops = np.empty(chunk.size, np.int8), np.empty(chunk.size * pair_ops, np.uint32)
        op_count = _align(*sides, costs, scratch, widths, out, ops)
        if log is not None:
            out["first_op"] += log.add(ops[:op_count].copy())
        unproven.append(chunk.start + np.flatnonzero(widths))

    batch.run(
        work,
        pairs.size,
        device,
        cost=LETTER_COST * min(pairs.letters / pairs.size, 2 * rows),
        label="alignment",
        inputs=[pairs.queries, pairs.targets],
        outputs=[records],
        grain=LANES,
        max_size=max(max_bytes // max(4 * pair_ops, 1), LANES),
    )
    return np.concatenate(unproven)


def _costs(plan: AlignmentPlan) -> Costs | None:
    """None unless the scoring and the letters fit bytes, and straying from a band costs."""
    mode, gap_open, gap_extend = plan.rules
    if mode != GLOBAL or (scores := plan.match_and_mismatch()) is None:
        return None
    costs = Costs(scores[0], scores[0] - scores[1], gap_open, gap_extend, gap_extend + scores[0])
    symbols = max(len(plan.query_kinds), len(plan.target_kinds), plan.query_kinds.max() + 1)
    is_usable = max(symbols, plan.target_kinds.max() + 1, *costs) < SATURATED - 1
    return costs if is_usable and costs.insertion > 0 else None


def _as_bytes(kinds: Integers) -> Integers:
    table = np.zeros(max(len(kinds), SHUFFLE_CODES), np.uint8)
    table[: len(kinds)] = kinds.astype(np.uint8)
    return table


@inline
def _length(side: Side, pair: int) -> int:
    return side.starts[side.numbers[pair] + 1] - side.starts[side.numbers[pair]]


@inline
def _fetch(side: Side, pair: int, lane: int, first: int, count: int) -> None:
    """Copy a text to its lane's row, and `count` letters from `first` on to the lane's quads."""
    start, length = side.starts[side.numbers[pair]], _length(side, pair)
    text = lane * side.texts.shape[1] + _MARGIN
    if len(side.kinds) == SHUFFLE_CODES and start + length + BYTES <= len(side.codes):
        for k in range(0, length, BYTES):
            store(side.texts, text + k, lookup32(side.kinds, 0, load(side.codes, start + k, BYTES)))
    else:
        for k in range(length):
            side.texts[lane, _MARGIN + k] = side.kinds[side.codes[start + k]]
    for k in range(0, count, _QUAD):
        store(side.letters, k * LANES + lane * _QUAD, load(side.texts, text + first + k, _QUAD))


@inline
def _split_quads(letters: Integers, count: int) -> None:
    for k in range(0, count, _QUAD):
        quads = view(load(letters, k * LANES, _QUADS), np.uint32)
        for byte in range(_QUAD):
            store(letters, (k + byte) * LANES, convert(quads >> 8 * byte, np.uint8))


@inline
def _sweep(letters: Any, rows: int, width: int, costs: Costs, scratch: Scratch) -> None:
    """The band moves right by one in each row, so the cell above is in the next diagonal."""
    (query_letters, target_letters), (cells, gaps_down, origins, _) = letters, scratch
    zero, size = splat(np.uint8(0), LANES), width * LANES
    never, mismatch, gap_open = zero + SATURATED, zero + costs.mismatch, zero + costs.gap_open
    gap_right = never
    for k in range(width):
        cell = select(load(origins, 0, LANES) == k, zero, gap_right)
        gap_right = add_sat(vmin(gap_right, add_sat(cell, gap_open)), costs.deletion)
        store(cells, k * LANES, cell)
        store(gaps_down, k * LANES, add_sat(add_sat(cell, gap_open), costs.insertion))
    store(gaps_down, size, never)
    for i in range(rows):
        letter, gap_right = load(query_letters, i * LANES, LANES), never
        for k in range(width):
            at = k * LANES
            is_match = load(target_letters, i * LANES + at, LANES) == letter
            matched = add_sat(load(cells, i * size + at, LANES), select(is_match, zero, mismatch))
            gap_down = load(gaps_down, at + LANES, LANES)
            partial = vmin(matched, gap_down)
            cell = vmin(partial, gap_right)
            gap_right = add_sat(vmin(gap_right, add_sat(partial, gap_open)), costs.deletion)
            store(cells, (i + 1) * size + at, cell)
            store(gaps_down, at, add_sat(vmin(gap_down, add_sat(cell, gap_open)), costs.insertion))


@inline
def _sufficient_width(cost: int, excess: int, costs: Costs) -> int:
    """To stray one more diagonal and return takes a deletion and an insertion (Ukkonen 1985)."""
    unavoidable = excess * costs.deletion if excess > 0 else -excess * costs.insertion
    slack = max(cost - 2 * costs.gap_open - unavoidable, 0) // (costs.deletion + costs.insertion)
    return abs(excess) + 1 + 2 * slack


@inline
def _trace(
    texts: Any, text: int, cells: Any, shape: Any, costs: Costs, path: Any, ops: Any
) -> None:
    """Identical letters are always best matched, so cells are read only where letters differ.

    `cells[i * row_size + (j - i) * LANES]` is the cell in row i and column j.
    """
    (queries, targets), (row_size, low), i, j = texts, shape, path.end_row, path.end_column
    query, target = pointer(queries, text - 1), pointer(targets, text - 1)
    value, matches, run = np.int64(cells[i * row_size + (j - i) * LANES]), 0, 0
    while True:
        same, longest = 0, min(i, j)
        while same < longest and not any_lane(
            load(queries, text + i - same - _STRIDE, _STRIDE)
            != load(targets, text + j - same - _STRIDE, _STRIDE)
        ):
            same += _STRIDE
        while same < longest and query[i - same] == target[j - same]:
            same += 1
        same = min(same, longest)
        i, j, run, matches = i - same, j - same, run + same, matches + same
        if same == longest:
            break
        at = i * row_size + (j - i) * LANES
        if cells[at - row_size] + costs.mismatch == value:
            i, j, run, value = i - 1, j - 1, run + 1, value - costs.mismatch
            continue
        add_run(ops, path, MATCH, run)
        run, length, surplus = 0, 0, 0
        while length < j - i - low and surplus >= 0:  # A longer gap would have lowered that cell.
            length += 1
            surplus = value - cells[at - length * LANES] - length * costs.deletion
            if surplus == costs.gap_open:
                break
        if length and surplus == costs.gap_open:
            add_run(ops, path, DELETION, length)
            j, value = j - length, value - costs.gap_open - length * costs.deletion
            continue
        length, value = 1, value - costs.gap_open - costs.insertion
        while cells[at + length * (LANES - row_size)] != value:
            length, value = length + 1, value - costs.insertion
        add_run(ops, path, INSERTION, length)
        i -= length
    add_run(ops, path, MATCH, run)
    path.matches = matches
    stop_at(ops, path, GLOBAL, i, j)


@kernel
def _align(
    queries: Side,
    targets: Side,
    costs: Costs,
    scratch: Scratch,
    widths: Integers,
    paths: NDArray[Any],
    ops: Integers,
) -> int:
    """Leaves `_DONE` as the width of each pair that it proves. Returns the number of operations."""
    cells, _, origins, members = scratch
    op_count = 0
    for pair in range(len(paths)):
        rows, columns = _length(queries, pair), _length(targets, pair)
        is_possible = 0 < rows <= MAX_ROWS and columns > 0 and abs(columns - rows) < MAX_WIDTH
        widths[pair] = _HOPELESS if not is_possible else FIRST_WIDTH
        if is_possible and abs(columns - rows) >= FIRST_WIDTH:
            widths[pair] = MAX_WIDTH
        paths[pair].end_row, paths[pair].end_column = rows, columns

    for widest in (FIRST_WIDTH, MAX_WIDTH):
        pair = 0
        while pair < len(paths):
            count, height, width = 0, 0, 0
            while count < LANES and pair < len(paths):
                if _DONE < widths[pair] <= widest:
                    members[count], count = pair, count + 1
                    height, width = max(height, paths[pair].end_row), max(width, widths[pair])
                pair += 1
            for lane in range(count):
                excess = paths[members[lane]].end_column - paths[members[lane]].end_row
                origin = (width - 1 - abs(excess)) // 2 - min(excess, 0)
                origins[lane] = origin
                _fetch(queries, members[lane], lane, 0, height)
                _fetch(targets, members[lane], lane, -origin, height + width)
            _split_quads(queries.letters, height)
            _split_quads(targets.letters, height + width)
            _sweep((queries.letters, targets.letters), height, width, costs, scratch)

            for lane in range(count):
                path, origin = paths[members[lane]], np.int64(origins[lane])
                excess, lane_cells = path.end_column - path.end_row, pointer(cells, lane)
                lane_cells = pointer(lane_cells, origin * LANES)
                cost = np.int64(lane_cells[(path.end_row * width + excess) * LANES])
                needed = _sufficient_width(cost, excess, costs)
                if cost == SATURATED or needed > width:
                    widths[members[lane]] = (
                        _HOPELESS if cost == SATURATED else min(needed, MAX_WIDTH)
                    )
                    continue
                widths[members[lane]], path.score = _DONE, costs.match * path.end_row - cost
                if len(ops):
                    path.first_op, path.op_count = op_count, 0
                    texts, text = (queries.texts, targets.texts), lane * queries.texts.shape[1]
                    shape = width * LANES, -origin
                    _trace(texts, text + _MARGIN, lane_cells, shape, costs, path, ops)
                    op_count += path.op_count
    return op_count
