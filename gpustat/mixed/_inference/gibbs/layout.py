"""The order of a sweep, which all devices share, and the equations laid out along it.

A sweep goes through stages: the fixed effects, and then each term. A stage's sites are its levels,
and a site's effects are drawn together. An animal's site also holds its permanent environment.
Sites of one colour share no record and no prior, so they may be drawn in any order, or at once.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import kernel
from gpustat._backend.resident import Resident
from gpustat.mixed._equations.components import RandomTerm, incidence
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs import coordinates
from gpustat.mixed._kernels.gibbs.stages import WORK_CLASSES, Rows, Sites, Stage

SHARED_COLOURS = 63  # A site that can have none of these gets a colour to itself.


class _OrderedSites(NamedTuple):
    """A stage's sites in their order, with the unknown of each effect, or -1 for none."""

    terms: list[RandomTerm]
    unknowns: Integers
    precision: sparse.csr_array
    colours: Integers
    work: Integers


class Layout:
    """The state x has a row for each slot: a site's effect, and last the constant 1.

    Args:
        patterns: A number for each record. Those of one pattern share a residual covariance.
        with_predictor: Whether the `regressors` end in the linear predictor and the constant.

    Attributes:
        order: The records' order, pattern by pattern. `pattern_starts` are the patterns' bounds.
        slot_of: The slot of each unknown.
        regressors: Gives, record by record, what each effect of each term adds to it.
        report: Gives the fixed effects and then each term's, for standardised traits. Its rows
            follow the slots, and `report_rows` has the row of each effect.
        offsets: As in `Coordinates`, for the slots of the first stage and all terms' effects.
    """

    def __init__(self, equations: Equations, patterns: Integers, with_predictor: bool) -> None:
        self._equations, chosen = equations, coordinates.choose(equations)
        traits = equations.trait_count
        empty = sparse.csr_array((1, len(patterns) * equations.trait_count))
        self._columns = sparse.vstack([chosen.design.T.tocsr(), empty], "csr")
        ordered = [
            self._order_sites(terms, chosen.precisions) for terms in [[], *_pairs(equations)]
        ]

        # The records follow the largest stage, which then reads memory from front to back.
        largest = max(ordered, key=lambda stage: len(stage.unknowns))
        visited = self._columns[largest.unknowns.ravel()].indices // traits
        last_visit = np.zeros(len(patterns), np.int64)
        np.maximum.at(last_visit, visited, np.arange(len(visited)))
        self.order = np.lexsort((last_visit, patterns))
        self.pattern_starts = np.append(0, np.cumsum(np.bincount(patterns)))

        positions, self.stages, self.size = _inverse(self.order), list[Stage](), 1
        starts = np.cumsum([0, *(term.k for term in equations.terms)]).tolist()
        first_effects = {t.name: starts[i] for i, t in enumerate(equations.terms)}
        sums = slice(0, 0)
        for stage in ordered:
            slots = slice(self.size - 1, self.size - 1 + stage.unknowns.size)
            sites = self._sites(stage, positions, patterns[self.order])
            spans = slice(0, sites.related), slice(sites.related, len(sites.traits))
            effects = {term.name: span for term, span in zip(stage.terms, spans, strict=False)}
            numbers = [first_effects[t.name] + j for t in stage.terms for j in range(t.k)]
            sums = slice(sums.stop, sums.stop + (len(sites.traits) + 1) * len(sites.traits))
            described = np.array(numbers, np.int64), sites, slots, sums, stage.colours, stage.work
            self.stages.append(Stage(effects, *described))
            self.size += stage.unknowns.size
        unknowns = np.concatenate([stage.unknowns.ravel() for stage in ordered])
        self.slot_of = np.empty(equations.size, np.int64)
        self.slot_of[unknowns[unknowns >= 0]] = np.flatnonzero(unknowns >= 0)

        observations = (self.order[:, None] * traits + np.arange(traits)).ravel()
        design = chosen.design[observations]
        self.design = Rows.of(self._on_slots(design))
        self.regressors = Rows.of(self._split(design, with_predictor))
        report = self._on_slots(_user_effects(equations) @ chosen.transform)
        reported = np.argsort(report.indices[report.indptr[1:] - 1], kind="stable")
        self.report, self.report_rows = Rows.of(report[reported]), _inverse(reported)
        offsets = [chosen.offsets[term.name] for term in equations.terms]
        offsets.append(np.empty((equations.fixed_size, 0)))
        self.offsets = np.ascontiguousarray(np.hstack(offsets)[ordered[0].unknowns.ravel()])
        self.resident = Resident()
        del self._columns, self._equations

    def _visits(self, unknowns: Integers, positions: Integers) -> sparse.bsr_array:
        """A block of covariates for each site and record. Records are numbered by `positions`."""
        (count, effects), rows = unknowns.shape, self._columns[unknowns.ravel()]
        effect = np.repeat(np.tile(np.arange(effects), count), np.diff(rows.indptr))
        columns = positions[rows.indices // self._equations.trait_count] * effects + effect
        entries = rows.data, columns, rows.indptr[::effects].copy()
        matrix = sparse.csr_array(entries, (count, len(positions) * effects))
        matrix.sort_indices()
        return matrix.tobsr((1, effects))

    def _order_sites(
        self, terms: list[RandomTerm], precisions: dict[str, sparse.csr_array]
    ) -> _OrderedSites:
        equations, tables = self._equations, []
        for term in terms:
            span = equations.unknowns[term.name]
            table = np.arange(span.start, span.stop).reshape(-1, term.k)
            if term is not terms[0]:
                table = np.vstack([table, [-1] * term.k])[term.levels.get_indexer(terms[0].levels)]
            tables.append(table)
        if terms:
            unknowns, precision = np.hstack(tables), precisions[terms[0].name]
        else:
            unknowns = np.arange(equations.fixed_size).reshape(-1, equations.trait_count)
            precision = sparse.csr_array((len(unknowns),) * 2)
        visits = self._visits(unknowns, np.arange(len(equations.records)))
        graph = visits.indptr, visits.indices, precision.indptr, precision.indices
        colours = _colour(*(a.astype(np.int64) for a in graph), len(equations.records))
        seen, linked = np.diff(visits.indptr), np.diff(precision.indptr)
        # Sites with the same counts come together, so that the branches of loops are regular.
        order = np.lexsort((linked, seen, np.searchsorted(WORK_CLASSES, seen + linked), colours))
        bounds = np.flatnonzero(np.diff(colours[order], prepend=-1, append=-2))
        return _OrderedSites(
            terms, unknowns[order], precision[order][:, order], bounds, (seen + linked)[order]
        )

    def _sites(self, stage: _OrderedSites, positions: Integers, patterns: Integers) -> Sites:
        visits, diagonal = self._visits(stage.unknowns, positions), stage.precision.diagonal()
        links = sparse.csr_array(stage.precision - sparse.diags_array(diagonal))
        links.sort_indices()
        middles = links.indptr[:-1] + np.diff(sparse.tril(links, format="csr").indptr)
        traits = [term.traits for term in stage.terms] or [np.arange(self._equations.trait_count)]
        return Sites(
            visit_starts=visits.indptr.astype(np.uint32),
            records=visits.indices.astype(np.uint32),
            patterns=patterns[visits.indices].astype(np.uint32),
            covariates=visits.data[:, 0].copy(),
            link_starts=np.append(0, np.column_stack([middles, links.indptr[1:]])).astype(
                np.uint32
            ),
            neighbours=links.indices.astype(np.uint32),
            links=links.data,
            diagonal=diagonal,
            row_sums=stage.precision.sum(axis=1),
            is_free=np.append(self._equations.is_unknown, False)[stage.unknowns],
            traits=np.concatenate(traits).astype(np.uint32),
            related=len(traits[0]),
        )

    def _on_slots(self, matrix: sparse.csr_array) -> sparse.csr_array:
        entries = matrix.data, self.slot_of[matrix.indices], matrix.indptr
        return sparse.csr_array(entries, (matrix.shape[0], self.size))

    def _split(self, design: sparse.csr_array, with_predictor: bool) -> sparse.csr_array:
        equations, entries, count = self._equations, design.tocoo(), 0
        effect_of, records = np.full(equations.size, -1), len(self.order)
        for term in equations.terms:
            effect_of[equations.unknowns[term.name]] = count + np.arange(term.size) % term.k
            count += term.k
        width, effects = count + 2 * with_predictor, effect_of[entries.col]
        firsts = entries.row // equations.trait_count * np.int64(width)
        slots = self.slot_of[entries.col]
        parts = [[a[effects >= 0] for a in (entries.data, firsts + effects, slots)]]
        if with_predictor:
            constants = np.arange(records) * width + count + 1
            parts.append([entries.data, firsts + count, slots])
            parts.append([np.ones(records), constants, np.full(records, self.size - 1)])
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return incidence(values, rows, columns, (records * width, self.size))


def _inverse(order: Integers) -> Integers:
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    return positions


def _pairs(equations: Equations) -> list[list[RandomTerm]]:
    """Each related term with an independent one of the same ids, if any; and the others alone."""
    alone = [term for term in equations.terms if term.spec.relation is None]
    stages = []
    for term in (term for term in equations.terms if term.spec.relation):
        same = [
            other
            for other in alone
            if not coordinates.is_dense(term)
            and other.spec.columns in [(column,) for column in term.spec.columns]
            and term.levels.get_indexer(other.levels).min() >= 0
        ]
        stages.append([term, *same[:1]])
        alone = [other for other in alone if other not in same[:1]]
    return [*([term] for term in alone), *stages]


def _user_effects(equations: Equations) -> sparse.csr_array:
    """The user's effects, as `Layout.report` lists them, from the equations' unknowns."""
    identity = sparse.eye_array(equations.size, format="csr")
    rows = [
        fixed.uncentring @ identity[unknowns]
        for fixed, unknowns in zip(equations.fixed, equations.fixed_unknowns, strict=True)
    ]
    for term in equations.terms:
        levels = term.relation.expansion
        levels = sparse.eye_array(len(term.relation)) if levels is None else levels
        selection = identity[equations.unknowns[term.name]]
        rows.append(sparse.kron(levels, sparse.csr_array(term.basis), "csr") @ selection)
    return sparse.vstack(rows, "csr")


@kernel
def _colour(
    visit_starts: Integers, records: Integers, starts: Integers, neighbours: Integers, count: int
) -> Integers:
    """Give each site the first colour that no earlier one of its records or neighbours has."""
    colours, at_record = np.zeros(len(starts) - 1, np.int64), np.zeros(count, np.int64)
    for site in range(len(colours)):
        taken = colour = 0
        for visit in range(visit_starts[site], visit_starts[site + 1]):
            taken |= at_record[records[visit]]
        for link in range(starts[site], starts[site + 1]):
            if neighbours[link] < site and colours[neighbours[link]] < SHARED_COLOURS:
                taken |= 1 << colours[neighbours[link]]
        while taken >> colour & 1:
            colour += 1
        if colour < SHARED_COLOURS:
            for visit in range(visit_starts[site], visit_starts[site + 1]):
                at_record[records[visit]] |= 1 << colour
        colours[site] = colour if colour < SHARED_COLOURS else SHARED_COLOURS + site
    return colours
