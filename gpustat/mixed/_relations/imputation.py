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

    def collect(self, pedigree: Relation, values: Floats) -> Floats:
        """The transpose of `spread`."""
        sums = self._contrasts.T @ pedigree.inherit(values, backwards=True)[self._animals]
        return sums[self._hidden :] - self._links.T @ self._factor.solve(sums[: self._hidden])
