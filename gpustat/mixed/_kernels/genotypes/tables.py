"""Products of packed calls and up to eight columns, on the CPU.

Four calls take one look-up, in a table of the 81 sums that they can make.
"""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import aligned, load, prefetch, splat, stack, store
from gpustat.mixed._kernels.packing import (
    LANES,
    LINE,
    LOW_BITS,
    PER_WORD,
    Words,
    read_as,
    transpose_square,
)

WIDTH = 8
TILE = 2048  # Words that are looked up in one set of tables.
TABLES, SUMS = 4, 81  # This many tables, of this many sums, fit the first-level cache.
_PAIRS, _NIBBLES = np.uint64(0x3333_3333_3333_3333), np.uint64(0x0F0F_0F0F_0F0F_0F0F)
_NANOSECONDS_PER_WORD = 5


def over_animals(words: Words, values: Floats, kind: int, out: Floats) -> None:
    padded = _padded(values, words.shape[1] * PER_WORD)

    def work(chunk: Chunk) -> None:
        _dot(words[chunk.rows], padded, kind, sums := _zeros(chunk.size))
        out[chunk.rows] = sums[:, : out.shape[1]]

    cost = _NANOSECONDS_PER_WORD * words.shape[1]
    batch.run(work, len(words), CPU, cost=cost, label=None, grain=TILE // 2)


def over_markers(words: Words, values: Floats, kind: int, out: Floats) -> None:
    padded = _padded(values, len(words) + PER_WORD)

    def work(chunk: Chunk) -> None:
        part = out[chunk.start * PER_WORD : chunk.stop * PER_WORD]
        _add(words, chunk.start, padded, kind, sums := _zeros(chunk.size * PER_WORD))
        in_order = sums.reshape(-1, PER_WORD, LANES, WIDTH).swapaxes(1, 2).reshape(-1, WIDTH)
        part[:] = in_order[: len(part), : out.shape[1]]

    cost = _NANOSECONDS_PER_WORD * len(words)
    batch.run(work, words.shape[1], CPU, cost=cost, label=None, grain=TILE // PER_WORD)


def _zeros(rows: int) -> Floats:
    zeros = aligned(rows * WIDTH, np.float64).reshape(rows, WIDTH)
    zeros[:] = 0
    return zeros


def _padded(values: Floats, rows: int) -> Floats:
    padded = _zeros(rows)
    padded[: len(values), : values.shape[1]] = values
    return padded


@inline
def _table_indices(codes: Any, kind: int) -> Any:
    """Each byte's four calls as a number in base 3, whose digits 0, 1 and 2 are 0, +1 and -1."""
    codes = read_as(codes, kind)
    digits = codes - (codes >> 1 & LOW_BITS)
    digits -= digits >> 2 & _PAIRS
    high = digits >> 4 & _NIBBLES
    return digits + high - (high << 3)


@inline
def _look_up(indices: Any, values: Floats, first: int, tables: Any, sums: Floats) -> None:
    """Add to each row of sums the product of its word's 32 calls and the values from `first` on."""
    for half in range(0, 8, TABLES):
        for table in range(TABLES):
            tables[table, 0], filled = splat(0.0, WIDTH), 1
            for call in range(4):
                value = load(values, (first + 4 * (half + table) + call) * WIDTH, WIDTH)
                for index in range(filled):
                    tables[table, filled + index] = tables[table, index] + value
                    tables[table, 2 * filled + index] = tables[table, index] - value
                filled *= 3
        for row in range(len(sums)):
            total = load(sums, row * WIDTH, WIDTH)
            for table in range(TABLES):
                total += tables[table, indices[np.uint64(8 * row + half + table)]]
            store(sums, row * WIDTH, total)


@kernel
def _dot(words: Words, values: Floats, kind: int, sums: Floats) -> None:
    tables, tile = stack(splat(0.0, WIDTH), TABLES, SUMS), np.zeros((LINE, TILE + LINE), np.uint64)
    for first in range(0, len(words), TILE):
        tile_sums = sums[first : first + TILE]
        for line in range(0, words.shape[1], LINE):
            for row in range(len(tile_sums)):
                prefetch(words, (first + row + 16) * words.shape[1] + line)
                for k in range(LINE):
                    tile[k, row] = words[np.uint64(first + row), np.uint64(line + k)]
            for k in range(LINE):
                for row in range(0, len(tile_sums), LANES):
                    store(tile[k], row, _table_indices(load(tile[k], row, LANES), kind))
                _look_up(tile[k].view(np.uint8), values, (line + k) * PER_WORD, tables, tile_sums)


@kernel
def _add(words: Words, first_word: int, values: Floats, kind: int, sums: Floats) -> None:
    """`sums` are in the order of the lanes."""
    tables, tile = stack(splat(0.0, WIDTH), TABLES, SUMS), np.empty(TILE, np.uint64)
    square, indices = stack(splat(LOW_BITS, LANES), PER_WORD), tile.view(np.uint8)
    for first in range(0, len(sums), TILE):
        tile_sums, start = sums[first : first + TILE], first_word + first // PER_WORD
        for marker in range(0, len(words), PER_WORD):
            for column in range(0, len(tile_sums) // PER_WORD, LANES):
                transpose_square(words, marker, start + column, square)
                for i in range(PER_WORD):
                    prefetch(words, (marker + PER_WORD + i) * words.shape[1] + start + column)
                    store(tile, column * PER_WORD + i * LANES, _table_indices(square[i], kind))
            _look_up(indices, values, marker, tables, tile_sums)
