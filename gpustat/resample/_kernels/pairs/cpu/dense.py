"""Inner products of permuted matrices, as a matrix product whose factors are gathered in runs."""

import math
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import aligned, fma, gather, is_set, load, prefetch, splat, store
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._kernels.pairs.cpu.bands import (
    GATHER_COST,
    LANES,
    band_start,
    count_bands,
    padded,
)

LINE = 8  # The values in a cache line.
TILE_ROWS, TILE_COLUMNS = 3, 4  # Twelve sums and their factors fill AVX2's registers.
MAX_ROWS = 132  # The left orders that one task takes.
RUN = 256  # Pairs that are multiplied at once, so that their values stay in the cache.


PRODUCT_COST = 0.04  # Nanoseconds for one pair of samples.


def inner_products(
    left: Symmetric, left_orders: Integers, right: Symmetric, right_orders: Integers
) -> Floats:
    (rows, samples), columns = left_orders.shape, len(right_orders)
    sums, height = np.empty((count_bands(samples), rows, columns)), min(rows, MAX_ROWS)
    shape = padded(height, TILE_ROWS), padded(columns, TILE_COLUMNS)
    # An odd number of cache lines, so that the buffer's rows do not compete for one cache set.
    capacity = padded(max(samples, RUN), 2 * LINE) + LINE
    sides = (left, left_orders), (right, right_orders)

    def work(chunk: Chunk) -> None:
        buffer = aligned(sum(shape) * capacity, np.float64).reshape(-1, capacity)
        lanes = aligned(math.prod(shape) * LANES, np.float64).reshape(*shape, LANES)
        _inner_products(sides, chunk, buffer, lanes, sums)

    per_pair = PRODUCT_COST * math.prod(shape) + GATHER_COST * (height + columns)
    cost = per_pair * samples**2 / 2 / len(sums)
    batch.run(work, len(sums) * -(-rows // MAX_ROWS), CPU, cost=cost, label="permutations")
    return sums.sum(axis=0)


@inline
def _prefetch_row(table: Any, row: int, reads: int) -> None:
    """Fetch a row in order, if that many reads at random would touch much of it."""
    width = table.shape[1]
    if 2 * LINE * reads > width:
        for position in range(row * width, (row + 1) * width, LINE):
            prefetch(table, position)


@inline
def _gather_row(side: Any, count: int, first: int, i: int, buffer: Any, start: int) -> None:
    """For `count` orders from `first`, put row i's entries below the diagonal in the buffer."""
    (table, is_factored, quadratic, linear, constant), orders = side
    width, samples = table.shape[1], orders.shape[1]
    for number in range(first, first + count):
        row, at = orders[number, i], start + (number - first) * buffer.shape[1]
        if number + 1 < first + count and not is_factored:
            _prefetch_row(table, orders[number + 1, i], i)
        whole = i - i % LANES
        for j in range(0, whole, LANES):
            others = load(orders, number * samples + j, LANES)
            if is_factored:
                x = splat(0.0, LANES)
                for k in range(width):
                    x = fma(gather(table, k, others * width), table[row, k], x)
            else:
                x = gather(table, row * width, others)
            store(buffer, at + j, fma(fma(x, quadratic, linear), x, constant))
        for j in range(whole, i):
            other, entry = orders[number, j], 0.0
            for k in range(width if is_factored else 0):
                entry += table[other, k] * table[row, k]
            last = splat(entry if is_factored else table[row, other], 1)
            store(buffer, at + j, fma(fma(last, quadratic, linear), last, constant))


@inline
def _add_column(sums: Any, x: Any, y: Any) -> Any:
    return fma(x[0], y, sums[0]), fma(x[1], y, sums[1]), fma(x[2], y, sums[2])


@inline
def _load_column(array: Any, at: int, step: int) -> Any:
    return load(array, at, LANES), load(array, at + step, LANES), load(array, at + 2 * step, LANES)


@inline
def _multiply(buffer: Any, filled: int, lanes: Any) -> None:
    """Add the products of the buffer's left rows and right rows to `lanes`."""
    (rows, columns, _), stride = lanes.shape, buffer.shape[1]
    length, step = filled + -filled % LANES, columns * LANES
    for row in range(len(buffer)):
        for position in range(filled, length):
            buffer[row, position] = 0
    for start in range(0, length, RUN):
        for column in range(0, columns, TILE_COLUMNS):
            right = (rows + column) * stride
            for row in range(0, rows, TILE_ROWS):
                at = row * step + column * LANES
                a, b = _load_column(lanes, at, step), _load_column(lanes, at + LANES, step)
                c = _load_column(lanes, at + 2 * LANES, step)
                d = _load_column(lanes, at + 3 * LANES, step)
                for k in range(start, min(start + RUN, length), LANES):
                    x = _load_column(buffer, row * stride + k, stride)
                    a = _add_column(a, x, load(buffer, right + k, LANES))
                    b = _add_column(b, x, load(buffer, right + stride + k, LANES))
                    c = _add_column(c, x, load(buffer, right + 2 * stride + k, LANES))
                    d = _add_column(d, x, load(buffer, right + 3 * stride + k, LANES))
                for number, sums in enumerate((a, b, c, d)):
                    for below in range(TILE_ROWS):
                        store(lanes, at + number * LANES + below * step, sums[below])


@kernel
def _inner_products(sides: Any, chunk: Chunk, buffer: Floats, lanes: Floats, sums: Floats) -> None:
    sides, buffer, lanes = borrowed((sides, buffer, lanes))
    (bands, rows, columns), samples = sums.shape, sides[0][1].shape[1]
    capacity, flat_lanes = buffer.shape[1], lanes.reshape(-1)
    for row in range(len(buffer)):  # The rows that only pad a tile are never gathered.
        if rows <= row < len(lanes) or row >= len(lanes) + columns:
            for position in range(capacity):
                buffer[row, position] = 0
    for task in range(chunk.start, chunk.stop):
        band, first = task % bands, task // bands * MAX_ROWS
        height, filled = min(rows - first, MAX_ROWS), 0
        for position in range(len(flat_lanes)):
            flat_lanes[position] = 0
        stop = band_start(band + 1, bands, samples)
        for i in range(band_start(band, bands, samples), stop):
            if is_set(chunk.cancelled):
                return
            for side in range(2):
                count, start = (columns, len(lanes) * capacity) if side else (height, 0)
                _gather_row(sides[side], count, 0 if side else first, i, buffer, start + filled)
            filled += i
            if i + 1 == stop or filled + i + 1 + LANES > capacity:
                _multiply(buffer, filled, lanes)
                filled = 0
        for row in range(height):
            for column in range(columns):
                total = 0.0
                for lane in range(LANES):
                    total += lanes[row, column, lane]
                sums[band, first + row, column] = total
