"""Finds each record's animal in a pedigree, genotypes or a user's matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError, warn
from gpustat.mixed._design import refuse_rows, require_columns
from gpustat.mixed._formula import RandomSpec
from gpustat.mixed._genomic.genotypes import Genotypes
from gpustat.mixed._genomic.single_step import SingleStep
from gpustat.mixed._ids import as_text, factorize, known_animals, place_among
from gpustat.mixed._matrices import UserMatrix
from gpustat.mixed._pedigree import Pedigree
from gpustat.mixed._relation import Relation


def related_levels(
    spec: RandomSpec, frame: pd.DataFrame, relations: Mapping[str, Any]
) -> tuple[list[Integers], pd.Index, Relation]:
    """Each column's levels, all the levels, and their relation. Later columns may hold -1."""
    source = relations.get(str(spec.relation))
    if not isinstance(source, Pedigree | Genotypes | SingleStep | UserMatrix):
        raise InputError(
            f"the term {spec.name} needs relations={{{spec.relation!r}: ...}}, with a Pedigree, "
            "Genotypes, SingleStep, Covariance or Precision"
        )
    require_columns(frame, spec.columns)
    codes, ids, listed = list[Integers](), source._ids, len(source._ids)
    home = "the genotypes" if isinstance(source, Genotypes) else "the pedigree"
    for column in spec.columns:
        # Genotypes may be numbered from 0, which elsewhere is an unknown animal.
        takes_any = isinstance(source, UserMatrix) or (
            isinstance(source, Genotypes) and (not codes or "0" in source.ids)
        )
        own, ids = place_among(
            ids, *(factorize if takes_any else known_animals)(frame[column], column)
        )
        if not codes:
            refuse_rows(frame, own < 0, f"{column} is missing or unknown")
        if (unlisted := own >= listed).any():
            example = repr(str(ids[own[unlisted.argmax()]]))
            if isinstance(source, UserMatrix):
                refuse_rows(
                    frame, unlisted, f"{column}, such as {example}, is not an id of {spec.relation}"
                )
            if unlisted.sum() == (own >= 0).sum():
                raise InputError(
                    f"no id in {column} is in {home}: the data have ids like {example}, {home} "
                    f"like {source.ids[-1]!r}; to keep leading zeros, read ids as text"
                )
            warn(
                f"{unlisted.sum():,} record(s) have an id in {column} that is not in {home}, such "
                f"as {example}; those animals were added as unrelated founders"
            )
        codes.append(own)
    relation = (
        source._relation
        if isinstance(source, UserMatrix)
        else source._relation_with(len(ids) - listed)
    )
    refuse_rows(frame, np.isin(codes[0], relation.groups), f"{spec.columns[0]} is a genetic group")
    codes = [np.where(np.isin(own, relation.groups), -1, own) for own in codes]
    return codes, source.ids.append(as_text(ids[listed:])).rename(spec.columns[0]), relation
