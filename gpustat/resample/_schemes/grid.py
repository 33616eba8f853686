"""Random permutations as a grid, so that R + C orders of the samples give R C replicates.

A statistic of two matrices depends only on how one is ordered against the other. So one is put in
R random orders and the other in C, and every combination is a replicate. Any two of them are
independent, so a count has the variance that it has for separate permutations.

The data's own order takes a cell of the grid at random, and gives its row and column the identity.
Under the null hypothesis that cell is then like any other, which makes the p-value exact.
"""

import math
from collections.abc import Callable

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import Shuffles

MAX_SIDE = 128  # More columns would save little, and their sums would leave the cache.
_STEP = 16  # Columns come in whole vectors.


class Grid:
    """The rows arrange the samples' `codes`, and the columns arrange the samples themselves.

    If the distinct arrangements of the codes are few, they are the rows of a single column.

    Attributes:
        count, exact: As for `Arrangements`.
        own_row, own_column: The data's order on each side, as (1, samples) on the device.
        columns: As (columns, samples) on the device.
    """

    def __init__(
        self, codes: Integers, units: Units, key: int, n_resamples: float, device: Device
    ) -> None:
        members = units.member_matrix("a test of distances").astype(np.int32)
        if members.shape[1] == 1:
            patterns, labels = np.arange(codes.max() + 1)[:, None], codes[members[:, 0]]
        else:
            patterns, labels = np.unique(codes[members], axis=0, return_inverse=True)
        labels = labels.astype(np.int32).ravel()
        self.device, self._rows = device, Shuffles(labels, units.bounds, key, n_resamples, device)
        self.count, self.exact = self._rows.extent
        on_host = patterns, members, codes[members].reshape(1, -1), members.reshape(1, -1)
        self._patterns, members, self.own_row, self.own_column = device.put_all(
            [array.astype(np.int32) for array in on_host]
        )
        if self.exact:
            self._own_cell, self.columns = self.count, self.own_column
            return
        generator = np.random.default_rng(key)
        self._own_cell = int(generator.integers(self.count + 1))
        width = min(_STEP * max(round(math.sqrt(self.count) / _STEP), 1), MAX_SIDE)
        identity, column_key = np.arange(units.count, dtype=np.int32), generator.integers(2**63)
        shuffles = Shuffles(identity, units.bounds, int(column_key), self.count, device)
        self.columns = _orders(shuffles, members, Chunk(0, width, np.zeros(1, np.uint8)))
        self.columns[self._own_cell % width] = self.own_column[0]

    def replicates(self, of_rows: Callable[[Array], Array], chunk: Chunk) -> Array:
        """The chunk's replicates, as (statistics, replicates).

        Args:
            of_rows: Takes some rows as (rows, samples), and returns (statistics, rows, columns).
        """
        width, own = len(self.columns), self._own_cell
        first, last = (number + (number >= own) for number in (chunk.start, chunk.stop - 1))
        span = chunk._replace(start=first // width, stop=last // width + 1)
        rows = _orders(self._rows, self._patterns, span)
        if span.start <= own // width < span.stop:
            rows[own // width - span.start] = self.own_row[0]
        cells, skipped = of_rows(rows), span.start * width
        cells = cells.reshape(len(cells), -1)[:, first - skipped : last + 1 - skipped]
        if not first < own < last:
            return cells
        return self.device.xp.concatenate([cells[:, : own - first], cells[:, own - first + 1 :]], 1)


def _orders(shuffles: Shuffles, patterns: Array, chunk: Chunk) -> Array:
    """The shuffled labels of the units, each replaced by the pattern of its samples."""
    return patterns.take(shuffles.table(chunk), axis=0).reshape(chunk.size, -1)
