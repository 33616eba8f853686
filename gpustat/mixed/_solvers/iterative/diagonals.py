"""The diagonal blocks of W' inverse(R) W, as a sparse map from the entries of inverse(R)."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers


class Visits(NamedTuple):
    """Each pair of a record and a level of a term, with the values of that level's k effects."""

    records: Integers
    levels: Integers
    values: Floats

    @classmethod
    def of(cls, design: sparse.csr_array, traits: int, k: int) -> "Visits":
        shape = design.shape[0] // traits, design.shape[1]
        merged = sparse.csr_array((design.data, design.indices, design.indptr[::traits]), shape)
        entries = (merged if k == 1 else merged.sorted_indices()).tocoo()
        if k == 1:
            return cls(entries.row, entries.col, entries.data[:, None])
        levels, effects = np.divmod(entries.col, k)
        is_first = (np.diff(entries.row, prepend=-1) | np.diff(levels, prepend=-1)) != 0
        values = np.zeros((np.count_nonzero(is_first), k))
        values[np.cumsum(is_first) - 1, effects] = entries.data
        return cls(entries.row[is_first], levels[is_first], values)

    def is_nested(self, groups: Integers) -> bool:
        """Whether each group of records has one level, as does each record whose group is -1."""
        count = groups.max(initial=0) + 1
        of_visits = np.where(groups < 0, count + np.arange(len(groups)), groups)[self.records]
        levels = np.empty(count + len(groups), self.levels.dtype)
        levels[of_visits] = self.levels
        return bool((levels[of_visits] == self.levels).all())


class Precisions(NamedTuple):
    """A record's inverse(R) is its weight times the matrix that its key picks from a table."""

    keys: Integers
    weights: Floats
    table_size: int
    traits: int


def block_map(
    visits: Visits, level_count: int, effect_traits: Integers, precisions: Precisions
) -> sparse.csr_array:
    """The matrix that gives each level's k x k block, flattened, from the flattened table."""
    (keys, weights, table_size, traits), k = precisions, len(effect_traits)
    cells, names = visits.levels, np.arange(level_count)
    if table_size > 1:
        cells, names = pd.factorize(cells * np.int64(table_size) + keys[visits.records])
    (levels, cell_keys), weights = np.divmod(names, table_size), weights[visits.records]
    sums = np.empty((len(names), k, k))
    for a, b in combinations_with_replacement(range(k), 2):
        products = weights * visits.values[:, a] * visits.values[:, b]
        sums[:, a, b] = sums[:, b, a] = np.bincount(cells, products, len(names))
    cell, row, column = np.nonzero(sums)
    rows = (levels[cell] * k + row) * k + column
    columns = (cell_keys[cell] * traits + effect_traits[row]) * traits + effect_traits[column]
    shape = level_count * k * k, table_size * traits * traits
    return sparse.csr_array((sums[cell, row, column], (rows, columns)), shape)
