"""Sums of variables and of their products, in the order of `term_count`.

`values` are (data sets, observations, variables), and sums (data sets, terms, replicates).
"""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    convert,
    fma,
    gather,
    iota,
    is_set,
    load,
    select,
    splat,
    stack,
    store,
)
from gpustat.resample._kernels.arguments import COUNTS, Draws, Tile, draws_per_word, term_count
from gpustat.resample._kernels.cpu.draws import draw_uniform
from gpustat.resample._kernels.cpu.tiles import BUFFER, LANES, as_floats, first_cell, groups_for

WIDE = 32 if BYTES == 64 else 8  # Several registers, to hide the latency of Philox's multiplies.


def drawn_sums(values: Floats, products: bool, draws: Draws, chunk: Chunk) -> Floats:
    """The sums of resamples of single observations, which are added as they are drawn."""
    data_sets, size, width = values.shape
    sums = np.empty((data_sets, term_count(width, products), groups_for(chunk.size, WIDE) * WIDE))
    if sums.shape[1] == 2 and draws_per_word(size) == 4:
        _sums_by_pairs(values, draws, chunk, sums)
    else:
        _drawn_sums(width, products)(values, draws_per_word(size), draws, chunk, sums)
    return sums[..., : chunk.size]


def weighted_sums(values: Floats, products: bool, rows: Integers, label: int, tile: Tile) -> Floats:
    """The sums of the observations that the tile gives `label`, or weighted by its counts."""
    data_sets, _, width = values.shape
    sums = np.empty((data_sets, term_count(width, products), tile.cells.shape[1] * LANES))
    _weighted_sums(width, products)(values, rows, label, tile.cells, sums)
    return sums[..., : tile.replicates]


@inline
def _add(totals: Any, weight: Any, variables: Any) -> None:
    """Add one observation to every total but the count."""
    width = len(variables)
    for i in range(width):
        totals[1 + i] = fma(variables[i], weight, totals[1 + i])
        if len(totals) > 1 + width:
            for j in range(i + 1):
                term = 1 + width + i * (i + 1) // 2 + j
                totals[term] = fma(variables[i] * weight, variables[j], totals[term])


@cache
def _drawn_sums(width: int, products: bool) -> Any:
    terms = term_count(width, products)

    @kernel
    def drawn_sums(values: Floats, per_word: int, draws: Draws, chunk: Chunk, sums: Floats) -> None:
        size, zero = values.shape[1], splat(0.0, WIDE)
        picks = np.empty(BUFFER * WIDE, np.uint64)
        variables, totals = stack(zero, width), stack(zero, terms)
        for data_set in range(len(values)):
            stream = draws.stream + data_set * draws.stream_step
            for first in range(0, sums.shape[2], WIDE):
                replicate = iota(WIDE) + (chunk.start + first)
                for term in range(terms):
                    totals[term] = zero + (0 if term else size)
                for done in range(0, size, BUFFER):
                    if is_set(chunk.cancelled):
                        return
                    count = min(BUFFER, size - done)
                    draw_uniform(picks, done, count, size, per_word, replicate, stream, draws.key)
                    for j in range(count):
                        offset = load(picks, j * WIDE, WIDE) * width
                        for i in range(width):
                            variables[i] = gather(values, data_set * size * width + i, offset)
                        _add(totals, 1.0, variables)
                for term in range(terms):
                    store(sums, (data_set * terms + term) * sums.shape[2] + first, totals[term])

    return drawn_sums


@kernel
def _sums_by_pairs(values: Floats, draws: Draws, chunk: Chunk, sums: Floats) -> None:
    """The sums of a small sample, from a table of pair sums that one combined draw indexes."""
    size, zero = values.shape[1], splat(0.0, WIDE)
    picks, table = np.empty(BUFFER * WIDE, np.uint64), np.empty((size, size))
    pairs, reciprocal = size // 2, (1 << 32) // size + 1
    for data_set in range(len(values)):
        for i in range(size):
            for j in range(size):
                table[i, j] = values[data_set, i, 0] + values[data_set, j, 0]
        stream = draws.stream + data_set * draws.stream_step
        for first in range(0, sums.shape[2], WIDE):
            replicate, total = iota(WIDE) + (chunk.start + first), zero
            draw_uniform(picks, 0, size - pairs, size * size, 2, replicate, stream, draws.key)
            for j in range(pairs):
                total += gather(table, 0, load(picks, j * WIDE, WIDE))
            if size % 2:  # Only the first digit of the last pair.
                last = load(picks, pairs * WIDE, WIDE) * reciprocal >> 32
                total += gather(values, data_set * size, last)
            store(sums, 2 * data_set * sums.shape[2] + first, zero + size)
            store(sums, (2 * data_set + 1) * sums.shape[2] + first, total)


@cache
def _weighted_sums(width: int, products: bool) -> Any:
    terms = term_count(width, products)

    @kernel
    def weighted_sums(
        values: Floats, rows: Integers, label: int, cells: Integers, sums: Floats
    ) -> None:
        zero = splat(0.0, LANES)
        variables, totals = stack(zero, width), stack(zero, terms)
        for data_set in range(len(values)):
            for group in range(cells.shape[1]):
                top, count = first_cell(cells, data_set, group), splat(np.int32(0), LANES)
                for term in range(terms):
                    totals[term] = zero
                for observation in range(len(rows)):
                    cell = load(cells, top + rows[observation] * LANES, LANES)
                    if label != COUNTS:
                        cell = select(cell == label, 1, cell & 0)
                    for i in range(width):
                        variables[i] = splat(values[data_set, observation, i], LANES)
                    count += convert(cell, np.int32)
                    _add(totals, as_floats(cell), variables)
                totals[0] = as_floats(count)
                for term in range(terms):
                    at = (data_set * terms + term) * sums.shape[2] + group * LANES
                    store(sums, at, totals[term])

    return weighted_sums
