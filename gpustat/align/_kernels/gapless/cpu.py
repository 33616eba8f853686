"""The gapless filter on the CPU, where one load and one addition serve two cells of a diagonal.

A strip has a row of scores for each two letters of a target. A lane of 16 bits holds the cells of
two neighbouring letters of the query, so a step moves every cell on by one register. Bytes saturate
at -128, which stands for a segment that has yet to begin.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    add_sat,
    aligned,
    any_lane,
    is_set,
    load,
    shift_up,
    splat,
    stack,
    store,
    view,
    vmax,
    vmin,
)
from gpustat._backend.simd.registers import lane_at
from gpustat.align._kernels.gapless.layout import (
    CELL_COST,
    HEIGHT,
    MAX_THRESHOLD,
    Lanes,
    Thresholds,
    lay_out,
)
from gpustat.align._kernels.plan import SHUFFLE_CODES
from gpustat.align._sequences.packed import Sequences

REGISTERS, LANES = HEIGHT // 2, BYTES // 2
CHUNK_LETTERS = 2**19  # Of targets. They repay the making of each strip's rows.

_ROW = REGISTERS * BYTES
_STRIDE = SHUFFLE_CODES + 1  # An odd one spreads the rows of common letters over the cache's sets.
_FLOOR, _PADDING = np.int8(-128), SHUFFLE_CODES - 1


def passes(
    queries: Sequences, targets: Sequences, table: Integers, thresholds: Thresholds, device: Device
) -> Array:
    lanes = lay_out(queries, thresholds.queries, len(table) - 1, LANES)
    passed = np.zeros((len(queries), len(targets)), bool)
    letters = np.append(np.flatnonzero(targets._used), _PADDING)
    threads, total = settings.thread_count(), len(targets._codes)
    groups = -(-total // (CHUNK_LETTERS * threads)) * threads
    bounds = np.searchsorted(targets._starts, np.arange(groups + 1) * total // groups)

    def work(some: Chunk) -> None:
        chunk = some._replace(start=int(bounds[some.start]), stop=int(bounds[some.stop]))
        starts = targets._starts[chunk.start : chunk.stop + 1]
        steps = np.append(0, np.cumsum((np.diff(starts) + 1) // 2))
        _pair_letters(targets._codes, starts, letter_pairs := np.empty(steps[-1], np.uint16))
        singles = aligned(2 * SHUFFLE_CODES * _ROW, np.int8).reshape(2, SHUFFLE_CODES, _ROW)
        rows, edge = aligned(SHUFFLE_CODES * _STRIDE * _ROW, np.int8), np.zeros(steps[-1], np.int16)
        scratch = singles, rows, edge, aligned(2 * BYTES, np.int8)
        _sweep(
            lanes, table, (letters, letter_pairs, steps, thresholds.targets), scratch, chunk, passed
        )

    cost = CELL_COST * lanes.codes.size * total / groups
    batch.run(work, groups, device, cost=cost, label="prefilter")
    return passed


@kernel
def _pair_letters(codes: Integers, starts: Integers, letter_pairs: Integers) -> None:
    step = 0
    for target in range(len(starts) - 1):
        text = codes[starts[target] : starts[target + 1]]
        for j in range(0, len(text), 2):
            following = text[j + 1] if j + 1 < len(text) else _PADDING
            letter_pairs[step] = text[j] * _STRIDE + following
            step += 1


@inline
def _fill_rows(codes: Any, table: Any, letters: Any, singles: Any, rows: Any) -> None:
    for lane in range(LANES):
        for i in range(HEIGHT):
            at = i // 2 * BYTES + 2 * lane + i % 2
            here, following = table[codes[lane, i]], table[codes[lane, i + 1]]
            for code in letters:
                singles[0, code, at], singles[1, code, at] = here[code], following[code]
    for first in letters:
        for second in letters:
            row = (first * _STRIDE + second) * _ROW
            for at in range(0, _ROW, BYTES):
                scores = load(singles[0, first], at, BYTES) + load(singles[1, second], at, BYTES)
                store(rows, row + at, scores)


@inline
def _best_segments(rows: Any, letter_pairs: Any, edge: Any, ceilings: Any, cells: Any) -> Any:
    """The best cell of each byte. `edge` carries the last lane's cells on to the next strip."""
    best = splat(_FLOOR, BYTES)
    for k in range(REGISTERS):
        cells[k] = best
    for step in range(len(letter_pairs)):
        row, last = np.int64(letter_pairs[step]) * _ROW, view(cells[REGISTERS - 1], np.int16)
        entering = vmin(view(shift_up(last, 1, edge[step]), np.int8), load(ceilings, 0, BYTES))
        edge[step] = lane_at(last, LANES - 1)
        for k in range(REGISTERS - 1, 0, -1):
            cells[k] = add_sat(cells[k - 1], load(rows, row + k * BYTES, BYTES))
        cells[0] = add_sat(entering, load(rows, row, BYTES))
        for k in range(0, REGISTERS, 2):
            best = vmax(best, cells[k])
    return best


@kernel
def _sweep(
    lanes: Lanes,
    table: Integers,
    targets: Any,
    scratch: Any,
    chunk: Chunk,
    passed: NDArray[np.bool_],
) -> None:
    (letters, letter_pairs, steps, thresholds), (singles, rows, edge, ceilings) = targets, scratch
    cells = stack(splat(_FLOOR, BYTES), REGISTERS)
    for first in range(0, len(lanes.codes), LANES):
        _fill_rows(lanes.codes[first:], table, letters, singles, rows)
        lowest = MAX_THRESHOLD
        for lane in range(first, first + LANES):
            goes_on = lane > 0 and lanes.queries[lane] == lanes.queries[lane - 1]
            at, lowest = 2 * (lane - first), min(lowest, lanes.thresholds[lane])
            ceilings[at] = ceilings[at + 1] = 127 if goes_on else _FLOOR
        for number in range(chunk.stop - chunk.start):
            if is_set(chunk.cancelled):
                return
            target, span = chunk.start + number, slice(steps[number], steps[number + 1])
            best = _best_segments(rows, letter_pairs[span], edge[span], ceilings, cells)
            if not any_lane(best >= min(lowest + thresholds[target], MAX_THRESHOLD) + _FLOOR):
                continue
            for lane in range(LANES):
                query = lanes.queries[first + lane]
                score = max(lane_at(best, 2 * lane), lane_at(best, 2 * lane + 1))
                threshold = min(lanes.thresholds[first + lane] + thresholds[target], MAX_THRESHOLD)
                if query >= 0 and score >= threshold + _FLOOR:
                    passed[query, target] = True
