"""Finds each record's level of a random term."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat.mixed._design import refuse_rows, require_columns
from gpustat.mixed._formula import RandomSpec
from gpustat.mixed._ids import as_text, factorize


def group_levels(columns: tuple[str, ...], frame: pd.DataFrame) -> tuple[list[Integers], pd.Index]:
    """Each row's combination of the columns, and the combinations in sorted order."""
    require_columns(frame, columns)
    codes, names = np.zeros(len(frame), np.int64), None
    for column in columns:
        own, distinct = factorize(frame[column], column)
        refuse_rows(frame, own < 0, f"{column} is missing")
        order = distinct.argsort()
        pairs, codes = np.unique(codes * len(order) + np.argsort(order)[own], return_inverse=True)
        last = as_text(distinct[order])[pairs % len(order)]
        names = last if names is None else names[pairs // len(order)] + ":" + last
    return [codes], pd.Index(names, name=":".join(columns))


def codes_in(spec: RandomSpec, frame: pd.DataFrame, levels: pd.Index) -> list[Integers]:
    """For new data: each row's place among the levels, or -1, for each column that has effects."""
    require_columns(frame, spec.columns)
    if spec.relation is None:
        (codes,), names = group_levels(spec.columns, frame)
        return [levels.get_indexer(names)[codes]]
    found = [factorize(frame[column], column) for column in spec.columns]
    return [np.append(levels.get_indexer(as_text(ids)), -1)[codes] for codes, ids in found]
