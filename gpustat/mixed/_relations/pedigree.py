"""A pedigree, its inbreeding, and the inverse of its relationship matrix A."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.labels import labels_of, match_labels
from gpustat._errors import InputError
from gpustat.mixed._design.ids import (
    as_text,
    factorize,
    known_animals,
    recode_among,
    refuse_misspelt_additions,
    refuse_unknown_codes,
)
from gpustat.mixed._design.labelled import rows_by_id
from gpustat.mixed._relations import ancestry
from gpustat.mixed._relations.relation import Relation

MAX_ANIMALS = 2**29


class Pedigree:
    """Animals and their parents, which give a model the relationship matrix A.

    The animals may come in any order, and a parent needs no row of its own. Ids are text, so 6489,
    6489.0 and "6489" are one animal, while "007" and "7" are two. `io.read_pedigree` reads a
    pedigree from a file.

    Parameters
    ----------
    ids : array_like
        The animals.
    sires, dams : array_like
        Their parents. An unknown parent is 0, NaN, None, empty, punctuation alone, or a word such
        as "NA" or "unknown". Series are matched by their labels.
    groups : iterable
        The parents that stand for genetic groups of unknown parents. They become fixed effects.
    use_inbreeding : bool
        Whether A accounts for inbreeding. If not, its inverse follows Henderson's simple rules.
    unknown : str, int or list of those
        Further codes for an unknown parent, such as 9999.

    References
    ----------
    Henderson, C. R. (1976). A simple method for computing the inverse of a numerator relationship
    matrix used in prediction of breeding values. Biometrics 32, 69-83.

    Colleau, J.-J. (2002). An indirect approach to the extensive calculation of relationship
    coefficients. Genetics Selection Evolution 34, 409-421.

    Examples
    --------
    >>> from gpustat import mixed
    >>> ids = ["Rex", "Bella", "Molly", "Luna"]
    >>> pedigree = mixed.Pedigree(ids, [0, 0, "Rex", "Rex"], [0, 0, "Bella", "Molly"])
    >>> pedigree.inbreeding.to_dict()
    {'Rex': 0.0, 'Bella': 0.0, 'Molly': 0.0, 'Luna': 0.25}
    """

    def __init__(
        self,
        ids: ArrayLike,
        sires: ArrayLike,
        dams: ArrayLike,
        groups: Iterable[str | int] = (),
        use_inbreeding: bool = True,
        *,
        unknown: str | int | Iterable[str | int] = (),
    ) -> None:
        shapes = [np.shape(column) for column in (ids, sires, dams)]
        if len(set(shapes)) > 1 or len(shapes[0]) != 1 or not 0 < shapes[0][0] <= MAX_ANIMALS:
            raise InputError(
                f"ids, sires and dams must be lists of one length from 1 to {MAX_ANIMALS:,}, but "
                f"have shapes {shapes}"
            )
        rows = ids.index if isinstance(ids, pd.Series) else pd.RangeIndex(shapes[0][0])
        self._unknown = unknown
        names = [groups] if isinstance(groups, str) else list(groups)
        animals, self._ids = known_animals(ids, "ids", unknown, names)
        if (animals < 0).any():
            raise InputError(f"{_name(rows, int(animals.argmin()))} of the pedigree has no id")
        listed, parents = len(self._ids), np.empty((len(rows), 2), np.int32)
        for side, (name, column) in enumerate(_matched_parents(ids, sires, dams).items()):
            known = known_animals(column, name, unknown, names)
            parents[:, side], self._ids = recode_among(self._ids, *known)
        groups = self._find_groups(names, animals[(parents >= 0).any(axis=1)])
        is_group = np.isin(np.arange(len(self._ids)), groups)
        self._refuse_doubtful_parents(parents, listed, groups)
        self._is_group = np.sort(is_group)
        if is_group.any():
            order = np.append(np.flatnonzero(~is_group), groups)
            positions = np.append(np.argsort(order), -1)
            self._ids, animals, parents = self._ids[order], positions[animals], positions[parents]

        # Numbered from 1, with 0 for an unknown parent.
        self._parents = np.zeros((len(self._ids) + 1, 2), np.int32)
        self._parents[animals + 1] = parents + 1
        self._refuse_conflicts(animals, parents, rows)
        self._order, is_acyclic = ancestry.parents_first(self._parents)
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
        animals, groups = np.count_nonzero(~self._is_group), np.count_nonzero(self._is_group)
        founders = np.count_nonzero(~self._animal_parents[1:].any(axis=1)) - groups
        return (
            f"Pedigree({animals:,} animals, {founders:,} with no known parent"
            f"{f', {groups} groups' if groups else ''})"
        )

    @cached_property
    def ids(self) -> pd.Index:
        """The animals as they were listed, then the parents that had no row, then the groups."""
        return as_text(self._ids).rename("id")

    @property
    def inbreeding(self) -> pd.Series:
        """The inbreeding coefficient F of each animal."""
        return pd.Series(self._inbreeding[1:], self.ids, name="inbreeding", copy=True)

    def inverse(self) -> sparse.csr_array:
        """Build the inverse of A, without forming A itself.

        Returns
        -------
        scipy.sparse.csr_array
            The inverse, in the order of `ids`. With genetic groups it has the form of Quaas (1988).

        References
        ----------
        Quaas, R. L. (1988). Additive genetic model with groups and relationships. Journal of Dairy
        Science 71, 1338-1345.

        Examples
        --------
        >>> from gpustat import mixed
        >>> mixed.Pedigree([1, 2, 3], [0, 0, 1], [0, 0, 2]).inverse().toarray().tolist()
        [[1.5, 0.5, -1.0], [0.5, 1.5, -1.0], [-1.0, -1.0, 2.0]]
        """
        return self._relation_with(0).precision

    @property
    def _animal_parents(self) -> Integers:
        """The parents, with each genetic group replaced by an unknown parent."""
        return np.where(np.append(False, self._is_group)[self._parents], 0, self._parents)

    @cached_property
    def _inbreeding(self) -> Floats:
        return ancestry.inbreeding(self._animal_parents, self._order)

    def _relation_with(self, founders: int) -> Relation:
        """A, with further unrelated animals at the end."""
        count, known = len(self) + founders, self._animal_parents
        inbreeding = self._inbreeding if self.use_inbreeding else np.append(-1, np.zeros(len(self)))
        mendelian = 0.5 - (inbreeding[known[1:, 0]] + inbreeding[known[1:, 1]]) / 4
        if mendelian.min() < 1e-12:
            raise InputError(
                f"the parents of {self.ids[mendelian.argmin()]} are completely inbred, so A has no "
                "inverse; treat the last generations of that line as one animal"
            )
        columns = np.full((count, 3), -1, np.int32)
        columns[:, 2], columns[: len(self), :2] = np.arange(count), self._parents[1:] - 1
        present = columns.ravel() >= 0
        starts = np.append(0, np.cumsum(present)[2::3]).astype(np.int32)
        entries = np.tile([-0.5, -0.5, 1], count)[present], columns.ravel()[present], starts
        contrasts = sparse.csr_array(entries, (count, count))
        contrasts.sum_duplicates()  # Selfing names one parent twice.
        variances = np.where(self._is_group, np.nan, 1 + inbreeding[1:])
        return Relation(
            precisions=np.append(~self._is_group / mendelian, np.ones(founders)),
            known_variances=np.append(variances, np.ones(founders)),
            contrasts=contrasts,
            order=np.append(self._order[1:] - 1, np.arange(len(self), count, dtype=np.int32)),
            parents=columns[:, :2].copy(),
        )

    def _find_groups(self, names: list[Any], with_parents: Integers) -> Integers:
        if not names:
            return np.empty(0, np.int64)
        positions = recode_among(self._ids, *factorize(names, "groups"))[0]
        for name, position in zip(names, positions, strict=True):
            if not 0 <= position < len(self._ids) or position in with_parents:
                raise InputError(f"the group {name!r} must occur as a parent, and have no parents")
        return pd.unique(positions)

    def _refuse_doubtful_parents(self, parents: Integers, listed: int, groups: Integers) -> None:
        """A parent without a row may be a misspelling of another animal, or no animal at all."""
        added = np.setdiff1d(np.arange(listed, len(self._ids)), groups, assume_unique=True)
        is_selfing = (parents[:, 0] == parents[:, 1]) & (parents[:, 0] >= listed)
        selfed = np.flatnonzero(np.bincount(parents[is_selfing, 0]) > 1)
        refuse_unknown_codes(self._ids, added, selfed, "the parents")
        hint = "; if they are two, give each a row"
        declared_first = self._ids.delete(added).append(self._ids[added])
        refuse_misspelt_additions(declared_first, len(self) - len(added), "the parents", hint)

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


def _matched_parents(ids: Any, sires: Any, dams: Any) -> dict[str, Any]:
    """Series of parents may be labelled like a Series of ids, like each other, or by the ids."""
    columns = {"sires": sires, "dams": dams}
    for name, column in columns.items():
        labels = labels_of(column)
        if labels is None or labels.equals(labels_of(ids)):
            continue
        if labels.dtype.kind == "O" and labels.isin(ids).all():
            columns[name] = rows_by_id(column, ids, name, "ids")
        elif labels_of(ids) is not None:
            columns[name] = match_labels(column, ids.index, name, "ids")
        else:
            columns[name] = match_labels(column, labels_of(sires), name, "sires")
    return columns


def _name(rows: pd.Index, position: int) -> str:
    return f"{rows.name or 'row'} {rows[position]}"
