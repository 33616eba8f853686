"""Products of stacks: unrolled where a pattern is given, and otherwise a row at a time."""

from typing import Any

from gpustat._backend.jit import inline
from gpustat._backend.simd import (
    add_scaled,
    any_lane,
    assign,
    inner,
    matvec,
    part,
    select,
    sqrt,
    transpose,
)


@inline
def combine(out: Any, weights: Any, rows: Any) -> None:
    """out = weights @ rows."""
    assign(out, 0)
    for j in range(len(rows)):
        add_scaled(out, weights[j], rows[j])


@inline
def combine_sparse(out: Any, weights: Any, rows: Any) -> None:
    """The same, for weights that may be mostly 0."""
    assign(out, 0)
    for j in range(len(rows)):
        if any_lane(weights[j] != 0.0):
            add_scaled(out, weights[j], rows[j])


@inline
def transform(pattern: Any, matrix: Any, x: Any, scratch: Any) -> None:
    """Replace the vector x by matrix @ x."""
    if pattern is None:
        assign(scratch[0], x)
        for i in range(len(x)):
            x[i] = inner(scratch[0], matrix[i])
    else:
        matvec(pattern, matrix, x)


@inline
def transform_columns(pattern: Any, matrix: Any, columns: Any, scratch: Any) -> None:
    """Replace `columns` by matrix @ columns."""
    if pattern is None:
        for i in range(len(columns)):
            combine_sparse(part(scratch[i], 0, len(columns[i])), matrix[i], columns)
        for i in range(len(columns)):
            assign(columns[i], scratch[i])
    else:
        for j in range(len(columns[0])):
            matvec(pattern, matrix, transpose(columns)[j])


@inline
def transform_both_sides(pattern: Any, matrix: Any, cov: Any, scratch: Any) -> None:
    """Replace `cov` by matrix @ cov @ matrix'."""
    if pattern is None:
        for i in range(len(cov)):
            combine_sparse(scratch[i], matrix[i], cov)
        for i in range(len(cov)):
            assign(cov[i], transpose(scratch)[i])
        for i in range(len(cov)):
            combine_sparse(part(scratch[i], 0, i + 1), matrix[i], cov)
        for i in range(len(cov)):
            assign(part(cov[i], 0, i + 1), scratch[i])
            assign(part(transpose(cov)[i], 0, i), scratch[i])
    else:
        for j in range(len(cov)):
            matvec(pattern, matrix, transpose(cov)[j])
        for i in range(len(cov)):
            matvec(pattern, matrix, cov[i])


@inline
def square(product: Any, root: Any, full: bool) -> None:
    """The lower triangle of root @ root', or only its diagonal."""
    for i in range(len(product)):
        for j in range(0 if full else i, i + 1):
            product[i, j] = inner(root[i], root[j])


@inline
def triangularise(wide: Any, count: int) -> None:
    """Reflect the columns of `wide` (Householder) until its first rows are lower triangular."""
    width = len(wide[0])
    for i in range(count):
        normal = part(wide[i], i, width)
        norm = sqrt(inner(normal, normal))
        diagonal = select(normal[0] > 0.0, -norm, norm)
        normal[0] -= diagonal
        scale = select(norm > 1e-150, 1.0 / (normal[0] * diagonal), 0.0)
        for other in range(i + 1, len(wide)):
            row = part(wide[other], i, width)
            add_scaled(row, inner(normal, row) * scale, normal)
        assign(normal, 0)
        normal[0] = diagonal
