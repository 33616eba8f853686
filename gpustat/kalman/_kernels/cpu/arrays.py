"""Moves the values of a group of series, one to a lane, between arrays and stacks."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline
from gpustat._backend.simd import convert, gather, scatter, select, view, vmax


@inline
def locate(inputs: Any, series: Any, following: int) -> Any:
    """The lanes' lengths, their offsets in y, and the offset of the `following` series."""
    (_, steps, observed), rows, length = inputs.y.shape, series, view(series, np.int64) * 0
    length = gather(inputs.lengths, 0, series) if len(inputs.lengths) else length + steps
    if len(inputs.rows):
        rows, following = view(gather(inputs.rows, 0, series), np.uint64), inputs.rows[following]
    return length, rows * (steps * observed), following * steps * observed


@inline
def load_row(row: Any, array: Floats, series: Any, t: int, i: int, real: Any) -> None:
    """From an array of (series or 1, time or 1, rows, columns)."""
    _, times, rows, columns = array.shape
    index = series * (times * rows * columns if len(array) > 1 else 0)
    start = ((t if times > 1 else 0) * rows + i) * columns
    for j in range(len(row)):
        row[j] = convert(gather(array, start + j, index), real)


@inline
def load_matrix(matrix: Any, array: Floats, series: Any, t: int, real: Any) -> None:
    for i in range(len(matrix)):
        load_row(matrix[i], array, series, t, i, real)


@inline
def write(array: Floats, offset: int, index: Any, value: Any) -> None:
    scatter(array, offset, index, convert(value, array.dtype))


@inline
def write_where(mask: Any, array: Floats, offset: int, index: Any, value: Any) -> None:
    old = gather(array, offset, index)
    scatter(array, offset, index, select(mask, convert(value, array.dtype), old))


@inline
def store_row(mask: Any, array: Floats, series: Any, i: int, row: Any) -> None:
    """To an array of (series, 1, rows, columns)."""
    _, _, rows, columns = array.shape
    for j in range(len(row)):
        write_where(mask, array, i * columns + j, series * (rows * columns), row[j])


@inline
def store_matrix(mask: Any, array: Floats, series: Any, matrix: Any) -> None:
    for i in range(len(matrix)):
        store_row(mask, array, series, i, matrix[i])


@inline
def write_moments(out: Any, series: Any, t: int, mean: Any, cov: Any) -> None:
    """The user's states: variances or, if `out` is wide enough, whole symmetric matrices."""
    (_, steps, states), width = out.mean.shape, out.var.shape[2]
    for i in range(min(states, len(mean))):
        write(out.mean, t * states + i, series * (steps * states), mean[i])
        if width == states:
            write(out.var, t * width + i, series * (steps * width), vmax(0.0, cov[i, i]))
        elif width:
            for j in range(min(states, len(mean))):
                entry = vmax(0.0, cov[i, i]) if i == j else cov[max(i, j), min(i, j)]
                write(out.var, t * width + i * states + j, series * (steps * width), entry)
