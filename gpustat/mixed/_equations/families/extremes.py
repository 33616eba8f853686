"""Fixed levels whose records all lie at one end of the trait's range, so their effect is infinite.

In that limit those records say nothing of anything else.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers


def factor_levels(matrix: sparse.csc_array, terms: list[slice]) -> list[Integers]:
    """Each record's level in each term of indicators. Level 0 is the one without a column."""
    factors = []
    for term in terms:
        starts = matrix.indptr[term.start : term.stop + 1]
        values, rows = (
            entries[starts[0] : starts[-1]] for entries in (matrix.data, matrix.indices)
        )
        if (values == 1).all() and np.bincount(rows, minlength=1).max() <= 1:
            levels = np.zeros(matrix.shape[0], np.intp)
            levels[rows] = np.repeat(np.arange(1, len(starts)), np.diff(starts))
            factors.append(levels)
    return factors


def in_extreme_levels(
    factors: list[Integers],
    y: Floats,
    ends: Callable[[Floats], Iterable[float]],
    has_constant: bool = True,
) -> np.ndarray:
    """Whether each record is in such a level, also once other such levels are set aside.

    Args:
        ends: Gives the ends of the range from the values that remain.
        has_constant: Otherwise a level without a column has no effect of its own.
    """
    is_usable, count = np.ones(len(y), bool), 0
    while count != (count := int(is_usable.sum())):
        for levels in factors:
            for end in ends(y[is_usable]):
                others = np.bincount(levels, is_usable & (y != end))
                others[0] += not has_constant
                is_usable &= (others > 0)[levels]
    return ~is_usable


def example_of(frame: pd.DataFrame, columns: list[str], mask: np.ndarray) -> str:
    """The number of these records, and the first one's values, for a message."""
    first = frame[columns].iloc[[mask.argmax()]]
    values = ", ".join(f"{name}={column.iloc[0]}" for name, column in first.items())
    return f"{np.count_nonzero(mask):,} record(s), such as one with {values},"
