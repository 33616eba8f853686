"""The numeric factor, and the inverse on its pattern."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat.mixed._kernels.cholesky import panels
from gpustat.mixed._kernels.cholesky.symbolic import MAX_WIDTH, Symbolic, flops

MAX_PAIRS = 4_000_000  # Entries of the inverse that are looked up at once.


class NotPositiveDefinite(ArithmeticError):
    pass


class Factor:
    """C = L L', for C within the analysed pattern. C is first scaled to a unit diagonal."""

    def __init__(self, symbolic: Symbolic, matrix: sparse.csr_array) -> None:
        diagonal = matrix.diagonal()
        if not (diagonal > 0).all():
            raise NotPositiveDefinite
        self._symbolic, self._scales = symbolic, diagonal**-0.5
        lower, self._values = sparse.tril(matrix, format="coo"), np.zeros(symbolic.panel_starts[-1])
        scaled = lower.data * self._scales[lower.row] * self._scales[lower.col]
        self._values[_locate(symbolic, lower.row, lower.col)] = scaled
        self.log_determinant = float(np.log(diagonal).sum())
        scratch = self._scratch(1, MAX_WIDTH)[0]

        def work(chunk: Chunk) -> None:
            self.log_determinant += panels.factorise(symbolic, self._values, *chunk[:2], scratch)
            if np.isnan(self.log_determinant):
                raise NotPositiveDefinite

        _sweep(work, flops(symbolic), "factorising")

    def solve(self, rhs: Floats) -> Floats:
        """inverse(C) @ rhs, for rhs in columns."""
        x = np.empty(rhs.shape)
        x[self._symbolic.positions] = rhs * self._scales[:, None]
        with blas_threads():
            panels.solve(self._symbolic, self._values, x, self._scratch(2, rhs.shape[1]))
        return x[self._symbolic.positions] * self._scales[:, None]

    def selected_inverse(self) -> "SelectedInverse":
        values, scratch = self._values.copy(), self._scratch(3, MAX_WIDTH)
        _sweep(
            lambda chunk: panels.invert(self._symbolic, values, *chunk[:2], scratch),
            2 * flops(self._symbolic)[::-1],
            "inverting",
        )
        return SelectedInverse(self._symbolic, values, self._scales)

    def triangle(self) -> tuple[sparse.csr_array, Integers]:
        """L with its rows in C's order, and the column that ends each row."""
        positions, _, firsts, row_starts, rows, panel_starts = self._symbolic
        widths, values = np.diff(firsts), self._values.copy()
        for width in np.unique(widths).tolist():  # The panels hold their tops inverted.
            tops = panel_starts[:-1][widths == width, None] + np.arange(width * width)
            values[tops] = np.tril(np.linalg.inv(values[tops].reshape(-1, width, width))).reshape(
                tops.shape
            )
        nodes = np.repeat(np.arange(len(widths)), np.diff(row_starts))
        entries = np.flatnonzero(values)
        panel_rows = np.repeat(np.arange(len(rows)), widths[nodes])[entries]
        nodes = nodes[panel_rows]
        columns = firsts[nodes] + (entries - panel_starts[nodes]) % widths[nodes]
        lower = sparse.csr_array(
            (values[entries], (rows[panel_rows], columns)), (len(positions),) * 2
        )
        return sparse.diags_array(1 / self._scales) @ lower[positions], positions

    def _scratch(self, count: int, columns: int) -> Floats:
        return np.empty((count, np.diff(self._symbolic.row_starts).max(initial=0) * columns))


class SelectedInverse:
    """The entries of inverse(C) that lie within the analysed pattern."""

    def __init__(self, symbolic: Symbolic, values: Floats, scales: Floats) -> None:
        self._symbolic, self._values, self._scales = symbolic, values, scales

    def entries(self, rows: Integers, columns: Integers) -> Floats:
        scaled = self._values[_locate(self._symbolic, rows, columns)]
        return scaled * self._scales[rows] * self._scales[columns]

    def trace_with(self, matrix: sparse.sparray) -> float:
        """trace(matrix @ inverse(C))."""
        matrix = matrix.tocoo()
        return float((matrix.data * self.entries(matrix.row, matrix.col)).sum())

    def forms(self, contrasts: sparse.csr_array) -> Floats:
        """c' inverse(C) c, for each row c."""
        lengths, forms = np.diff(contrasts.indptr).astype(np.int64), np.empty(contrasts.shape[0])
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths**2) // MAX_PAIRS)) + 1
        for rows in np.split(np.arange(len(forms)), cuts):
            row = np.repeat(np.arange(len(rows)), lengths[rows] ** 2)
            pair = np.arange(len(row)) - np.searchsorted(row, row)
            i, j = contrasts.indptr[rows][row] + np.array(np.divmod(pair, lengths[rows][row]))
            products = contrasts.data[i] * contrasts.data[j]
            products *= self.entries(contrasts.indices[i], contrasts.indices[j])
            forms[rows] = np.bincount(row, products, len(rows))
        return forms


def _locate(symbolic: Symbolic, rows: Integers, columns: Integers) -> Integers:
    offsets = panels.locate(symbolic, rows.astype(np.int64), columns.astype(np.int64))
    if (offsets < 0).any():
        raise LookupError("an entry lies outside the analysed pattern")
    return offsets


def _sweep(work: Callable[[Chunk], None], work_in_flops: Floats, label: str) -> None:
    with blas_threads():
        batch.run(
            work,
            len(work_in_flops),
            CPU,
            cost=work_in_flops / 10 + 500,
            label=label,
            schedule="in order",
        )
