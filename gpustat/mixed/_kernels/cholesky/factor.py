"""The numeric factor, and the inverse on its pattern."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU
from gpustat.mixed._kernels.cholesky import panels
from gpustat.mixed._kernels.cholesky.symbolic import MAX_WIDTH, Symbolic, flops

MAX_PAIRS = 4_000_000  # Entries of the inverse that are looked up at once.
FEW_ENTRIES = 10_000  # So small a factor takes less time than chunks and limits on threads would.


class NotPositiveDefinite(ArithmeticError):
    pass


class Factor:
    """C = L L', for C within the analysed pattern. C is first scaled to a unit diagonal.

    Args:
        matrix: C, or its lower triangle already in the factor's panels, which are overwritten.
        is_active: The other rows and columns are left out, and are 0 in solutions and the inverse.
    """

    def __init__(
        self,
        symbolic: Symbolic,
        matrix: sparse.csr_array | Floats,
        is_active: np.ndarray | None = None,
    ) -> None:
        self._symbolic = symbolic
        self._values = matrix if isinstance(matrix, np.ndarray) else _in_panels(symbolic, matrix)
        self._scales = np.empty(len(symbolic.positions))  # In the factor's order.
        self._scales[symbolic.positions] = 1 if is_active is None else is_active
        self.log_determinant: float = panels.equilibrate(symbolic, self._values, self._scales)
        self._height = (symbolic.row_starts[1:] - symbolic.row_starts[:-1]).max(initial=0)
        scratch = self._scratch(1, MAX_WIDTH)[0]

        def work(start: int, stop: int) -> None:
            self.log_determinant += panels.factorise(symbolic, self._values, start, stop, scratch)
            if np.isnan(self.log_determinant):
                raise NotPositiveDefinite

        _sweep(work, symbolic, is_inverse=False)

    def solve(self, rhs: Floats) -> Floats:
        """inverse(C) @ rhs, for rhs in columns."""
        x, scales = np.empty(rhs.shape), self._scales[:, None]
        x[self._symbolic.positions] = rhs
        x *= scales
        with blas_threads() if len(self._values) > FEW_ENTRIES else nullcontext():
            panels.solve(self._symbolic, self._values, x, self._scratch(2, rhs.shape[1]))
        x *= scales
        return x[self._symbolic.positions]

    def selected_inverse(self) -> "SelectedInverse":
        values, scratch = self._values.copy(), self._scratch(3, MAX_WIDTH)
        _sweep(
            lambda start, stop: panels.invert(self._symbolic, values, start, stop, scratch),
            self._symbolic,
            is_inverse=True,
        )
        panels.rescale(self._symbolic, values, self._scales)
        return SelectedInverse(self._symbolic, values)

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
        return (sparse.diags_array(1 / self._scales) @ lower)[positions], positions

    def _scratch(self, count: int, columns: int) -> Floats:
        return np.empty((count, self._height * columns))


class SelectedInverse:
    """The entries of inverse(C) that lie within the analysed pattern, in the factor's `panels`."""

    def __init__(self, symbolic: Symbolic, values: Floats) -> None:
        self._symbolic, self.panels = symbolic, values

    def entries(self, rows: Integers, columns: Integers) -> Floats:
        return self.panels[locate(self._symbolic, rows, columns)]

    def forms(self, contrasts: sparse.csr_array) -> Floats:
        """c' inverse(C) c for each row c, or NaN if it needs an entry outside the pattern."""
        lengths, forms = np.diff(contrasts.indptr).astype(np.int64), np.empty(contrasts.shape[0])
        unknowns = contrasts.indices.astype(np.int64)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths**2) // MAX_PAIRS)) + 1
        for rows in np.split(np.arange(len(forms)), cuts):
            row = np.repeat(np.arange(len(rows)), lengths[rows] ** 2)
            pair = np.arange(len(row)) - np.searchsorted(row, row)
            i, j = contrasts.indptr[rows][row] + np.array(np.divmod(pair, lengths[rows][row]))
            offsets = panels.locate(self._symbolic, unknowns[i], unknowns[j])
            entries = np.where(offsets < 0, np.nan, self.panels[offsets])
            products = contrasts.data[i] * contrasts.data[j] * entries
            forms[rows] = np.bincount(row, products, len(rows))
        return forms


def locate(symbolic: Symbolic, rows: Integers, columns: Integers) -> Integers:
    """Where these entries of the matrix are in the panels."""
    offsets = panels.locate(symbolic, rows.astype(np.int64), columns.astype(np.int64))
    if (offsets < 0).any():
        raise LookupError("an entry lies outside the analysed pattern")
    return offsets


def _in_panels(symbolic: Symbolic, matrix: sparse.csr_array) -> Floats:
    lower, values = sparse.tril(matrix, format="coo"), np.zeros(symbolic.panel_starts[-1])
    values[locate(symbolic, lower.row, lower.col)] = lower.data
    return values


def _sweep(work: Callable[[int, int], None], symbolic: Symbolic, is_inverse: bool) -> None:
    """Call `work` on runs of supernodes, which for the inverse are counted from the last."""
    nodes = len(symbolic.firsts) - 1
    if symbolic.panel_starts[-1] <= FEW_ENTRIES:
        return work(0, nodes)
    work_in_flops = 2 * flops(symbolic)[::-1] if is_inverse else flops(symbolic)
    with blas_threads():
        return batch.run(
            lambda chunk: work(chunk.start, chunk.stop),
            nodes,
            CPU,
            cost=work_in_flops / 10 + 500,
            label="inverting" if is_inverse else "factorising",
            schedule="in order",
        )
