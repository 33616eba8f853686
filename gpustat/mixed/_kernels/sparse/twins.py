"""What the CPU's and the GPU's sparse kernels have in common.

Matrices and weights are given on the host. Vectors are on the device, and have a column for each
right-hand side. A scalar is an array there too, with one value a column.
"""

from collections.abc import Callable
from typing import Protocol

from scipy import sparse

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.sparse import cpu, cuda


class StackedRows(Protocol):
    def normal_product(self, weights: Floats) -> Callable[[Array, Array], None]:
        """A function of x and `out` that writes B' diag(weights) B x."""


class SparseKernels(Protocol):
    def Rows(self, blocks: list[sparse.csr_array]) -> StackedRows:
        """The blocks stacked as one matrix B."""

    def multiplier(self, matrix: sparse.csr_array) -> Callable[[Array], Array]:
        """A function that returns matrix @ x."""

    def dot(self, a: Array, b: Array) -> Array:
        """The product of each column of a with the same column of b."""

    def step(self, norm: Array, *arrays: Array) -> None:
        """Move x to the minimum along the direction, and update the residual."""

    def update_direction(
        self, norm: Array, previous: Array, scaled: Array, direction: Array
    ) -> None:
        """Make the next direction, conjugate to the last."""


KERNELS = Twins[SparseKernels](cpu, cuda)
