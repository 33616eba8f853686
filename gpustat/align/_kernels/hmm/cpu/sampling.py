"""Paths drawn from the posterior of a region, by stochastic traceback through Forward's rows.

A hit's null2 odds are the mean of those of the nodes that its letters, matched or inserted, belong
to. They apply from its second letter. Scores agree best with hmmsearch's under these two rules.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, aligned, is_set, load, splat, store
from gpustat._backend.simd.registers import flush_subnormals, restore
from gpustat._core.streams import philox
from gpustat.align._kernels.hmm.cpu.rows import leaving_flank, sweep
from gpustat.align._kernels.hmm.tables import (
    CAPACITY,
    CODES,
    DD,
    DELETE,
    DM,
    ENDED,
    ENTRY,
    EXIT,
    II,
    IM,
    INSERT,
    LENGTH,
    MATCH,
    MM,
    MOVES,
    NULL2_UNIT,
    OFFSET,
    OUTSIDE,
    PREFIX,
    RECORD,
    SAMPLE_KEY,
    SAMPLES,
    SLOT,
    START,
    WITH_HIT,
    DomainTables,
)
from gpustat.align._kernels.hmm.work import Work

LANES = BYTES // 4
_FLANK = 3  # The state of a path outside its hits.


def sample(work: Work, tables: DomainTables, null2: Array, segments: Array) -> None:
    scratch = aligned(work.scratch, np.float32)
    _sample(work.codes, work.tasks, tables, scratch, work.cancelled, null2, segments)


@inline
def _lane(array: Any, register: int, lane: int) -> float:
    return np.float64(array[np.uintp(register * LANES + lane)])


@inline
def _last_match(moves: Any, rows: Any, row: int, span: int, mass: float) -> tuple[int, int]:
    """The node, as its place in a lane and that lane, where the hits that end here pass `mass`."""
    chosen = 0, 0
    for lane in range(LANES):
        for k in range(span):
            weight = _lane(rows, row + 3 * k, lane) * _lane(moves, MOVES * k + EXIT, lane)
            if weight > 0:
                chosen, mass = (k, lane), mass - weight
                if mass < 0:
                    return chosen
    return chosen


@inline
def _earlier_state(
    moves: Any,
    rows: Any,
    row: int,
    span: int,
    k: int,
    lane: int,
    state: int,
    begin: float,
    u: float,
) -> int:
    """Which state of this node and row led to `state`, if it was not the beginning of a hit."""
    move, at = MOVES * k, row + 3 * k
    matched = _lane(rows, at, lane) * _lane(moves, move + MM + state, lane)
    inserted = deleted = 0.0
    if state != DELETE:
        onward = _lane(moves, move + (IM if state == MATCH else II), lane)
        inserted = _lane(rows, at + INSERT, lane) * onward
    if state != INSERT:
        carried = _lane(rows, row + 3 * span, lane) * _lane(moves, move + PREFIX, lane)
        onward = _lane(moves, move + (DM if state == MATCH else DD), lane)
        deleted = (_lane(rows, at + DELETE, lane) + carried) * onward
    mass = u * (matched + inserted + deleted + begin)
    if mass < matched:
        return MATCH
    if mass < matched + inserted:
        return INSERT
    return DELETE if mass < matched + inserted + deleted else _FLANK


@kernel
def _sample(
    codes: Any, tasks: Any, tables: Any, rows: Any, cancelled: Any, null2: Any, segments: Any
) -> None:
    mode, span = flush_subnormals(), tables.odds.shape[1]
    moves, stride, of_nodes = tables.moves.reshape(-1), 3 * span + 1, tables.null2
    uniforms, excess = np.empty(4), np.empty(CODES, np.float32)
    for number in range(len(tasks)):
        task, length = tasks[number], tasks[number, LENGTH]
        records, leave = rows[-RECORD * (length + 1) :], leaving_flank(task, True)
        sweep(tables.moves, tables.odds, codes, task, 1, rows, stride, records, True, cancelled)
        letters, sums = codes[task[START] :], null2[task[OFFSET] :]
        for replicate in range(0 if is_set(cancelled) else SAMPLES):
            i, state, draw, hits, k, lane, stop, last_node = length, _FLANK, 0, 0, 0, 0, 0, 0
            total = splat(np.float32(0), CODES)
            while i > 0:
                if draw & 3 == 0:
                    for j, word in enumerate(philox(draw >> 2, replicate, 0, 0, SAMPLE_KEY)):
                        uniforms[j] = word / 2**32
                u, draw = uniforms[draw & 3], draw + 1
                if state == _FLANK:
                    mass = 2 * u * records[RECORD * i + (OUTSIDE if hits else WITH_HIT)]
                    if mass >= records[RECORD * i + ENDED]:
                        i -= 1
                        continue
                    k, lane = _last_match(moves, rows, i * stride, span, mass)
                    state, stop, last_node = MATCH, i, lane * span + k
                    total = splat(np.float32(0), CODES)
                    continue

                node, begin = lane * span + k, 0.0
                i -= state != DELETE
                if state != DELETE:
                    total += load(of_nodes, node * CODES, CODES)
                if state == MATCH:
                    begin = records[RECORD * i + OUTSIDE] * leave
                    begin *= _lane(moves, MOVES * k + ENTRY, lane)
                if state != INSERT:
                    k, lane = (k - 1, lane) if k else (span - 1, lane - 1)
                if lane < 0:
                    state = _FLANK
                else:
                    state = _earlier_state(moves, rows, i * stride, span, k, lane, state, begin, u)
                if state == _FLANK:
                    store(excess, 0, total * (NULL2_UNIT / (stop - i)) + (NULL2_UNIT + 0.5))
                    for at in range(i + 1, stop):
                        sums[np.uintp(at)] += int(excess[letters[np.uintp(at)]]) - NULL2_UNIT
                    if hits < task[CAPACITY]:
                        slot = task[SLOT] + replicate * task[CAPACITY] + hits
                        segments[slot, 0], segments[slot, 1] = i, stop
                        segments[slot, 2], segments[slot, 3] = node, last_node + 1
                    hits += 1
    restore(mode)
