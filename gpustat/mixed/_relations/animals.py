"""Finds each record's animal in a pedigree, genotypes or a user's matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError, warn
from gpustat.mixed._design.formula import RandomSpec
from gpustat.mixed._design.ids import (
    as_text,
    factorize,
    known_animals,
    recode_among,
    refuse_misspelt_additions,
    refuse_unknown_codes,
)
from gpustat.mixed._design.matrix import refuse_rows, require_columns
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.matrices import UserMatrix
from gpustat.mixed._relations.pedigree import Pedigree
from gpustat.mixed._relations.relation import Relation
from gpustat.mixed._relations.single_step import SingleStep

Source = Pedigree | Genotypes | SingleStep | UserMatrix


def related_levels(
    spec: RandomSpec, frame: pd.DataFrame, relations: Mapping[str, Any]
) -> tuple[list[Integers], pd.Index, Relation]:
    """Each column's levels, all the levels, and their relation. Later columns may hold -1."""
    source = relations.get(str(spec.relation))
    if not isinstance(source, Source):
        raise InputError(
            f"the term {spec.name} needs relations={{{spec.relation!r}: ...}}, with a Pedigree, "
            "Genotypes, SingleStep, Covariance or Precision"
        )
    require_columns(frame, spec.columns)
    codes, ids, listed = list[Integers](), source._ids, len(source._ids)
    for column in spec.columns:
        positions, ids = recode_among(ids, *_animals_in(frame[column], column, source, not codes))
        if not codes:
            refuse_rows(frame, positions < 0, f"{column} is missing or unknown")
        if (positions >= listed).any():
            _check_added_ids(source, ids, positions, frame, column, str(spec.relation))
        codes.append(positions)
    relation = _relation_of(source, len(ids) - listed)
    refuse_rows(frame, np.isin(codes[0], relation.groups), f"{spec.columns[0]} is a genetic group")
    codes = [np.where(np.isin(levels, relation.groups), -1, levels) for levels in codes]
    return codes, source.ids.append(as_text(ids[listed:])).rename(spec.columns[0]), relation


def known_parents(
    frame: pd.DataFrame, column: str, related: list[RandomSpec], relations: Mapping[str, Any]
) -> np.ndarray | None:
    """Which rows have a known parent in the column, or None if it is not a column of parents.

    It is one if a term such as `A(id, dam)` has it, or if it repeats a pedigree's sires or dams.
    """
    require_columns(frame, [column])
    for spec in related:
        source, is_maternal = relations.get(str(spec.relation)), column in spec.columns[1:]
        source = source.pedigree if isinstance(source, SingleStep) else source
        if not isinstance(source, Source if is_maternal else Pedigree):
            continue
        codes, ids = _animals_in(frame[column], column, source, False)
        if not isinstance(source, Pedigree):
            return codes >= 0
        if is_maternal or (codes < 0).any():
            parents = recode_among(source._ids, codes, ids)[0]
            if is_maternal or _repeats_pedigree(parents, frame, spec.columns[0], source):
                return (parents >= 0) & ~np.isin(parents, np.flatnonzero(source._is_group))
    return None


def _repeats_pedigree(parents: Integers, frame: pd.DataFrame, own: str, source: Pedigree) -> bool:
    """Whether the known `parents` are the sires, or the dams, of the animals in `own`."""
    require_columns(frame, [own])
    animals = recode_among(source._ids, *factorize(frame[own], own))[0]
    rows = (parents >= 0) & (animals < len(source))
    is_equal = source._parents[animals[rows] + 1] == parents[rows, None] + 1
    return bool(rows.any() and is_equal.all(axis=0).any())


def _relation_of(source: Source, founders: int) -> Relation:
    if isinstance(source, UserMatrix):
        return source._relation
    if isinstance(source, Genotypes):
        return Genomic.of(source, founders)
    return source._relation_with(founders)


def _animals_in(
    values: pd.Series, column: str, source: Source, is_first: bool
) -> tuple[Integers, pd.Index]:
    if isinstance(source, Pedigree | SingleStep):
        pedigree = source if isinstance(source, Pedigree) else source.pedigree
        return known_animals(values, column, pedigree._unknown)
    # Genotypes may be numbered from 0, which elsewhere is an unknown animal.
    if isinstance(source, UserMatrix) or is_first or "0" in source.ids:
        return factorize(values, column)
    return known_animals(values, column)


def _check_added_ids(
    source: Source, ids: pd.Index, positions: Integers, frame: pd.DataFrame, column: str, name: str
) -> None:
    """Refuse the records' ids that `source` lacks, unless they can be unrelated founders."""
    listed = len(source._ids)
    is_added = positions >= listed
    example = repr(str(ids[positions[is_added.argmax()]]))
    home = "the genotypes" if isinstance(source, Genotypes) else "the pedigree"
    if is_added.sum() == (positions >= 0).sum() and not isinstance(source, UserMatrix):
        none = f"no id in {column} is in {home}"
        refuse_misspelt_additions(ids, listed, column, f"; as it is, {none}")
        raise InputError(
            f"{none}: the data have ids like {example}, {home} like {source.ids[-1]!r}"
        )
    refuse_misspelt_additions(ids, listed, column, f"; if they are two, {name} must have both")
    if isinstance(source, UserMatrix):
        refuse_rows(frame, is_added, f"{column}, such as {example}, is not an id of {name}")
    fact = (
        f"{is_added.sum():,} record(s) have an id in {column} that is not in {home}, such as "
        f"{example}"
    )
    if isinstance(source, Genotypes):
        source._require_all(fact, column)
    else:
        refuse_unknown_codes(ids, np.unique(positions[is_added]), (), column)
    warn(f"{fact}; those animals were added as unrelated founders")
