"""What is prepared once for a model: the unknowns of the factor, and its pattern.

A level's effects are `axes @ latent`, where its latent unknowns are independent. For a
factor-analytic G the axes are [identity, loadings] (Thompson et al. 2003). So a record has one
specific unknown and a few common ones, where inverse(G) would link all environments to each other.
"""

from functools import partial

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._kernels.cholesky import analyse
from gpustat.mixed._kernels.cholesky.assembly import Prior
from gpustat.mixed._solvers.direct import BYTES_PER_ENTRY
from gpustat.mixed._solvers.layout import Rows, incidence_of, ones, prior_of

# For each term in order, the number of its common factors, or None if its axes are any k x k.
Forms = tuple[int | None, ...]


def is_structured(equations: Equations) -> bool:
    """Whether the model needs this factorisation, or gains from it."""
    return equations.field is not None or (
        equations.trait_count == 1
        and any(term.k > 1 and term.spec.factors is not None for term in equations.terms)
        and not any(len(term.relation.groups) for term in equations.terms)
    )


def layout_for(equations: Equations, forms: Forms | None = None) -> "Layout":
    """By default for the terms' own forms."""
    if forms is None:
        forms = tuple(term.spec.factors if term.k > 1 else 0 for term in equations.in_order)
    key = "structured", forms, CPU.budget()
    return equations.resident.get(CPU, key, partial(Layout, equations, forms))


class Layout:
    """The unknowns are the fixed effects, each term's latent ones, and one for each empty cell.

    That last kind is a fixed effect, which takes the cell's residual out of the likelihood.

    Attributes:
        masks: For each term, which entries of its axes may differ from 0.
        values: Gives the entries of the `rows` from 1, followed by those entries of all axes.
        symbolic: None if the factor would not fit in memory.
    """

    def __init__(self, equations: Equations, forms: Forms) -> None:
        field, terms, records = equations.field, equations.in_order, len(equations.records)
        self.cells = field.cells if field else np.arange(records)
        self.neighbours = field.neighbours() if field else self.cells[:, None].copy()
        self.masks = {term.name: _mask(term, form) for term, form in zip(terms, forms, strict=True)}
        fixed = equations.design[:, : equations.fixed_size].tocoo()
        parts = [(self.cells[fixed.row], fixed.col, np.zeros(fixed.nnz, int), fixed.data)]
        self.unknowns, self.entries, size, count = {}, {}, equations.fixed_size, 1
        for term in terms:
            mask, design = self.masks[term.name], term.design.tocoo()
            design.eliminate_zeros()
            levels, effects = np.divmod(design.col.astype(np.int64), term.k)
            uses, latent = np.nonzero(mask[effects])
            numbers = count - 1 + mask.cumsum().reshape(mask.shape)[effects[uses], latent]
            columns = size + levels[uses] * mask.shape[1] + latent
            parts.append((self.cells[design.row[uses]], columns, numbers, design.data[uses]))
            self.unknowns[term.name] = slice(size, size := size + len(term.relation) * len(mask.T))
            self.entries[term.name] = slice(count, count := count + mask.sum())
        empty = field.empty if field else np.empty(0, int)
        parts.append((empty, size + np.arange(len(empty)), 0 * empty, np.ones(len(empty))))
        self.size = size + len(empty)
        cells, columns, numbers, values = map(np.concatenate, zip(*parts, strict=True))
        keys, entries = np.unique(cells * self.size + columns, return_inverse=True)
        self.values = sparse.csr_array((values, (entries, numbers)), (len(keys), count))
        cells, columns = np.divmod(keys, max(self.size, 1))
        starts = np.searchsorted(cells, np.arange(len(self.neighbours) + 1))
        self.rows = Rows(starts, columns, np.empty((0, 1)))
        self.is_link = self.neighbours >= 0
        self._links = self.neighbours[self.is_link], np.append(0, self.is_link.sum(axis=1).cumsum())
        self.symbolic = analyse(self._pattern(equations), CPU.budget() / BYTES_PER_ENTRY)
        if self.symbolic is not None:
            self.incidence = incidence_of(self.rows, self.symbolic, np.zeros(len(starts) - 1, bool))
            self.priors = {term.name: self._priors(term) for term in terms}

    def linked(self, precisions: Floats) -> sparse.csr_array:
        """The matrix with these entries for each cell's neighbours."""
        return sparse.csr_array((precisions[self.is_link], *self._links), (len(precisions),) * 2)

    def _pattern(self, equations: Equations) -> sparse.csr_array:
        cells = len(self.neighbours)
        design = ones(self.rows.columns, self.rows.starts, (cells, self.size))
        pattern = design.T.tocsr() @ (ones(*self._links, (cells, cells)) @ design)
        blocks = [sparse.csr_array((equations.fixed_size,) * 2, dtype=bool)]
        for term in equations.in_order:
            mask, levels = self.masks[term.name], sparse.eye_array(len(term.relation), dtype=bool)
            # The error of an effect needs its latent unknowns' pairs, also where it has no record.
            block = sparse.kron(levels, sparse.csr_array(mask.T @ mask), "csr")
            if not term.relation.is_independent:
                latent = sparse.eye_array(len(mask.T), dtype=bool)
                block += sparse.kron(term.relation.precision != 0, latent, "csr")
            blocks.append(block)
        blocks.append(sparse.csr_array((cells - len(self.cells),) * 2, dtype=bool))
        return pattern + sparse.block_diag(blocks, "csr")

    def _priors(self, term: RandomTerm) -> list[Prior]:
        """One for each latent unknown of a level."""
        assert self.symbolic
        positions = self.symbolic.positions[self.unknowns[term.name]]
        first = prior_of(term.relation, positions[:: (width := len(self.masks[term.name].T))], 1)
        return [
            first._replace(positions=column[:, None].copy(), in_order=np.argsort(column))
            for column in positions.reshape(-1, width).T
        ]


def _mask(term: RandomTerm, factors: int | None) -> np.ndarray:
    if factors is None:
        return np.ones((term.k, term.k), bool)
    return np.hstack([np.eye(term.k, dtype=bool), np.ones((term.k, factors), bool)])
