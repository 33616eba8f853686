"""Runs trees' programs on the CPU, with a site pattern to a lane."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.elementary import any_log
from gpustat._backend.hot_loops import borrowed, keep_loop_rolled
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    BYTES,
    aligned,
    any_lane,
    convert,
    fma,
    gather,
    is_set,
    load,
    select,
    splat,
    stack,
    store,
    view,
    vmax,
)
from gpustat._backend.simd.registers import flush_subnormals, lane_sum, restore
from gpustat.align._kernels.trees.plan import (
    PROPAGATE,
    RATE_MATRIX,
    SCORE,
    Programs,
    Results,
    Sites,
    Spectra,
)

TILE = BYTES // 4  # Two registers, so that each entry of a matrix is loaded once for both.
TASKS, MIN_TASK_TILES = 64, 8  # A task should be long, since it may compute its own matrices.
_SMALL = 2.0**-128  # An operand whose largest entry is below this is scaled.
_BIAS, _ROUNDER = 1023, 2.0**52


def groups(programs: Programs, tiles: int) -> int:
    return max(min(tiles // MIN_TASK_TILES, TASKS // (len(programs.program_starts) - 1)), 1)


def scratch(programs: Programs, spectra: Spectra, groups: int) -> float:
    return 8 * sum(_sizes(programs, spectra))


def _sizes(programs: Programs, spectra: Spectra) -> tuple[int, int]:
    """Of the matrices and of the slots, which a chunk's tasks use in turn."""
    _, categories, states = spectra.eigenvalues.shape
    matrices = int(np.diff(programs.length_starts).max()) * categories * states**2
    return matrices, programs.slots * categories * (states + 1) * TILE


def run(
    programs: Programs,
    spectra: Spectra,
    samples: Array,
    sites: Sites,
    results: Results,
    chunk: Chunk,
) -> None:
    matrices, slots = (aligned(size, np.float64) for size in _sizes(programs, spectra))
    _interpreter(spectra.eigenvalues.shape[2])(
        programs, spectra, samples, sites, results, chunk, matrices, slots
    )


@inline
def _fill_matrices(
    lengths: Floats, spectra: Spectra, model: int, row: Any, matrices: Floats
) -> None:
    """P = I + V expm1(eigenvalues t) V^-1, which is exact for short branches too.

    `row` holds a row of P, four entries to a vector.
    """
    categories, states = spectra.eigenvalues.shape[1], 4 * len(row)
    vectors, factors = pointer(spectra.vectors, model * states * states), pointer(matrices, 0)
    for matrix in range(len(lengths) * categories):
        length, start = lengths[matrix // categories], matrix * states * states
        is_rate = length == RATE_MATRIX
        last_row = start + (states - 1) * states  # It holds the factors until it is computed.
        for m in range(states):
            keep_loop_rolled()
            eigenvalue = spectra.eigenvalues[model, matrix % categories, m]
            factors[last_row + m] = eigenvalue if is_rate else math.expm1(eigenvalue * length)
        for i in range(states):
            keep_loop_rolled()
            for j in range(len(row)):
                row[j] = splat(0.0, 4)
            for m in range(states):
                keep_loop_rolled()
                weight = vectors[i * states + m] * factors[last_row + m]
                at = (model * states + m) * states
                for j in range(len(row)):
                    row[j] = fma(load(spectra.inverses, at + 4 * j, 4), weight, row[j])
            for j in range(len(row)):
                store(matrices, start + i * states + 4 * j, row[j])
            factors[start + i * states + i] += 0.0 if is_rate else 1.0


@inline
def _read_operand(x: Any, slots: Floats, first: int, second: int, at: int) -> Any:
    """Fill x from offset `at` in these slots, and return the power of two that it lacks."""
    states, first = len(x), first + at
    exponent = load(slots, first + states * TILE, TILE)
    if second < 0:
        for j in range(states):
            x[j] = load(slots, first + j * TILE, TILE)
        return exponent
    second += at
    exponent += load(slots, second + states * TILE, TILE)
    largest = splat(0.0, TILE)
    for j in range(states):
        x[j] = load(slots, first + j * TILE, TILE) * load(slots, second + j * TILE, TILE)
        largest = vmax(largest, x[j])
    if any_lane(largest < _SMALL):
        biased = view(largest, np.uint64) >> 52
        for j in range(states):
            x[j] = x[j] * view(2 * _BIAS - biased << 52, np.float64)
        exponent += view(biased | _BIAS + 52 << 52, np.float64) - (_ROUNDER + _BIAS)
    return exponent


@inline
def _multiply(matrix: Any, x: Any, exponent: Any, slots: Floats, target: int) -> None:
    """Four rows at a time keep eight multiplications in flight."""
    states = len(x)
    for i in range(0, states, 4):
        rows = pointer(matrix, i * states)
        y0, y1 = x[0] * rows[0], x[0] * rows[states]
        y2, y3 = x[0] * rows[2 * states], x[0] * rows[3 * states]
        for j in range(1, states):
            y0, y1 = fma(x[j], rows[j], y0), fma(x[j], rows[states + j], y1)
            y2, y3 = fma(x[j], rows[2 * states + j], y2), fma(x[j], rows[3 * states + j], y3)
        store(slots, target + i * TILE, y0)
        store(slots, target + (i + 1) * TILE, y1)
        store(slots, target + (i + 2) * TILE, y2)
        store(slots, target + (i + 3) * TILE, y3)
        keep_loop_rolled()
    store(slots, target + states * TILE, exponent)


@inline
def _from_leaf(
    matrices: Floats, bits: Any, x: Any, slots: Floats, offsets: tuple[int, int], categories: int
) -> None:
    """The message of one amino acid is a column of the matrix, which is quicker to look up."""
    states, (matrix, target), zero = len(x), offsets, splat(0.0, TILE)
    is_gap = bits == (1 << states) - 1
    is_plain = states > 4 and not any_lane((bits & bits - 1 != 0) & ~is_gap)
    columns = (view(convert(bits, np.float32), np.int32) >> 23) - 127
    for _ in range(categories):
        if is_plain:
            for i in range(states):
                keep_loop_rolled()
                entries = gather(matrices, matrix + i * states, columns)
                store(slots, target + i * TILE, select(is_gap, 1.0, entries))
            store(slots, target + states * TILE, zero)
        else:
            _multiply(pointer(matrices, matrix), x, zero, slots, target)
        matrix, target = matrix + states * states, target + (states + 1) * TILE


@inline
def _power_of_two(exponent: Any) -> Any:
    """For whole numbers up to 1023. Those below -1022 give 0."""
    return view(view(vmax(exponent, -_BIAS) + (_ROUNDER + _BIAS), np.uint64) << 52, np.float64)


@cache
def _interpreter(states: int) -> Callable[..., None]:
    quads, message_size = states // 4, (states + 1) * TILE

    @kernel
    def interpret(
        programs: Programs,
        spectra: Spectra,
        samples: Array,
        sites: Sites,
        results: Results,
        chunk: Chunk,
        matrices: Floats,
        slots: Floats,
    ) -> None:
        programs, spectra, sites = borrowed(programs), borrowed(spectra), borrowed(sites)
        results, matrices, slots = borrowed(results), borrowed(matrices), borrowed(slots)
        (tiles, taxa, _), groups = sites.letters.shape, len(results.sums)
        models, categories, _ = spectra.eigenvalues.shape
        zero, mode, size = splat(0.0, TILE), flush_subnormals(), categories * message_size
        x, row = stack(zero, states), stack(splat(0.0, 4), quads)
        likelihood, likelihood_exponent = zero, zero
        for task in range(chunk.start, chunk.stop):
            program, group = task // groups, task % groups
            model = min(program, models - 1)
            frequencies = pointer(spectra.frequencies, model * states)
            if group == 0 or task == chunk.start:
                start, stop = programs.length_starts[program], programs.length_starts[program + 1]
                _fill_matrices(programs.lengths[start:stop], spectra, model, row, matrices)
            start = programs.segment_starts[programs.program_starts[program]]
            stop = programs.segment_starts[programs.program_starts[program + 1]]
            for tile in range(group * tiles // groups, (group + 1) * tiles // groups):
                if is_set(chunk.cancelled):
                    break
                weights = load(sites.weights, (samples[program] * tiles + tile) * TILE, TILE)
                for number in range(start, stop):
                    step = pointer(programs.steps, 5 * number)
                    operation, first, second = step[0], step[1], step[2]
                    argument, target = step[3], step[4]
                    if first < 0:
                        bits = load(sites.letters, (tile * taxa + ~first) * TILE, TILE)
                        for j in range(states):
                            x[j] = convert(bits >> j & 1, np.float64)
                        if operation == PROPAGATE:
                            offsets = argument * categories * states**2, target * size
                            _from_leaf(matrices, bits, x, slots, offsets, categories)
                            continue
                    if operation == PROPAGATE:
                        matrix = pointer(matrices, argument * categories * states**2)
                        for at in range(0, size, message_size):
                            exponent = _read_operand(x, slots, first * size, second * size, at)
                            _multiply(matrix, x, exponent, slots, target * size + at)
                            matrix = pointer(matrix, states**2)
                        continue
                    total, top = zero, zero - 1e300
                    for at in range(0, size, message_size):
                        keep_loop_rolled()
                        other, product = argument * size + at, zero
                        exponent = load(slots, other + states * TILE, TILE)
                        if first >= 0:
                            exponent += _read_operand(x, slots, first * size, second * size, at)
                        for j in range(states):
                            message = load(slots, other + j * TILE, TILE)
                            product = fma(x[j] * frequencies[j], message, product)
                        # Each category has a scale of its own, since in a large tree one that is
                        # negligible in a subtree can prevail in the end.
                        higher = vmax(top, exponent)
                        total *= _power_of_two(top - higher)
                        total, top = fma(product, _power_of_two(exponent - higher), total), higher
                    sums = pointer(results.sums, 2 * (group * programs.outputs + target))
                    if operation == SCORE:
                        likelihood, likelihood_exponent = total, top
                        value = fma(top, math.log(2), any_log(total * (1 / categories)))
                        if len(results.sites):
                            store(results.sites, (program * tiles + tile) * TILE, value)
                    else:
                        value = total / likelihood * _power_of_two(top - likelihood_exponent)
                        sums[1] += lane_sum(weights * value * value)
                    sums[0] += lane_sum(weights * value)
        restore(mode)

    return interpret
