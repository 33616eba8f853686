"""The twins of `_cpu` on a GPU. Sums are gathered in a fixed order, so that a run repeats."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.transfers import Upload, upload
from gpustat._errors import InputError

THREADS = 256
MAX_DOT_BLOCKS = 1024
MAX_ENTRIES = 2**31 - 1  # The kernel's offsets have 32 bits.
MAX_ROW_FOR_TEAM = {1: 4, 8: 64, 32: 2048}  # A longer row is cut into pieces, summed afterwards.

_FILE = "mixed/conjugate_gradients.cu"


class _Matrix:
    """A CSR matrix whose rows are sorted into classes, by the lanes that their lengths can use."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        if (entries := matrix.nnz + max(matrix.shape)) > MAX_ENTRIES:
            raise InputError(
                f"the equations have {entries:,} entries, but the limit on a GPU is "
                f"{MAX_ENTRIES:,}; fit a smaller model"
            )
        longest = max(MAX_ROW_FOR_TEAM.values())
        starts, self._joiner = matrix.indptr, None
        pieces = np.maximum(-(-np.diff(starts) // longest), 1)
        if pieces.max(initial=0) > 1:
            firsts = np.append(0, np.cumsum(pieces))
            numbers = np.arange(firsts[-1])
            self._joiner = _Matrix(sparse.csr_array((np.ones(len(numbers)), numbers, firsts)))
            within = (numbers - np.repeat(firsts[:-1], pieces)) * longest
            starts = np.append(np.repeat(starts[:-1], pieces) + within, starts[-1])
        classes = np.searchsorted(list(MAX_ROW_FOR_TEAM.values()), np.diff(starts))
        rows_by_team = {
            team: rows
            for number, team in enumerate(MAX_ROW_FOR_TEAM)
            if len(rows := np.flatnonzero(classes == number))
        }
        indices = [*rows_by_team.values(), starts, matrix.indices]
        arrays = Upload([*indices, matrix.data], [np.int32] * len(indices) + [None]).finish()
        self._classes, self._csr = list(zip(rows_by_team, arrays, strict=False)), arrays[-3:]
        self._pieces, self._no_weights = len(starts) - 1, gpu.cupy().empty(0)

    def times(self, x: Array, out: Array = None, weights: Array = None) -> Array:
        """diag(weights) @ matrix @ x."""
        if self._joiner:
            return self._joiner.times(self._times_pieces(x, None, None), out, weights)
        return self._times_pieces(x, out, weights)

    def _times_pieces(self, x: Array, out: Array, weights: Array) -> Array:
        out = gpu.cupy().empty((self._pieces, x.shape[1])) if out is None else out
        scaling = (False, self._no_weights) if weights is None else (True, weights)
        for team, rows in self._classes:
            kernel = Kernel("mixed/sparse.cu", "multiply_rows", (team, x.shape[1]))
            args = rows, len(rows), *self._csr, x, *scaling, out
            kernel.launch(blocks_for(len(rows) * team, THREADS), THREADS, *args)
        return out


class Rows:
    """Sparse blocks stacked as B, and its transpose, so that no product needs atomic additions."""

    def __init__(self, blocks: list[sparse.csr_array]) -> None:
        matrix = sparse.vstack(blocks, "csr")
        self._matrix, self._transpose = _Matrix(matrix), _Matrix(matrix.T.tocsr())

    def normal_product(self, weights: Floats) -> Callable[[Array, Array], None]:
        on_device = upload(weights)

        def multiply(x: Array, out: Array) -> None:
            self._transpose.times(self._matrix.times(x, weights=on_device), out)

        return multiply


def multiplier(matrix: sparse.csr_array) -> Callable[[Array], Array]:
    return _Matrix(matrix).times


def dot(a: Array, b: Array) -> Array:
    blocks = min(max(blocks_for(a.size, THREADS), 1), MAX_DOT_BLOCKS)
    partial = gpu.cupy().empty((blocks, a.shape[1]))
    Kernel(_FILE, "partial_dot", (a.shape[1],)).launch(blocks, THREADS, a.size, a, b, partial)
    return partial.sum(axis=0)


def step(norm: Array, *arrays: Array) -> None:
    _launch_per_value("take_step", norm, *arrays)


def update_direction(norm: Array, previous: Array, scaled: Array, direction: Array) -> None:
    _launch_per_value("update_direction", norm, previous, scaled, direction)


def _launch_per_value(name: str, *arrays: Array) -> None:
    count, width = arrays[-1].size, arrays[-1].shape[1]
    Kernel(_FILE, name, (width,)).launch(blocks_for(count, THREADS), THREADS, count, *arrays)
