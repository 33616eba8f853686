"""The relationships H of a pedigree in which some animals are genotyped (Legarra et al. 2009)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import proportion
from gpustat._errors import InputError, warn
from gpustat.mixed._design.ids import as_text, recode_among, refuse_near_misses
from gpustat.mixed._relations.genomic import CALLS_PER_FLOP, Genomic
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.imputation import Imputation
from gpustat.mixed._relations.matrices import from_covariance, from_precision
from gpustat.mixed._relations.pedigree import Pedigree
from gpustat.mixed._relations.relation import Relation, of_population

MIN_BLEND_TO_INVERT = 1e-4
MAX_FLOPS_FOR_VARIANCES = 1e13  # Beyond any factorisation's reach.


class SingleStep:
    """The relationships H of a pedigree in which some animals are genotyped.

    H is A, given that the block of the genotyped animals is a + b ((1 - blend) G + blend A22),
    where A22 is their block of A. Genotyped animals that the pedigree lacks are added as founders,
    with a warning.

    Parameters
    ----------
    pedigree : Pedigree
        All animals. It must use inbreeding, and have no genetic groups.
    genotypes : Genotypes
        The genotyped animals.
    blend : float
        The share of A22 in their block. It may be 0.
    tune : bool
        Whether to choose a and b so that the block has the mean diagonal and the overall mean of
        A22. Otherwise they are 0 and 1.

    Attributes
    ----------
    tuning : tuple of float
        The values of a and b.

    Notes
    -----
    `Model.blup` forms neither G nor A22, nor their inverses. Its unknowns are an ordinary pedigree
    term and the marker effects, and a sparse factor for the ancestors of the genotyped animals
    passes their departures on to all relatives. The preconditioner inverts the leading eigenvectors
    of the markers' equations, and gives the rest the second-level scaling of Vandenplas et al.
    (2019).

    References
    ----------
    Legarra, A., Aguilar, I. and Misztal, I. (2009). A relationship matrix including full pedigree
    and genomic information. Journal of Dairy Science 92, 4656-4663.

    Vandenplas, J., Calus, M. P. L., Eding, H. and Vuik, C. (2019). A second-level diagonal
    preconditioner for single-step SNPBLUP. Genetics Selection Evolution 51, 30.

    Examples
    --------
    >>> from gpustat import mixed
    >>> pedigree = mixed.Pedigree([1, 2, 3, 4], [0, 0, 1, 1], [0, 0, 2, 2])
    >>> genotypes = mixed.Genotypes([[0, 1, 2], [2, 1, 1]], ids=[3, 4])
    >>> mixed.SingleStep(pedigree, genotypes, tune=False)
    SingleStep(4 animals, 2 genotyped, blend 0.05, a 0, b 1)
    """

    def __init__(
        self, pedigree: Pedigree, genotypes: Genotypes, blend: float = 0.05, tune: bool = True
    ) -> None:
        if not (isinstance(pedigree, Pedigree) and isinstance(genotypes, Genotypes)):
            raise InputError("SingleStep takes a Pedigree, and then Genotypes")
        if pedigree._is_group.any():
            raise InputError("single-step takes no genetic groups; make those parents unknown")
        if not pedigree.use_inbreeding and pedigree.inbreeding.any():
            raise InputError("single-step needs the pedigree's inbreeding; do not turn it off")
        self.pedigree, self.genotypes, self.blend = pedigree, genotypes, proportion(blend, "blend")
        everyone = np.arange(len(genotypes))
        self._genotyped, self._ids = recode_among(pedigree._ids, everyone, genotypes._ids)
        self._report_unlisted()
        self._imputation = Imputation(related := self._pedigree_with(0), self._genotyped)
        self.tuning = self._tune(related) if tune else (0.0, 1.0)

    @cached_property
    def ids(self) -> pd.Index:
        """The pedigree's, and then those of the genotyped animals that it lacks."""
        return as_text(self._ids).rename("id")

    def __repr__(self) -> str:
        a, b = self.tuning
        return (
            f"SingleStep({len(self._ids):,} animals, {len(self.genotypes):,} genotyped, "
            f"blend {self.blend:g}, a {a:.4g}, b {b:.4g})"
        )

    def _pedigree_with(self, founders: int) -> Relation:
        return self.pedigree._relation_with(len(self._ids) - len(self.pedigree) + founders)

    def _relation_with(self, founders: int) -> Relation:
        """H, with further unrelated animals at the end."""
        (a, b), pedigree = self.tuning, self._pedigree_with(founders)
        # To the solvers, the mean and the markers are further founders.
        whole = self._pedigree_with(founders + 1 + self.genotypes.shape[1])
        return Blended(
            whole.precisions,
            pedigree.variances,
            whole.contrasts,
            whole.order,
            whole.parents,
            genotypes=self.genotypes,
            weight=np.sqrt(b * (1 - self.blend) / self.genotypes._scale),
            pedigree=pedigree,
            genotyped=self._genotyped,
            imputation=self._imputation,
            polygenic=np.sqrt(b * self.blend),
            shared=np.sqrt(a),
        )

    def _report_unlisted(self) -> None:
        if not (added := len(self._ids) - len(self.pedigree)):
            return
        example, hint = self.ids[-1], "; if they are two, the pedigree must have both"
        refuse_near_misses(self.pedigree._ids, self.genotypes._ids, "the genotypes", hint)
        if added == len(self.genotypes):
            raise InputError(
                f"no genotyped animal is in the pedigree: the genotypes have ids like {example!r}, "
                f"the pedigree like {self.pedigree.ids[-1]!r}"
            )
        warn(
            f"{added:,} genotyped animal(s) are not in the pedigree, such as {example!r}; they "
            "were added as founders"
        )

    def _tune(self, pedigree: Relation) -> tuple[float, float]:
        """Choose a and b. With the observed frequencies G has mean 0, so a is never negative."""
        shares = np.zeros(len(pedigree))
        shares[self._genotyped] = 1 / len(self._genotyped)
        mean = (pedigree.root_transposed(shares) ** 2).sum()
        spread = pedigree.variances[self._genotyped].mean() - mean
        b = spread / ((1 - self.blend) * self.genotypes._mean_diagonal + self.blend * spread)
        return float(max(mean * (1 - b * self.blend), 0)), float(b)


@dataclass(frozen=True, eq=False, kw_only=True)
class Blended(Genomic):
    """The unknowns are p with covariance A, a mean, and the markers' effects.

    The genotyped get `polygenic` p + `shared` mean + their markers' sum. The others get p, plus
    what the pedigree imputes of the genotyped animals' departure from p.
    """

    pedigree: Relation
    genotyped: Integers
    imputation: Imputation
    polygenic: float
    shared: float

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of H. If that would take too long, the ungenotyped keep that of A."""
        count, variances = len(self.genotyped), self.known_variances.copy()
        if self.flops_for(count, count) > MAX_FLOPS_FOR_VARIANCES:
            return self._rough_variances

        def add(chunk: Chunk) -> None:
            units, columns = np.eye(count, chunk.size, -chunk.start), np.arange(count)[chunk.rows]
            change = np.subtract(*self._genotyped_blocks(columns, device))
            left, right = (self.imputation.spread(self.pedigree, x) for x in (units, change))
            variances[:] += (left * right).sum(axis=1)

        with use(None, effort=self.genotypes._effort(count)) as device:
            batch.run(add, count, CPU, cost=1e9, label="variances", grain=32, schedule="in order")
        return variances

    @cached_property
    def _rough_variances(self) -> Floats:
        """The diagonal of H for the genotyped animals, and that of A for the others."""
        variances = self.known_variances.copy()
        with use(None, effort=self.genotypes._effort(products=3)) as device:
            genomic = self.weight**2 * self.genotypes._on(device).squares() + self.shared**2
        variances[self.genotyped] = genomic + self.polygenic**2 * variances[self.genotyped]
        return variances

    def typical_variance(self, levels: Integers) -> float:
        return of_population(self._rough_variances[levels].mean())

    @property
    def dense_levels(self) -> int:
        return len(self.genotyped if self._is_invertible else self.pedigree)

    def explicit(self, device: Device) -> Relation:
        """inverse(H) = inverse(A) + inverse(G) - inverse(A22) (Aguilar et al. 2010)."""
        if not self._is_invertible:
            everyone = np.arange(len(self.pedigree))
            return from_covariance(self.covariances(everyone, everyone, device))
        count = len(self.genotyped)
        with blas_threads():
            blocks = self._genotyped_blocks(np.arange(count), device)
            change = np.subtract(*(linalg.inv(block) for block in blocks))
        selection = sparse.eye_array(len(self.pedigree), format="csr")[self.genotyped]
        dense = selection.T @ sparse.csr_array((change + change.T) / 2) @ selection
        return from_precision(sparse.csr_array(self.pedigree.precision + dense))

    def expand(self, unknowns: Floats, device: Device) -> Floats:
        count, levels = len(self.pedigree), np.zeros(unknowns.shape)
        change = self.weight * to_host(self.genotypes._on(device).times(unknowns[self.markers]))
        change += self.offset(unknowns) + (self.polygenic - 1) * unknowns[self.genotyped]
        levels[:count] = unknowns[:count] + self.imputation.spread(self.pedigree, change)
        return levels

    def gather(self, values: Floats, device: Device) -> Floats:
        count, unknowns = len(self.pedigree), values.copy()
        sums = self.imputation.collect(self.pedigree, values[:count])
        unknowns[self.genotyped] += (self.polygenic - 1) * sums
        unknowns[count] = self.shared * sums.sum(axis=0)
        unknowns[self.markers] = to_host(self.genotypes._on(device).transposed_times(sums))
        unknowns[self.markers] *= self.weight
        return unknowns

    def links(self) -> tuple[sparse.csr_array, Integers]:
        """`expand` as links to earlier rows, and an order of the rows that puts those first.

        The rows are the genotyped animals' sums of calls times effects, the unknowns, the rows of
        the imputation, and the levels.
        """
        imputing, order = self.imputation.links(self.pedigree)
        count, genotyped, inner = len(self.pedigree), len(self.genotyped), len(order)
        first, rows = genotyped + len(self), np.arange(genotyped)
        values = np.repeat([self.weight, self.polygenic - 1, self.shared], genotyped)
        columns = rows, genotyped + self.genotyped, np.full(genotyped, genotyped + count)
        changes = (values, (np.tile(rows, 3), np.concatenate(columns)))
        animals = sparse.eye_array(len(self), count, format="csr")
        blocks = [
            [sparse.csr_array((first, first)), None, sparse.csr_array((first, len(self)))],
            [sparse.csr_array(changes, (inner, first)), imputing, None],
            [
                animals @ sparse.eye_array(count, first, k=genotyped),
                animals @ sparse.eye_array(count, inner, k=inner - count),
                None,
            ],
        ]
        orders = np.arange(first), first + order, first + inner + np.arange(len(self))
        return sparse.block_array(blocks, format="csr"), np.concatenate(orders)

    def offset(self, unknowns: Floats) -> Floats:
        return self.shared * unknowns[len(self.pedigree)]

    def covariances(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        return Relation.covariances(self, rows, columns, device)

    def flops_for(self, rows: int, columns: int) -> float:
        return columns * (
            1000.0 * len(self.pedigree) + 2 * np.prod(self.genotypes.shape) / CALLS_PER_FLOP
        )

    @property
    def _is_invertible(self) -> bool:
        return self.polygenic**2 >= MIN_BLEND_TO_INVERT

    def _genotyped_blocks(self, columns: Integers, device: Device) -> tuple[Floats, Floats]:
        """These columns of the genotyped animals' block of H, and of A."""
        related = self.pedigree.covariances(self.genotyped, self.genotyped[columns], device)
        genomic = self.genotypes._products(np.arange(len(related)), columns, device)
        return self.shared**2 + self.weight**2 * genomic + self.polygenic**2 * related, related
