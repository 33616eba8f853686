"""Products of packed calls and one column on the CPU, in integers.

The column is rounded to 48 bits and cut into three 16-bit digits. One instruction then multiplies a
register of calls by a digit, and the sums are exact, so a result is the same on every machine.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat._backend.simd import BYTES, aligned, load, prefetch, splat, stack, store, view
from gpustat._backend.simd.pairs import multiply_pairs
from gpustat._backend.simd.registers import lane_sum
from gpustat.mixed._kernels.packing import LANES, LINE, PER_WORD, Words, read_as

DIGITS = 3
SHORTS, INTS = BYTES // 2, BYTES // 4  # The lanes of a register.
PLACES = 8  # The calls in a 16-bit lane.
SEGMENT = 128  # The words of a row whose digits fit the first-level cache.
PAIRS = 32  # The pairs of markers that are added between two visits to the sums.
MAX_TERMS = 2**15  # The markers whose sums are sure to fit an int32.
_HALF_DIGITS = 0x8000_8000_8000
_NANOSECONDS_PER_WORD = 1.5


def over_animals(words: Words, values: Floats, kind: int, out: Floats) -> None:
    digits, exponent = _cut(values, words.shape[1] * PER_WORD)
    by_place = aligned(digits.size, np.int16).reshape(-1, PLACES, DIGITS, SHORTS)
    by_place[:] = digits.reshape(-1, SHORTS, PLACES, DIGITS).transpose(0, 2, 3, 1)

    def work(chunk: Chunk) -> None:
        _dot(words[chunk.rows], by_place, kind, sums := np.zeros((DIGITS, chunk.size), np.int64))
        out[chunk.rows] = _join(sums, exponent)

    cost = _NANOSECONDS_PER_WORD * words.shape[1]
    batch.run(work, len(words), CPU, cost=cost, label=None, grain=256)


def over_markers(words: Words, values: Floats, kind: int, out: Floats) -> None:
    digits, exponent = _cut(values, len(words) + -len(words) % (2 * PAIRS))
    paired = digits.reshape(-1, 2, DIGITS).swapaxes(1, 2).copy().view(np.int32)[..., 0]

    def work(chunk: Chunk) -> None:
        sums = aligned(chunk.size * PER_WORD * DIGITS, np.int32)
        totals = np.zeros(sums.shape, np.int64)
        for first in range(0, len(words), MAX_TERMS):
            sums[:] = 0
            rows = words[first : first + MAX_TERMS]
            _add(rows, chunk.start, paired[first // 2 :], kind, sums)
            totals += sums
        in_order = totals.reshape(-1, 2 * PLACES, DIGITS, INTS).transpose(2, 0, 3, 1)
        part = out[chunk.start * PER_WORD : chunk.stop * PER_WORD]
        part[:] = _join(in_order, exponent).ravel()[: len(part)]

    cost = _NANOSECONDS_PER_WORD * len(words)
    batch.run(work, words.shape[1], CPU, cost=cost, label=None, grain=8 * LINE)


def _cut(values: Floats, rows: int) -> tuple[NDArray[np.int16], int | None]:
    """The digits, and the power of 2 that they count. That is None with NaN or infinity."""
    whole, exponent = np.zeros(rows, np.int64), None
    if np.isfinite(largest := abs(values).max()):
        # The margin leaves room for the carries that centre the lower digits on 0.
        exponent = int(np.frexp(0.501 * largest)[1]) - (16 * DIGITS - 2)
        whole[: len(values)] = np.rint(np.ldexp(values, -exponent))
    return (whole + _HALF_DIGITS ^ _HALF_DIGITS).view(np.int16).reshape(-1, 4)[:, :DIGITS], exponent


def _join(sums: NDArray[np.int64], exponent: int | None) -> Floats:
    whole = 2.0**32 * sums[2] + 2.0**16 * sums[1] + sums[0]
    return np.nan * whole if exponent is None else np.ldexp(whole, exponent)


@kernel
def _dot(words: Words, digits: Any, kind: int, sums: Any) -> None:
    totals, length = stack(splat(np.int32(0), INTS), DIGITS), words.shape[1]
    for first in range(0, length, SEGMENT):
        for row in range(len(words)):
            for digit in range(DIGITS):
                totals[digit] = splat(np.int32(0), INTS)
            for column in range(first, min(first + SEGMENT, length), LANES):
                prefetch(words, (row + 4) * length + column)
                codes = view(read_as(load(words, row * length + column, LANES), kind), np.int16)
                for place in range(PLACES):
                    calls = codes << 14 - 2 * place >> 14
                    at = (column * PER_WORD + place * SHORTS) * DIGITS
                    for digit in range(DIGITS):
                        factors = load(digits, at + digit * SHORTS, SHORTS)
                        totals[digit] += multiply_pairs(calls, factors)
            for digit in range(DIGITS):
                sums[digit, row] += lane_sum(totals[digit])


@kernel
def _add(words: Words, first_word: int, digits: Any, kind: int, sums: Any) -> None:
    """`sums` is (registers of words, the 16 animals of a 32-bit lane, digits, lanes)."""
    # Each 32-bit lane of these has the same 8 animals at two markers.
    paired = stack(splat(np.int16(0), SHORTS), 2, PAIRS)
    totals = stack(splat(np.int32(0), INTS), 2, DIGITS)
    length, count = words.shape[1], len(sums) // (PER_WORD * DIGITS)
    for first in range(0, len(words), 2 * PAIRS):
        ahead_row, ahead_column = first + 2 * PAIRS, 0
        for column in range(0, count, LANES):
            for pair in range(PAIRS):
                even = min(first + 2 * pair, len(words) - 1) * length + first_word + column
                odd = min(first + 2 * pair + 1, len(words) - 1) * length + first_word + column
                low = view(read_as(load(words, even, LANES), kind), np.uint32)
                high = view(read_as(load(words, odd, LANES), kind), np.uint32)
                paired[0, pair] = view(low & 0xFFFF | high << 16, np.int16)
                paired[1, pair] = view(low >> 16 | high & 0xFFFF_0000, np.int16)
            for animal in range(0, 2 * PLACES, 2):
                for _ in range(2 * PAIRS * LANES // LINE // PLACES):  # The next markers, in order.
                    prefetch(words, ahead_row * length + first_word + ahead_column)
                    ahead_column += LINE
                    if ahead_column >= count:
                        ahead_row, ahead_column = ahead_row + 1, 0
                at = (column * PER_WORD + animal * INTS) * DIGITS
                for k in range(2):
                    for digit in range(DIGITS):
                        totals[k, digit] = load(sums, at + (k * DIGITS + digit) * INTS, INTS)
                for pair in range(PAIRS):
                    codes = paired[animal // PLACES, pair] << 12 - 2 * (animal % PLACES)
                    for digit in range(DIGITS):
                        both = digits[np.uint64(first // 2 + pair), digit]
                        factors = view(splat(both, INTS), np.int16)
                        totals[0, digit] += multiply_pairs(codes << 2 >> 14, factors)
                        totals[1, digit] += multiply_pairs(codes >> 14, factors)
                for k in range(2):
                    for digit in range(DIGITS):
                        store(sums, at + (k * DIGITS + digit) * INTS, totals[k, digit])
