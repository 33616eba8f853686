"""Draws one chain's precision matrices on the CPU, and what its missing traits add to them."""

import math
from typing import Any

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline
from gpustat._core.variates import gamma, normal
from gpustat.mixed._kernels.gibbs.state import HALF_T


@inline
def cholesky(matrix: Floats, size: int, rank: int) -> None:
    """Replace the first `rank` columns of the lower triangle by those of its factor."""
    for b in range(rank):
        for a in range(b, size):
            entry = matrix[a, b]
            for c in range(b):
                entry -= matrix[a, c] * matrix[b, c]
            if a == b:
                matrix[a, a] = math.sqrt(max(entry, 0.0))
            else:
                matrix[a, b] = entry / matrix[b, b] if matrix[b, b] > 0 else 0.0


@inline
def solve_transposed(lower: Floats, sides: Floats, size: int, columns: int) -> None:
    """Replace `sides` by inverse(L') sides."""
    for a in range(size - 1, -1, -1):
        for column in range(columns):
            for b in range(a + 1, size):
                sides[a, column] -= lower[b, a] * sides[b, column]
            sides[a, column] /= lower[a, a]


@inline
def _row_product(matrix: Floats, a: int, b: int, columns: int) -> float:
    total = 0.0
    for column in range(columns):
        total += matrix[a, column] * matrix[b, column]
    return total


@inline
def eliminate_missing(precision: Floats, order: Integers, observed: int, matrix: Floats) -> None:
    """Put the precision in this order, and take Schur complements from the last trait back.

    That leaves the precision of the observed traits, and below it each missing trait's row of the
    precision of itself and those before it.
    """
    traits = len(order)
    for a in range(traits):
        for b in range(traits):
            matrix[a, b] = precision[order[a] * traits + order[b]]
    for last in range(traits - 1, observed - 1, -1):
        for a in range(last):
            for b in range(last):
                matrix[a, b] -= matrix[last, a] * matrix[last, b] / matrix[last, last]


@inline
def complete_squares(
    pattern: Any, order: Integers, rows: Floats, factor: Floats, squares: Floats, source: Integers
) -> None:
    """Draw the `squares` of all of a pattern's residuals, given those of the observed ones.

    Whitened, the missing ones are independent noise, so they continue the Cholesky factor of the
    squares as in Bartlett's decomposition. That has no more columns than there are records.

    Args:
        rows: From `eliminate_missing`.
        factor: On entry, the lower triangle of the observed squares in `order`, and otherwise 0.
    """
    traits, rank = len(order), min(len(order), pattern.records)
    cholesky(factor, pattern.observed, min(pattern.observed, rank))
    for a in range(pattern.observed, traits):
        for column in range(min(a + 1, rank)):
            if column < a:
                noise = normal(source)
            else:
                noise = math.sqrt(2 * gamma(source, (pattern.records - a) / 2))
            entry = noise * math.sqrt(rows[a, a])
            for b in range(a):
                entry -= rows[a, b] * factor[b, column]
            factor[a, column] = entry / rows[a, a]
    for a in range(traits):
        for b in range(traits):
            squares[order[a], order[b]] = _row_product(factor, a, b, rank)


@inline
def draw_precision(
    component: Any, effects: Any, precision: Floats, total: Floats, root: Floats, source: Integers
) -> None:
    """Draw a Wishart `precision` by Bartlett's decomposition. `total` is its sum of squares.

    A half-t adds a diagonal of gammas to that, drawn given the present precision (Huang and Wand
    2013).
    """
    k = component.k
    for a in range(k):
        effect = effects[a]
        if component.prior == HALF_T:
            rate = effect.rate + precision[a * k + a] / 2
            total[a, a] += gamma(source, (effect.prior_df + 1) / 2) / rate
        for b in range(a):
            if effects[b].block == effect.block:
                root[a, b] = normal(source)
            else:
                root[a, b] = total[a, b] = 0.0
            root[b, a] = 0.0
        root[a, a] = math.sqrt(2 * gamma(source, effect.bartlett_df / 2))
    cholesky(total, k, k)
    solve_transposed(total, root, k, k)
    for a in range(k):
        for b in range(k):
            precision[a * k + b] = _row_product(root, a, b, k)
