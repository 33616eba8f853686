"""Sums within groups. A lane takes one order of the samples, and all lanes share the groups."""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import aligned, convert, fma, gather, is_set, load, splat, store
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._kernels.pairs.cpu.bands import (
    GATHER_COST,
    LANES,
    band_start,
    count_bands,
    padded,
)

PANEL = 4 * LANES  # The right orders that are summed at once.
SUM_COST = 0.08  # Nanoseconds for one pair of samples in the same group.


def inner_products(
    left: Symmetric, left_orders: Integers, right: Symmetric, right_orders: Integers
) -> Floats:
    """For a left table that is diagonal, so that only the pairs within its groups need a visit."""
    (rows, samples), columns = left_orders.shape, len(right_orders)
    width, sizes = padded(columns, PANEL), np.bincount(left_orders[0], minlength=len(left.table))
    # NumPy sorts 16-bit integers by radix.
    members = left_orders.astype(np.uint16).argsort(axis=1, kind="stable").astype(np.uint32)
    weights = left.linear * left.table.diagonal()
    groups = left_orders, members, np.cumsum(sizes) - sizes, weights, left.constant
    panels = right_orders[np.arange(width) % columns].reshape(-1, PANEL, samples)
    side = right, np.ascontiguousarray(panels.transpose(0, 2, 1))
    bands = count_bands(samples)
    sums = np.zeros((len(panels), bands, rows, PANEL))

    def work(chunk: Chunk) -> None:
        _sum_within(groups, side, chunk, aligned(samples * PANEL, np.float64), sums)

    per_column = (SUM_COST * rows * (sizes @ sizes) + GATHER_COST * samples**2) / 2
    batch.run(work, len(panels) * bands, CPU, cost=per_column * PANEL / bands, label="permutations")
    return np.hstack(list(sums.sum(axis=1)))[:, :columns]


def between_groups(orders: Integers, bounds: Integers, values: Floats) -> Floats:
    """For each order and each column of `values`, the sum over the groups of total**2 / size.

    Group g holds the rows `order[bounds[g] : bounds[g + 1]]` of `values`.
    """
    squares = np.zeros((len(orders), values.shape[1]))
    _between_groups(orders, bounds, values, squares)
    return squares


@inline
def _gather_rows(matrix: Any, orders: Any, i: int, entries: Any) -> Any:
    """Put each order's entries (i, j < i) in `entries`, as (j, orders), and return their sums."""
    table, _, quadratic, linear, constant = matrix
    starts = convert(load(orders, i * PANEL, PANEL), np.int64) * table.shape[1]
    total = splat(0.0, PANEL)
    for at in range(0, i * PANEL, PANEL):
        x = gather(table, 0, starts + convert(load(orders, at, PANEL), np.int64))
        entry = fma(fma(x, quadratic, linear), x, constant)
        store(entries, at, entry)
        total += entry
    return total


@kernel
def _sum_within(groups: Any, side: Any, chunk: Chunk, entries: Floats, sums: Floats) -> None:
    groups, (matrix, panels), entries, sums = borrowed((groups, side, entries, sums))
    labels, members, firsts, weights, constant = groups
    (_, bands, rows, _), samples = sums.shape, labels.shape[1]
    for task in range(chunk.start, chunk.stop):
        orders, band = panels[task // bands], task % bands
        for i in range(band_start(band, bands, samples), band_start(band + 1, bands, samples)):
            if is_set(chunk.cancelled):
                return
            shared = _gather_rows(matrix, orders, i, entries) * constant
            for row in range(rows):
                # A group's members are in order, so those before sample i are the ones to sum.
                group, total = labels[row, i], splat(0.0, PANEL)
                for j in members[row, firsts[group] :]:
                    if j == i:
                        break
                    total += load(entries, j * PANEL, PANEL)
                at = (task * rows + row) * PANEL
                store(sums, at, load(sums, at, PANEL) + fma(total, weights[group], shared))


@kernel
def _between_groups(orders: Integers, bounds: Integers, values: Floats, squares: Floats) -> None:
    totals = np.zeros(values.shape[1])
    for number in range(len(orders)):
        for group in range(len(bounds) - 1):
            for position in range(bounds[group], bounds[group + 1]):
                row = values[orders[number, position]]
                for column in range(len(totals)):
                    totals[column] += row[column]
            weight = 1 / (bounds[group + 1] - bounds[group])
            for column in range(len(totals)):
                squares[number, column] += weight * totals[column] ** 2
                totals[column] = 0
