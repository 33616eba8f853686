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

    def times(self, effects: Array, out: Array, scale: float = 1.0, first: int = 0) -> None:
        """out = scale * Z[first:] @ effects, where the animal `first` starts a cache line."""

    def transposed_times(self, values: Array, out: Array, scale: float = 1.0) -> None:
        """out = scale * Z' @ values."""


class GenotypeKernels(Protocol):
    def prepare(self, calls: Calls, columns: int) -> Products: ...

    def invert(self, matrix: Array) -> tuple[Array, float]:
        """The inverse and log determinant, which is NaN unless the matrix is positive definite."""


KERNELS = Twins[GenotypeKernels](cpu, cuda)
