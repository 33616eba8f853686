"""The local scores of each query with a list of targets of its own, a target to a lane.

A lane takes the next target as soon as its last one ends, or scores too much for a byte.
"""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, aligned, is_set, load, lookup32, splat, stack, store
from gpustat.align._kernels.cpu.blocks import COLUMNS
from gpustat.align._kernels.cpu.interleaved import Scratch, new_scratch, number_letters, sweep_rows
from gpustat.align._kernels.plan import CELL_COST, SHUFFLE_CODES, UNSCORED, AlignmentPlan, Rules

MAX_SCORE = 63  # Of the matrix or of a gap's first letter, either way.
MIN_BUSY_LANES = BYTES // 2  # On average, while the longest target lasts.
_IDLE, _PADDING = -1, SHUFFLE_CODES - 1


def score_survivors(
    plan: AlignmentPlan, queries: Integers, targets: Integers, device: Device
) -> Integers:
    """Most survivors are unrelated, so their scores fit lanes of one byte."""
    scores, lengths = np.full(len(queries), UNSCORED), plan.targets.lengths[targets]
    largest = max(np.abs(plan.table).max(), plan.rules.gap_open + plan.rules.gap_extend)
    if largest > MAX_SCORE or plan.table.shape[1] != SHUFFLE_CODES:
        return scores
    order = np.lexsort((-lengths, queries))
    bounds = np.searchsorted(queries, np.arange(len(plan.queries) + 1))
    texts = plan.targets._codes, plan.targets._starts[targets], lengths
    inputs = plan.queries._codes, plan.queries._starts, plan.table.astype(np.int8)

    def work(chunk: Chunk) -> None:
        scratch = new_scratch(int(plan.queries.lengths[chunk.rows].max()) + 1, len(plan.table), 8)
        lanes = np.empty((2, BYTES), np.int64), aligned(COLUMNS * BYTES, np.uint8)
        _sweep(inputs, texts, (order, bounds), plan.rules, chunk, scratch, lanes, scores)

    cost = CELL_COST * plan.queries.lengths * np.bincount(queries, lengths, len(plan.queries))
    batch.run(work, len(plan.queries), device, cost=cost, label="alignment")
    return scores


@inline
def _first_shared(waiting: Integers, lengths: Integers) -> int:
    """The targets before it are so long that they would leave most lanes idle."""
    total, first = 0, len(waiting)
    for rank in range(len(waiting) - 1, -1, -1):
        total += lengths[waiting[rank]]
        if total >= MIN_BUSY_LANES * lengths[waiting[rank]]:
            first = rank
    return first


@kernel
def _sweep(
    inputs: Any,
    texts: Any,
    lists: Any,
    rules: Rules,
    chunk: Chunk,
    scratch: Scratch,
    lanes: Any,
    scores: Integers,
) -> None:
    (query_codes, query_starts, matrix), (codes, starts, lengths) = inputs, texts
    (order, bounds), (state, letters) = lists, lanes
    (edge, profile, distinct, _, _, best), pairs, columns = scratch, state[0], state[1]
    zero, highest = splat(np.int8(0), BYTES), 127 - np.int64(matrix.max())
    above, gap_down = stack(zero, COLUMNS), stack(zero, COLUMNS)
    for number in range(chunk.start, chunk.stop):
        query = query_codes[query_starts[number] : query_starts[number + 1]]
        waiting = order[bounds[number] : bounds[number + 1]]
        taken = _first_shared(waiting, lengths)
        if taken == len(waiting):
            continue
        letter_count, pairs[:] = number_letters(query, scratch, BYTES), _IDLE
        while not is_set(chunk.cancelled):
            busy = 0
            for lane in range(BYTES):
                pair = pairs[lane]
                if pair != _IDLE and best[lane] > highest:  # One more match could wrap around.
                    pair = _IDLE
                elif pair != _IDLE and columns[lane] >= lengths[pair]:
                    scores[pair], pair = best[lane], _IDLE
                if pair == _IDLE and taken < len(waiting):
                    pair, taken, columns[lane], best[lane] = waiting[taken], taken + 1, 0, 0
                    edge[lane : 2 * len(query) * BYTES : BYTES] = 0
                for c in range(COLUMNS):
                    j = columns[lane] + c
                    has_letter = pair != _IDLE and j < lengths[pair]
                    letters[c * BYTES + lane] = codes[starts[pair] + j] if has_letter else _PADDING
                pairs[lane], columns[lane] = pair, columns[lane] + COLUMNS
                busy += pair != _IDLE
            if not busy:
                break
            for c in range(COLUMNS):
                above[c] = gap_down[c] = zero
                column = load(letters, c * BYTES, BYTES)
                for k in range(letter_count):
                    row = lookup32(matrix, SHUFFLE_CODES * distinct[k], column)
                    store(profile, (k * COLUMNS + c) * BYTES, row)
            so_far = load(best, 0, BYTES)
            reached, _ = sweep_rows(
                len(query), scratch, (above, gap_down), rules, so_far, BYTES, True
            )
            store(best, 0, reached)
