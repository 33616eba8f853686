"""One query against a block of targets, a target to a lane (Rognes 2011)."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    add_sat,
    aligned,
    convert,
    is_set,
    load,
    lookup32,
    select,
    splat,
    stack,
    store,
    sub_sat,
    vmax,
)
from gpustat.align._cpu.borders import left, top
from gpustat.align._job import GLOBAL, LOCAL, OVERLAP, Job, Rules
from gpustat.align._sequences import CODES, PAD, Sequences

UNSCORED = np.iinfo(np.int64).min  # Marks a pair for the striped kernel.
COLUMNS = 8 if BYTES == 64 else 4  # Swept together, as many as the registers hold.
STRIPED_SLOWDOWN = 3  # What a cell costs in the striped kernel, against a full block here.


class Blocks(NamedTuple):
    """Targets by falling length, BYTES to a block. Row j of a block has letter j of each."""

    letters: NDArray[np.uint8]
    starts: Integers
    members: Integers
    left_out: Integers  # So much longer than the rest that most of their block would be padding.


def pack(targets: Sequences) -> Blocks:
    order = targets._longest_first()
    lengths, first = targets.lengths[order], 0
    while (
        first < len(order)
        and STRIPED_SLOWDOWN * lengths[first : first + BYTES].sum() < BYTES * lengths[first]
    ):
        first += 1
    starts = np.append(0, np.cumsum(-(-lengths[first::BYTES] // COLUMNS) * COLUMNS))
    letters = aligned(starts[-1] * BYTES, np.uint8).reshape(-1, BYTES)
    letters[:] = PAD
    blocks = Blocks(letters, starts, order[first:], order[:first])
    _interleave(targets._codes, targets._starts, blocks)
    return blocks


def can_score(job: Job, rows: Integers, columns: Integers) -> NDArray[np.bool_]:
    """Local scores try 8 bits and notice saturation. The other modes must be sure of 16."""
    if job.rules.mode == LOCAL:
        return np.full((len(rows), len(columns)), job.rules.gap_open + job.rules.gap_extend <= 127)
    return job.fits(16, rows, columns)


def score(
    job: Job,
    queries: Integers,
    blocks: Blocks,
    usable: NDArray[np.bool_],
    chunk: Chunk,
    table: Integers,
) -> None:
    """Score a chunk of the (query, block) combinations into the table."""
    local = job.rules.mode == LOCAL
    lane = np.dtype(np.int8 if local else np.int16)
    longest = job.queries.lengths[queries[chunk.start // usable.shape[1]]]
    edge = aligned(2 * longest * BYTES // lane.itemsize, lane)
    side = job.queries._codes, job.queries._starts, queries, np.flatnonzero(job.queries._used)
    _sweep(local)(side, blocks, usable, job.table, job.rules, chunk, edge, table)


@kernel
def _interleave(codes: NDArray[np.uint8], starts: Integers, blocks: Blocks) -> None:
    for rank, target in enumerate(blocks.members):
        row = blocks.starts[rank // BYTES]
        for j, code in enumerate(codes[starts[target] : starts[target + 1]]):
            blocks.letters[row + j, rank % BYTES] = code


@inline
def _sweep_rows(
    query: Any, profile: Any, edge: Any, columns: Any, rules: Any, best: Any, lanes: int
) -> Any:
    """Take COLUMNS columns down the query. Returns the best match and the last cell.

    `edge` holds, for each row, the cell to the left and the score of a gap that goes on from it.
    """
    above, gap_down = columns
    first_gap, gap_extend, cell = rules.gap_open + rules.gap_extend, rules.gap_extend, best
    for i in range(len(query)):
        scores = profile[query[i]]
        cell, gap_right = load(edge, 2 * i * lanes, lanes), load(edge, (2 * i + 1) * lanes, lanes)
        for c in range(COLUMNS):
            matched = add_sat(above[c], scores[c])
            above[c] = cell
            best = vmax(best, matched)
            # Adjacent gaps commute, so opening a gap need not wait for the one from the left.
            cell = vmax(matched, gap_down[c])
            opened = sub_sat(cell, first_gap)
            cell = vmax(cell, gap_right)
            gap_right = vmax(sub_sat(gap_right, gap_extend), opened)
            gap_down[c] = vmax(sub_sat(gap_down[c], gap_extend), opened)
        store(edge, 2 * i * lanes, cell)
        store(edge, (2 * i + 1) * lanes, gap_right)
    return best, cell


@cache
def _sweep(local: bool) -> Any:
    """A local score of 0 is the lane's minimum, so that saturation supplies the floor."""
    lanes, origin = (BYTES, -128) if local else (BYTES // 2, 0)
    lane: Any = np.int8 if local else np.int16

    @kernel
    def sweep(
        side: Any,
        blocks: Blocks,
        usable: NDArray[np.bool_],
        matrix: NDArray[np.int8],
        rules: Rules,
        chunk: Chunk,
        edge: Integers,
        table: Integers,
    ) -> None:
        codes, starts, queries, query_letters = side
        zero, first_gap = splat(lane(origin), lanes), rules.gap_open + rules.gap_extend
        profile = stack(zero, CODES, COLUMNS)
        above, gap_down = stack(zero, COLUMNS), stack(zero, COLUMNS)
        for item in range(chunk.start, chunk.stop):
            rank, block = divmod(item, usable.shape[1])
            query, results = (
                codes[starts[queries[rank]] : starts[queries[rank] + 1]],
                table[queries[rank]],
            )
            members = blocks.members[block * BYTES : (block + 1) * BYTES]
            letters = blocks.letters[blocks.starts[block] : blocks.starts[block + 1]]
            for first in range(0, len(members), lanes):
                for i in range(len(query)):
                    store(edge, 2 * i * lanes, zero + left(rules, i + 1))
                    store(edge, (2 * i + 1) * lanes, sub_sat(zero + left(rules, i + 1), first_gap))
                best = zero + left(rules, len(query))
                for j in range(0, len(letters) if usable[rank, block] else 0, COLUMNS):
                    if is_set(chunk.cancelled):
                        return
                    for code in query_letters:
                        for c in range(COLUMNS):
                            column = load(letters, (j + c) * BYTES + first, lanes)
                            profile[code, c] = convert(lookup32(matrix, CODES * code, column), lane)
                    for c in range(COLUMNS):
                        above[c] = zero + top(rules, j + c)
                        gap_down[c] = sub_sat(zero + top(rules, j + c + 1), first_gap)
                    matched, last = _sweep_rows(
                        query, profile, edge, (above, gap_down), rules, best, lanes
                    )
                    if local:
                        best = matched
                        continue
                    # Padding scores 0, which carries an overlap's last column to the block's end.
                    for c in range(COLUMNS):
                        cell = above[c + 1] if c + 1 < COLUMNS else last
                        cell = cell if rules.mode == GLOBAL else vmax(best, cell)
                        is_letter = load(letters, (j + c) * BYTES + first, lanes) != PAD
                        best = cell if rules.mode == OVERLAP else select(is_letter, cell, best)
                if rules.mode == OVERLAP:
                    for i in range(len(query)):
                        best = vmax(best, load(edge, 2 * i * lanes, lanes))
                store(edge, 0, best)
                for k, target in enumerate(members[first : first + lanes]):
                    is_exact = usable[rank, block] and not (local and edge[k] == 127)
                    results[target] = edge[k] - origin if is_exact else UNSCORED

    return sweep
