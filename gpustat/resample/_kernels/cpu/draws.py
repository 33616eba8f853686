"""Draws with replacement, counted or listed, and normal draws."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import iota, is_set, load, select, store
from gpustat._core.normals import normal_pair
from gpustat._core.streams import fair_words, next_draw, philox
from gpustat.resample._kernels.arguments import RESTART_ATTEMPT, Draws, Urn
from gpustat.resample._kernels.cpu.tiles import BUFFER, LANES, first_cell


def count_draws(cells: Integers, first_row: int, urn: Urn, draws: Draws, chunk: Chunk) -> None:
    """Add each draw to a tile, whose rows from `first_row` on are the urn's units."""
    _count_draws(cells, first_row, urn, draws, chunk)


def list_draws(data_sets: int, urn: Urn, draws: Draws, chunk: Chunk) -> Integers:
    """The draws, as (data sets, replicates, slots)."""
    picks = np.empty((data_sets, chunk.size, urn.slots), np.int64)
    _list_draws(urn, draws, chunk, picks)
    return picks


def normal_draws(data_sets: int, size: int, draws: Draws, chunk: Chunk) -> Floats:
    """Standard normal draws, as (data sets, replicates, size)."""
    normals = np.empty((data_sets, chunk.size, size + size % 2))
    _normal_draws(draws, chunk, normals)
    return normals[..., :size]


@inline
def draw_uniform(
    buffer: Any,
    done: int,
    count: int,
    choices: int,
    per_word: int,
    replicate: Any,
    stream: int,
    key: int,
) -> None:
    """Fill `buffer`, as (slots, lanes), with `count` draws that follow the first `done`."""
    bound, block, slot, lanes = choices, done >> 2, 0, buffer.size // BUFFER
    for _ in range(per_word >> 1):  # It is 1, 2 or 4.
        bound, block = bound * bound, block >> 1
    while slot < count:
        words = fair_words((bound, bound, bound, bound), block, replicate, stream, key)
        for i in range(4):
            word = words[i]
            for _ in range(per_word):
                draw, word = next_draw(word, choices)
                store(buffer, slot * lanes, draw)
                slot += 1
        block += 1


@inline
def draw_ahead(buffer: Any, done: int, urn: Any, replicate: Any, stream: int, key: int) -> int:
    """Fill `buffer`, as (slots, lanes), with the draws after `done`, and return their number."""
    count, sizes, lows = min(BUFFER, urn.slots - done), urn.sizes, urn.lows
    if not len(sizes):
        draw_uniform(buffer, done, count, urn.choices, urn.per_word, replicate, stream, key)
        return count
    for slot in range(done, done + count, 4):
        bounds = sizes[slot], sizes[slot + 1], sizes[slot + 2], sizes[slot + 3]
        words = fair_words(bounds, slot >> 2, replicate, stream, key)
        for i in range(4):
            store(
                buffer,
                (slot - done + i) * LANES,
                next_draw(words[i], bounds[i])[0] + lows[slot + i],
            )
    return count


@inline
def _join_blocks(
    buffer: Any, done: int, count: int, last: Any, urn: Any, replicate: Any, stream: int, key: int
) -> Any:
    """Make each slot inside a block the successor of the one before. Returns the last value."""
    zero = replicate & 0
    for j in range(0, count, 4):
        words = philox(
            zero + (done + j >> 2), replicate, zero + RESTART_ATTEMPT, zero + stream, key
        )
        for i in range(4):
            fresh = load(buffer, (j + i) * LANES, LANES)
            if (done + j + i) % urn.block_length:
                following = select(last + 1 == urn.slots, zero, last + 1)
                fresh = select(words[i] < urn.restart, fresh, following)
            last = fresh
            store(buffer, (j + i) * LANES, last)
    return last


@kernel
def _count_draws(cells: Integers, first_row: int, urn: Urn, draws: Draws, chunk: Chunk) -> None:
    buffer, flat, key = np.empty(BUFFER * LANES, np.uint64), cells.reshape(-1), draws.key
    for data_set in range(len(cells)):
        stream = draws.stream + data_set * draws.stream_step
        for group in range(cells.shape[1]):
            last = replicate = iota(LANES) + (chunk.start + group * LANES)
            top_row = iota(LANES) + (first_cell(cells, data_set, group) + first_row * LANES)
            for done in range(0, urn.slots, BUFFER):
                if is_set(chunk.cancelled):
                    return
                count = draw_ahead(buffer, done, urn, replicate, stream, key)
                if urn.block_length > 1:
                    last = _join_blocks(buffer, done, count, last, urn, replicate, stream, key)
                for j in range(count):
                    store(buffer, j * LANES, load(buffer, j * LANES, LANES) * LANES + top_row)
                for j in range(count * LANES):
                    flat[buffer[j]] += 1


@kernel
def _list_draws(urn: Urn, draws: Draws, chunk: Chunk, picks: Integers) -> None:
    buffer, key = np.empty((BUFFER, LANES), np.uint64), draws.key
    for data_set in range(len(picks)):
        stream = draws.stream + data_set * draws.stream_step
        for first in range(0, picks.shape[1], LANES):
            last = replicate = iota(LANES) + (chunk.start + first)
            for done in range(0, urn.slots, BUFFER):
                count = draw_ahead(buffer, done, urn, replicate, stream, key)
                if urn.block_length > 1:
                    last = _join_blocks(buffer, done, count, last, urn, replicate, stream, key)
                for lane in range(min(LANES, picks.shape[1] - first)):
                    row = picks[data_set, first + lane, done:]
                    for j in range(count):
                        row[j] = buffer[j, lane]


@kernel
def _normal_draws(draws: Draws, chunk: Chunk, normals: Floats) -> None:
    pair = np.empty((2, LANES))
    for data_set in range(len(normals)):
        stream = draws.stream + data_set * draws.stream_step
        for first in range(0, normals.shape[1], LANES):
            replicate = iota(LANES) + (chunk.start + first)
            for j in range(0, normals.shape[2], 2):
                even, odd = normal_pair(j >> 1, replicate, stream, draws.key)
                store(pair, 0, even)
                store(pair, LANES, odd)
                for lane in range(min(LANES, normals.shape[1] - first)):
                    normals[data_set, first + lane, j] = pair[0, lane]
                    normals[data_set, first + lane, j + 1] = pair[1, lane]
