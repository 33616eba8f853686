"""The unknowns in coordinates z that depend little on each other, so that sweeps mix quickly.

Fixed effects have a flat prior, so any change of them is free. A dense relation is rotated onto
axes that are independent in the prior, and nearly so in the data.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat.mixed._design.fixed import FixedEffects
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations

DENSE = 0.25  # The share of non-zeros in a precision matrix from which it counts as dense.
MAX_FILLED = 300_000  # Entries that sparse fixed columns may take once they are orthogonal.


class Coordinates(NamedTuple):
    """The equations' unknowns are `transform` @ z.

    Attributes:
        design: Of z, with each record multiplied by the root of its weight.
        precisions: Of each term's levels, in z.
        offsets: For each term and effect, the fixed z that equal an effect of 1 in all levels. It
            is 0 if there are none.
    """

    transform: sparse.csr_array
    design: sparse.csr_array
    precisions: dict[str, sparse.csr_array]
    offsets: dict[str, Floats]


def is_dense(term: RandomTerm) -> bool:
    relation = term.relation
    if relation.contrasts is None or relation.parents is not None:
        return False
    return relation.expansion is not None or relation.precision.nnz > DENSE * len(relation) ** 2


def choose(equations: Equations) -> Coordinates:
    with blas_threads():
        fixed = sparse.eye_array(equations.fixed_size, format="csr")
        for trait, effects in enumerate(equations.fixed):
            selection = _trait_selection(equations, trait)
            change = _orthogonalising(effects) - sparse.eye_array(len(effects.labels))
            fixed += selection @ change @ selection.T
        blocks, above, precisions, offsets = [], [], {}, {}
        for term in equations.in_order:
            offsets[term.name] = np.zeros((equations.fixed_size, term.k))
            if is_dense(term):
                rotation, explained = _axes(equations, term)
                precisions[term.name] = sparse.eye_array(len(term.relation), format="csr")
            else:
                rotation = sparse.eye_array(term.size, format="csr")
                explained = sparse.csr_array((equations.fixed_size, term.size))
                precisions[term.name] = term.relation.precision
                if equations.fixed_size and not len(term.relation.groups):
                    solved = spsolve(fixed.tocsc(), _offsets(equations, term))
                    offsets[term.name] = solved.reshape(-1, term.k)
            blocks.append(rotation)
            above.append(-explained)
    rows = [sparse.hstack([fixed, *above], "csr")]
    if blocks:
        zeros = sparse.csr_array((equations.size - equations.fixed_size, equations.fixed_size))
        rows.append(sparse.hstack([zeros, sparse.block_diag(blocks, "csr")], "csr"))
    transform = sparse.vstack(rows, "csr")
    roots = np.repeat(np.sqrt(equations.records.weights), equations.trait_count)
    design = sparse.diags_array(roots, format="csr") @ equations.design @ transform
    largest = np.zeros(equations.size)
    np.maximum.at(largest, design.indices, abs(design.data))
    design.data[abs(design.data) < 1e-11 * largest[design.indices]] = 0  # Cancelled, to rounding.
    design.eliminate_zeros()
    return Coordinates(transform, design, precisions, offsets)


def _trait_selection(equations: Equations, trait: int) -> sparse.csr_array:
    """The matrix that puts one trait's fixed effects among those of all traits."""
    identity = sparse.eye_array(equations.fixed_size, format="csr")
    return identity[:, equations.fixed_unknowns[trait]]


def _design_of(equations: Equations, term: RandomTerm, effect: int) -> sparse.csr_array:
    """One effect's design, for the records that have its trait."""
    trait = term.traits[effect]
    rows = np.flatnonzero(equations.records.observed[:, trait]) * equations.trait_count + trait
    return term.design[rows][:, effect :: term.k]


def _orthogonalising(fixed: FixedEffects) -> sparse.csr_array:
    """A transform that makes columns orthogonal to each other and the largest factor, if cheap."""
    count, records = len(fixed.labels), len(fixed.weights)
    identity = sparse.eye_array(count, format="csr")
    entries = fixed.residuals.tocoo()
    is_dense_column = (fixed.diagonal[entries.row] == 0) & (entries.data != 0)
    columns, positions = entries.row[is_dense_column], entries.col[is_dense_column]
    is_full = np.diff(fixed.matrix.indptr)[columns] > records / 2
    is_chosen = is_full | (records * len(columns) <= MAX_FILLED)
    if not is_chosen.any():
        return identity
    residuals, chosen = fixed.residuals[:, positions[is_chosen]], identity[columns[is_chosen]]
    left = (fixed.matrix @ residuals).toarray() * np.sqrt(fixed.weights)[:, None]
    upper = linalg.qr(left, mode="r")[0][: left.shape[1]]
    whitener = linalg.solve_triangular(upper, np.diag(np.sign(upper.diagonal())))
    return identity - chosen.T @ chosen + residuals @ sparse.csr_array(whitener) @ chosen


def _axes(equations: Equations, term: RandomTerm) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The term's unknowns from independent ones, and the part of those that X explains."""
    count = len(term.relation)
    root = linalg.solve(term.relation.rows.toarray(), np.diag(term.relation.precisions**-0.5))
    gram, explained = np.zeros((count, count)), []
    for effect, trait in enumerate(term.traits):
        fixed, design = equations.fixed[trait], _design_of(equations, term, effect) @ root
        coefficients = fixed.project(design)
        design -= fixed.matrix @ coefficients
        gram += design.T @ (fixed.weights[:, None] * design)
        explained.append(_trait_selection(equations, trait) @ coefficients)
    # Rounding must not choose the axes: a slight ramp parts equal eigenvalues, and signs are fixed.
    # Both go by the levels, since rounding may have chosen the root's pivots.
    levels = root if term.relation.expansion is None else term.relation.expansion @ root
    ramp = np.linspace(1e-4, 1e-3, len(levels)) * equations.records.weights.mean()
    axes = np.linalg.eigh(gram + levels.T @ (ramp[:, None] * levels))[1]
    axes *= np.sign(np.cos(np.arange(len(levels))) @ levels @ axes)
    by_level = np.stack([part @ axes for part in explained], axis=2)
    rotation = sparse.kron(sparse.csr_array(root @ axes), sparse.eye_array(term.k), "csr")
    return rotation, sparse.csr_array(by_level.reshape(equations.fixed_size, term.size))


def _offsets(equations: Equations, term: RandomTerm) -> Floats:
    offsets = np.zeros((equations.fixed_size, term.k))
    for effect, trait in enumerate(term.traits):
        fixed = equations.fixed[trait]
        covariate = _design_of(equations, term, effect).sum(axis=1)[:, None]
        coefficients = fixed.project(covariate)
        if abs(covariate - fixed.matrix @ coefficients).max() < 1e-9:
            offsets[equations.fixed_unknowns[trait], effect] = coefficients[:, 0]
    return offsets
