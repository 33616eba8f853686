"""Random contingency tables with fixed margins, drawn cell by cell as in Patefield (1981)."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    any_lane,
    iota,
    load,
    select,
    splat,
    sqrt,
    store,
    vmax,
    vmin,
)
from gpustat._core.normals import uniform_pair
from gpustat.resample._kernels.arguments import Draws
from gpustat.resample._kernels.cpu.tiles import groups_for

_LANES = BYTES // 8  # One register, since all lanes wait for the one with the most rejections.


def table_chi_squares(rows: Floats, columns: Floats, draws: Draws, chunk: Chunk) -> Floats:
    """Pearson's chi-square of random tables whose rows and columns have these totals."""
    statistics = np.empty(groups_for(chunk.size, _LANES) * _LANES)
    _chi_squares(rows, columns, draws, chunk.start, np.empty(len(columns) * _LANES), statistics)
    return statistics[: chunk.size]


@inline
def _floor(x: Any) -> Any:
    nearest = (x + 2.0**52) - 2.0**52
    return select(nearest > x, nearest - 1, nearest)


@inline
def _hypergeometric(
    marked: Any, size: Any, total: Any, replicate: Any, stream: int, key: int
) -> Any:
    """The marked units in a sample of `size` from `total`, by Stadlober's (1990) ratio of uniforms.

    No step takes a logarithm or can round otherwise when fused, so all devices draw the same.
    """
    excess = total - marked - size
    low, high = vmax(-excess, 0.0), vmin(marked, size)
    mean, mode = size * marked / total, _floor((size + 1) * (marked + 1) / (total + 2))
    variance = mean * (total - marked) * (total - size) / (total * (total - 1))
    width = 1.7156 * (sqrt(variance + 0.5) + 0.524)
    drawn, attempt = select(low == high, low, -1.0), 0
    while any_lane(drawn < 0):
        height, offset = uniform_pair(attempt, replicate, stream, key)
        point, level = mean + 0.5 + width * (offset - 0.5) / height, height * height
        is_tried = (drawn < 0) & (point >= low) & (point < high + 1)
        count = select(is_tried, _floor(point), mode)
        # The chance of the count, relative to that of the mode, is a product of these ratios.
        chance, k, stop = splat(1.0, _LANES), vmin(count, mode), vmax(count, mode)
        while any_lane((k < stop) & (chance >= level)):
            up, down = (marked - k) * (size - k), (k + 1) * (excess + k + 1)
            ratio = select(count > mode, up, down) / select(count > mode, down, up)
            chance, k = select(k < stop, chance * ratio, chance), k + 1
        drawn, attempt = select(is_tried & (chance >= level), count, drawn), attempt + 1
    return drawn


@kernel
def _chi_squares(
    rows: Floats, columns: Floats, draws: Draws, first: int, unplaced: Floats, statistics: Floats
) -> None:
    total = 0.0
    for row in rows:
        total += row
    for done in range(0, len(statistics), _LANES):
        replicate, stream = iota(_LANES) + (first + done), draws.stream
        statistic, remaining = splat(0.0, _LANES), total
        for j in range(len(columns)):
            store(unplaced, j * _LANES, splat(columns[j], _LANES))
        for row in rows:
            wanted, available = splat(row, _LANES), splat(remaining, _LANES)
            for j in range(len(columns)):
                marked, expected = load(unplaced, j * _LANES, _LANES), row * columns[j] / total
                count = _hypergeometric(marked, wanted, available, replicate, stream, draws.key)
                wanted, available, stream = wanted - count, available - marked, stream - 1
                store(unplaced, j * _LANES, marked - count)
                statistic += (count - expected) * (count - expected) / expected
            remaining -= row
        store(statistics, done, statistic)
