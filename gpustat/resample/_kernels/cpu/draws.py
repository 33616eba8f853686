"""Draws with replacement, counted or listed, and normal draws."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.elementary import log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    aligned,
    any_lane,
    iota,
    is_set,
    load,
    select,
    shift_up,
    store,
    view,
    vmin,
)
from gpustat._core.normals import box_muller, uniform_pair
from gpustat._core.streams import fair_words, next_draw, philox, unrolled_philox
from gpustat.resample._kernels.arguments import RESTART_ATTEMPT, Draws, Urn
from gpustat.resample._kernels.cpu.tiles import BUFFER, LANES, WIDE, first_cell

_LOW = 0xFFFFFFFF
BLOCK = 16 * WIDE  # The most draws that one block of each lane's stream gives.


def count_draws(cells: Integers, first_row: int, urn: Urn, draws: Draws, chunk: Chunk) -> None:
    """Add each draw to a tile, whose rows from `first_row` on are the urn's units."""
    _count_draws(cells, first_row, urn, draws, chunk)


def list_draws(data_sets: int, urn: Urn, draws: Draws, chunk: Chunk) -> Integers:
    """The draws, as (data sets, replicates, slots)."""
    picks = np.empty((data_sets, chunk.size, urn.slots), np.int64)
    _list_draws(urn, draws, chunk, picks)
    return picks


def normal_draws(
    data_sets: int, size: int, draws: Draws, chunk: Chunk, exponential: bool = False
) -> Floats:
    """Standard normal or `exponential` draws, as (data sets, replicates, size)."""
    normals = np.empty((data_sets, chunk.size, size + size % 2))
    _normal_draws(draws, chunk, exponential, normals)
    return normals[..., :size]


@inline
def _store_products(products: Any, at: int, words: Any, choices: int, per_word: int) -> Any:
    """Store each slot's draw as the high half of a product. Returns the least that is left over."""
    w0, w1, w2, w3 = words
    bound, step = choices & _LOW, per_word * WIDE
    for offset in range(at, at + step, WIDE):
        w0, w1 = (w0 & _LOW) * bound, (w1 & _LOW) * bound
        w2, w3 = (w2 & _LOW) * bound, (w3 & _LOW) * bound
        store(products, offset, w0)
        store(products, offset + step, w1)
        store(products, offset + 2 * step, w2)
        store(products, offset + 3 * step, w3)
    least = vmin(view(w0, np.uint32), view(w1, np.uint32))
    return view(vmin(least, vmin(view(w2, np.uint32), view(w3, np.uint32))), np.uint64) & _LOW


class BlockDraws(NamedTuple):
    """The draws of `slots` numbers below `choices`, made a block of each lane's stream at a time.

    A kernel calls `next_block` for each block from 0 to `end`. It uses one block's draws while
    the next are made, so that the processor multiplies and loads at the same time.

    Attributes:
        bound: `choices` to the power `per_word`.
        products: Space for two blocks. `halves` is the same memory.
    """

    slots: int
    choices: int
    per_word: int
    bound: int
    end: int
    products: Integers
    halves: Integers


def block_draws(slots: int, choices: int, per_word: int) -> BlockDraws:
    products, end = aligned(2 * BLOCK, np.uint64), -(-slots // (4 * per_word))
    rule = slots, choices, per_word, choices**per_word, end
    return BlockDraws(*rule, products, products.view(np.uint32))


@inline
def next_block(blocks: Any, block: int, replicate: Any, stream: int, key: int) -> tuple[Any, int]:
    """Make a block's draws. Returns those of the block before, and how many slots they fill."""
    at, zero, bound = (block & 1) * BLOCK, replicate & 0, blocks.bound
    if block < blocks.end:
        words = unrolled_philox(zero + block, replicate, zero, zero + stream, key)
        least = _store_products(blocks.products, at, words, blocks.choices, blocks.per_word)
        if any_lane(view(least, np.int64) < bound):  # Only then may a word be rejected.
            words = fair_words((bound, bound, bound, bound), block, replicate, stream, key)
            _store_products(blocks.products, at, words, blocks.choices, blocks.per_word)
    per_block = 4 * blocks.per_word
    filled = min(per_block, blocks.slots - (block - 1) * per_block) if block else 0
    return pointer(blocks.halves, 2 * (BLOCK - at) + 1), filled


@inline
def draw_of(drawn: Any, slot: int, lane: int) -> Any:
    """One of the draws that `next_block` returned."""
    return np.int64(drawn[2 * (slot * WIDE + lane)])


@inline
def picked(values: Any, stride: int, drawn: Any, slot: int, like: Any) -> Any:
    """In each lane, the value at `stride` times its draw from the pointer `values`."""
    for lane in range(WIDE):
        like = shift_up(like, 1, values[stride * draw_of(drawn, slot, WIDE - 1 - lane)])
    return like


@inline
def _draw_uniform(
    buffer: Any, done: int, count: int, urn: Any, replicate: Any, stream: int, key: int
) -> None:
    bound, block, slot = urn.choices, done >> 2, 0
    for _ in range(urn.per_word >> 1):  # It is 1, 2 or 4.
        bound, block = bound * bound, block >> 1
    while slot < count:
        words = fair_words((bound, bound, bound, bound), block, replicate, stream, key)
        for i in range(4):
            word = words[i]
            for _ in range(urn.per_word):
                draw, word = next_draw(word, urn.choices)
                store(buffer, slot * LANES, draw)
                slot += 1
        block += 1


@inline
def draw_ahead(buffer: Any, done: int, urn: Any, replicate: Any, stream: int, key: int) -> int:
    """Fill `buffer`, as (slots, lanes), with the draws after `done`, and return their number."""
    count, sizes, lows = min(BUFFER, urn.slots - done), urn.sizes, urn.lows
    if not len(sizes):
        _draw_uniform(buffer, done, count, urn, replicate, stream, key)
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
def _normal_draws(draws: Draws, chunk: Chunk, exponential: bool, normals: Floats) -> None:
    pair = np.empty((2, LANES))
    for data_set in range(len(normals)):
        stream = draws.stream + data_set * draws.stream_step
        for first in range(0, normals.shape[1], LANES):
            replicate = iota(LANES) + (chunk.start + first)
            for j in range(0, normals.shape[2], 2):
                u, v = uniform_pair(j >> 1, replicate, stream, draws.key)
                even, odd = (log(u) * -1.0, log(v) * -1.0) if exponential else box_muller(u, v)
                store(pair, 0, even)
                store(pair, LANES, odd)
                for lane in range(min(LANES, normals.shape[1] - first)):
                    normals[data_set, first + lane, j] = pair[0, lane]
                    normals[data_set, first + lane, j + 1] = pair[1, lane]
