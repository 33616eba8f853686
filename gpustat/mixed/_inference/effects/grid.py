"""The contrasts that give estimated marginal means (Searle, Speed and Milliken 1980).

A mean is the average prediction over a grid of all levels of the other factors, with covariates
at their means. Each term is averaged over its own variables, so the whole grid is never built.
"""

from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._inference.effects.terms import Factors


class _Axis(NamedTuple):
    """One dimension of the grid: a variable, or those that are nested in each other.

    Attributes:
        codes: For each variable, its level at each point of the axis.
        groups: The points with the same levels of the variables whose means are wanted.
        weights: They sum to 1 in each group.
    """

    codes: dict[str, Integers]
    groups: Integers
    weights: Floats


class Grid:
    """The levels of each variable of a design. `at` replaces some."""

    def __init__(self, design: Design, frame: pd.DataFrame, at: Mapping[str, Any]) -> None:
        self._design, self._factors = design, Factors(design, frame)
        self._variables = [
            set().union(*(self._factors.variables[key] for key in term.factors))
            for term in self._factors.terms
        ]
        self._codes, self._levels = dict[str, Integers](), dict[str, pd.Series]()
        for name, column in self._factors.columns.items():
            if (codes := self._levels_of(name, column)) is None:
                self._levels[name] = pd.Series([column.mean()])
            else:
                self._codes[name] = codes
                self._levels[name] = column.iloc[np.unique(codes, return_index=True)[1]]
        self._outer = {name: list[str]() for name in design.variables}
        for inner, outer in permutations(self._codes, 2):
            if self._is_nested(inner, outer) and inner not in self._outer[outer]:
                self._outer[inner].append(outer)
        self._at = {name: pd.Series(values).drop_duplicates() for name, values in at.items()}

    def means(self, names: list[str]) -> tuple[pd.DataFrame, sparse.csr_array]:
        """The combinations of these variables' levels, and the contrast of each one's mean."""
        levels = dict(self._levels)
        axes = [self._axis(variables, names, levels) for variables in self._nested_sets()]
        counts = [axis.groups.max() + 1 for axis in axes]
        size = 30.0 * np.prod(counts, dtype=float) * len(self._design.labels)
        CPU.require(size, "these means", "choose fewer levels with at=")
        cells = np.indices(counts).reshape(len(axes), -1)
        shown = {
            name: codes[np.unique(axis.groups, return_index=True)[1]][groups]
            for axis, groups in zip(axes, cells, strict=True)
            for name, codes in axis.codes.items()
            if name in names
        }
        order = np.lexsort([shown[name] for name in names[::-1]])

        points, averages = [], []
        for variables in self._variables:
            is_used = np.array([not variables.isdisjoint(axis.codes) for axis in axes])
            shape = np.where(is_used, [len(axis.groups) for axis in axes], 1)
            CPU.require(200.0 * np.prod(shape, dtype=float), "the grid", "choose levels with at=")
            points.append(own := np.indices(shape.tolist()).reshape(len(axes), -1))
            used = [(axes[a], own[a]) for a in np.flatnonzero(is_used)]
            weights = np.prod([np.ones(own.shape[1]), *(axis.weights[i] for axis, i in used)], 0)
            groups = [axis.groups[i] for axis, i in zip(axes, own, strict=True)] * is_used[:, None]
            entries = weights, (np.ravel_multi_index(groups, counts), np.arange(len(weights)))
            by_group = sparse.csr_array(entries, (len(order), len(weights)))
            of_cells = np.ravel_multi_index(cells[:, order] * is_used[:, None], counts)
            averages.append((by_group, of_cells))
        columns = {
            name: levels[name].array[codes[on_axis]]
            for axis, on_axis in zip(axes, np.hstack(points), strict=True)
            for name, codes in axis.codes.items()
        }
        matrix, start, blocks = self._design.matrix(pd.DataFrame(columns)), 0, []
        for term, (by_group, of_cells) in zip(self._factors.terms, averages, strict=True):
            rows = slice(start, start := start + by_group.shape[1])
            blocks.append((by_group @ matrix[rows, term.columns])[of_cells])
        table = pd.DataFrame({name: levels[name].array[shown[name][order]] for name in names})
        return table, sparse.hstack(blocks, "csr")

    def _levels_of(self, name: str, column: pd.Series) -> Integers | None:
        """Each record's level, or None for a covariate. As in emmeans, two values are levels."""
        factors = self._factors
        keys = [key for key, variables in factors.variables.items() if name in variables]
        coded = [key for key in keys if key in factors.codes and len(factors.variables[key]) == 1]
        if keys == coded:  # Values that no factor tells apart are one level.
            by_factor = [factors.codes[key] for key in keys]
            cells = np.ravel_multi_index(by_factor, [codes.max() + 1 for codes in by_factor])
            return pd.factorize(cells, sort=True)[0]
        codes, values = pd.factorize(column, sort=True)
        is_factor = any(factors.codes[key].max() + 1 == len(values) for key in coded)
        return codes if is_factor or column.dtype.kind not in "iuf" or len(values) <= 2 else None

    def _is_nested(self, inner: str, outer: str) -> bool:
        """Whether the formula says so, as in outer / inner, or the levels show it."""
        with_inner, with_outer = ([n in term for term in self._variables] for n in (inner, outer))
        if with_inner != with_outer and np.less_equal(with_inner, with_outer).all():
            return True
        of_level = np.empty(len(self._levels[inner]), int)
        of_level[self._codes[inner]] = self._codes[outer]
        return len(self._levels[outer]) > 1 and np.array_equal(
            of_level[self._codes[inner]], self._codes[outer]
        )

    def _nested_sets(self) -> list[list[str]]:
        names = list(self._outer)
        links = [[outer in self._outer[inner] for outer in names] for inner in names]
        count, sets = connected_components(np.array(links), directed=False)
        return [[names[i] for i in np.flatnonzero(sets == number)] for number in range(count)]

    def _axis(self, variables: list[str], names: list[str], levels: dict[str, pd.Series]) -> _Axis:
        """The axis of these variables. The values of `at` are put into `levels`."""
        if len(variables) == 1:
            (name,) = variables
            if name in self._at:
                self._require_levels(name)
                levels[name] = self._at[name]
            points = np.arange(len(levels[name]))
            groups = points if name in names else 0 * points
            return _Axis({name: points}, groups, 1 / np.bincount(groups)[groups])
        table = pd.DataFrame({name: self._codes[name] for name in variables}).drop_duplicates()
        for name in self._at.keys() & set(variables):
            self._require_levels(name)
            table = table[levels[name].isin(self._at[name]).to_numpy()[table[name]]]
        if table.empty:
            raise InputError(f"no record has the levels of {', '.join(variables)} that at gives")

        def grouped(by: list[str]) -> Any:
            return table.groupby(by or np.zeros(len(table)))

        shares = [1 / grouped(self._outer[name])[name].transform("nunique") for name in variables]
        weights = np.prod(shares, axis=0)
        groups = grouped([name for name in variables if name in names]).ngroup().to_numpy()
        codes = {name: table[name].to_numpy() for name in variables}
        return _Axis(codes, groups, weights / np.bincount(groups, weights)[groups])

    def _require_levels(self, name: str) -> None:
        values, column = self._at[name], self._factors.columns[name]
        if values.empty or (column.dtype.kind == "O" and not values.isin(column).all()):
            known = self._levels[name].tolist()[:30]
            raise InputError(f"at[{name!r}] must be among {known}, not {values.tolist()}")
