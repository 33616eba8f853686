"""Many small symmetric blocks, such as a record's traits or a level's effects. On the host."""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel


def whiten(blocks: Floats) -> tuple[Floats, Floats]:
    """Unit lower triangles F and weights w, with F' diag(w) F the inverse of each block.

    A row and column of zeros is left out: it gets a row of zeros and a weight of 0.
    """
    if blocks.shape[1] == 1:
        return np.ones(blocks.shape), 1 / np.where(blocks[:, 0] > 0, blocks[:, 0], np.inf)
    triangles, weights = np.zeros(blocks.shape), np.zeros(blocks.shape[:2])
    _whiten(np.array(blocks, order="C"), triangles, weights)
    return triangles, weights


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    count, k, _ = blocks.shape
    starts = np.arange(count + 1, dtype=sparse.get_index_dtype(maxval=blocks.size))
    matrix = sparse.bsr_array((blocks, starts[:-1], starts), (count * k, count * k)).tocsr()
    matrix.eliminate_zeros()
    return matrix


def gram_blocks(parts: list[tuple[sparse.csr_array, Floats]], columns: slice, k: int) -> Floats:
    """The k x k diagonal blocks of the sum of rows' diag(weights) rows, in these columns."""
    blocks = np.zeros(((columns.stop - columns.start) // k, k, k))
    for rows, weights in parts:
        if k > 1:
            rows.sort_indices()
        _gram_blocks(rows.indptr, rows.indices, rows.data, weights, columns.start, blocks)
    return blocks


@kernel
def _whiten(blocks: Floats, triangles: Floats, weights: Floats) -> None:
    k = blocks.shape[1]
    for b in range(len(blocks)):
        for j in range(k):
            if blocks[b, j, j] <= 0:
                triangles[b, j] = 0
                continue
            triangles[b, j, j], weights[b, j] = 1, 1 / blocks[b, j, j]
            for i in range(j + 1, k):
                multiple = blocks[b, i, j] * weights[b, j]
                for c in range(k):
                    blocks[b, i, c] -= multiple * blocks[b, j, c]
                    triangles[b, i, c] -= multiple * triangles[b, j, c]


@kernel
def _gram_blocks(
    starts: Integers, columns: Integers, values: Floats, weights: Floats, first: int, blocks: Floats
) -> None:
    k, flat = blocks.shape[1], blocks.reshape(-1)
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            column, term = columns[entry] - first, weights[row] * values[entry]
            if not 0 <= column < len(blocks) * k:
                continue
            a, other = column % k if k > 1 else 0, entry - 1
            flat[column * k + a] += term * values[entry]
            while a and other >= starts[row] and columns[entry] - columns[other] <= a:
                apart = columns[entry] - columns[other]
                flat[column * k + a - apart] += term * values[other]
                flat[(column - apart) * k + a] += term * values[other]
                other -= 1
