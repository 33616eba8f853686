"""What the CPU's and the GPU's genotype kernels have in common. Arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.genotypes import cpu, cuda
from gpustat.mixed._kernels.packing import Calls


class Products(Protocol):
    """Products of `Calls` Z and a fixed number of columns, which are in C order.

    On a GPU they neither allocate nor wait, so a graph can capture them. They share their scratch,
    so they serve one thread and stream.
    """

    def times(self, effects: Array, out: Array, scale: float = 1.0) -> None:
        """out = scale * Z @ effects."""

    def transposed_times(self, values: Array, out: Array, scale: float = 1.0) -> None:
        """out = scale * Z' @ values."""


class GenotypeKernels(Protocol):
    def prepare(self, calls: Calls, columns: int) -> Products: ...

    def unpack(self, words: Array, centres: Array, out: Array) -> None:
        """Fill a row for each marker with copies - 1 - its centre, and 0 for a missing call."""

    def add_crossproducts(self, block: Array, total: Array) -> None:
        """Add block' block to at least the lower triangle of `total`."""

    def quadratic_forms(self, block: Array, lower: Array) -> Array:
        """x' lower x for each row x of the block, where `lower` is triangular."""

    def cholesky(self, matrix: Array) -> Array:
        """The lower factor. It raises LinAlgError unless the matrix is positive definite."""

    def invert(self, matrix: Array) -> tuple[Array, float]:
        """The inverse and log determinant, which is NaN unless the matrix is positive definite."""


KERNELS = Twins[GenotypeKernels](cpu, cuda)
