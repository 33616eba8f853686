"""One pair over all the lanes: each lane owns a stripe of the query's rows (Farrar 2007).

A gap that runs down from one stripe into the next is found by a prefix scan after each column
(Daily 2016), and is applied while the next column reads this one.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    convert,
    is_set,
    load,
    lookup32,
    shift_up,
    splat,
    store,
    vmax,
)
from gpustat.align._cpu.borders import left, top
from gpustat.align._job import GLOBAL, LOCAL, OVERLAP, Job, Rules
from gpustat.align._sequences import CODES, LETTERS, PAD

_ARRAYS = 2 + len(LETTERS)  # Cells, gaps, and the query's scores against each letter.


def scratch_bytes(query_bytes: int) -> int:
    return _ARRAYS * (query_bytes + BYTES)


def score(job: Job, bits: int, queries: Integers, targets: Integers, chunk: Chunk) -> Integers:
    lanes, scores = 8 * BYTES // bits, np.empty(len(queries), np.int64)
    rows = -(-job.queries.lengths[queries].max() // lanes) * lanes
    scratch = aligned(_ARRAYS * rows, f"int{bits}").reshape(_ARRAYS, rows)
    _sweep(bits, job.rules.mode == LOCAL)(
        (job.queries._codes, job.queries._starts, queries),
        (job.targets._codes, job.targets._starts, targets),
        *(job.table.T.copy(), job.rules, chunk.cancelled, scratch, scores),
    )
    return scores


@inline
def _sequence(side: Any, pair: int) -> Any:
    codes, starts, numbers = side
    return codes[starts[numbers[pair]] : starts[numbers[pair] + 1]]


@inline
def _gaps_entering(leaving: Any, from_top: int, stripe_cost: int, never: int, lanes: int) -> Any:
    """The best gap that runs down into each stripe, from the gaps that leave each by itself."""
    gaps = shift_up(leaving, 1, from_top)
    gaps = vmax(gaps, shift_up(gaps, 1, never) - stripe_cost)
    if lanes > 2:
        gaps = vmax(gaps, shift_up(gaps, 2, never) - 2 * stripe_cost)
    if lanes > 4:
        gaps = vmax(gaps, shift_up(gaps, 4, never) - 4 * stripe_cost)
    if lanes > 8:
        gaps = vmax(gaps, shift_up(gaps, 8, never) - 8 * stripe_cost)
    if lanes > 16:
        gaps = vmax(gaps, shift_up(gaps, 16, never) - 16 * stripe_cost)
    return gaps


@cache
def _sweep(bits: int, local: bool) -> Any:
    lanes, never = 8 * BYTES // bits, -(1 << bits - 2)
    lane: Any = np.dtype(f"int{bits}").type

    @kernel
    def sweep(
        queries: Any,
        targets: Any,
        by_target: NDArray[np.int8],
        rules: Rules,
        cancelled: NDArray[np.uint8],
        scratch: Integers,
        scores: Integers,
    ) -> None:
        cells, gaps_right, profile = scratch[0], scratch[1], scratch[2:]
        striped, zero = np.empty(len(cells), np.uint8), splat(lane(0), lanes)
        first_gap, gap_extend = rules.gap_open + rules.gap_extend, rules.gap_extend
        for pair in range(len(scores)):
            query, target = _sequence(queries, pair), _sequence(targets, pair)
            height = -(-len(query) // lanes)
            for stripe in range(lanes):
                for k in range(height):
                    row, at = stripe * height + k, k * lanes + stripe
                    striped[at] = query[row] if row < len(query) else PAD
                    cells[at], gaps_right[at] = left(rules, row + 1), never
            last_stripe, last_k = divmod(len(query) - 1, height)
            best, entering, profiled = zero + left(rules, len(query)), zero + never, 0

            for j, code in enumerate(target):
                if is_set(cancelled):
                    return
                own_scores = code * len(cells)
                if not profiled >> code & 1:
                    profiled |= 1 << code
                    for at in range(0, height * lanes, lanes):
                        found = lookup32(by_target, CODES * code, load(striped, at, lanes))
                        store(profile, own_scores + at, convert(found, lane))
                bottom = load(cells, (height - 1) * lanes, lanes)
                diagonal = shift_up(
                    vmax(bottom, entering - (height - 1) * gap_extend), 1, top(rules, j)
                )
                gap_down = zero + never
                for k in range(height):
                    beside = vmax(load(cells, k * lanes, lanes), entering)
                    entering -= gap_extend
                    gap_right = vmax(
                        load(gaps_right, k * lanes, lanes) - gap_extend, beside - first_gap
                    )
                    cell = vmax(diagonal + load(profile, own_scores + k * lanes, lanes), gap_right)
                    if local:
                        cell = vmax(cell, 0)
                        best = vmax(best, cell)
                    store(cells, k * lanes, vmax(cell, gap_down))
                    store(gaps_right, k * lanes, gap_right)
                    diagonal, gap_down = beside, vmax(gap_down - gap_extend, cell - first_gap)
                from_top = top(rules, j + 1) - first_gap
                entering = _gaps_entering(gap_down, from_top, height * gap_extend, never, lanes)
                if not local:
                    in_last_row = vmax(
                        load(cells, last_k * lanes, lanes), entering - last_k * gap_extend
                    )
                    best = in_last_row if rules.mode == GLOBAL else vmax(best, in_last_row)

            store(gaps_right, 0, best)
            scores[pair] = gaps_right[:lanes].max() if local else gaps_right[last_stripe]
            if rules.mode == OVERLAP:  # A gap down the last column only loses, so none is applied.
                scores[pair] = max(scores[pair], cells[: height * lanes].max())

    return sweep
