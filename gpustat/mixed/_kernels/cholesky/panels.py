"""Kernels on the panels of a supernodal factor.

A panel is [L11; L21], and holds the inverse of L11 in place of L11, so that all the heavy steps
are matrix products.
"""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.matrices import blas_product, matrix_at
from gpustat.mixed._kernels.cholesky.symbolic import Symbolic

MIN_PIVOT = 1e-12  # For a matrix with a unit diagonal.
MIN_FOR_BLAS = 400  # Multiplications. A call costs more than a loop over fewer.


@inline
def _panel(symbolic: Symbolic, values: Floats, node: int) -> tuple[Floats, Integers, int]:
    """A supernode's panel, its rows, and its width."""
    rows = symbolic.rows[symbolic.row_starts[node] : symbolic.row_starts[node + 1]]
    width = symbolic.firsts[node + 1] - symbolic.firsts[node]
    return matrix_at(values, symbolic.panel_starts[node], len(rows), width), rows, width


@inline
def _search(rows: Integers, row: int, low: int) -> int:
    """The position of `row` in `rows`, searching from `low`, where it often is."""
    high = len(rows) - 1
    while rows[low] < row and low < high:
        middle = (low + 1 + high) >> 1
        low, high = (middle, high) if rows[middle] <= row else (low, middle - 1)
    return low


@inline
def _target(
    symbolic: Symbolic, values: Floats, rows: Integers, first: int, positions: Integers
) -> Any:
    """The panel that holds the column rows[first], and the end of the `rows` among its columns.

    `positions` gets the position in that panel of each of rows[first:].
    """
    node = symbolic.supernode_of[rows[first]]
    panel, panel_rows, width = _panel(symbolic, values, node)
    last, position = first, -1
    for i in range(first, len(rows)):
        positions[i] = position = _search(panel_rows, rows[i], position + 1)
        last += position < width
    return panel, last


@inline
def _multiply(a: Floats, b: Floats, scratch: Floats) -> Floats:
    """a @ b, in the scratch array."""
    product = matrix_at(scratch, 0, a.shape[0], b.shape[1])
    if a.size * b.shape[1] >= MIN_FOR_BLAS:
        blas_product(a, b, product)
        return product
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            product[i, j] = total
    return product


@inline
def _invert_root(block: Floats) -> float:
    """Replace a lower triangle by the inverse of its Cholesky factor, and return its log det."""
    size, log_determinant = len(block), 0.0
    for j in range(size):
        if not block[j, j] > MIN_PIVOT:
            return np.nan
        log_determinant += math.log(block[j, j])
        scale = 1 / math.sqrt(block[j, j])
        block[j, j] = 1.0
        for i in range(j + 1, size):
            block[j, i] = block[i, j]
        for k in range(size):  # Row j of the inverse, and beyond the diagonal, the factor's column.
            block[j, k] *= scale
        for i in range(j + 1, size):
            entry, block[i, j] = block[j, i], 0.0
            for k in range(i + 1):
                block[i, k] -= entry * block[j, k]
        for k in range(j + 1, size):
            block[j, k] = 0
    return log_determinant


@inline
def _rescale(symbolic: Symbolic, values: Floats, scales: Floats) -> None:
    for node in range(len(symbolic.firsts) - 1):
        first, at = symbolic.firsts[node], symbolic.panel_starts[node]
        for index in range(symbolic.row_starts[node], symbolic.row_starts[node + 1]):
            scale = scales[symbolic.rows[index]]
            for column in range(first, symbolic.firsts[node + 1]):
                values[np.uint64(at)] *= scale * scales[np.uint64(column)]
                at += 1


@inline
def _diagonal_at(symbolic: Symbolic, column: int) -> Any:
    node = symbolic.supernode_of[column]
    width = symbolic.firsts[node + 1] - symbolic.firsts[node]
    return symbolic.panel_starts[node] + (column - symbolic.firsts[node]) * (width + 1)


@kernel
def rescale(symbolic: Symbolic, values: Floats, scales: Floats) -> None:
    """Multiply each row and column by its scale."""
    _rescale(symbolic, values, scales)


@kernel
def equilibrate(symbolic: Symbolic, values: Floats, scales: Floats) -> float:
    """Scale to a unit diagonal, and return the log det that this takes out, or NaN.

    `scales` comes with 1 for each column, or 0 for one that is to become the identity's.
    """
    log_determinant = 0.0
    for column in range(len(scales)):
        if scales[column]:
            diagonal = values[_diagonal_at(symbolic, column)]
            log_determinant += math.log(diagonal) if diagonal > 0 else np.nan
            scales[column] = 1 / math.sqrt(diagonal)
    _rescale(symbolic, values, scales)
    for column in range(len(scales)):
        values[_diagonal_at(symbolic, column)] = 1.0
    return log_determinant


@kernel
def factorise(symbolic: Symbolic, values: Floats, start: int, stop: int, scratch: Floats) -> float:
    """Factorise these supernodes and update the later ones. Returns their log det, or NaN."""
    positions, log_determinant = np.empty(len(symbolic.positions), np.int64), 0.0
    for node in range(start, stop):
        panel, rows, width = _panel(symbolic, values, node)
        log_determinant += _invert_root(panel[:width])
        if math.isnan(log_determinant):
            break
        _copy(panel[width:], _multiply(panel[width:], panel[:width].T, scratch))
        first = width
        while first < len(rows):
            target, last = _target(symbolic, values, rows, first, positions)
            update = _multiply(panel[first:], panel[first:last].T, scratch)
            for i in range(first, len(rows)):
                for j in range(first, last):
                    target[np.uint64(positions[i]), np.uint64(positions[j])] -= update[
                        i - first, j - first
                    ]
            first = last
    return log_determinant


@inline
def _copy(target: Floats, source: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@inline
def _subtract(target: Floats, source: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] -= source[i, j]


@kernel
def invert(symbolic: Symbolic, values: Floats, start: int, stop: int, scratch: Floats) -> None:
    """Turn panels into the inverse Z on the same pattern, last first (Takahashi et al. 1973).

    With Y = L21 inverse(L11): Z21 = -Z22 Y, and Z11 = inverse(L11 L11') - Y' Z21.
    """
    positions, last_node = np.empty(len(symbolic.positions), np.int64), len(symbolic.firsts) - 2
    for node in range(last_node - start, last_node - stop, -1):
        panel, rows, width = _panel(symbolic, values, node)
        root, below, rows = panel[:width], panel[width:], rows[width:]
        scaled = _multiply(below, root, scratch[0])
        below[:] = 0
        first = 0
        while first < len(rows):
            source, last = _target(symbolic, values, rows, first, positions)
            known = matrix_at(scratch[1], 0, len(rows) - first, last - first)
            for i in range(first, len(rows)):
                for j in range(first, last):
                    known[i - first, j - first] = source[
                        np.uint64(positions[i]), np.uint64(positions[j])
                    ]
            _subtract(below[first:], _multiply(known, scaled[first:last], scratch[2]))
            _subtract(below[first:], _multiply(known[last - first :].T, scaled[last:], scratch[2]))
            first = last
        _copy(root, _multiply(root.T, root, scratch[2]))
        _subtract(root, _multiply(scaled.T, below, scratch[2]))


@kernel
def solve(symbolic: Symbolic, values: Floats, x: Floats, scratch: Floats) -> None:
    """Replace the columns of x by inverse(L L') x."""
    nodes = len(symbolic.firsts) - 1
    for node in range(nodes):
        panel, rows, width = _panel(symbolic, values, node)
        block = x[rows[0] : rows[0] + width]
        _copy(block, _multiply(panel[:width], block, scratch[0]))
        update = _multiply(panel[width:], block, scratch[0])
        for i in range(width, len(rows)):
            for column in range(x.shape[1]):
                x[rows[i], column] -= update[i - width, column]
    for node in range(nodes - 1, -1, -1):
        panel, rows, width = _panel(symbolic, values, node)
        block = x[rows[0] : rows[0] + width]
        later = matrix_at(scratch[1], 0, len(rows) - width, x.shape[1])
        for i in range(width, len(rows)):
            for column in range(x.shape[1]):
                later[i - width, column] = x[rows[i], column]
        _subtract(block, _multiply(panel[width:].T, later, scratch[0]))
        _copy(block, _multiply(panel[:width].T, block, scratch[0]))


@kernel
def locate(symbolic: Symbolic, rows: Integers, columns: Integers) -> Integers:
    """Where these entries of the original matrix are stored; -1 if outside the pattern."""
    offsets = np.empty(len(rows), np.int64)
    for k in range(len(rows)):
        i, j = symbolic.positions[rows[k]], symbolic.positions[columns[k]]
        row, column = max(i, j), min(i, j)
        node = symbolic.supernode_of[column]
        first, width = symbolic.firsts[node], symbolic.firsts[node + 1] - symbolic.firsts[node]
        panel_rows = symbolic.rows[symbolic.row_starts[node] : symbolic.row_starts[node + 1]]
        position = _search(panel_rows, row, 0)
        at = symbolic.panel_starts[node] + position * width + column - first
        offsets[k] = at if panel_rows[position] == row else -1
    return offsets
