"""What the CPU's and the GPU's genotype kernels have in common. Arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.genotypes import cpu, cuda


class GenotypeKernels(Protocol):
    def over_animals(self, words: Array, values: Array, kind: int) -> Array:
        """For each marker, the sum of the animals' values times their calls, read as `kind`."""

    def over_markers(self, words: Array, values: Array, kind: int, first_word: int = 0) -> Array:
        """The transposed product, for the animals from `first_word` on."""

    def invert(self, matrix: Array) -> tuple[Array, float]:
        """The inverse and log determinant, which is NaN unless the matrix is positive definite."""


KERNELS = Twins[GenotypeKernels](cpu, cuda)
