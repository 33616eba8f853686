"""What the preconditioner knows of an implicit relation's unknowns, given its levels' blocks."""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.device import Device
from gpustat.mixed._kernels.sparse.arguments import Blocks, Step
from gpustat.mixed._kernels.sparse.twins import KERNELS
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.single_step import Blended

POWER_STEPS, SECOND_LEVEL = 2, 0.3


class SecondLevel:
    """Gives all markers one diagonal block.

    Families give the markers' equations some eigenvalues far above their diagonal. This block
    brings the largest down to those of the other unknowns. It is the second-level preconditioner
    of Vandenplas et al. (2019), with its size set by the power method.

    Args:
        weights: Roughly each level's information.
    """

    def __init__(self, relation: Genomic, weights: Floats, device: Device) -> None:
        count, self._kernels = len(relation), KERNELS.on(device)
        direction = np.zeros((count, 1))
        sums = np.random.default_rng(0).normal(size=(relation.genotypes.shape[1], 1))
        for step in range(POWER_STEPS + 1):
            direction[relation.markers] = sums / (np.linalg.norm(sums) or 1)
            levels = relation.expand(direction, device)
            if step < POWER_STEPS:
                sums = relation.gather(weights[:, None] * levels, device)[relation.markers]
        shares, uses, kept = np.zeros((2, count)), np.zeros((count, 2)), np.ones(count)
        shares[0], uses[relation.markers, 0] = levels[:, 0] ** 2, SECOND_LEVEL
        if isinstance(relation, Blended):
            mean, direction[:] = len(relation.pedigree), 0
            direction[mean], uses[mean, 1] = 1, SECOND_LEVEL
            shares[1] = relation.expand(direction, device)[:, 0] ** 2
            kept[relation.genotyped] = relation.polygenic**2
        self._shares, self._uses = (
            self._kernels.Matrix(sparse.csr_array(m)) for m in (shares, uses)
        )
        self._kept = device.put(kept)

    def steps(self, blocks: Array) -> list[Step]:
        """Replace the levels' blocks by the unknowns'."""
        shared = self._kernels.zeros(2, *blocks.shape[1:])
        return [
            self._shares.times(blocks, shared),
            self._kernels.transform(blocks, blocks, Blocks(scales=self._kept)),
            self._uses.times(shared, blocks, add=True),
        ]
