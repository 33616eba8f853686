"""A pedigree, its inbreeding, and the inverse of its relationship matrix A."""

from collections.abc import Sized
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.mixed import _ancestry
from gpustat.mixed._ids import as_text, known_animals, place_among

MOST_ANIMALS = 2**29


class Pedigree:
    """Animals and their parents, in any order. A parent needs no row of its own.

    Ids are text: 6489, 6489.0 and "6489" are one animal, while "007" and "7" are two. An unknown
    parent is 0, NaN, None, "NA", ".", "*" or empty.

    Args:
        groups: Must be empty: unknown parents are unrelated members of one base population.
        use_inbreeding: If False, `inverse` follows Henderson's rules for a population without it.
    """

    def __init__(
        self, ids: Any, sires: Any, dams: Any, groups: Sized = (), use_inbreeding: bool = True
    ) -> None:
        if len(groups):
            raise InputError("this version does not support unknown-parent groups")
        shapes = [np.shape(column) for column in (ids, sires, dams)]
        if len(set(shapes)) > 1 or len(shapes[0]) != 1 or not 0 < len(ids) <= MOST_ANIMALS:
            raise InputError(
                f"ids, sires and dams must be lists of one length from 1 to {MOST_ANIMALS:,}, but "
                f"have shapes {shapes}"
            )
        rows = ids.index if isinstance(ids, pd.Series) else pd.RangeIndex(len(ids))
        animals, self._ids = known_animals(ids, "ids")
        if (animals < 0).any():
            raise InputError(f"{_name(rows, int(animals.argmin()))} of the pedigree has no id")
        listed, parents = len(self._ids), np.empty((len(ids), 2), np.int32)
        for side, (name, column) in enumerate({"sires": sires, "dams": dams}.items()):
            parents[:, side], self._ids = place_among(self._ids, *known_animals(column, name))
        for added in as_text(self._ids[listed:]).tolist():
            if added.startswith("-") and added[1:].isdigit():
                raise InputError(
                    f"the parent {added} has no row, and looks like a code for unknown; write 0 "
                    "for an unknown parent, or give this one a row"
                )

        # Numbered from 1, with 0 for an unknown parent.
        self._parents = np.zeros((len(self._ids) + 1, 2), np.int32)
        self._parents[animals + 1] = parents + 1
        self._refuse_conflicts(animals, parents, rows)
        self._order, is_acyclic = _ancestry.parents_first(self._parents)
        if not is_acyclic:
            loop = self.ids[np.append(self._order, self._order[0]) - 1].tolist()
            shown = loop if len(loop) <= 20 else [*loop[:10], "...", *loop[-10:]]
            raise InputError(
                f"animal {loop[0]} is its own ancestor: {' -> '.join(shown)}, where each arrow "
                "points to a parent; correct one of these parents, or make it unknown"
            )
        self.use_inbreeding = use_inbreeding

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        founders = np.count_nonzero(~self._parents[1:].any(axis=1))
        return f"Pedigree({len(self):,} animals, {founders:,} with no known parent)"

    @cached_property
    def ids(self) -> pd.Index:
        """The animals as they were listed, and then the parents that had no row."""
        return as_text(self._ids).rename("id")

    @property
    def inbreeding(self) -> pd.Series:
        """The inbreeding coefficient F of each animal."""
        return pd.Series(self._inbreeding[1:], self.ids, name="inbreeding", copy=True)

    def inverse(self) -> sparse.csr_array:
        """The inverse of A, in the order of `ids`."""
        contrasts, precisions = self._inverse_factors()
        return (contrasts.T @ (sparse.diags_array(precisions) @ contrasts)).tocsr()

    @cached_property
    def _inbreeding(self) -> Floats:
        return _ancestry.inbreeding(self._parents, self._order)

    def _inverse_factors(self) -> tuple[sparse.csr_array, Floats]:
        """M and w in inverse(A) = M' diag(w) M. Row i of M is animal i less its parents' mean."""
        count, parents = len(self), self._parents[1:]
        of_parents = self._inbreeding[parents] if self.use_inbreeding else -1.0 * (parents == 0)
        mendelian = 0.5 - of_parents.sum(axis=1) / 4
        if mendelian.min() < 1e-12:
            raise InputError(
                f"the parents of {self.ids[mendelian.argmin()]} are completely inbred, so A has no "
                "inverse; treat the last generations of that line as one animal"
            )
        columns = np.column_stack([np.arange(count, dtype=np.int32), parents - 1])
        known = columns >= 0
        values = np.broadcast_to([1, -0.5, -0.5], columns.shape)[known]
        starts = np.append(0, np.cumsum(known.sum(axis=1))).astype(np.int32)
        contrasts = sparse.csr_array((values, columns[known], starts), (count, count))
        contrasts.sum_duplicates()  # Selfing names one parent twice.
        return contrasts, 1 / mendelian

    def _refuse_conflicts(self, animals: Integers, parents: Integers, rows: pd.Index) -> None:
        differs = (self._parents[animals + 1] != parents + 1).any(axis=1)
        if differs.any():
            first = int(differs.argmax())
            second = int(np.flatnonzero((animals == animals[first]) & ~differs)[0])
            both = " and ".join(_name(rows, row) for row in sorted((first, second)))
            raise InputError(
                f"animal {self.ids[animals[first]]} has different parents in {both} of the "
                "pedigree; keep the right one"
            )


def _name(rows: pd.Index, position: int) -> str:
    return f"{rows.name or 'row'} {rows[position]}"
