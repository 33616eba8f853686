"""Order statistics of a few values, for use inside kernels."""

import math
from typing import Any

from gpustat._backend.jit import inline


@inline
def sort_finite(values: Any, first: int, step: int, count: int, pilot: Any) -> int:
    """Sort the finite ones of `count` spaced values into `pilot[0]`, and return their number.

    Each is put at its rank, which takes no branch that could be mispredicted.
    """
    size = 0
    for i in range(count):
        pilot[1, size] = value = values[first + i * step]
        size += math.isfinite(value)
    for i in range(size):
        rank, value = 0, pilot[1, i]
        for j in range(size):
            rank += (pilot[1, j] < value) | ((pilot[1, j] == value) & (j < i))
        pilot[0, rank] = value
    return size


@inline
def select_rank(values: Any, start: int, stop: int, rank: int) -> float:
    """Hoare's selection, which reorders the values from `start` to `stop`. None may be NaN."""
    first, last = start, stop - 1
    while first < last:
        pivot, i, j = values[(first + last) >> 1], first, last
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            first = i
        if rank < i:
            last = j
    return values[rank]
