"""All that the iteration needs on a device and that depends on neither variances nor responses."""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import patterns_of
from gpustat.mixed._kernels.sparse.arguments import Grouping
from gpustat.mixed._kernels.sparse.twins import KERNELS, NormalEquations, SparseMatrix
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._solvers.iterative.contemporaries import Contemporaries
from gpustat.mixed._solvers.iterative.diagonals import Precisions, Visits, block_map
from gpustat.mixed._solvers.iterative.markers import Spectrum
from gpustat.mixed._solvers.iterative.relations import Expansion, Inheritance

# A pedigree's incomplete factor leaves eigenvalues up to about this, so the fixed effects' are
# raised to match. That lifts the smallest ones, in which the two offset each other.
# `Contemporaries` deals with those, where a model has them.
BESIDE_PEDIGREE = 1.5
MIN_GROUPS = 20  # With fewer fixed levels, `Contemporaries` would not repay its two products.


class Prepared:
    """It is shared between threads, so nobody writes to it.

    Args:
        is_weighted: Whether a solver will bring weights of its own for the records.

    Attributes:
        data: The records' part of the equations. The absorbed term is eliminated within it, by
            its Schur complement.
        patterns, weights: For each record in the order of `data`, or None if all are alike.
        by_record: With a solver's own weights, it gives each record's inverse(R).
        terms: Those whose unknowns are iterated.
    """

    def __init__(self, equations: Equations, device: Device, is_weighted: bool) -> None:
        self.device, self.kernels = device, KERNELS.on(device)
        self.traits, self.records = equations.trait_count, len(equations.records)
        self.size, self.iterated = equations.size, equations.iterated
        visits = {t: Visits.of(t.design, self.traits, t.k) for t in equations.terms}
        absorbed, grouping = equations.absorbed, _grouping(equations, visits)
        self.data = self.kernels.Normal(equations.design[:, : self.iterated], self.traits, grouping)

        patterns, weights, order = (
            patterns_of(equations),
            equations.records.weights,
            self.data.order,
        )
        keys, self.pattern_count = patterns.of_record, len(patterns.counts)
        self.patterns = device.put(keys[order], np.int32) if self.pattern_count > 1 else None
        self.weights = None if is_weighted or (weights == 1).all() else device.put(weights[order])
        self.by_record: SparseMatrix | None = None
        self._precisions = Precisions(keys, weights, self.pattern_count, self.traits)
        if is_weighted:
            ones, self.order = np.ones(self.records), device.put(order)
            picks = sparse.csr_array((ones, keys[order], np.arange(self.records + 1)))
            self.by_record = self.kernels.Matrix(picks)
            self._precisions = Precisions(np.argsort(order), ones, self.records, self.traits)

        self.fixed = PreparedFixed(self, equations)
        self.terms, self.absorbed = list[PreparedTerm](), None
        for term in equations.in_order:
            is_nested = bool(grouping and visits[term].is_nested(grouping.levels))
            if term is absorbed:
                self.absorbed = PreparedTerm(self, equations, term, visits[term], False)
            else:
                self.terms.append(PreparedTerm(self, equations, term, visits[term], is_nested))
        self.height = self.iterated + max(
            [self.data.spare, *(term.prior.spare for term in self.terms if term.prior)]
        )
        del self._precisions

    def block_map(self, visits: Visits, levels: int, effect_traits: Array) -> SparseMatrix:
        return self.kernels.Matrix(block_map(visits, levels, effect_traits, self._precisions))


def _grouping(equations: Equations, visits: dict[RandomTerm, Visits]) -> Grouping | None:
    if (absorbed := equations.absorbed) is None:
        return None
    own, observed, twin = visits[absorbed], equations.records.observed, None
    levels = np.full(len(observed), -1)
    levels[own.records] = own.levels
    for term, other in visits.items():
        is_alike = (
            term is not absorbed
            and len(own.records) == len(observed)
            and all(map(np.array_equal, (term.traits, *other[::2]), (absorbed.traits, *own[::2])))
        )
        if is_alike and other.is_nested(levels):
            names = np.full(len(absorbed.relation), -1)
            names[own.levels] = other.levels
            if names.min() >= 0 and np.bincount(names).max() == 1:
                twin = (span := equations.unknowns[term.name]), span.start + names * term.k
    is_complete = absorbed.design.nnz == observed.sum(axis=0)[absorbed.traits].sum()
    return Grouping(absorbed.design, absorbed.traits, levels, is_complete, twin)


class PreparedFixed:
    """The inverse of each trait's X'X is a diagonal, plus `outer` `middle` `outer`' if need be.

    Attributes:
        blocks: Gives each label's block for its traits, for the diagonal part.
        totals: Gives the sum of all records' inverse(R), which scales the rest.
        entries: For each row of `middle`, its trait's place on the diagonal of that sum.
        contemporaries: By name, for a pedigree's term with one effect in a model of one trait.
    """

    def __init__(self, prepared: Prepared, equations: Equations) -> None:
        traits, self.size = prepared.traits, equations.fixed_size
        is_diagonal, matrix = np.zeros(self.size, bool), prepared.kernels.Matrix
        parts = list(zip(equations.fixed, equations.fixed_unknowns, strict=True))
        for fixed, unknowns in parts:
            is_diagonal[unknowns] = (fixed.diagonal > 0) & equations.is_unknown[unknowns]
        design = equations.design[:, : self.size]
        design.data *= is_diagonal[design.indices]
        design.eliminate_zeros()
        pedigrees = [term for term in equations.terms if term.relation.parents is not None]
        weights = equations.records.weights
        self.contemporaries = {
            term.name: Contemporaries(design, term.design, weights, prepared.kernels)
            for term in pedigrees
            if traits == term.k == 1
            and is_diagonal.sum() >= MIN_GROUPS
            # Under single-step the markers, and not these unknowns, carry most of a group's mean.
            and not term.relation.is_implicit
        }
        gain = BESIDE_PEDIGREE if pedigrees and not self.contemporaries else 1
        design.data /= np.sqrt(gain)
        visits, each_trait = Visits.of(design, traits, traits), np.arange(traits)
        self.blocks = prepared.block_map(visits, self.size // traits, each_trait)
        widths = [fixed.residuals.shape[1] for fixed in equations.fixed]
        self.dense_size = sum(widths)
        if not self.dense_size:
            return
        identity, records = sparse.eye_array(self.size, format="csc"), np.arange(prepared.records)
        outer = sparse.hstack([identity[:, at] @ fixed.residuals for fixed, at in parts], "csr")
        inverses = [
            sparse.csr_array(gain * f.weights.sum() * f.schur_inverse) for f in equations.fixed
        ]
        self.outer, self.outer_transposed = matrix(outer), matrix(outer.T.tocsr())
        self.middle = matrix(sparse.block_diag(inverses, "csr"))
        everyone = Visits(records, 0 * records, np.ones((len(records), traits)))
        self.totals = prepared.block_map(everyone, 1, each_trait)
        self.entries = prepared.device.put(np.repeat(each_trait * (traits + 1), widths), np.int32)


class PreparedTerm:
    """A term's place among the unknowns, and its relation on the device.

    Attributes:
        blocks: Gives each level's block of the records' part, without the absorbed term's
            correction. It is None for a term that has one level in each absorbed one, since a
            product with ones then gives the corrected blocks.
        prior: The prior's part of the equations, unless it is diagonal.
        diagonal: That of the relation's inverse; for a pedigree, without the offspring's part.
        generations: For a pedigree, the animals of each stage on the way up.
    """

    def __init__(
        self,
        prepared: Prepared,
        equations: Equations,
        term: RandomTerm,
        visits: Visits,
        is_nested: bool,
    ) -> None:
        relation, device, kernels = term.relation, prepared.device, prepared.kernels
        self.name, self.k, self.count = term.name, term.k, len(relation)
        self.span, groups = equations.unknowns[term.name], relation.groups
        self.groups = slice(groups[0], groups[-1] + 1) if len(groups) else None
        self.is_free_group = equations.is_unknown[self.span].reshape(-1, term.k)[groups]
        self.blocks = None if is_nested else prepared.block_map(visits, self.count, term.traits)
        self.inheritance, diagonal = None, relation.precisions.copy()
        self.prior: NormalEquations | None = None
        if relation.contrasts is not None:
            rows = sparse.kron(relation.contrasts, sparse.eye_array(term.k), "csr")
            entries = rows.data, rows.indices + self.span.start, rows.indptr
            rows = sparse.csr_array(entries, (term.size, prepared.iterated))
            self.prior = kernels.Normal(rows, term.k)
            self.prior_weights = device.put(relation.precisions[self.prior.order])
            if relation.parents is None:
                diagonal = relation.contrasts.power(2).T @ relation.precisions
            else:
                self.inheritance = inheritance = Inheritance(relation, device)
                assert inheritance.links
                stages = inheritance.links.stages
                animals = device.put(np.argsort(stages, kind="stable"), np.int32)
                ends = np.cumsum(np.bincount(stages)).tolist()
                self.generations = [animals[a:b] for a, b in zip([0, *ends], ends, strict=False)]
        self.diagonal = device.put(diagonal)
        self.expansion = self.spectrum = None
        if isinstance(relation, Genomic):
            squares = (visits.values**2).sum(axis=1) * equations.records.weights[visits.records]
            weights = np.bincount(visits.levels, squares, self.count).astype(float)
            self.expansion = Expansion(relation, device)
            self.spectrum = Spectrum(relation, weights, device)

    def of(self, vector: Array) -> Array:
        """The term's part of a vector of unknowns, by level."""
        return vector[self.span].reshape(self.count, self.k, vector.shape[1])
