"""The covariance K between the levels of a term, in the one form that the solvers use."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat._backend.jit import kernel

INBRED_LINES = 0.5  # The least mean inbreeding of lines, which one generation of selfing gives.


@dataclass(frozen=True, eq=False)
class Relation:
    """inverse(K) = M' diag(precisions) M, where M has a unit diagonal and is triangular in `order`.

    For a pedigree, row i of M is animal i less the mean of its parents. An unknown with a
    precision of 0 is a genetic group: a fixed effect that its descendants inherit.

    Attributes:
        contrasts: M, or None for the identity.
        known_variances: Each level's own entry of K.
        parents: For a pedigree, each animal's two, with -1 for unknown.
        expansion: Gives the levels from the unknowns, where a singular K leaves fewer of those.
        known_precision: inverse(K), where that is cheaper than the sparse product.
        known_covariance: K, if it is dense and was given as such.
    """

    precisions: Floats
    known_variances: Floats
    contrasts: sparse.csr_array | None = None
    order: Integers | None = None
    parents: Integers | None = None
    expansion: sparse.csr_array | None = None
    known_precision: sparse.csr_array | None = None
    known_covariance: Floats | None = None

    # An implicit relation's levels follow from its unknowns by a map that is only ever applied.
    is_implicit: ClassVar[bool] = False

    @classmethod
    def independent(cls, precisions: Floats) -> "Relation":
        return cls(precisions, 1 / precisions)

    def __len__(self) -> int:
        return len(self.precisions)

    @property
    def variances(self) -> Floats:
        return self.known_variances

    def typical_variance(self, levels: Integers) -> float:
        """The multiple of the term's variance that a record of one of these levels has."""
        mean = float(self.variances[levels].mean())
        return mean if self.parents is None else of_population(mean)

    @property
    def is_independent(self) -> bool:
        return self.contrasts is None and not self.is_implicit

    @property
    def dense_levels(self) -> int:
        """The number of levels in the dense block of the `explicit` inverse."""
        return 0 if self.known_covariance is None else len(self.known_covariance)

    def explicit(self, device: Device) -> "Relation":
        """The same K, in a form that a sparse factorisation can use."""
        return self

    def expand(self, unknowns: Array, device: Device) -> Array:
        """Map an implicit relation's unknowns to its levels.

        The result has the shape of `unknowns` and is on their device. The levels are its first
        rows.
        """
        return unknowns

    def gather(self, values: Array, device: Device) -> Array:
        """The transpose of `expand`."""
        return values

    def covariances(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        """A block of K."""
        if self.known_covariance is not None:
            return self.known_covariance[rows][:, columns]
        block = np.empty((len(rows), len(columns)))

        def work(chunk: Chunk) -> None:
            units = np.zeros((len(self), chunk.size))
            units[columns[chunk.rows], np.arange(chunk.size)] = 1
            unknowns = self.root(self.root_transposed(self.gather(units, device)))
            block[:, chunk.rows] = self.expand(unknowns, device)[rows]

        cost = self.flops_for(len(rows), 1)
        batch.run(
            work, len(columns), CPU, cost=cost, label="relationships", grain=8, schedule="in order"
        )
        return block

    def flops_for(self, rows: int, columns: int) -> float:
        """The time that such a block of `covariances` takes, in flops of a factorisation."""
        return columns * (rows if self.known_covariance is not None else 100.0 * len(self))

    @cached_property
    def groups(self) -> Integers:
        return np.flatnonzero(self.precisions == 0)

    @property
    def rows(self) -> sparse.csr_array:
        return (
            sparse.eye_array(len(self), format="csr") if self.contrasts is None else self.contrasts
        )

    @cached_property
    def precision(self) -> sparse.csr_array:
        if self.known_precision is not None:
            return self.known_precision
        return self.rows.T.tocsr() @ (sparse.diags_array(self.precisions, format="csr") @ self.rows)

    def inherit(self, deviations: Floats, backwards: bool = False) -> Floats:
        """inverse(M) @ deviations along the first axis, or its transpose if `backwards`."""
        values = np.array(deviations, np.float64, order="C")
        if self.contrasts is not None:
            rows = self.contrasts.indptr, self.contrasts.indices, self.contrasts.data
            (_pass_up if backwards else _pass_down)(rows, self.order, values.reshape(len(self), -1))
        return values

    def root(self, noise: Floats) -> Floats:
        """F @ noise, where F F' = K."""
        return self.inherit(noise * self._deviations(noise.ndim))

    def root_transposed(self, values: Floats) -> Floats:
        result = self.inherit(values, backwards=True)
        result *= self._deviations(values.ndim)
        return result

    def _deviations(self, dimensions: int) -> Floats:
        deviations = np.where(self.precisions > 0, self.precisions, np.inf) ** -0.5
        return deviations.reshape(-1, *[1] * (dimensions - 1))


def of_population(mean_diagonal: float) -> float:
    """A pedigree's heritability is that of its base population, unless it is of inbred lines."""
    return float(mean_diagonal) if mean_diagonal >= 1 + INBRED_LINES else 1.0


@kernel
def _pass_down(rows: tuple[Integers, Integers, Floats], order: Integers, values: Floats) -> None:
    starts, columns, entries = rows
    for i in order:
        for k in range(starts[i], starts[i + 1]):
            for j in range(values.shape[1] * (columns[k] != i)):
                values[i, j] -= entries[k] * values[columns[k], j]


@kernel
def _pass_up(rows: tuple[Integers, Integers, Floats], order: Integers, values: Floats) -> None:
    starts, columns, entries = rows
    for i in order[::-1]:
        for k in range(starts[i], starts[i + 1]):
            for j in range(values.shape[1] * (columns[k] != i)):
                values[columns[k], j] -= entries[k] * values[i, j]
