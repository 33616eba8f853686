"""Relations on a device: triangular solves by generation, and the maps of G and H."""

from functools import partial

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat.mixed._kernels.sparse.arguments import Blocks, Step, generations
from gpustat.mixed._kernels.sparse.twins import KERNELS
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.relation import Relation
from gpustat.mixed._relations.single_step import Blended


class Links:
    """Links to earlier rows, as `down`, and their transpose `up`, each in stages of its own order.

    Attributes:
        stages: Each row's stage on the way up, from the youngest generation to the founders.
    """

    def __init__(self, links: sparse.csr_array, order: Integers, device: Device) -> None:
        stages = generations(links, order)
        self.stages = stages.max(initial=0) - stages
        self.down = KERNELS.on(device).Matrix(_in_pairs(links), stages)
        self.up = KERNELS.on(device).Matrix(links.T.tocsr(), self.stages)


def _in_pairs(links: sparse.csr_array) -> sparse.csr_array:
    """Give each row of a pedigree two links, with weightless ones to itself for unknown parents."""
    lengths = np.diff(links.indptr)
    if lengths.max(initial=0) != 2:
        return links
    is_link = (np.arange(2) < lengths[:, None]).ravel()
    columns, values = np.arange(len(lengths), dtype=np.int32).repeat(2), np.zeros(len(is_link))
    columns[is_link], values[is_link] = links.indices, links.data
    starts = np.arange(0, len(values) + 1, 2, dtype=np.int32)
    return sparse.csr_array((values, columns, starts), links.shape)


class Inheritance:
    """Solves with a relation's contrasts M. Its `links` are diag(precisions) (I - M)."""

    def __init__(self, relation: Relation, device: Device) -> None:
        precisions, self._kernels = relation.precisions, KERNELS.on(device)
        variances = 1 / np.where(precisions > 0, precisions, np.inf)
        self.precisions, self.variances = device.put_all([precisions.copy(), variances])
        self.links = None
        if relation.contrasts is not None and relation.order is not None:
            entries = relation.contrasts.tocoo()
            is_link = entries.row != entries.col
            rows, columns = entries.row[is_link], entries.col[is_link]
            values = -precisions[rows] * entries.data[is_link]
            links = sparse.csr_array((values, (rows, columns)), entries.shape)
            self.links = Links(links, relation.order, device)

    def pass_down(self, x: Array) -> list[Step]:
        """Replace x by inverse(M) x."""
        blocks = Blocks(scales=self.variances)
        return [self.links.down.times(x, x, blocks, add=True)] if self.links else []

    def pass_up(self, x: Array) -> list[Step]:
        """Replace x by diag(variances) inverse(M)' x."""
        blocks = Blocks(scales=self.variances)
        if self.links:
            return [self.links.up.times(x, x, blocks, rhs=x)]
        return [self._kernels.transform(x, x, blocks)]


class Expansion:
    """An implicit relation's map from its unknowns to its levels, as one triangular solve.

    The solve's rows are the genotyped animals' sums of marker effects, the unknowns, any steps in
    between, and the levels.
    """

    def __init__(self, relation: Genomic, device: Device) -> None:
        self.relation, self.device = relation, device
        links, order = relation.links() if isinstance(relation, Blended) else _links_of(relation)
        self.height, self.links = links.shape[0], Links(links, order, device)


def _links_of(relation: Genomic) -> tuple[sparse.csr_array, Integers]:
    genotyped, count = len(relation.genotypes), len(relation)
    levels, height = np.arange(len(relation.known_variances)), genotyped + 2 * count
    is_genotyped = levels < genotyped
    positions = genotyped + count + levels, np.where(is_genotyped, levels, genotyped + levels)
    values = np.where(is_genotyped, relation.weight, 1)
    return sparse.csr_array((values, positions), (height, height)), np.arange(height)


class Mapping:
    """An expansion with the scratch for vectors of one shape. `out` may be the input."""

    def __init__(self, expansion: Expansion, k: int, width: int) -> None:
        relation, self._links = expansion.relation, expansion.links
        self._kernels, genotyped = KERNELS.on(expansion.device), len(relation.genotypes)
        self._products = relation.genotypes._on(expansion.device).products(k * width)
        work = self._work = self._kernels.zeros(expansion.height, k, width)
        self._sums, self._markers = _flat(work[:genotyped]), relation.markers
        self._unknowns, self._levels = work[genotyped:][: len(relation)], work[-len(relation) :]

    def expand(self, x: Array, out: Array) -> list[Step]:
        return [
            self._kernels.combine(self._work),
            self._kernels.combine(self._unknowns, x),
            partial(self._products.times, _flat(x[self._markers]), self._sums),
            self._links.down.times(self._work, self._work, add=True),
            self._kernels.combine(out, self._levels),
        ]

    def gather(self, x: Array, out: Array) -> list[Step]:
        """The transpose of `expand`."""
        return [
            self._kernels.combine(self._work),
            self._kernels.combine(self._levels, x),
            self._links.up.times(self._work, self._work, add=True),
            self._kernels.combine(out, self._unknowns),
            partial(self._products.transposed_times, self._sums, _flat(out[self._markers])),
        ]


def _flat(x: Array) -> Array:
    return x.reshape(len(x), x.shape[1] * x.shape[2])
