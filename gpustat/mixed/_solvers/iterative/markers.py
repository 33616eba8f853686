"""What the preconditioner knows of an implicit relation's unknowns, given its levels' blocks."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import Device
from gpustat.mixed._kernels.sparse.arguments import WIDTH, Blocks, Step
from gpustat.mixed._kernels.sparse.twins import KERNELS
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.single_step import Blended

MAX_PRODUCTS = 10  # Each is of `WIDTH` columns, and yields half as many good eigenvectors.
SMALL_EIGENVALUE = 25  # In records. Beside a usual prior, deflating further gains too little.
SECOND_LEVEL = 0.5
MIN_POLYGENIC = 0.03


class Spectrum:
    """The markers' equations as their leading eigenvectors, and one value for all the others.

    Families give those equations eigenvalues far above their diagonal. The leading ones are
    inverted (Frangella, Tropp and Udell 2023), and the markers' common block brings the rest down
    to those of the other unknowns, as in the second-level preconditioner of Vandenplas et al.
    (2019). Each of these blocks is a multiple of the levels' mean block.

    Args:
        weights: Roughly each level's information.
    """

    def __init__(self, relation: Genomic, weights: Floats, device: Device) -> None:
        count, self._kernels, self.markers = len(relation), KERNELS.on(device), relation.markers

        def product(columns: Floats) -> Floats:
            unknowns = np.zeros((count, columns.shape[1]))
            unknowns[self.markers] = columns
            levels = weights[:, None] * relation.expand(unknowns, device)
            return relation.gather(levels, device)[self.markers]

        vectors, values, rest = _leading(product, relation.genotypes.shape[1])
        self.rank, multiples, kept = len(values), np.zeros(count), np.ones(count)
        multiples[self.markers] = SECOND_LEVEL * rest
        if isinstance(relation, Blended):
            mean = len(relation.pedigree)
            of_mean = relation.expand(np.eye(count, 1, -mean), device)[:, 0]
            multiples[mean] = weights @ of_mean**2
            # Where families are large, the markers explain all but this share of a breeding value.
            kept[:] = np.clip(relation.polygenic**2, MIN_POLYGENIC, 1)
        matrices = (
            np.full((1, count), 1 / (weights.sum() or 1)),
            multiples[:, None],
            SECOND_LEVEL * np.append(values, np.full(self.rank, rest))[:, None],
            vectors,
            vectors.T,
        )
        self._mean, self._multiples, self._values, self._vectors, self._transposed = (
            self._kernels.Matrix(sparse.csr_array(matrix)) for matrix in matrices
        )
        self._kept = device.put(kept)

    def blocks(self, blocks: Array, leading: Array) -> list[Step]:
        """Replace the levels' blocks by the unknowns'.

        `leading` gets a block for each eigenvector, and then the common block as many times.
        """
        mean = self._kernels.zeros(1, *blocks.shape[1:])
        return [
            self._mean.times(blocks, mean),
            self._kernels.transform(blocks, blocks, Blocks(scales=self._kept)),
            self._multiples.times(mean, blocks, add=True),
            self._values.times(mean, leading),
        ]

    def correct(self, residual: Array, out: Array, changes: Array) -> list[Step]:
        """Add the `changes` that the eigenvectors make to the inverse of the common block."""
        along = self._kernels.zeros(self.rank, *out.shape[1:])
        return [
            self._transposed.times(residual[self.markers], along, Blocks(changes)),
            self._vectors.times(along, out[self.markers], add=True),
        ]


def _leading(product: Callable[[Floats], Floats], size: int) -> tuple[Floats, Floats, float]:
    """A semidefinite matrix's leading eigenvectors and eigenvalues, and the next eigenvalue.

    They are those of its Nystrom approximation on a block Krylov space.
    """
    basis = images = np.empty((size, 0))
    block = np.random.default_rng(0).normal(size=(size, WIDTH))
    for step in range(MAX_PRODUCTS):
        with blas_threads():
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis, block = np.hstack([basis, block]), product(block)
        images = np.hstack([images, block])
        with blas_threads():
            squares, axes = np.linalg.eigh(basis.T @ images)
            root = axes / np.sqrt(np.where(squares > 1e-10 * abs(squares[-1]), squares, np.inf))
            values, mixes = np.linalg.eigh(root.T @ (images.T @ images) @ root)
        values, mixes = values[::-1].clip(0), root @ mixes[:, ::-1]
        rank = np.count_nonzero(values[: len(values) // 2] > 1e-8 * values[0])
        if step and values[rank] < SMALL_EIGENVALUE:
            break
    return np.linalg.qr(images @ mixes[:, :rank])[0], values[:rank], float(values[rank])
