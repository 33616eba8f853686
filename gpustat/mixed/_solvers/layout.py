"""What the sparse factorisation prepares once: its pattern, and where each record goes in it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import patterns_of
from gpustat.mixed._kernels.cholesky import Symbolic
from gpustat.mixed._kernels.cholesky.assembly import Incidence, Prior
from gpustat.mixed._kernels.cholesky.factor import locate
from gpustat.mixed._relations.relation import Relation

MAX_SPARSE_ROW = 100


def pattern(equations: Equations) -> sparse.csr_array:
    """Where the equations have entries off the diagonal, in whole blocks of effects."""
    rows, shape = Rows.of(equations), (equations.size,) * 2
    starts, columns, is_long = rows.starts, rows.columns, rows.is_long
    if is_long.any():  # One row with all their unknowns stands for the long ones.
        lengths, in_long = np.diff(starts), np.repeat(is_long, np.diff(starts))
        columns = np.append(columns[~in_long], np.unique(columns[in_long]))
        starts = np.concatenate([[0], np.cumsum(lengths[~is_long]), [len(columns)]])
    records = ones(columns, starts, (len(starts) - 1, equations.size))
    crossed = records.T.tocsr() @ records
    if all(term.spec.relation is None for term in equations.terms):
        return crossed  # Each level has a record, which has brought its whole block.
    starts, parts = np.zeros(equations.size + 1, np.int64), []
    for term in equations.in_order:
        related, unknowns = _prior_pattern(term), equations.unknowns[term.name]
        starts[1:][unknowns] = starts[unknowns.start] + related.indptr[1:]
        parts.append(related.indices + unknowns.start)
    return crossed + ones(np.concatenate(parts), starts, shape)


def ones(columns: Integers, starts: Integers, shape: tuple[int, ...]) -> sparse.csr_array:
    index = sparse.get_index_dtype(maxval=max(*shape, len(columns)))
    entries = np.ones(len(columns), bool), columns.astype(index), starts.astype(index)
    return sparse.csr_array(entries, shape)


def _precision(relation: Relation) -> sparse.csr_array:
    """`relation.precision`, without its sparse products where it is diagonal."""
    if not relation.is_independent:
        return relation.precision
    levels = np.arange(len(relation) + 1)
    return sparse.csr_array((relation.precisions, levels[:-1], levels), (len(relation),) * 2)


def _prior_pattern(term: RandomTerm) -> sparse.csr_array:
    related = _precision(term.relation)
    if len(term.relation.groups):  # One without descendants has no entry at all.
        related = abs(related) + sparse.eye_array(len(term.relation))
    if term.k == 1:
        return related
    blocks = np.ones((related.nnz, term.k, term.k), bool)
    return sparse.bsr_array((blocks, related.indices, related.indptr), (term.size,) * 2).tocsr()


class Rows(NamedTuple):
    """The design with a row for each record, and in each entry a value for each trait.

    A record that has one effect of a level has entries for them all, so that they can be rotated.
    """

    starts: Integers
    columns: Integers
    values: Floats

    @classmethod
    def of(cls, equations: Equations) -> "Rows":
        design, size, traits = equations.design, equations.size, equations.trait_count
        effects, widths = np.zeros(size, np.int32), np.ones(size, np.int32)
        for term in equations.terms:
            unknowns = equations.unknowns[term.name]
            effects[unknowns], widths[unknowns] = np.arange(term.size) % term.k, term.k
        observations = np.repeat(np.arange(design.shape[0]), np.diff(design.indptr))
        effects = effects[design.indices]
        keys = observations // traits * size + design.indices - effects
        keys, blocks = np.unique(keys, return_inverse=True)
        records, firsts = np.divmod(keys, max(size, 1))
        offsets = np.append(0, np.cumsum(widths := widths[firsts], dtype=np.int64))
        values = np.zeros((offsets[-1], traits))
        values[offsets[blocks] + effects, observations % traits] = design.data
        columns = np.repeat(firsts - offsets[:-1], widths) + np.arange(len(values))
        starts = offsets[np.searchsorted(records, np.arange(len(equations.records) + 1))]
        return cls(starts, columns, values)

    @property
    def is_long(self) -> np.ndarray:
        """The many long rows that a singular covariance makes, which go through BLAS."""
        is_long = np.diff(self.starts) > MAX_SPARSE_ROW * self.values.shape[1]
        return is_long & (is_long.sum() > MAX_SPARSE_ROW)


class LongRows:
    """The `records` with long rows, whose unknowns make one dense block of the equations."""

    def __init__(self, rows: Rows, symbolic: Symbolic) -> None:
        self.records, lengths = np.flatnonzero(rows.is_long), np.diff(rows.starts)
        self._entries = np.repeat(rows.is_long, lengths)
        used, self._columns = np.unique(rows.columns[self._entries], return_inverse=True)
        self._rows = np.repeat(np.arange(len(self.records)), lengths[self.records])
        pairs = np.repeat(used, len(used)), np.tile(used, len(used))
        self._offsets = locate(symbolic, *pairs).reshape(len(used), len(used))

    def add_to(self, panels: Floats, design: Floats, precisions: Floats) -> None:
        """Add their W' inverse(R) W."""
        dense = self._dense(design)
        weighted = precisions[self.records] @ dense
        panels[self._offsets] += np.tensordot(dense, weighted, ((0, 1), (0, 1)))

    def fitted_variances(self, inverse: Floats, design: Floats) -> Floats:
        dense = self._dense(design)
        return np.tensordot(dense, inverse[self._offsets], 1) @ dense.mT

    def _dense(self, design: Floats) -> Floats:
        dense = np.zeros((len(self.records), design.shape[1], len(self._offsets)))
        dense[self._rows, :, self._columns] = design[self._entries]
        return dense


class Layout:
    """All that `Direct` needs besides the variances and weights.

    Attributes:
        design: The value of each entry of the `incidence` for each trait.
        rotated: For each term of several effects, the entries of each use of a level, (uses, k).
        is_rotated: For such a term, (levels, 1, 1). Genetic groups are not rotated, since some of
            their effects may be held at 0.
    """

    def __init__(self, equations: Equations, symbolic: Symbolic) -> None:
        rows = Rows.of(equations)
        self.symbolic, self.design, self.patterns = symbolic, rows.values, patterns_of(equations)
        self.incidence = incidence_of(rows, symbolic, rows.is_long)
        self.transposed = equations.design.T
        self.long = LongRows(rows, symbolic) if rows.is_long.any() else None
        self.priors, self.rotated, self.is_rotated = {}, {}, {}
        for term in equations.terms:
            unknowns, relation = equations.unknowns[term.name], term.relation
            self.priors[term.name] = prior_of(relation, symbolic.positions[unknowns], term.k)
            if term.k > 1:
                is_first = np.zeros(equations.size, bool)
                is_first[unknowns][:: term.k] = relation.precisions > 0
                self.is_rotated[term.name] = relation.precisions[:, None, None] > 0
                firsts = np.flatnonzero(is_first[rows.columns])
                self.rotated[term.name] = firsts[:, None] + np.arange(term.k)


def prior_of(relation: Relation, positions: Integers, k: int) -> Prior:
    precision = _precision(relation)
    return Prior(
        precision.indptr.astype(np.int64),
        precision.indices.astype(np.int32, copy=False),
        precision.data,
        (relation.precisions == 0).astype(np.int8),
        np.ascontiguousarray(positions).reshape(-1, k),
        np.argsort(positions),
    )


def incidence_of(rows: Rows, symbolic: Symbolic, is_left_out: np.ndarray) -> Incidence:
    size, lengths = len(symbolic.positions), np.diff(rows.starts)
    positions = symbolic.positions[rows.columns].astype(np.int32)
    entries = np.flatnonzero(np.repeat(~is_left_out, lengths))
    entries = entries[np.argsort(positions[entries], kind="stable")]
    column_starts = np.searchsorted(positions[entries], np.arange(size + 1))
    records = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[entries]
    return Incidence(rows.starts, positions, column_starts, entries, records)
