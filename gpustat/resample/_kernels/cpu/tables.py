"""Random contingency tables with fixed margins, drawn cell by cell as in Patefield (1981)."""

import math

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._core.streams import philox
from gpustat._core.variates import open_uniform
from gpustat.resample._kernels.arguments import Draws


def table_chi_squares(rows: Floats, columns: Floats, draws: Draws, chunk: Chunk) -> Floats:
    """Pearson's chi-square of random tables whose rows and columns have these totals."""
    statistics = np.empty(chunk.size)
    _chi_squares(rows, columns, draws, chunk.start, np.empty_like(columns), statistics)
    return statistics


@inline
def _hypergeometric(
    marked: float, size: float, total: float, cell: int, replicate: int, draws: Draws
) -> float:
    """The marked units in a sample of `size` from `total`, by Stadlober's (1990) ratio of uniforms.

    No step takes a logarithm or can round otherwise when fused, so all devices draw the same.
    """
    excess = total - marked - size
    low, high = max(-excess, 0.0), min(marked, size)
    if low == high:
        return low
    mean, mode = size * marked / total, np.floor((size + 1) * (marked + 1) / (total + 2))
    variance = mean * (total - marked) * (total - size) / (total * (total - 1))
    width, attempt = 1.7156 * (math.sqrt(variance + 0.5) + 0.524), 0
    while True:
        w0, w1, w2, w3 = philox(cell, replicate, attempt, draws.stream, draws.key)
        height, offset, attempt = open_uniform(w0, w1), open_uniform(w2, w3), attempt + 1
        count = np.floor(mean + 0.5 + width * (offset - 0.5) / height)
        if low <= count <= high:
            chance, k = 1.0, mode  # Relative to that of the mode.
            while k < count and chance >= height * height:
                chance, k = (
                    chance * ((marked - k) * (size - k) / ((k + 1) * (excess + k + 1))),
                    k + 1,
                )
            while k > count and chance >= height * height:
                chance, k = chance * (k * (excess + k) / ((marked - k + 1) * (size - k + 1))), k - 1
            if chance >= height * height:
                return float(count)


@kernel
def _chi_squares(
    rows: Floats, columns: Floats, draws: Draws, first: int, unplaced: Floats, statistics: Floats
) -> None:
    total = 0.0
    for row in rows:
        total += row
    for replicate in range(len(statistics)):
        statistic, remaining, cell = 0.0, total, 0
        for j in range(len(columns)):
            unplaced[j] = columns[j]
        for row in rows:
            wanted, available = row, remaining
            for j in range(len(columns)):
                count = _hypergeometric(
                    unplaced[j], wanted, available, cell, first + replicate, draws
                )
                wanted, available, cell = wanted - count, available - unplaced[j], cell + 1
                unplaced[j] -= count
                expected = row * columns[j] / total
                statistic += (count - expected) * (count - expected) / expected
            remaining -= row
        statistics[replicate] = statistic
