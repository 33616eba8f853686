"""The sums of two samples under random splits, whose labels stay in bits."""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    any_lane,
    carve,
    fma,
    gather,
    iota,
    load,
    scatter,
    select,
    splat,
    store,
    view,
)
from gpustat._backend.trace import Program
from gpustat._core.streams import below, philox
from gpustat.resample._kernels.arguments import (
    COIN_STREAM,
    REPAIR_STREAM,
    Split,
    SplitTable,
    Target,
)
from gpustat.resample._kernels.cpu.formulas import (
    Formula,
    conclude,
    lanes_from,
    prepared,
    set_constants,
)
from gpustat.resample._kernels.cpu.tiles import WIDE

_ALL = 0xFFFFFFFF


def split_moments(
    formula: Program, table: SplitTable, rule: Split, chunk: Chunk, target: Target
) -> None:
    """Draw the splits that `split` would, sum the samples, and apply a formula.

    Its inputs are the four sums, and the data set's constants.
    """
    labels = np.empty((table.values.shape[2] // 32 + 3, WIDE), np.uint64)
    _split_moments(table.both)(prepared(formula, WIDE), table, rule, chunk, labels, target)


@inline
def _count_ones(bits: Any) -> Any:
    bits = bits - (bits >> 1 & 0x55555555)
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return (bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


@inline
def _draw_labels(labels: Any, rule: Any, replicate: Any) -> None:
    """Unit u gets bit u % 32 of the row u // 32."""
    zero = ones = replicate & 0
    for block in range(0, rule.units, 128):
        same = replicate & _ALL if rule.enumerated else zero + _ALL * (rule.start > 0)
        words = same, same, same, same
        if rule.start < 0 and not rule.enumerated:
            words = philox(zero + (block >> 7), replicate, zero, zero + COIN_STREAM, rule.key)
        for i in range(4):
            bits = words[i] & (1 << min(max(rule.units - block - 32 * i, 0), 32)) - 1
            store(labels, ((block >> 5) + i) * WIDE, bits)
            ones += _count_ones(bits)
    # A repair never overshoots, so the side that is too large stays the same.
    too_common = select(ones > rule.ones, 1, zero)
    to_move, block = select(ones > rule.ones, ones - rule.ones, rule.ones - ones), 0
    while rule.ones >= 0 and any_lane(to_move != 0):
        for unit in below(rule.units, 0, block, replicate, REPAIR_STREAM, rule.key):
            offset = (unit >> 5) * WIDE + iota(WIDE)
            word = gather(labels, 0, offset)
            moved = select(to_move != 0, ~(word >> (unit & 31) ^ too_common) & 1, zero)
            scatter(labels, 0, offset, word ^ moved << (unit & 31))
            to_move -= moved
        block += 1


@cache
def _split_moments(both: bool) -> Any:
    @kernel
    def split_moments(
        formula: Formula,
        table: SplitTable,
        rule: Split,
        chunk: Chunk,
        labels: Integers,
        target: Target,
    ) -> None:
        formula, table, labels, target = borrowed((formula, table, labels, target))
        (data_sets, origins, units), zero = table.values.shape, splat(0.0, WIDE)
        memory = carve(formula.arena, zero, formula.size)
        for first in range(chunk.start, chunk.stop, WIDE):
            replicate = lanes_from(first, chunk.stop)
            _draw_labels(labels, rule, replicate)
            for data_set in range(data_sets):
                sum_1 = squares_1 = sum_0 = squares_0 = zero
                for origin in range(origins):
                    values = table.values[data_set, origin]
                    for word in range(units // 32):
                        bits = load(labels, word * WIDE, WIDE) ^ _ALL * origin
                        for bit in range(32):
                            value = splat(values[np.uint64(32 * word + bit)], WIDE)
                            in_1 = select(view(bits << 63 - bit, np.int64) < 0, value, zero)
                            sum_1 += in_1
                            if both:
                                sum_0, squares_1 = (
                                    sum_0 + (value - in_1),
                                    fma(in_1, value, squares_1),
                                )
                                squares_0 = fma(value - in_1, value, squares_0)
                memory[0], memory[1], memory[2], memory[3] = sum_1, squares_1, sum_0, squares_0
                set_constants(memory, 4, table.constants[data_set], zero)
                conclude(formula, memory, target, data_set, replicate)

    return split_moments
