"""G as a regression on independent marker effects, so that it is neither formed nor inverted."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill
from gpustat._backend.device import Device, use
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.matrices import from_covariance
from gpustat.mixed._relations.relation import Relation

CALLS_PER_FLOP = 4  # Calls in a product with eight vectors that take as long as one flop.


@dataclass(frozen=True, eq=False, kw_only=True)
class Genomic(Relation):
    """The unknowns are one for each level, and at the end one for each marker.

    The genotyped levels come first. Each is its calls times the markers' unknowns times `weight`,
    and the level's unknown is unused. Any further levels are unrelated founders.
    """

    genotypes: Genotypes
    weight: float
    is_implicit: ClassVar[bool] = True

    @staticmethod
    def of(genotypes: Genotypes, founders: int) -> "Genomic":
        """G, with further unrelated animals at the end."""
        levels = len(genotypes) + founders
        precisions, weight = np.ones(levels + genotypes.shape[1]), genotypes._scale**-0.5
        return Genomic(precisions, np.ones(levels), genotypes=genotypes, weight=weight)

    @property
    def markers(self) -> slice:
        return slice(len(self) - self.genotypes.shape[1], len(self))

    @cached_property
    def variances(self) -> Floats:
        with use(None, effort=self.genotypes._effort(products=3)) as device:
            genotyped = self.genotypes._on(device).squares() * self.weight**2
        return np.append(genotyped, self.known_variances[len(genotyped) :])

    @property
    def dense_levels(self) -> int:
        return len(self.known_variances)

    def explicit(self, device: Device) -> Relation:
        levels = np.arange(len(self.known_variances))
        return from_covariance(self.covariances(levels, levels, device))

    def expand(self, unknowns: Array, device: Device) -> Array:
        levels, genomic = unknowns.copy(), self.genotypes._on(device).times(unknowns[self.markers])
        fill(levels[: len(genomic)], self.weight * genomic)
        levels[self.markers] = 0
        return levels

    def gather(self, values: Array, device: Device) -> Array:
        unknowns, count = values.copy(), len(self.genotypes)
        sums = self.genotypes._on(device).transposed_times(values[:count])
        fill(unknowns[self.markers], self.weight * sums)
        unknowns[:count] = 0
        return unknowns

    def offset(self, unknowns: Floats) -> Floats:
        """The constant that is added to each genotyped level's sum of marker effects."""
        return np.zeros(unknowns.shape[1:])

    def covariances(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        count = len(self.genotypes)
        block = self.genotypes._products(rows[rows < count], columns[columns < count], device)
        block *= self.weight**2
        if block.shape == (len(rows), len(columns)):
            return block
        whole = 1.0 * (rows[:, None] == columns)
        whole[np.ix_(rows < count, columns < count)] = block
        return whole

    def flops_for(self, rows: int, columns: int) -> float:
        return rows * columns * self.genotypes.shape[1] / CALLS_PER_FLOP / (1 + (rows == columns))
