"""Whether the kernels of many fits can serve a model, and in which form."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.many import reduction
from gpustat.mixed._inference.many.elimination import list_steps
from gpustat.mixed._inference.many.lanes import Lanes, evaluations
from gpustat.mixed._inference.many.reduction import Block, Fixed

MAX_FACTORS = 31  # Variances and covariances of the terms; a search's points grow as their square.
MAX_UPDATES = 3e7  # Of one elimination, each of which is listed.
MAX_SPARSE_LEVELS = 3000  # A sparse relation with more is not worth its eigenvectors.
# An exact fit takes as long as this many updates in lanes: at least, and for each record.
MIN_SINGLE_FIT, SINGLE_FIT_PER_RECORD = 1e8, 2e4


def lanes_of(equations: Equations) -> Lanes | None:
    """The model as the kernels take it, or None if they cannot fit it, or would take longer."""
    return equations.resident.get(CPU, "lanes", partial(_prepare, equations))


def _prepare(equations: Equations) -> Lanes | None:
    terms, records = equations.terms, equations.records
    factors = sum(term.k * (term.k + 1) // 2 for term in terms)
    if equations.trait_count > 1 or len(equations.classes) > 1 or factors > MAX_FACTORS:
        return None
    if equations.field or any(term.k > 1 and term.spec.factors is not None for term in terms):
        return None
    single_fit = MIN_SINGLE_FIT + SINGLE_FIT_PER_RECORD * len(records)
    single_fit += float(min(sum(term.relation.dense_levels for term in terms), len(records))) ** 3
    max_updates = min(single_fit / evaluations(factors), MAX_UPDATES)
    rank = float(equations.ranks[0])
    if any(len(t.relation.groups) for t in terms) or rank**3 > max_updates or rank >= len(records):
        return None
    weights = records.weights / records.weights.mean()
    fixed = Fixed.of(equations, weights)
    with blas_threads():
        for blocks in _forms(equations, max_updates):
            priors = [sparse.kron(b.precision, sparse.eye_array(b.term.k), "coo") for b in blocks]
            prior = sparse.block_diag(priors, "coo") if blocks else sparse.coo_array((0, 0))
            shapes = [(block.levels, block.term.k) for block in blocks]
            gram = reduction.cross_products(blocks, fixed, weights)
            if listing := list_steps(gram, prior, shapes, fixed.contrasts, max_updates):
                return Lanes(equations, blocks, fixed, weights, listing)
    return None


def _forms(equations: Equations, max_updates: float) -> Iterator[list[Block]]:
    """The ways to write the terms that may be small enough, the more promising first."""
    terms = equations.terms
    related = [term for term in terms if term.k == 1 and not term.relation.is_independent]
    largest = max(related, key=lambda t: (t.relation.dense_levels, t.size), default=None)
    is_dense = bool(largest and largest.relation.dense_levels)
    can_be_sparse = not equations.implicit and equations.size <= max_updates / 3
    if can_be_sparse and not is_dense:
        yield list(map(reduction.sparse_block, terms))
    if largest and _suits_eigenvectors(equations, largest, max_updates):
        others = [reduction.sparse_block(term) for term in terms if term is not largest]
        yield [reduction.eigenvector_block(equations, largest), *others]
    elif can_be_sparse and is_dense:
        yield list(map(reduction.sparse_block, terms))


def _suits_eigenvectors(equations: Equations, term: RandomTerm, max_updates: float) -> bool:
    """Each eigenvector is then linked to all the other unknowns."""
    levels, others = len(np.unique(term.on_levels.indices)), equations.size - term.size
    return (
        all(other is term for other in equations.implicit)
        and (levels <= MAX_SPARSE_LEVELS or term.relation.dense_levels > 0)
        and levels * (others + 1) * (others + 2) / 2 <= max_updates
        and 48 * levels**2 <= CPU.budget()
    )
