"""The MSV, bias and Viterbi filters of Eddy (2011).

MSV's cells lie along diagonals that wrap round the model, so a lane keeps its diagonal and only
the scores move under it. Bytes saturate at -128, which stands for a segment that has yet to begin.
"""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, add_sat, aligned, any_lane, is_set, load, splat, vmax
from gpustat._backend.simd.registers import get, lane_count, lane_max, load_like, put
from gpustat.align._kernels.hmm.cpu.rows import clear, next_row
from gpustat.align._kernels.hmm.tables import (
    FLANK_NATS,
    IMPOSSIBLE,
    LENGTH,
    MSV_HEADROOM,
    MSV_UNITS,
    START,
    VITERBI_BASE,
    VITERBI_UNITS,
    FilterLimits,
    FilterTables,
)
from gpustat.align._kernels.hmm.work import Work

_FLOOR = np.int8(-128)
_TWO, _FOUR = 2 * BYTES, 4 * BYTES


def run_filters(work: Work, tables: FilterTables, limits: FilterLimits, results: Array) -> None:
    rows = aligned(work.scratch, np.int16)
    _filter(
        work.codes, work.tasks, tables, limits, rows, rows.view(np.int8), work.cancelled, results
    )


@inline
def _best_in_band(gapless: Any, codes: Any, band: tuple[int, int, int], low: Any, high: Any) -> int:
    """The best segment on as many diagonals as `low` and `high` have lanes.

    There are two vectors because LLVM handles one well only if its width is a power of two.
    """
    (start, stop, first), width = band, gapless.shape[1]
    best_low, best_high = low, high
    for turn in range(start, stop, width // 2):
        for at in range(turn, min(turn + width // 2, stop)):
            offset = codes[np.uintp(at)] * width + (first + at - turn)
            low = add_sat(low, load_like(gapless, offset, low))
            high = add_sat(high, load_like(gapless, offset + lane_count(low), high))
            best_low, best_high = vmax(best_low, low), vmax(best_high, high)
    return int(max(lane_max(best_low), lane_max(best_high))) + 128


@inline
def _best_segment(gapless: Any, codes: Any, start: int, stop: int, cancelled: Any) -> int:
    """Bands of diagonals stay in registers from the target's first letter to its last."""
    one, two, four = splat(_FLOOR, BYTES), splat(_FLOOR, _TWO), splat(_FLOOR, _FOUR)
    best, done, registers = 0, 0, gapless.shape[1] // 2 // BYTES
    while done < registers and not is_set(cancelled):
        size = registers - done if registers - done <= 6 else 5
        band = start, stop, done * BYTES
        if size == 6:
            top = _best_in_band(gapless, codes, band, four, two)
        elif size == 5:
            top = _best_in_band(gapless, codes, band, four, one)
        elif size == 4:
            top = _best_in_band(gapless, codes, band, two, two)
        elif size == 3:
            top = _best_in_band(gapless, codes, band, two, one)
        else:
            top = _best_in_band(gapless, codes, band, one, one)
        best, done = max(best, top), done + size
    return best


@inline
def _best_chain(
    gapless: Any, codes: Any, start: int, stop: int, cost: int, overflow: int, cells: Any
) -> int:
    """The best chain of segments, of which each but the first costs `cost`."""
    best, width, turned = 0, gapless.shape[1], 0
    registers = width // 2 // BYTES
    for k in range(registers):
        put(cells, k, splat(_FLOOR, BYTES))
    for at in range(start, stop):
        begin, top = max(best - cost, 0) - 128, splat(_FLOOR, BYTES)
        offset = codes[at] * width + turned
        for k in range(registers):
            extended = add_sat(vmax(get(cells, k), begin), load(gapless, offset + k * BYTES, BYTES))
            put(cells, k, extended)
            top = vmax(top, extended)
        turned = turned + 1 if turned + 1 < width // 2 else 0
        if any_lane(top > best - 128):
            best = lane_max(top) + 128
            if best >= overflow:
                break
    return best


@inline
def _bias(composition: Any, codes: Any, start: int, stop: int, nodes: int) -> float:
    """The nats of a two-state HMM that switches between the background and the composition."""
    to_biased, to_plain = 1 / (stop - start + 1), 1 / (nodes / 8 + 1)
    plain, biased, nats = 0.999, 0.001, 0.0
    for at in range(start, stop):
        biased *= composition[codes[at]]
        plain, biased = (
            plain * (1 - to_biased) + biased * to_plain,
            plain * to_biased + biased * (1 - to_plain),
        )
        if plain > 1e100:
            plain, biased, nats = plain * 1e-100, biased * 1e-100, nats + math.log(1e100)
    return nats + math.log(plain + biased)


@inline
def _viterbi(
    moves: Any, odds: Any, codes: Any, start: int, stop: int, rows: Any, cancelled: Any
) -> float:
    leave = round(VITERBI_UNITS * math.log(3 / (stop - start + 3)))
    half, best = round(VITERBI_UNITS * math.log(2)), IMPOSSIBLE
    begin = VITERBI_BASE + leave
    clear(rows, 0, odds.shape[1], IMPOSSIBLE)
    for at in range(start, stop):
        ends = next_row(moves, odds, codes[np.uintp(at)], rows, 0, 0, begin, IMPOSSIBLE, True)
        if any_lane(ends > best):  # It is rare, so the next row need not wait for it.
            best = lane_max(ends)
            begin = max(best - half, VITERBI_BASE) + leave
        if best == -1 - IMPOSSIBLE or is_set(cancelled):
            return math.inf
    return float((best - half + leave - VITERBI_BASE) / VITERBI_UNITS - FLANK_NATS)


@kernel
def _filter(
    codes: Any,
    tasks: Any,
    tables: Any,
    limits: Any,
    rows: Any,
    diagonals: Any,
    cancelled: Any,
    results: Any,
) -> None:
    gapless, composition, moves, odds = tables
    nodes = limits.nodes
    entry_and_exit = round(MSV_UNITS * math.log(nodes * (nodes + 1) / 2)) + 3
    for number in range(len(tasks)):
        start, length = tasks[number, START], tasks[number, LENGTH]
        stop, leave = start + length, round(MSV_UNITS * math.log(length / 3 + 1))
        cost = entry_and_exit + leave
        overflow = min(cost + MSV_HEADROOM - limits.best_score, 255)
        best = _best_segment(gapless, codes, start, stop, cancelled)
        if cost < best < overflow:  # Only then can a second segment add to the first.
            best = _best_chain(gapless, codes, start, stop, cost, overflow, diagonals)
        nats = (best - cost - leave) / MSV_UNITS - FLANK_NATS if best < overflow else math.inf
        null = length * math.log(length / (length + 1)) - math.log(length + 1)
        plain_null, passed = null, int(nats - null >= limits.msv)
        if passed and limits.corrects_bias:
            null += _bias(composition, codes, start, stop, nodes)
        if passed and nats - null >= limits.msv:
            if nats - null < limits.msv_alone:
                nats = _viterbi(moves, odds, codes, start, stop, rows, cancelled)
                passed = 2 + (nats - null >= limits.viterbi)
            else:
                passed = 3
        results[number, 0], results[number, 1] = passed, null
        results[number, 2] = nats - plain_null
