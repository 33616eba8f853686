"""Calls a user's Numba function from a compiled loop, which releases the GIL."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted, overload

from gpustat._backend.arrays import Floats, Integers

__all__ = ["apply_to_rows", "is_jitted"]


def _rows(arrays: Any, lengths: Any, row: int) -> Any:
    """A tuple of each array's row, cut to its length."""


@overload(_rows)
def _typed_rows(arrays: Any, lengths: Any, row: int) -> Callable[..., Any]:
    def last(arrays: Any, lengths: Any, row: int) -> Any:
        return (arrays[0][row, : lengths[0]],)

    def with_others(arrays: Any, lengths: Any, row: int) -> Any:
        return (arrays[0][row, : lengths[0]],) + _rows(arrays[1:], lengths[1:], row)  # noqa: RUF005

    return last if len(arrays) == 1 else with_others


def _write(row: Floats, value: Any) -> None:
    """`row[:] = value`, which Numba itself takes seconds to compile."""


@overload(_write)
def _typed_write(row: Floats, value: Any) -> Callable[..., None]:
    def number(row: Floats, value: Any) -> None:
        row[0] = value

    def several(row: Floats, value: Any) -> None:
        values = np.asarray(value)
        if values.size != len(row):
            raise ValueError("the function must return the same number of values each time")
        for position, entry in enumerate(values.flat):
            row[position] = entry

    return number if isinstance(value, numba.types.Number | numba.types.Boolean) else several


@numba.njit(nogil=True)  # The function is part of its type, so no disk cache could serve it.
def apply_to_rows(function: Any, arrays: Any, lengths: Integers, results: Floats) -> None:
    """results[i] = function(arrays[0][i, : lengths[i, 0]], arrays[1][i, : lengths[i, 1]], ...)."""
    for row in range(len(results)):
        _write(results[row], function(*_rows(arrays, lengths[row], row)))
