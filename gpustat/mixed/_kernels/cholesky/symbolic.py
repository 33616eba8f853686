"""Orders a symmetric pattern, and finds the structure of its Cholesky factor L."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel

MAX_WIDTH = 128  # Columns of a supernode: enough for BLAS, few enough to invert by plain loops.
PADDING = 0.15  # The share of a supernode that may be explicit zeros.
DISSECT_FROM = 2000  # Below this many rows, even a dense factor takes no time.


class Symbolic(NamedTuple):
    """L as supernodes: runs of columns that share their rows.

    Supernode s has the columns `firsts[s]` to `firsts[s + 1]`. Its rows, which begin with those
    columns, start at `rows[row_starts[s]]`, and its row-major panel at `panel_starts[s]`.
    """

    positions: Integers  # Each original row's position in the factor.
    supernode_of: Integers
    firsts: Integers
    row_starts: Integers
    rows: Integers
    panel_starts: Integers


def flops(symbolic: Symbolic) -> Floats:
    """The flops of factorising each supernode."""
    width, height = np.diff(symbolic.firsts), np.diff(symbolic.row_starts).astype(float)
    return width * height * height


def analyse(pattern: sparse.csr_array, max_entries: float) -> Symbolic | None:
    """The structure for a pattern with both triangles, or None if L would have more entries."""
    return analyse_in_order(pattern, elimination_order(pattern), max_entries, MAX_WIDTH)


def elimination_order(pattern: sparse.csr_array) -> Integers:
    """An order of the rows that gives little fill, and in which each subtree is a run."""
    order = _fill_reducing_order(pattern)
    return order[_postorder(_elimination_tree(*_lower_triangle(pattern, order)))]


def analyse_in_order(
    pattern: sparse.csr_array, order: Integers, max_entries: float, max_width: int
) -> Symbolic | None:
    """Like `analyse`, for this order of the rows, and with supernodes no wider than this."""
    lower = _lower_triangle(pattern, order)
    parents = _elimination_tree(*lower)
    heights = _column_heights(*lower, parents, float(max_entries))
    if heights.sum() > max_entries:
        return None
    firsts = _supernodes(parents, heights, max_width)
    widths = np.diff(firsts)
    supernode_of = np.repeat(np.arange(len(widths)), widths)
    row_starts = np.append(0, np.cumsum(widths + heights[firsts[1:] - 1] - 1))
    rows = _supernode_rows(*lower, parents, supernode_of, firsts, row_starts)
    panel_starts = np.append(0, np.cumsum(widths * np.diff(row_starts)))
    return Symbolic(np.argsort(order), supernode_of, firsts, row_starts, rows, panel_starts)


def _lower_triangle(pattern: sparse.csr_array, order: Integers) -> tuple[Integers, Integers]:
    """The row starts and columns below the diagonal, once rows and columns are in this order."""
    starts, columns = np.zeros(len(order) + 1, np.int64), np.empty(pattern.nnz, np.int32)
    _permute(pattern.indptr, pattern.indices, order, np.argsort(order), starts, columns)
    return starts, columns


@kernel
def _permute(
    starts: Integers,
    columns: Integers,
    order: Integers,
    positions: Integers,
    lower_starts: Integers,
    lower_columns: Integers,
) -> None:
    count = 0
    for row, original in enumerate(order):
        for column in columns[starts[original] : starts[original + 1]]:
            if positions[column] < row:
                lower_columns[count] = positions[column]
                count += 1
        lower_starts[row + 1] = count


def _fill_reducing_order(pattern: sparse.csr_array) -> Integers:
    """Nested dissection by METIS. Dense rows, such as an intercept's, would only mislead it."""
    degrees = np.diff(pattern.indptr)
    by_degree = np.argsort(degrees, kind="stable")
    is_dense = degrees > 10 * np.sqrt(len(degrees))
    if len(ordinary := np.flatnonzero(~is_dense)) < DISSECT_FROM:
        return by_degree
    import pymetis

    upper = sparse.triu(pattern[ordinary][:, ordinary], 1)
    if upper.nnz == 0:
        return by_degree
    graph = (upper + upper.T).tocsr()
    order, _ = pymetis.nested_dissection(pymetis.CSRAdjacency(graph.indptr, graph.indices))
    return np.append(ordinary[np.asarray(order)], by_degree[is_dense[by_degree]])


@inline
def _filled(size: int, value: int) -> Integers:
    """It compiles once, where each of NumPy's `full`, `ones` and `zeros` would."""
    array = np.empty(size, np.int64)
    for i in range(size):
        array[i] = value
    return array


@kernel
def _elimination_tree(starts: Integers, columns: Integers) -> Integers:
    """Each column's parent, or the number of columns for a root (Liu 1986)."""
    size = len(starts) - 1
    parents, shortcuts = _filled(size, size), _filled(size, size)
    for row in range(size):
        for node in columns[starts[row] : starts[row + 1]]:
            while node < row:
                above, shortcuts[node] = shortcuts[node], row
                if above == size:
                    parents[node] = row
                node = above
    return parents


@kernel
def _postorder(parents: Integers) -> Integers:
    """An order in which each subtree is a run, and a column follows its last child."""
    size = len(parents)
    subtree = _filled(size + 1, 1)
    for node in range(size):
        subtree[parents[node]] += subtree[node]
    order, free_below = np.empty(size, np.int64), _filled(size + 1, size)
    for node in range(size - 1, -1, -1):
        free_below[node] = free_below[parents[node]] - 1
        free_below[parents[node]] -= subtree[node]
        order[free_below[node]] = node
    return order


@kernel
def _column_heights(
    starts: Integers, columns: Integers, parents: Integers, max_entries: float
) -> Integers:
    """The entries in each column of L. Counting stops soon after there are `max_entries`."""
    size = total = len(parents)
    heights, seen_in = _filled(size, 1), _filled(size, -1)
    for row in range(size):
        seen_in[row] = row
        for node in columns[starts[row] : starts[row + 1]]:
            while seen_in[node] != row:
                seen_in[node], total = row, total + 1
                heights[node] += 1
                node = parents[node]
        if total > max_entries:
            break
    return heights


@kernel
def _supernodes(parents: Integers, heights: Integers, max_width: int) -> Integers:
    firsts, count, entries = _filled(len(parents) + 1, 0), 0, 0
    for column in range(len(parents)):
        width, entries = column + 1 - firsts[count], entries + heights[column]
        stored = width * (width - 1) // 2 + width * heights[column]
        fits = width <= max_width and stored - entries <= 4 + PADDING * stored
        if column and not (fits and parents[column - 1] == column):
            count, entries = count + 1, heights[column]
            firsts[count] = column
    count += len(parents) > 0
    firsts[count] = len(parents)
    return firsts[: count + 1]


@kernel
def _supernode_rows(
    starts: Integers,
    columns: Integers,
    parents: Integers,
    supernode_of: Integers,
    firsts: Integers,
    row_starts: Integers,
) -> Integers:
    rows, ends = np.empty(row_starts[-1], np.int32), row_starts[:-1].copy()
    for row in range(len(parents)):
        rows[ends[supernode_of[row]]] = row
        ends[supernode_of[row]] += 1
        for column in columns[starts[row] : starts[row + 1]]:
            node = supernode_of[column]
            while rows[ends[node] - 1] != row:
                rows[ends[node]] = row
                ends[node] += 1
                node = supernode_of[parents[firsts[node + 1] - 1]]
    return rows
