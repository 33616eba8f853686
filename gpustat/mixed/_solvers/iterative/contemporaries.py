"""The preconditioner's link between a pedigree's animals and their contemporary groups.

Raising all the animals of a group and lowering its fixed effect changes no fitted value. Separate
blocks for the two miss that, and such directions converge last. So the blocks act on other
unknowns: the animals, and each group's effect plus the mean of its animals.
"""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat.mixed._kernels.sparse.twins import SparseKernels

SHARE = 0.8  # Of the mean. All of it would overshoot, since the blocks are not exact either.


class Contemporaries:
    """`to_groups` gives minus each group's mean of the animals, and `to_animals` is its transpose.

    Args:
        groups, animals: The two designs. No record is in two groups.
    """

    def __init__(
        self,
        groups: sparse.csr_array,
        animals: sparse.csr_array,
        weights: Floats,
        kernels: SparseKernels,
    ) -> None:
        sizes = groups.power(2).T @ weights
        scales = sparse.diags_array(-SHARE / np.where(sizes > 0, sizes, np.inf))
        means = (animals.T.tocsr() @ (sparse.diags_array(weights) @ groups @ scales)).tocsr()
        self.to_groups = kernels.Matrix(means.T.tocsr())
        # Rows that have a stage are sorted by their length, so that branches are regular.
        self.to_animals = kernels.Matrix(means, np.zeros(means.shape[0], np.int32))
