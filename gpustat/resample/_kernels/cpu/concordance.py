"""Rank correlations of pairs that a tile counts."""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import convert, load, splat, store
from gpustat.resample._kernels.arguments import RankedPairs, Tile
from gpustat.resample._kernels.cpu.tiles import LANES, as_floats, first_cell

MANY_LEVELS = 2**20  # Above this, use only two lanes, to keep the table of levels small.


def concordance(kendall: bool, pairs: RankedPairs, tile: Tile) -> Floats:
    """The covariance and the two variances, unscaled, as (data sets, 3, replicates).

    They are those of the signs of all differences for Kendall, and else of the midranks.
    """
    lanes = LANES if pairs.levels <= MANY_LEVELS else 2
    sums = np.empty((len(pairs.rows), 3, tile.cells.shape[1] * LANES))
    table = np.empty((pairs.levels + 1, lanes), np.int32)
    _concordance(lanes)(kendall, pairs, tile.cells, table, sums)
    return sums[..., : tile.replicates]


@inline
def _tie_end(levels: Any, start: int) -> int:
    stop = start + 1
    while stop < len(levels) and levels[stop] == levels[start]:
        stop += 1
    return stop


@inline
def _centred_rank(below: Any, here: Any, size: Any) -> Any:
    """Twice a level's centred midrank: the count below it minus the count above it."""
    return below - (size - below - here)


@inline
def _variance_term(kendall: bool, below: Any, here: Any, size: Any) -> Any:
    """What a level adds to a variance: its untied pairs, or its squared ranks."""
    rank = as_floats(_centred_rank(below, here, size))
    return as_floats(here) * (as_floats(below) if kendall else rank * rank)


@cache
def _concordance(lanes: int) -> Any:
    @kernel
    def concordance(
        kendall: bool, pairs: RankedPairs, cells: Integers, table: Integers, sums: Floats
    ) -> None:
        none, zero = splat(np.int32(0), lanes), splat(0.0, lanes)
        for data_set in range(len(sums)):
            rows, x, y = pairs.rows[data_set], pairs.x_levels[data_set], pairs.y_levels[data_set]
            for first in range(0, sums.shape[2], lanes):
                top = first_cell(cells, data_set, first // LANES) + first % LANES
                table[:] = 0
                size = below = none
                for i in range(len(rows)):
                    count = convert(load(cells, top + rows[i] * LANES, lanes), np.int32)
                    store(table, y[i] * lanes, load(table, y[i] * lanes, lanes) + count)
                    size += count
                # The table becomes y's ranks, or an empty Fenwick tree of the pairs with lesser x.
                covariance = x_spread = y_spread = zero
                for level in range(len(table)):
                    here = load(table, level * lanes, lanes)
                    y_spread += _variance_term(kendall, below, here, size)
                    store(
                        table, level * lanes, none if kendall else _centred_rank(below, here, size)
                    )
                    below += here

                start, below = 0, none
                while start < len(rows):
                    stop, here, y_total = _tie_end(x, start), none, zero
                    for i in range(start, stop):
                        score = load(table, y[i] * lanes, lanes)
                        if kendall:  # Those with a lesser y, less those with a greater one.
                            score = none - below
                            for node in (y[i] + 0, y[i] + 1):
                                while node:
                                    score += load(table, node * lanes, lanes)
                                    node &= node - 1
                        count = convert(load(cells, top + rows[i] * LANES, lanes), np.int32)
                        here += count
                        y_total += as_floats(count) * as_floats(score)
                    if kendall:
                        for i in range(start, stop):
                            count = convert(load(cells, top + rows[i] * LANES, lanes), np.int32)
                            node = y[i] + 1
                            while node < len(table):
                                store(table, node * lanes, load(table, node * lanes, lanes) + count)
                                node += node & -node
                    else:
                        y_total *= as_floats(_centred_rank(below, here, size))
                    covariance += y_total
                    x_spread += _variance_term(kendall, below, here, size)
                    start, below = stop, below + here
                for row, result in enumerate((covariance, x_spread, y_spread)):
                    store(sums, (3 * data_set + row) * sums.shape[2] + first, result)

    return concordance
