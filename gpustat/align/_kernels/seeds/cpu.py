"""Seeds on the CPU. Vectors list the words of a tile that some query has too."""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import BYTES, convert, gather, load, lookup32, store
from gpustat._backend.simd.masks import lane_bits, lowest_bit
from gpustat._backend.simd.registers import lane_at
from gpustat.align._kernels.plan import SHUFFLE_CODES, AlignmentPlan, Inputs
from gpustat.align._kernels.seeds.words import (
    REACH,
    SPACING,
    TILE,
    UNKNOWN,
    WORD,
    Thresholds,
    Words,
)

LANES = BYTES // 4
_MASK = 4**WORD - 1


def find(
    plan: AlignmentPlan, words: Words, thresholds: Thresholds, limit: int, device: Device
) -> tuple[int, Integers]:
    found, counts = [np.empty(0, np.int64)], []

    def work(chunk: Chunk) -> None:
        cells = np.empty(limit, np.int64)
        scratch = np.empty(TILE + WORD, np.int8), np.empty(TILE, np.int64)
        first = np.searchsorted(plan.targets._starts, chunk.start * TILE, "right") - 1
        count = _scan(plan.inputs, plan.starts, words, thresholds, chunk, first, scratch, cells)
        counts.append(count)
        if sum(counts) <= limit:
            found.append(cells[:count].copy())

    tiles = -(-len(plan.targets._codes) // TILE)
    batch.run(work, tiles, device, cost=words.tile_cost, label="seeds")
    return sum(counts), np.concatenate(found)


@inline
def _list_shared(codes: Any, start: int, words: Words, scratch: Any) -> int:
    """Each is listed as its offset << 32 | the word. It may run on into the next target."""
    (bases, shared), size, count = scratch, min(TILE + WORD, len(codes) - start), 0
    shuffled = size - size % BYTES if len(words.target_bases) == SHUFFLE_CODES else 0
    for k in range(0, shuffled, BYTES):
        store(bases, k, lookup32(words.target_bases, 0, load(codes, start + k, BYTES)))
    for k in range(shuffled, size):
        bases[k] = words.target_bases[codes[start + k]]
    bases[size:] = UNKNOWN
    for offset in range(0, TILE, LANES):
        word = convert(load(bases, offset, LANES), np.int32)
        for k in range(1, WORD):
            word = word << 2 | convert(load(bases, offset + k, LANES), np.int32)
        bits = gather(words.is_present, 0, (word & _MASK) >> 5) >> (word & 31) & 1
        lanes = lane_bits((bits != 0) & (word >= 0))
        while lanes:
            lane = lowest_bit(lanes)
            shared[count], count = offset + lane << 32 | lane_at(word, lane), count + 1
            lanes &= lanes - np.uint64(1)
    return count


@inline
def _gain(table: Any, query: Any, target: Any, steps: Any, drop: int, wanted: float) -> int:
    """The best score of the first letters at these steps, as far as it is wanted."""
    score, best = 0, 0
    for k in steps:
        score += table[query[k], target[k]]
        best = max(best, score)
        if best >= wanted or score <= best - drop:
            break
    return best


@kernel
def _scan(
    inputs: Inputs,
    starts: tuple[Integers, Integers],
    words: Words,
    thresholds: Thresholds,
    chunk: Chunk,
    target: int,
    scratch: tuple[Integers, Integers],
    cells: Integers,
) -> int:
    """`target` holds the chunk's first letter. Seeds that `cells` cannot hold are counted."""
    (query_codes, codes, table, _, _), (query_starts, target_starts) = inputs, starts
    _, entries, buckets, owners, query_bases, target_bases, shift = words
    count, drop, shared = 0, thresholds.drop, scratch[1]
    for start in range(chunk.start * TILE, chunk.stop * TILE, TILE):
        for number in range(_list_shared(codes, start, words, scratch)):
            at, word = start + (shared[number] >> 32), shared[number] & _MASK
            while target_starts[target + 1] <= at:
                target += 1
            column, columns_left = at - target_starts[target], target_starts[target + 1] - at
            if columns_left < WORD:
                continue
            before, term = target_bases[codes[at - 1]], thresholds.targets[target]
            for entry in range(buckets[word >> shift], buckets[(word >> shift) + 1]):
                if entries[entry] >> 32 != word:
                    continue
                offset = entries[entry] & 0xFFFFFFFF
                query = owners[offset]
                row, rows_left = offset - query_starts[query], query_starts[query + 1] - offset
                if row % SPACING and column and query_bases[offset - 1] == before != UNKNOWN:
                    continue
                wanted = min(min(thresholds.queries[query], term) + term, thresholds.highest)
                sides = pointer(query_codes, offset), pointer(codes, at)
                onward = range(0, min(WORD + REACH, rows_left, columns_left), 1)
                wanted -= _gain(table, sides[0], sides[1], onward, drop, wanted)
                back = range(-1, -1 - min(REACH, row, column), -1)
                if _gain(table, sides[0], sides[1], back, drop, wanted) >= wanted:
                    if count < len(cells):
                        earlier = query_starts[query] * len(codes)
                        cells[count] = earlier + at * (row + rows_left) + row
                    count += 1
    return count
