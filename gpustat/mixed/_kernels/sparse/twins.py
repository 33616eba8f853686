"""What the CPU's and the GPU's sparse kernels have in common.

Matrices are given on the host, and all other arrays on the device. A vector has the shape (rows, k,
width): k effects or traits for each level or record, and a column for each right-hand side. Making
a step runs nothing. It binds the arrays, whose values may change between the runs of a `Program`.
"""

from collections.abc import Sequence
from typing import Protocol

from scipy import sparse

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.sparse import cpu, cuda
from gpustat.mixed._kernels.sparse.arguments import IDENTITY, Absorbed, Blocks, Grouping, Step, Use


class SparseMatrix(Protocol):
    def times(
        self,
        x: Array,
        out: Array,
        blocks: Blocks = IDENTITY,
        *,
        rhs: Array = None,
        diagonal: Array = None,
        add: bool = False,
        stage: int | None = None,
    ) -> Step:
        """Set out[i], or add to it, blocks[i] @ (rhs[i] + diag(diagonal) (matrix @ x)[i]).

        The stages run in order, unless one is named. So x may be `out`, for a triangular solve.
        """


class NormalEquations(Protocol):
    """W' inverse(R) W without its assembly.

    Attributes:
        order: The records, in the order in which `precisions` must have them.
        spare: The rows of scratch that x and `out` need after their unknowns.
    """

    order: Integers
    spare: int

    def residual(
        self,
        x: Array,
        out: Array,
        precisions: Blocks,
        absorbed: Absorbed,
        y: Array = None,
        projected: Array = None,
    ) -> Step:
        """Add W' e to `out`, for e = inverse(R) (y - W x - Z a), which `projected` gets.

        The absorbed effects a are the best given x. The vectors here have two axes.
        """


class Repeatable(Protocol):
    def repeat(self, times: int = 1) -> None:
        """Run all the steps so many times. A GPU only queues them."""


class SparseKernels(Protocol):
    def Matrix(self, matrix: sparse.csr_array, stages: Integers | None = None) -> SparseMatrix:
        """The matrix on the device, where each row may have a stage."""

    def Normal(
        self, design: sparse.csr_array, traits: int, grouping: Grouping | None = None
    ) -> NormalEquations:
        """The design W on the device. It has a row for each trait of each record."""

    def Program(self, steps: Sequence[Step]) -> Repeatable:
        """The steps as one graph on a GPU, or for threads to share on the CPU."""

    def zeros(self, *shape: int) -> Array:
        """An array for steps to work in."""

    def write(self, target: Array, values: Array) -> None:
        """Fill a contiguous array now, from one on the host."""

    def transform(self, x: Array, out: Array, blocks: Blocks, add: bool = False) -> Step:
        """Set out[i], or add to it, blocks[i] @ x[i]. Without matrices, x may be `out`."""

    def invert(
        self,
        blocks: Array,
        inverses: Array,
        precisions: Array = None,
        weights: Array = None,
        levels: Array = None,
        passed: Array = None,
    ) -> Step:
        """Invert each S = blocks[i] + weights[i] P, where P = diag(precisions), or only `levels`.

        An axis with no precision or no pivot is left out. `passed` gets what an animal tells its
        parents, for each unit of its link: 2 PASSED_ON (P - weights[i] P inverse(S) P).
        """

    def combine(self, out: Array, a: Array = None, factors: Array = None, b: Array = None) -> Step:
        """out = a + factors * b, with a factor for each column. What is None counts as 0."""

    def dots(self, a: Array, b: Array, weights: Array = None) -> tuple[Step, Array]:
        """Partial sums of weights[i] a[i, e] b[i, f], of the shape (parts, k, k, width)."""

    def settle(self, use: Use, partials: Array, limits: Array, state: Array) -> Step:
        """Put a dot product to use. `limits` holds the squared tolerance and most iterations."""

    def draw(self, out: Array, roots: Array, variances: Array, seed: Array, stream: int) -> Step:
        """out[i, :, j] = sqrt(variances[i]) roots[:, :, j] @ signs, for a Philox key and batch.

        The sign of effect e is bit (n % 16) * 8 + j of block n // 16, where n = i k + e.
        """

    def spread(self, out: Array, roots: Array, x: Array) -> Step:
        """out[i, :, j] = roots[:, :, j] @ x[i]."""


KERNELS = Twins[SparseKernels](cpu, cuda)
