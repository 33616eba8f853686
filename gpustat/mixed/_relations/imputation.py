"""Spreads values from the genotyped animals over a pedigree: A[:, genotyped] inverse(A22)."""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._kernels.cholesky import Factor, analyse
from gpustat.mixed._relations.relation import Relation


class Imputation:
    """Imputes a value for each animal of a pedigree from those of the genotyped animals.

    Only the ancestors of the genotyped animals need a solve, with their block of the sparse inverse
    of A. All other animals get the mean of their parents. A pedigree that is passed later may have
    further founders at its end.
    """

    def __init__(self, pedigree: Relation, genotyped: Integers) -> None:
        marks = np.zeros(len(pedigree))
        marks[genotyped] = 1
        hidden = np.flatnonzero((pedigree.inherit(marks, backwards=True) > 0) & (marks == 0))
        self._animals, self._hidden = np.append(hidden, genotyped), len(hidden)
        self._contrasts = pedigree.rows[self._animals][:, self._animals]
        weights = sparse.diags_array(pedigree.precisions[self._animals], format="csr")
        precision = (self._contrasts.T.tocsr() @ (weights @ self._contrasts))[: len(hidden)]
        hidden_block, self._links = precision[:, : len(hidden)], precision[:, len(hidden) :]
        if (symbolic := analyse(hidden_block, CPU.budget() / 20)) is None:
            raise InputError(
                f"the factor for the {len(hidden):,} ancestors of the genotyped animals would not "
                "fit the memory budget; trace the pedigree back fewer generations"
            )
        self._factor = Factor(symbolic, hidden_block)

    def spread(self, pedigree: Relation, values: Floats) -> Floats:
        known = np.vstack([-self._factor.solve(self._links @ values), values])
        mendelian = np.zeros((len(pedigree), values.shape[1]))
        mendelian[self._animals] = self._contrasts @ known
        return pedigree.inherit(mendelian)

    def links(self, pedigree: Relation) -> tuple[sparse.csr_array, Integers]:
        """`spread` as links to earlier rows, and an order of the rows that puts those first.

        The rows are the given values, the forward and the backward solve, and the animals.
        """
        hidden, count, given = self._hidden, len(pedigree), self._links.shape[1]
        empty = sparse.csr_array((0, 0)), np.arange(0)
        lower, positions = self._factor.triangle() if hidden else empty
        by_position = np.argsort(positions)
        lower = sparse.csr_array(lower)[by_position]
        scales = sparse.diags_array(1 / lower.diagonal(), shape=lower.shape, format="csr")
        below = sparse.tril(lower, -1, "csr")
        is_imputed = np.ones(count)
        is_imputed[self._animals] = 0
        parents = sparse.diags_array(is_imputed) @ (sparse.eye_array(count) - pedigree.rows)
        placed = sparse.eye_array(count, format="csc")[:, self._animals]
        blocks = [
            [sparse.csr_array((given, given)), None, None, None],
            [-scales @ self._links[by_position], -scales @ below, None, None],
            [None, scales, -scales @ below.T, None],
            [placed[:, hidden:], None, placed[:, by_position], parents],
        ]
        assert pedigree.order is not None
        backward = given + 2 * hidden - 1 - np.arange(hidden)
        order = np.arange(given + hidden), backward, given + 2 * hidden + pedigree.order
        return sparse.block_array(blocks, format="csr"), np.concatenate(order)

    def collect(self, pedigree: Relation, values: Floats) -> Floats:
        """The transpose of `spread`."""
        sums = self._contrasts.T @ pedigree.inherit(values, backwards=True)[self._animals]
        return sums[self._hidden :] - self._links.T @ self._factor.solve(sums[: self._hidden])
