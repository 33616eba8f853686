"""Small dense matrices in one array, known by their offsets. Their sizes are multiples of TILE."""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline
from gpustat._backend.linking import address_of, call_at, pointer
from gpustat._backend.simd import BYTES, convert, fma, iota, load, select, splat, stack, store, vabs
from gpustat.kalman._kernels.ensemble.model import CONVERGED, MAX_CONDITION, ROUNDING, TILE

_ROWS = 8 if BYTES == 64 else 4  # Of a product at a time. Their sums must stay in registers.
# Mirroring the products makes the iteration unstable, which matters above this condition number.
_MAX_MIRRORED = 30


def _multiply(arguments: Any) -> int:
    memory, product, left, right, (rows, inner, columns, is_symmetric), scale, diagonal = borrowed(
        arguments
    )
    (left_at, row_stride, inner_stride), zero = left, splat(0.0, TILE)
    sums = stack(zero, _ROWS)
    for row in range(0, rows, _ROWS):
        for column in range(0, row + 1 if is_symmetric else columns, TILE):
            for i in range(_ROWS):
                sums[i] = zero
            for k in range(inner):
                entries = pointer(memory, left_at + row * row_stride + k * inner_stride)
                vector = load(memory, right + k * columns + column, TILE)
                for i in range(_ROWS):
                    sums[i] = fma(vector, entries[i * row_stride], sums[i])
            places = convert(iota(TILE), np.float64) + float(column - row)
            for i in range(_ROWS):
                added = select(places == float(i), diagonal, zero)
                store(memory, product + (row + i) * columns + column, fma(sums[i], scale, added))
    entries = pointer(memory, product)
    for i in range(TILE, rows if is_symmetric else 0):
        for column in range(0, i - TILE + 1, TILE):
            for j in range(TILE):
                entries[(column + j) * columns + i] = entries[i * columns + column + j]
    return 0


def multiplier(memory: Floats) -> int:
    """The address of the product's code, so that it is compiled once and not at each use."""
    return address_of(_multiply, (memory, 0, (0, 0, 0), 0, (0, 0, 0, False), 0.0, 0.0))


@inline
def multiply(
    space: Any, product: int, left: Any, right: int, sizes: Any, scale: float, diagonal: float
) -> None:
    """product = scale left right + diagonal I, for `sizes` of the rows, terms and columns.

    `space` is the array and its `multiplier`. `left` is an offset and its two strides. A fourth
    entry of `sizes` says whether the product is symmetric, so that half of it is enough.
    """
    strided, shape = (left[0] + 0, left[1] + 0, left[2] + 0), (*sizes[:3], bool(sizes[3]))
    call_at(space[1], (space[0], product, strided, right, shape, scale, diagonal))


@inline
def multiply_square(space: Any, product: int, left: int, right: int, sizes: Any) -> None:
    multiply(space, product, (left, sizes[0], 1), right, sizes, 1.0, 0.0)


@inline
def scale_into(memory: Floats, target: int, scale: float, source: int, size: int) -> None:
    for j in range(0, size, TILE):
        store(memory, target + j, load(memory, source + j, TILE) * scale)


@inline
def add_scaled(memory: Floats, target: int, scale: float, source: int, size: int) -> None:
    for j in range(0, size, TILE):
        term = load(memory, source + j, TILE)
        store(memory, target + j, fma(term, scale, load(memory, target + j, TILE)))


@inline
def clear(memory: Floats, target: int, size: int) -> None:
    for j in range(0, size, TILE):
        store(memory, target + j, splat(0.0, TILE))


@inline
def sum_of_lanes(memory: Floats, vector: Any) -> float:
    """The array's last TILE entries are free for this."""
    store(memory, len(memory) - TILE, vector)
    lanes = pointer(memory, len(memory) - TILE)
    low, high = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]), lanes[4] + lanes[5]
    return low + (high + (lanes[6] + lanes[7]))


@inline
def dot(memory: Floats, first: int, second: int, size: int) -> float:
    total = splat(0.0, TILE)
    for j in range(0, size, TILE):
        total = fma(load(memory, first + j, TILE), load(memory, second + j, TILE), total)
    return sum_of_lanes(memory, total)


@inline
def solve(memory: Floats, matrix: int, vector: int, size: int) -> None:
    """By elimination in the upper triangle, which leaves the pivots on the matrix's diagonal."""
    entries, solution = pointer(memory, matrix), pointer(memory, vector)
    for k in range(size):
        inverse = 1 / entries[k * size + k]
        for i in range(k + 1, size):
            factor, first = -entries[k * size + i] * inverse, matrix + i // TILE * TILE
            add_scaled(memory, first + i * size, factor, first + k * size, matrix + size - first)
            solution[i] += factor * solution[k]
    for k in range(size - 1, -1, -1):
        solved = solution[k] = solution[k] / entries[k * size + k]
        for i in range(k):
            solution[i] -= entries[i * size + k] * solved


@inline
def inverse_root(space: Any, root: int, matrix: int, factor: int, spare: int, size: int) -> bool:
    """Of a symmetric matrix with no eigenvalue below 1, which is lost. Returns whether it worked.

    This is Newton and Schulz's coupled iteration with the scaling of Chen and Chow (2014), which
    takes only products. `low` bounds the root's ratio to its limit from below.
    """
    memory, bound, result, squares = space[0], 1.0, root, splat(0.0, TILE)
    for i in range(size):
        total = splat(0.0, TILE)
        for j in range(0, size, TILE):
            identity = select(iota(TILE) + j == i, 1.0, splat(0.0, TILE))
            excess = load(memory, matrix + i * size + j, TILE) - identity
            total, squares = total + vabs(excess), fma(excess, excess, squares)
            store(memory, root + i * size + j, identity)
        bound = max(bound, 1 + sum_of_lanes(memory, total))
    # Either norm bounds the largest eigenvalue.
    bound = min(bound, 1 + math.sqrt(sum_of_lanes(memory, squares)))
    if bound > MAX_CONDITION:
        return False
    sizes = size, size, size, bound < _MAX_MIRRORED
    low = unit = 1 / math.sqrt(bound)
    tolerance = max(CONVERGED * low, ROUNDING)
    while 1 - low > tolerance:
        stretch = math.sqrt(3 / (1 + low + low * low))
        low, step = stretch * low * (3 - (stretch * low) ** 2) / 2, stretch * unit
        if unit < 1:  # The root is still the identity.
            scale_into(memory, factor, -0.5 * step**3, matrix, size * size)
            for i in range(size):
                memory[factor + i * size + i] += 1.5 * step
            scale_into(memory, spare, 1.0, factor, size * size)
        else:
            multiply(space, factor, (root, size, 1), matrix, sizes, -0.5 * step**3, 1.5 * step)
            multiply_square(space, spare, factor, root, sizes)
        root, spare, unit = spare, root, 1.0
        if 1 - low > tolerance:
            multiply_square(space, spare, matrix, factor, sizes)
            matrix, spare = spare, matrix
    scale_into(memory, result, 1.0, root, size * size)
    return True
