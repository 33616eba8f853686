"""Products with packed calls on the CPU.

One vector takes a shift, a mask and a multiply-add for each register of calls. Eight at once take
one look-up for four calls, in a table of the 81 sums that those can make.
"""

from typing import Any

import numpy as np
from scipy import linalg

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import aligned, fma, load, prefetch, splat, stack, store, view
from gpustat.mixed._kernels.packing import (
    HOMOZYGOUS,
    LANES,
    LINE,
    LOW_BITS,
    MISSING,
    PER_WORD,
    Words,
    transpose_square,
)

WIDTH = 8
TOGETHER = 6  # Markers that share each load of the vector, and fill AVX2's registers.
TILE = 2048  # Words that are looked up in one set of tables.
TABLES, SUMS = 4, 81  # This many tables, of this many sums, fit the first-level cache.
_TOP_BITS = np.uint64(3 << 62)
_PAIRS, _NIBBLES = np.uint64(0x3333_3333_3333_3333), np.uint64(0x0F0F_0F0F_0F0F_0F0F)
_NANOSECONDS_PER_WORD = {1: 2, WIDTH: 5}


def over_animals(words: Words, values: Floats, kind: int) -> Floats:
    """calls @ values, with a row of values for each animal."""
    out = np.empty((len(words), values.shape[1]))
    for columns, width in _groups(values.shape[1]):
        padded = _padded(values[:, columns], words.shape[1] * PER_WORD, width)
        if width == 1:
            padded[:] = padded.reshape(-1, LANES, PER_WORD).mT.reshape(padded.shape)

        def work(chunk: Chunk, padded: Floats = padded, columns: slice = columns) -> None:
            width = padded.shape[1]
            sums = _zeros(chunk.size, width)
            (_dot_one if width == 1 else _dot_eight)(words[chunk.rows], padded, kind, sums)
            out[chunk.rows, columns] = sums[:, : columns.stop - columns.start]

        cost = _NANOSECONDS_PER_WORD[width] * words.shape[1]
        batch.run(work, len(words), CPU, cost=cost, label=None, grain=TILE // 2)
    return out


def over_markers(words: Words, values: Floats, kind: int, first_word: int = 0) -> Floats:
    """calls' @ values, with a row of values for each marker, for the animals from a word on."""
    count = words.shape[1] - first_word
    out = np.empty((count // LANES, LANES, PER_WORD, values.shape[1]))
    for columns, width in _groups(values.shape[1]):
        padded = _padded(values[:, columns], len(words) + PER_WORD, width)

        def work(chunk: Chunk, padded: Floats = padded, columns: slice = columns) -> None:
            width = padded.shape[1]
            sums = _zeros(chunk.size * PER_WORD, width)
            (_add_one if width == 1 else _add_eight)(
                words, first_word + chunk.start, padded, kind, sums
            )
            by_lane = sums.reshape(-1, PER_WORD, LANES, width).swapaxes(1, 2)
            rows = slice(chunk.start // LANES, chunk.stop // LANES)
            out[rows, :, :, columns] = by_lane[..., : columns.stop - columns.start]

        cost = _NANOSECONDS_PER_WORD[width] * len(words)
        batch.run(work, count, CPU, cost=cost, label=None, grain=TILE // PER_WORD)
    return out.reshape(-1, values.shape[1])


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of a positive definite matrix, or NaN. It is overwritten."""
    root, failed = linalg.lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
    if failed:
        return matrix, np.nan
    log_determinant = 2 * np.log(root.diagonal()).sum()
    lower = linalg.lapack.dpotri(root, lower=False, overwrite_c=True)[0].T
    for first in range(0, len(lower), 256):
        band = slice(first, first + 256)
        lower[:first, band] = lower[band, :first].T
        lower[band, band] += np.tril(lower[band, band], -1).T
    return lower, log_determinant


def _groups(columns: int) -> list[tuple[slice, int]]:
    """The columns that go together, and the kernel's width. Eight cost about as much as two."""
    alone = columns % WIDTH if columns % WIDTH <= 2 else 0
    wide = [(slice(i, min(i + WIDTH, columns)), WIDTH) for i in range(0, columns - alone, WIDTH)]
    return wide + [(slice(i, i + 1), 1) for i in range(columns - alone, columns)]


def _zeros(rows: int, width: int) -> Floats:
    zeros = aligned(rows * width, np.float64).reshape(rows, width)
    zeros[:] = 0
    return zeros


def _padded(values: Floats, rows: int, width: int) -> Floats:
    padded = _zeros(rows, width)
    padded[: len(values), : values.shape[1]] = values
    return padded


@inline
def _of_kind(codes: Any, kind: int) -> Any:
    if kind == MISSING:
        return codes >> 1 & ~codes & LOW_BITS
    return codes & LOW_BITS if kind == HOMOZYGOUS else codes


@inline
def _load_words(words: Words, first_row: int, column: int, kind: int, codes: Any) -> None:
    """Load a register of words from each of the markers that go together."""
    for k in range(TOGETHER):
        at = min(first_row + k, len(words) - 1) * words.shape[1] + column
        codes[k] = _of_kind(load(words, at, LANES), kind)
        prefetch(words, at + TOGETHER * words.shape[1])


@kernel
def _dot_one(words: Words, values: Floats, kind: int, sums: Floats) -> None:
    """`values` are in the order of the lanes: the i-th animals of a register's words together."""
    codes, totals = stack(splat(_TOP_BITS, LANES), TOGETHER), stack(splat(0.0, LANES), TOGETHER)
    lanes = np.empty((TOGETHER, LANES))
    for first in range(0, len(words), TOGETHER):
        for k in range(TOGETHER):
            totals[k] = splat(0.0, LANES)
        for column in range(0, words.shape[1], LANES):
            _load_words(words, first, column, kind, codes)
            for i in range(PER_WORD - 1, -1, -1):
                value = load(values, column * PER_WORD + i * LANES, LANES)
                for k in range(TOGETHER):
                    totals[k] = fma(view(codes[k] & _TOP_BITS, np.float64), value, totals[k])
                    codes[k] <<= 2
        for k in range(TOGETHER):
            store(lanes, k * LANES, totals[k])
        for k in range(min(TOGETHER, len(words) - first)):
            for lane in range(LANES):
                sums[first + k, 0] += lanes[k, lane] / 2


@kernel
def _add_one(words: Words, first_word: int, values: Floats, kind: int, sums: Floats) -> None:
    """`sums` are in the order of the lanes."""
    codes, halves = stack(splat(_TOP_BITS, LANES), TOGETHER), stack(splat(0.0, LANES), TOGETHER)
    for first in range(0, len(words), TOGETHER):
        for k in range(TOGETHER):
            halves[k] = splat(values[first + k, 0] / 2, LANES)
        for column in range(0, len(sums) // PER_WORD, LANES):
            _load_words(words, first, first_word + column, kind, codes)
            for i in range(PER_WORD - 1, -1, -1):
                at = column * PER_WORD + i * LANES
                total = load(sums, at, LANES)
                for k in range(TOGETHER):
                    total = fma(view(codes[k] & _TOP_BITS, np.float64), halves[k], total)
                    codes[k] <<= 2
                store(sums, at, total)


@inline
def _table_indices(codes: Any, kind: int) -> Any:
    """Each byte's four calls as a number in base 3, whose digits 0, 1 and 2 are 0, +1 and -1."""
    codes = _of_kind(codes, kind)
    digits = (codes & LOW_BITS) + (codes & codes >> 1 & LOW_BITS)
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
def _dot_eight(words: Words, values: Floats, kind: int, sums: Floats) -> None:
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
def _add_eight(words: Words, first_word: int, values: Floats, kind: int, sums: Floats) -> None:
    """`sums` are in the order of the lanes."""
    tables, tile = stack(splat(0.0, WIDTH), TABLES, SUMS), np.empty(TILE, np.uint64)
    square, indices = stack(splat(_TOP_BITS, LANES), PER_WORD), tile.view(np.uint8)
    for first in range(0, len(sums), TILE):
        tile_sums, start = sums[first : first + TILE], first_word + first // PER_WORD
        for marker in range(0, len(words), PER_WORD):
            for column in range(0, len(tile_sums) // PER_WORD, LANES):
                transpose_square(words, marker, start + column, square)
                for i in range(PER_WORD):
                    prefetch(words, (marker + PER_WORD + i) * words.shape[1] + start + column)
                    store(tile, column * PER_WORD + i * LANES, _table_indices(square[i], kind))
            _look_up(indices, values, marker, tables, tile_sums)
