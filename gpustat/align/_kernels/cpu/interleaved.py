"""One query against a block of targets, a target to a lane (Rognes 2011)."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    convert,
    gather,
    is_set,
    load,
    lookup32,
    select,
    splat,
    stack,
    store,
    sub_sat,
    view,
    vmax,
)
from gpustat.align._kernels.cpu.blocks import COLUMNS, Blocks, pack
from gpustat.align._kernels.cpu.borders import left_border, top_border
from gpustat.align._kernels.plan import (
    GLOBAL,
    LOCAL,
    OVERLAP,
    SHUFFLE_CODES,
    UNSCORED,
    AlignmentPlan,
    Rules,
)


class Scratch(NamedTuple):
    edge: Integers  # For each row, the cell to the left and the gap that goes on from it.
    profile: Integers  # For each distinct letter of the query, its scores in COLUMNS columns.
    distinct: Integers
    profile_of_code: Integers
    profile_of_row: Integers
    lane_buffer: Integers  # To read and write single lanes.


def fill_table(plan: AlignmentPlan, table: Integers, mirrored: bool, device: Device) -> bool:
    """Local scores take lanes of 8 bits, and the other modes 16 or 32."""
    table.fill(UNSCORED)
    queries, local = plan.queries._longest_first(), plan.rules.mode == LOCAL
    layout = plan.table.shape[1] - 1, local and not mirrored
    blocks = plan.targets._resident.get(
        device, ("blocks", *layout), lambda: pack(plan.targets, *layout)
    )
    rows, columns = plan.queries.lengths[queries, None], np.diff(blocks.starts)
    wanted = np.ones((len(queries), len(columns)), bool)
    if mirrored:  # Queries are in the order of the blocks, after those that were left out.
        first_blocks = (np.arange(len(queries)) - (len(queries) - len(blocks.members))) // BYTES
        wanted = np.arange(len(columns)) >= first_blocks[:, None]
    is_small = np.abs(plan.table).max() <= 127
    shuffles = bool(is_small and plan.table.shape[1] == SHUFFLE_CODES)

    for bits in (8,) if local else (16, 32):
        # Local scores detect overflow. In the other modes a bound must rule overflow out.
        can_try = is_small and plan.rules.gap_open + plan.rules.gap_extend <= 127
        usable = wanted & (can_try if local else plan.fits(bits, rows, columns))
        wanted &= ~usable
        matrix = plan.table.astype(np.int8 if shuffles else f"int{bits}")
        queries_in_order = plan.queries._codes, plan.queries._starts, queries

        def work(
            chunk: Chunk, bits: int = bits, inputs: Any = (queries_in_order, blocks, usable, matrix)
        ) -> None:
            scratch = new_scratch(int(rows[chunk.start // len(columns), 0]), len(plan.table), bits)
            _sweep(bits, shuffles)(*inputs, plan.rules, mirrored, chunk, scratch, table)

        if usable.any():
            cost = (rows + 20.0) * (columns * (bits / 8)) * usable + 1
            batch.run(work, usable.size, device, cost=cost.ravel(), label="alignment")
    return False


def new_scratch(rows: int, codes: int, bits: int) -> Scratch:
    lanes, letters = 8 * BYTES // bits, min(rows, codes)
    return Scratch(
        edge=aligned(2 * rows * lanes, f"int{bits}"),
        profile=aligned(letters * COLUMNS * lanes, f"int{bits}"),
        distinct=np.empty(letters, np.int64),
        profile_of_code=np.full(codes, -1),
        profile_of_row=np.empty(rows, np.uint32),
        lane_buffer=aligned(lanes, f"int{bits}"),
    )


@inline
def number_letters(query: Any, scratch: Scratch, lanes: int) -> int:
    """Give each distinct letter of the query an offset in the profile, and count them."""
    _, _, distinct, profile_of_code, profile_of_row, _ = scratch
    count = 0
    for i, code in enumerate(query):
        if profile_of_code[code] < 0:
            profile_of_code[code], distinct[count] = count * COLUMNS * lanes, code
            count += 1
        profile_of_row[i] = profile_of_code[code]
    for code in distinct[:count]:
        profile_of_code[code] = -1
    return count


@inline
def _opened(cell: Any, first_gap: int, local: bool, edge: Integers) -> Any:
    """A local gap never opens below 0, which gives every cell its floor.

    No other operation then has to saturate, so they can run on more of the CPU's ports.
    """
    floored = view(sub_sat(view(cell, np.uint8), first_gap), edge.dtype)
    return floored if local else cell - first_gap


@inline
def sweep_rows(
    rows: int, scratch: Scratch, columns: Any, rules: Rules, best: Any, lanes: int, local: bool
) -> Any:
    """Take COLUMNS columns down the query. Returns the best match and the last cell."""
    (above, gap_down), (edge, profile, _, _, profile_of_row, _) = columns, scratch
    first_gap, gap_extend, cell = rules.gap_open + rules.gap_extend, rules.gap_extend, best
    for i in range(rows):
        scores = np.int64(profile_of_row[i])
        cell, gap_right = load(edge, 2 * i * lanes, lanes), load(edge, (2 * i + 1) * lanes, lanes)
        for c in range(COLUMNS):
            matched = above[c] + load(profile, scores + c * lanes, lanes)
            above[c] = cell
            best = vmax(best, matched)
            # Adjacent gaps commute, so opening a gap need not wait for the one from the left.
            cell = vmax(matched, gap_down[c])
            opened = _opened(cell, first_gap, local, edge)
            cell = vmax(cell, gap_right)
            gap_right = vmax(gap_right - gap_extend, opened)
            gap_down[c] = vmax(gap_down[c] - gap_extend, opened)
        store(edge, 2 * i * lanes, cell)
        store(edge, (2 * i + 1) * lanes, gap_right)
    return best, cell


@cache
def _sweep(bits: int, shuffles: bool) -> Any:
    local, lanes = bits == 8, 8 * BYTES // bits
    lane: Any = np.dtype(f"int{bits}").type

    @kernel
    def sweep(
        queries_in_order: Any,
        blocks: Blocks,
        usable: NDArray[np.bool_],
        matrix: Integers,
        rules: Rules,
        mirrored: bool,
        chunk: Chunk,
        scratch: Scratch,
        table: Integers,
    ) -> None:
        (codes, starts, queries), (edge, profile, distinct, _, _, lane_buffer) = (
            queries_in_order,
            scratch,
        )
        zero, first_gap = splat(lane(0), lanes), rules.gap_open + rules.gap_extend
        above, gap_down = stack(zero, COLUMNS), stack(zero, COLUMNS)
        width, query, rows, letter_count = matrix.shape[1], -1, 0, 0
        column = stack(load(blocks.letters, 0, lanes), COLUMNS)
        handover_rows, scores = blocks.handovers["row"], stack(zero, COLUMNS)
        highest = 127 - matrix.max()  # Past it, one more match could have wrapped around.
        for item in range(chunk.start, chunk.stop):
            rank, block = divmod(item, usable.shape[1])
            if not usable[rank, block]:
                continue
            if query != queries[rank]:
                query = queries[rank]
                query_codes = codes[starts[query] : starts[query + 1]]
                rows, letter_count = len(query_codes), number_letters(query_codes, scratch, lanes)
            members = blocks.members[block * BYTES : (block + 1) * BYTES]
            letters = blocks.letters[blocks.starts[block] : blocks.starts[block + 1]]
            passed = np.searchsorted(handover_rows, blocks.starts[block] + 1)
            for first in range(0, len(members), lanes):
                for i in range(rows):
                    cell = zero + left_border(rules, i + 1)
                    store(edge, 2 * i * lanes, cell)
                    store(edge, (2 * i + 1) * lanes, _opened(cell, first_gap, local, edge))
                best = zero + left_border(rules, rows)
                for j in range(0, len(letters), COLUMNS):
                    if is_set(chunk.cancelled):
                        return
                    for c in range(COLUMNS):
                        column[c] = load(letters, (j + c) * BYTES + first, lanes)
                    for k, code in enumerate(distinct[:letter_count]):
                        for c in range(COLUMNS):
                            if shuffles:
                                found = lookup32(matrix, SHUFFLE_CODES * code, column[c])
                            else:
                                found = gather(matrix, width * code, column[c])
                            scores[c] = convert(found, lane)
                        for c in range(COLUMNS):  # Stores in between would reload the matrix.
                            store(profile, (k * COLUMNS + c) * lanes, scores[c])
                    for c in range(COLUMNS):
                        above[c] = zero + top_border(rules, j + c)
                        gap_down[c] = _opened(
                            zero + top_border(rules, j + c + 1), first_gap, local, edge
                        )
                    matched, last = sweep_rows(
                        rows, scratch, (above, gap_down), rules, best, lanes, local
                    )
                    if local:
                        store(lane_buffer, 0, matched)
                        end = blocks.starts[block] + j + COLUMNS
                        while passed < len(handover_rows) and handover_rows[passed] == end:
                            done, passed = blocks.handovers[passed], passed + 1
                            if lane_buffer[done.lane] <= highest:
                                table[query, done.target] = lane_buffer[done.lane]
                            lane_buffer[done.lane] = 0
                            edge[done.lane : 2 * rows * lanes : lanes] = 0
                        best = load(lane_buffer, 0, lanes)
                        continue
                    # Padding scores 0, which carries an overlap's last column to the block's end.
                    for c in range(COLUMNS):
                        cell = above[c + 1] if c + 1 < COLUMNS else last
                        cell = cell if rules.mode == GLOBAL else vmax(best, cell)
                        is_letter = column[c] != width - 1
                        best = cell if rules.mode == OVERLAP else select(is_letter, cell, best)
                if rules.mode == OVERLAP:
                    for i in range(rows):
                        best = vmax(best, load(edge, 2 * i * lanes, lanes))
                store(lane_buffer, 0, best)
                for k, target in enumerate(members[first : first + lanes]):
                    if not local or lane_buffer[k] <= highest:
                        table[query, target] = lane_buffer[k]
                        if mirrored:
                            table[target, query] = lane_buffer[k]

    return sweep
