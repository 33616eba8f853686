"""The equations solved by a sparse Cholesky factor, with all that only a factor can give."""

from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._kernels.blocks import block_diagonal
from gpustat.mixed._kernels.cholesky import Factor, SelectedInverse, Symbolic, analyse
from gpustat.mixed._kernels.cholesky.symbolic import flops

BYTES_PER_ENTRY = 40  # For each entry of L: two factors and an inverse, with their padding.
MAX_FORM_LENGTH = 40  # A longer contrast costs less by a solve than by its pairs of entries.
COLUMNS_PER_SOLVE = 256
MAX_SPARSE_ROW = 100


def structure(equations: Equations) -> Symbolic | None:
    """The structure of the factor at any variances, or None if it would not fit in memory."""
    max_entries = CPU.budget() / BYTES_PER_ENTRY
    symbolic, tried = equations.analysis or (None, 0)
    if symbolic is None and tried < max_entries:
        symbolic = analyse(_pattern(equations), max_entries)
        equations.analysis = symbolic, max_entries
    return symbolic if symbolic and symbolic.panel_starts[-1] <= 1.5 * max_entries else None


def within_reach(equations: Equations, max_unknowns: float, max_flops: float) -> bool:
    """Whether a factorisation stays within these limits.

    A system with more unknowns is not analysed to find out, since the ordering itself is slow.
    """
    if equations.iterated > max_unknowns and not equations.analysis:
        return False
    symbolic = structure(equations)
    return symbolic is not None and flops(symbolic).sum() <= max_flops


def _crossed(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """left' right. The long rows that a singular covariance makes go through BLAS."""
    is_long = np.diff(left.indptr) > MAX_SPARSE_ROW
    if is_long.sum() <= MAX_SPARSE_ROW:
        return left.T.tocsr() @ right
    long = left[is_long], right[is_long]
    used = [np.flatnonzero(np.bincount(rows.indices)) for rows in long]
    first, second = (rows[:, at].toarray() * 1.0 for rows, at in zip(long, used, strict=True))
    dense = sparse.coo_array(first.T @ second)
    entries = dense.data.astype(left.dtype), (used[0][dense.row], used[1][dense.col])
    short = left[~is_long].T.tocsr() @ right[~is_long]
    return short + sparse.csr_array(entries, short.shape)


def _pattern(equations: Equations) -> sparse.csr_array:
    def ones(matrix: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
        )

    flat, traits = sparse.eye_array(equations.fixed_size, dtype=bool), equations.trait_count
    levels = [
        block_diagonal(np.ones((len(t.relation), t.k, t.k), bool)) for t in equations.in_order
    ]
    records = sparse.kron(
        sparse.eye_array(len(equations.records), dtype=bool), np.ones((1, traits), bool), "csr"
    )
    rows = records @ ones(equations.design) @ sparse.block_diag([flat, *levels], "csr")
    priors = [
        sparse.kron(
            ones(t.relation.precision) + sparse.eye_array(len(t.relation), dtype=bool),
            np.ones((t.k,) * 2, bool),
        )
        for t in equations.in_order
    ]
    return sparse.csr_array(_crossed(rows, rows) + sparse.block_diag([flat, *priors], "csr"))


class Direct:
    """A factor of the equations. Making one raises NotPositiveDefinite if they are singular."""

    def __init__(self, system: System) -> None:
        self.system, equations = system, system.equations
        if (symbolic := structure(equations)) is None:
            raise InputError(
                f"the factor of these {equations.size:,} equations would not fit the memory "
                f"budget of {CPU.budget() / 1e9:.3g} GB; use method='stochastic'"
            )
        active = sparse.diags_array(system.is_active * 1.0, format="csr")
        self._rows = system.data_rows @ active
        self._on_axes = {term.name: system.on_axes(term) @ active for term in equations.terms}
        matrix = _crossed(self._rows, sparse.diags_array(system.weights, format="csr") @ self._rows)
        for term in equations.terms:
            prior = sparse.kron(
                term.relation.precision, sparse.diags_array(system.prior_weights(term)), "csr"
            )
            matrix += self._on_axes[term.name].T.tocsr() @ prior @ self._on_axes[term.name]
        self._factor = Factor(
            symbolic, matrix + sparse.diags_array(~system.is_active * 1.0, format="csr")
        )

    def solve(self, y: Floats) -> Floats:
        """The solution for each column of observations."""
        return self._factor.solve(self.system.right_hand_sides(y))

    @cached_property
    def _inverse(self) -> SelectedInverse:
        return self._factor.selected_inverse()

    def log_determinant(self) -> float:
        """log det V + log det X' inverse(V) X, where X holds the system's fixed effects."""
        system, equations = self.system, self.system.equations
        total = self._factor.log_determinant - np.log(system.weights[system.weights > 0]).sum()
        for term in equations.terms:
            eigenvalues, precisions = system.eigenvalues[term.name], term.relation.precisions
            eigenvalues, precisions = eigenvalues[eigenvalues > 0], precisions[precisions > 0]
            total += (
                len(precisions) * np.log(eigenvalues).sum()
                - len(eigenvalues) * np.log(precisions).sum()
            )
        freedom = equations.records.observed.sum() - np.count_nonzero(
            system.is_active & equations.is_fixed
        )
        return total + freedom * np.log(system.unit)

    def traces(self, component: Component) -> Floats:
        """The matrix T with trace(P dV) = sum(dG * T)."""
        if isinstance(component, Residual):
            return self._residual_traces(component) / self.system.unit
        assert isinstance(component, RandomTerm)
        eigenvalues = self.system.eigenvalues[component.name]
        axes = self.system.axes[component.name]
        rows = [self._on_axes[component.name][axis :: component.k] for axis in range(component.k)]
        errors = self._contract(rows, component.relation.precision)
        levels = len(component.relation) - len(component.relation.groups)
        explained = (levels * np.diag(eigenvalues) - errors) / np.outer(eigenvalues, eigenvalues)
        return axes @ explained @ axes.T / self.system.unit

    def error_variances(self, contrasts: sparse.csr_array) -> Floats:
        """The error variance of each linear combination of the unknowns, given one a row."""
        rotated = sparse.csr_array(self.system.effects(contrasts.T, inverse=True).T)
        rotated = rotated @ sparse.diags_array(self.system.is_active * 1.0, format="csr")
        is_long, variances = np.diff(rotated.indptr) > MAX_FORM_LENGTH, np.empty(rotated.shape[0])
        variances[~is_long] = self._inverse.forms(rotated[~is_long])
        long = np.flatnonzero(is_long)
        for start in range(0, len(long), COLUMNS_PER_SOLVE):
            rhs = rotated[rows := long[start : start + COLUMNS_PER_SOLVE]].toarray().T
            variances[rows] = (rhs * self._factor.solve(rhs)).sum(axis=0)
        return self.system.unit * variances

    def _residual_traces(self, residual: Residual) -> Floats:
        """P = inverse(R) - inverse(R) W inverse(C) W' inverse(R), summed over the class."""
        system, count = self.system, residual.k
        weights = sparse.diags_array(system.weights, format="csr")
        observations = residual.members[None, :] * count + np.arange(count)[:, None]
        loadings = sparse.csr_array(system.whitened(weights @ self._rows, transposed=True))
        variances = sparse.diags_array(residual.relation.variances, format="csr")
        explained = self._contract([loadings[rows] for rows in observations], variances)
        by_trait = np.tile(np.eye(count), (len(system.equations.records), 1))
        precisions = system.whitened(weights @ system.whitened(by_trait), transposed=True)
        return (
            np.einsum("i,aib->ab", residual.relation.variances, precisions[observations])
            - explained
        )

    def _contract(self, rows: list[sparse.csr_array], middle: sparse.csr_array) -> Floats:
        """trace(rows[a]' middle rows[b] inverse(C)), for all a and b."""
        traces = np.empty((len(rows),) * 2)
        for a, b in combinations_with_replacement(range(len(rows)), 2):
            traces[a, b] = traces[b, a] = self._inverse.trace_with(
                _crossed(rows[a], middle @ rows[b])
            )
        return traces
