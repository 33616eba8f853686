"""Sums of variables and of their products, in the order of `term_count`.

`values` are (data sets, observations, variables), and sums (data sets, terms, replicates).
"""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    carve,
    convert,
    fma,
    is_set,
    load,
    select,
    splat,
    stack,
    store,
)
from gpustat._backend.trace import Program
from gpustat.resample._kernels.arguments import (
    COUNTS,
    Centred,
    Draws,
    Target,
    Tile,
    centre_step,
    draws_per_word,
    term_count,
)
from gpustat.resample._kernels.cpu.draws import BlockDraws, block_draws, next_block, picked
from gpustat.resample._kernels.cpu.formulas import (
    Formula,
    conclude,
    lanes_from,
    prepared,
    set_constants,
)
from gpustat.resample._kernels.cpu.selection import sort_finite
from gpustat.resample._kernels.cpu.tiles import LANES, WIDE, as_floats, first_cell


def centre(values: Floats, products: bool) -> Centred:
    data_sets, size, width = values.shape
    constants = np.empty((data_sets, width + 2 * term_count(width, products)))
    centred = Centred(np.empty(values.shape), constants)
    _centre(values.reshape(-1), centre_step(size), np.empty((2, 32)), *centred)
    return centred


def drawn_moments(
    formula: Program, data: Centred, draws: Draws, chunk: Chunk, target: Target
) -> None:
    """Sum resamples of single observations as they are drawn, and apply a formula.

    Its inputs are the sums, and the data set's constants.
    """
    (_, size, width), (terms,) = data.deviations.shape, formula.inputs[0]
    args = prepared(formula, WIDE), data, draws, chunk, target
    if terms == 2 and draws_per_word(size) == 4:
        _moments_by_pairs(block_draws(size - size // 2, size * size, 2), *args)
    else:
        _drawn_moments(width, terms)(block_draws(size, size, draws_per_word(size)), *args)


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


@inline
def _compensated_sum(rows: Any, i: int, j: int) -> tuple[float, float]:
    """The sum of variable i, times variable j unless that is -1, and what rounding left out."""
    total = remainder = 0.0
    for row in range(len(rows)):
        term, before = rows[row, i] * (rows[row, j] if j >= 0 else 1.0), total
        total += term
        added = total - before
        remainder += (before - (total - added)) + (term - added)
    return total, remainder


@kernel
def _centre(
    values: Floats, step: int, pilot: Floats, deviations: Floats, constants: Floats
) -> None:
    _, size, width = deviations.shape
    terms = (constants.shape[1] - width) // 2
    for data_set in range(len(deviations)):
        rows, results, top = deviations[data_set], constants[data_set], data_set * size * width
        for i in range(width):
            count = sort_finite(values, top + i, step * width, -(-size // step), pilot)
            results[i] = middle = pilot[0, count // 2] if count else np.nan
            for row in range(size):
                rows[row, i] = values[top + row * width + i] - middle
        results[width], results[width + terms], i, j = size, 0.0, 0, -1
        for term in range(width + 1, width + terms):
            results[term], results[term + terms] = _compensated_sum(rows, i, j)
            if j < 0:
                i, j = (i + 1, -1) if i + 1 < width else (0, 0)
            else:
                i, j = (i, j + 1) if j < i else (i + 1, 0)


@cache
def _drawn_moments(width: int, terms: int) -> Any:
    @kernel
    def drawn_moments(
        blocks: BlockDraws,
        formula: Formula,
        data: Centred,
        draws: Draws,
        chunk: Chunk,
        target: Target,
    ) -> None:
        blocks, formula, target = borrowed((blocks, formula, target))
        values, size, zero = data.deviations, data.deviations.shape[1], splat(0.0, WIDE)
        memory = carve(formula.arena, zero, formula.size)
        variables, totals = stack(zero, width), stack(zero, terms)
        for data_set in range(len(values)):
            stream = draws.stream + data_set * draws.stream_step
            set_constants(memory, terms, data.constants[data_set], zero)
            for first in range(chunk.start, chunk.stop, WIDE):
                replicate = lanes_from(first, chunk.stop)
                for term in range(terms):
                    totals[term] = zero + (0 if term else size)
                for block in range(blocks.end + 1):
                    if block & 1023 == 0 and is_set(chunk.cancelled):
                        return
                    drawn, slots = next_block(blocks, block, replicate, stream, draws.key)
                    for slot in range(slots):
                        for i in range(width):
                            variable = pointer(values, data_set * size * width + i)
                            variables[i] = picked(variable, width, drawn, slot, zero)
                        _add(totals, 1.0, variables)
                for term in range(terms):
                    memory[term] = totals[term]
                conclude(formula, memory, target, data_set, replicate)

    return drawn_moments


@kernel
def _moments_by_pairs(
    blocks: BlockDraws, formula: Formula, data: Centred, draws: Draws, chunk: Chunk, target: Target
) -> None:
    """The sums of a small sample, from a table of pair sums that one combined draw indexes."""
    blocks, formula, target = borrowed((blocks, formula, target))
    values, size, zero = data.deviations, data.deviations.shape[1], splat(0.0, WIDE)
    memory = carve(formula.arena, zero, formula.size)
    table, firsts = np.empty((size, size)), np.empty((size, size))
    for data_set in range(len(values)):
        for i in range(size):
            for j in range(size):
                firsts[i, j] = values[data_set, i, 0]
                table[i, j] = values[data_set, i, 0] + values[data_set, j, 0]
        stream = draws.stream + data_set * draws.stream_step
        set_constants(memory, 2, data.constants[data_set], zero)
        for first in range(chunk.start, chunk.stop, WIDE):
            replicate, total, pairs_left = lanes_from(first, chunk.stop), zero, size // 2
            for block in range(blocks.end + 1):
                drawn, slots = next_block(blocks, block, replicate, stream, draws.key)
                for slot in range(slots):
                    # Of an odd sample's last pair, only the first is used.
                    sums = pointer(table, 0) if pairs_left else pointer(firsts, 0)
                    total, pairs_left = total + picked(sums, 1, drawn, slot, zero), pairs_left - 1
            memory[0], memory[1] = zero + size, total
            conclude(formula, memory, target, data_set, replicate)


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
