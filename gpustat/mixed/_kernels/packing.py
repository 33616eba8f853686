"""Calls at two bits each: a row of words per marker, and 32 animals to a word from its low end.

A code is copies - 1 in two's complement, and the spare one, 10, is a missing call. Padding is 0.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, load, splat, stack, store

Words: TypeAlias = NDArray[np.uint64]

PER_WORD, LINE = 32, 8  # Rows are padded to whole cache lines of words.
LANES = BYTES // 8
LOW_BITS = np.uint64(0x5555_5555_5555_5555)
NO_CALL = 3  # Beside 0, 1 and 2 copies, in arrays of bytes.
CODES = np.array([0b11, 0b00, 0b01, 0b10], np.uint8)
# What a product is taken with: copies - 1, or whether a call is missing, or homozygous.
CALLS, MISSING, HOMOZYGOUS = range(3)
_WORDS_AT_ONCE = 2**17


class Calls(NamedTuple):
    """A matrix with a row per animal, on the device that multiplies by it.

    Without `centres` its entries are the calls, read as `kind` says. With them they are
    copies - 1 - centre, and 0 for a missing call or a marker whose centre is 1 or -1.

    Attributes:
        centres: A column with a row for each marker.
        has_gaps: Whether centring must look for missing calls.
    """

    words: Array
    animals: int
    centres: Array | None = None
    has_gaps: bool = False
    kind: int = CALLS


def words_for(calls: int) -> int:
    return -(-calls // (PER_WORD * LINE)) * LINE


def pieces(rows: int, words: int, grain: int = 1) -> Iterator[slice]:
    """Runs of rows that NumPy can pass over in the cache."""
    step = max(_WORDS_AT_ONCE // words // grain, 1) * grain
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def pack(copies: NDArray[np.uint8]) -> Words:
    """Rows of 0, 1, 2 and NO_CALL as rows of words."""
    codes = np.zeros((len(copies), words_for(copies.shape[1]) * PER_WORD), np.uint8)
    codes[:, : copies.shape[1]] = copies - np.uint8(1) & 3
    # The product gathers the codes of four bytes in the top one.
    return (codes.view(np.uint32) * np.uint32(0x0104_1040) >> 24).astype(np.uint8).view(np.uint64)


def copies(words: Words, calls: int) -> NDArray[np.float32]:
    """Rows of words as rows of 0, 1, 2 and NaN."""
    codes = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
    of_bytes = np.array([1, 2, np.nan, 0], np.float32)[codes]
    return of_bytes.take(words.view(np.uint8), axis=0).reshape(len(words), -1)[:, :calls]


def count(words: Words, calls: int) -> Integers:
    """For each row, its calls of 0, 1 and 2 copies and its missing ones."""
    counts = np.empty((len(words), 4), np.int64)
    for rows in pieces(*words.shape):
        low, high = words[rows] & LOW_BITS, words[rows] >> np.uint64(1) & LOW_BITS
        lows, highs, both = (np.bitwise_count(x).sum(1, np.int64) for x in (low, high, low & high))
        counts[rows] = np.column_stack(
            [both, calls - lows - highs + both, lows - both, highs - both]
        )
    return counts


def transposed(words: Words, calls: int) -> Words:
    """A row for each of the first `calls` columns."""
    out = np.zeros((calls, words_for(len(words))), np.uint64)
    for rows in pieces(len(words), words.shape[1], grain=PER_WORD * LINE):
        _transpose(words[rows], rows.start // PER_WORD, out)
    return out


def take(words: Words, rows: Integers, columns: Integers) -> Words:
    """The calls at these rows and columns, without a copy of them all on the way."""
    out = np.empty((len(rows), words_for(len(columns))), np.uint64)
    for piece in pieces(len(rows), words.shape[1], grain=PER_WORD * LINE):
        by_column = transposed(words[rows[piece]], words.shape[1] * PER_WORD)
        out[piece] = transposed(by_column[columns], piece.stop - piece.start)
    return out


@inline
def read_as(codes: Any, kind: int) -> Any:
    """Words of codes as words of their readings, which are 0, 1 or -1 in two bits."""
    if kind == CALLS:
        return codes & (codes << 1 | LOW_BITS)
    return (codes if kind == HOMOZYGOUS else codes >> 1 & ~codes) & LOW_BITS


@inline
def transpose_square(words: Words, first_row: int, column: int, square: Any) -> None:
    """Make square[i] the calls in 32 rows of the i-th animal of each lane's word."""
    for i in range(PER_WORD):
        square[i] = splat(np.uint64(0), LANES)
        if first_row + i < len(words):
            square[i] = load(words, (first_row + i) * words.shape[1] + column, LANES)
    apart, mask = PER_WORD // 2, np.uint64(0xFFFF_FFFF)
    while apart:  # Swap the off-diagonal quarters of ever smaller blocks.
        for pair in range(PER_WORD // 2):
            i = pair + (pair & -apart)
            difference = (square[i] >> 2 * apart ^ square[i + apart]) & mask
            square[i + apart] ^= difference
            square[i] ^= difference << 2 * apart
        mask ^= mask << np.uint64(apart)
        apart //= 2


@kernel
def _transpose(words: Words, first_word: int, out: Words) -> None:
    square, lanes = stack(splat(np.uint64(0), LANES), PER_WORD), np.empty(LANES, np.uint64)
    for column in range(0, words.shape[1], LANES):
        for first_row in range(0, len(words), PER_WORD):
            transpose_square(words, first_row, column, square)
            for i in range(PER_WORD):
                store(lanes, 0, square[i])
                for lane in range(LANES):
                    row = (column + lane) * PER_WORD + i
                    if row < len(out):
                        out[row, first_word + first_row // PER_WORD] = lanes[lane]
