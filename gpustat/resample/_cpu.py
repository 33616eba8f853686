"""Resampling on the CPU: a replicate to a lane. Replicates are the last axis of the outputs."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    convert,
    gather,
    iota,
    is_set,
    load,
    select,
    splat,
    stack,
    store,
    view,
)
from gpustat._core.streams import below
from gpustat.resample._plans import SUBSET_STREAM, Draws, Subsets

LANES = 32 if BYTES == 64 else 8  # Several registers, to hide the latency of Philox's multiplies.
BUFFER = 128  # Draws made ahead, so that the generator and the loads each have a tight loop.


def resample_sums(terms: Floats, draws: Draws, chunk: Chunk) -> Floats:
    """Sums of `terms`, which is (data sets, terms, observations), over each resample."""
    sums = np.empty((*terms.shape[:2], _padded(chunk)))
    _resample_sums(terms.shape[1])(terms, draws, chunk, sums)
    return sums[..., : chunk.size]


def order_statistics(
    ordered: Floats, ranks: Integers, rank: int, draws: Draws, chunk: Chunk
) -> Floats:
    """The values at `rank` and the next rank in each resample, as (data sets, 2, replicates)."""
    pairs = np.empty((len(ordered), 2, _padded(chunk)))
    counts = np.zeros((ordered.shape[1], LANES), np.int32)
    _order_statistics(ordered, ranks, rank, draws, chunk, counts, pairs)
    return pairs[..., : chunk.size]


def resample_indices(data_sets: int, size: int, draws: Draws, chunk: Chunk) -> Integers:
    """The observations in each resample, as (data sets, replicates, size)."""
    indices = np.empty((data_sets, size, _padded(chunk)), np.int32)
    _resample_indices(draws, chunk, indices)
    return indices[..., : chunk.size].transpose(0, 2, 1)


def subset_sums(terms: Floats, subsets: Subsets, chunk: Chunk) -> Floats:
    """Sums of `terms`, which is (data sets, terms, observations), over each subset."""
    sums = np.empty((*terms.shape[:2], _padded(chunk)))
    _subset_sums(terms, subsets, chunk, sums)
    return sums[..., : chunk.size]


def subset_members(size: int, subsets: Subsets, chunk: Chunk) -> NDArray[np.bool_]:
    """Which of `size` observations are in each subset, as (replicates, size)."""
    members = np.empty((size, _padded(chunk)), np.uint8)
    _subset_members(subsets, chunk, members)
    return members[:, : chunk.size].T.view(bool)


def _padded(chunk: Chunk) -> int:
    return -(-chunk.size // LANES) * LANES


@inline
def _draw_ahead(
    buffer: Any, done: int, size: int, replicate: Any, data_set: int, draws: Any
) -> int:
    """Fill the buffer with the draws that follow the first `done`, and return their number."""
    count, stream = min(BUFFER, size - done), draws.stream + data_set * draws.stream_step
    for j in range(0, count, 4):
        four = below(size, 0, (done + j) >> 2, replicate, stream, draws.key)
        buffer[j], buffer[j + 1], buffer[j + 2], buffer[j + 3] = four
    return count


@cache
def _resample_sums(width: int) -> Any:
    @kernel
    def resample_sums(terms: Floats, draws: Draws, chunk: Chunk, sums: Floats) -> None:
        size, zero = terms.shape[2], splat(0.0, LANES)
        buffer, totals = stack(iota(LANES), BUFFER), stack(zero, width)
        for data_set in range(len(terms)):
            for first in range(0, sums.shape[2], LANES):
                replicate = iota(LANES) + (chunk.start + first)
                for term in range(width):
                    totals[term] = zero
                for done in range(0, size, BUFFER):
                    if is_set(chunk.cancelled):
                        return
                    count = _draw_ahead(buffer, done, size, replicate, data_set, draws)
                    for term in range(width):
                        total, row = totals[term], (data_set * width + term) * size
                        for j in range(count):
                            total += gather(terms, row, buffer[j])
                        totals[term] = total
                for term in range(width):
                    store(sums, (data_set * width + term) * sums.shape[2] + first, totals[term])

    return resample_sums


@kernel
def _order_statistics(
    ordered: Floats,
    ranks: Integers,
    rank: int,
    draws: Draws,
    chunk: Chunk,
    counts: Integers,
    pairs: Floats,
) -> None:
    size, zero = ordered.shape[1], splat(np.int32(0), LANES)
    buffer, slots = stack(iota(LANES), BUFFER), np.empty(BUFFER * LANES, np.uint64)
    flat_counts, following = counts.reshape(-1), min(rank + 1, size - 1)
    for data_set in range(len(ordered)):
        for first in range(0, pairs.shape[2], LANES):
            replicate = iota(LANES) + (chunk.start + first)
            for done in range(0, size, BUFFER):
                if is_set(chunk.cancelled):
                    return
                count = _draw_ahead(buffer, done, size, replicate, data_set, draws)
                for j in range(count):
                    drawn = convert(gather(ranks, data_set * size, buffer[j]), np.uint64)
                    store(slots, j * LANES, drawn * LANES + iota(LANES))
                for j in range(count * LANES):
                    flat_counts[slots[j]] += 1
            # An order statistic's position is the number of running counts that do not pass it.
            running = low = high = zero
            for position in range(size):
                running += load(counts, position * LANES, LANES)
                store(counts, position * LANES, zero)
                low = select(running > rank, low, low + 1)
                high = select(running > following, high, high + 1)
            store(pairs[data_set, 0], first, gather(ordered, data_set * size, low))
            store(pairs[data_set, 1], first, gather(ordered, data_set * size, high))


@kernel
def _resample_indices(draws: Draws, chunk: Chunk, indices: Integers) -> None:
    data_sets, size, replicates = indices.shape
    buffer = stack(iota(LANES), BUFFER)
    for data_set in range(data_sets):
        for first in range(0, replicates, LANES):
            replicate = iota(LANES) + (chunk.start + first)
            for done in range(0, size, BUFFER):
                for j in range(_draw_ahead(buffer, done, size, replicate, data_set, draws)):
                    row = data_set * size + done + j
                    store(indices, row * replicates + first, convert(buffer[j], np.int32))


@inline
def _start_subsets(subsets: Any, replicate: Any) -> Any:
    """How many are still needed; for enumeration, the rank among the ways to go on, and those."""
    needed = splat(np.int64(subsets.size), LANES)
    return needed, convert(replicate, np.float64), splat(np.float64(subsets.ways), LANES)


@inline
def _decide_ahead(
    taken: Any, state: Any, done: int, size: int, replicate: Any, subsets: Any
) -> tuple[int, Any]:
    """Decide on the observations after the first `done`: taken[j] is -1 if taken, else 0."""
    count, (needed, rank, ways) = min(BUFFER, size - done), state
    zero = needed & 0
    if subsets.ways:  # The subsets that hold an observation come before those that do not.
        for j in range(count):
            with_it = ways * convert(needed, np.float64) / (size - done - j)
            take = rank < with_it
            rank, ways = select(take, rank, rank - with_it), select(take, with_it, ways - with_it)
            taken[j] = select(take, zero - 1, zero)
            needed += taken[j]
    else:  # Selection sampling: take it with probability needed / remaining.
        for j in range(0, count, 4):
            four = below(size - done - j, 1, (done + j) >> 2, replicate, SUBSET_STREAM, subsets.key)
            for i in range(4):
                taken[j + i] = select(view(four[i], np.int64) < needed, zero - 1, zero)
                needed += taken[j + i]
    return count, (needed, rank, ways)


@kernel
def _subset_sums(terms: Floats, subsets: Subsets, chunk: Chunk, sums: Floats) -> None:
    data_sets, width, size = terms.shape
    bits, taken = terms.view(np.int64).reshape(-1), stack(splat(0, LANES), BUFFER)
    for first in range(0, sums.shape[2], LANES):
        replicate = iota(LANES) + (chunk.start + first)
        state = _start_subsets(subsets, replicate)
        for done in range(0, size, BUFFER):
            if is_set(chunk.cancelled):
                return
            count, state = _decide_ahead(taken, state, done, size, replicate, subsets)
            for row in range(data_sets * width):
                at = row * sums.shape[2] + first
                total = load(sums, at, LANES) if done else splat(0.0, LANES)
                for j in range(count):
                    total += view(taken[j] & bits[np.uint64(row * size + done + j)], np.float64)
                store(sums, at, total)


@kernel
def _subset_members(subsets: Subsets, chunk: Chunk, members: NDArray[np.uint8]) -> None:
    size, replicates = members.shape
    taken = stack(splat(0, LANES), BUFFER)
    for first in range(0, replicates, LANES):
        replicate = iota(LANES) + (chunk.start + first)
        state = _start_subsets(subsets, replicate)
        for done in range(0, size, BUFFER):
            count, state = _decide_ahead(taken, state, done, size, replicate, subsets)
            for j in range(count):
                store(members, (done + j) * replicates + first, convert(taken[j] & 1, np.uint8))
