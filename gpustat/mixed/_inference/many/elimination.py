"""Lists the steps of the sparse elimination that all responses and trial points share."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._kernels.cholesky.factor import locate
from gpustat.mixed._kernels.cholesky.symbolic import analyse_in_order, elimination_order
from gpustat.mixed._kernels.many.tables import Elimination, assign_slots


class Listing(NamedTuple):
    """The `steps`, the length of their longest column, and the memory that they need."""

    steps: Elimination
    height: int
    memory: int


class _Sources(NamedTuple):
    rows: Integers
    columns: Integers
    left: Integers
    right: Integers
    coefficients: Floats


def list_steps(
    gram: sparse.coo_array,
    prior: sparse.coo_array,
    shapes: list[tuple[int, int]],
    contrasts: Floats,
    max_updates: float,
) -> Listing | None:
    """The elimination of `tables`, or None if it would take more updates than this.

    Args:
        gram: [Z X]' W [Z X].
        prior: inverse(K) for the columns of Z.
        shapes: The levels and effects of each term of Z.
        contrasts: U, a square matrix.
    """
    random, eliminated = prior.shape[0], gram.shape[0]
    size, factors = eliminated + len(contrasts) + 1, sum(k * (k + 1) // 2 for _, k in shapes)
    if gram.nnz + prior.nnz > 2 * max_updates:
        return None
    sources = _sources(gram, prior, shapes, contrasts, factors)
    trailing = np.arange(random, size)  # These columns are stored whole.
    rows = np.concatenate([sources.rows, sources.columns, np.repeat(trailing, len(trailing))])
    columns = np.concatenate([sources.columns, sources.rows, np.tile(trailing, len(trailing))])
    pattern = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    order = np.append(elimination_order(pattern[:random, :random]), trailing)
    if (symbolic := analyse_in_order(pattern, order, max_updates, max_width=1)) is None:
        return None
    starts, heights = symbolic.row_starts, np.diff(symbolic.row_starts)[:eliminated]
    if (updates := (heights * (heights - 1) // 2).sum()) > max_updates:
        return None

    is_lower = symbolic.positions[sources.rows] >= symbolic.positions[sources.columns]
    sources = _Sources._make(values[is_lower] for values in sources)
    entries = locate(symbolic, sources.rows, sources.columns)
    by_entry = np.argsort(entries, kind="stable")
    height = int(heights.max(initial=0))
    zero = factors + 1 + height
    slots, targets = np.full(starts[-1], zero, np.int32), np.empty(updates, np.int32)
    memory = assign_slots(starts, symbolic.rows, eliminated, zero, slots, targets)
    remaining = np.indices((size - eliminated,) * 2).reshape(2, -1) + eliminated
    steps = Elimination(
        starts=starts.astype(np.int32),
        slots=slots,
        source_starts=np.searchsorted(entries[by_entry], np.arange(len(slots) + 1)).astype(
            np.int32
        ),
        left=sources.left[by_entry].astype(np.int32),
        right=sources.right[by_entry].astype(np.int32),
        coefficients=sources.coefficients[by_entry],
        targets=targets,
        remains=slots[locate(symbolic, *remaining)].reshape(size - eliminated, -1),
    )
    return Listing(steps, height, memory)


def _sources(
    gram: sparse.coo_array,
    prior: sparse.coo_array,
    shapes: list[tuple[int, int]],
    contrasts: Floats,
    one: int,
) -> _Sources:
    """What each entry is made of. The factors are the rows of each F in turn, and then `one`."""
    random, eliminated = prior.shape[0], gram.shape[0]
    effects, firsts = np.zeros(eliminated, np.int64), np.full(eliminated, one)
    start = first = 0
    for levels, k in shapes:
        effects[start : start + levels * k] = of_term = np.tile(np.arange(k), levels)
        firsts[start : start + levels * k] = first + of_term * (of_term + 1) // 2
        start, first = start + levels * k, first + k * (k + 1) // 2

    def spread(unknowns: Integers) -> tuple[Integers, Integers, Integers]:
        """Effect c of a level adds to its effects a <= c, times F[c, a].

        Returns, for each such addition, its place among `unknowns`, its target and its factor.
        """
        counts = effects[unknowns] + 1
        origins = np.repeat(np.arange(len(unknowns)), counts)
        a, unknowns = (
            np.arange(len(origins)) - (np.cumsum(counts) - counts)[origins],
            unknowns[origins],
        )
        return origins, unknowns - effects[unknowns] + a, firsts[unknowns] + a

    def constants(rows: Integers, columns: Integers, values: Floats) -> _Sources:
        return _Sources(rows, columns, np.full(len(rows), one), np.full(len(rows), one), values)

    by_row, rows, left = spread(gram.row)
    origins, columns, right = spread(gram.col[by_row])
    products, targets, factors = spread(np.arange(random))
    combinations, fixed = np.nonzero(contrasts)
    response = np.full(len(products), eliminated + len(contrasts))
    parts = [
        _Sources(rows[origins], columns, left[origins], right, gram.data[by_row[origins]]),
        _Sources(response, targets, factors, products, np.ones(len(products))),
        constants(prior.row, prior.col, prior.data),
        constants(eliminated + combinations, random + fixed, contrasts[combinations, fixed]),
    ]
    return _Sources._make(map(np.concatenate, zip(*parts, strict=True)))
