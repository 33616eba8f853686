"""Finds each record's level of a random term."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError
from gpustat.mixed._design.formula import RandomSpec
from gpustat.mixed._design.ids import as_ids, as_text, factorize, refuse_near_misses
from gpustat.mixed._design.matrix import refuse_rows, require_columns

_DIGITS = {"False": "0", "True": "1"}
_MIDNIGHT_OR_ZONE = r"[ T]00:00:00|[+-]\d\d:\d\d$"


def group_levels(columns: tuple[str, ...], frame: pd.DataFrame) -> tuple[list[Integers], pd.Index]:
    """Each row's combination of the columns, and a label for each combination, in sorted order."""
    require_columns(frame, columns)
    codes, labels = np.zeros(len(frame), np.int64), None
    for column in columns:
        column_codes, distinct = factorize(frame[column], column)
        refuse_rows(frame, column_codes < 0, f"{column} is missing")
        order = distinct.argsort()
        ranks = np.argsort(order)[column_codes]
        if len(columns) == 1:
            return [ranks], as_text(distinct[order]).rename(column)
        pairs, codes = np.unique(codes * len(order) + ranks, return_inverse=True)
        last = quoted(as_text(distinct[order]))[pairs % len(order)]
        labels = last if labels is None else labels[pairs // len(order)] + ":" + last
    return [codes], pd.Index(labels, name=":".join(columns))


def known_levels(
    columns: tuple[str, ...], frame: pd.DataFrame, is_known: np.ndarray
) -> tuple[list[Integers], pd.Index]:
    """Like `group_levels`, with -1 for the rows whose level is not known."""
    if is_known.all():
        return group_levels(columns, frame)
    codes = np.full(len(frame), -1)
    (codes[is_known],), labels = group_levels(columns, frame[is_known])
    return [codes], labels


def quoted(parts: pd.Index) -> pd.Index:
    """Quoted as in a CSV file whose separator is a colon, so that no two tuples share a label."""
    return parts.where(~parts.str.contains(':|^"'), '"' + parts.str.replace('"', '""') + '"')


def respell_booleans(frame: pd.DataFrame, column: str, known: pd.Index) -> pd.DataFrame:
    """New data with 1 and 0 for True and False, or the reverse, if the fit spelt them so."""
    require_columns(frame, [column])
    if len(known) <= 2 and as_text(known).str.title().isin(_DIGITS).all():
        spellings = {_DIGITS[level.title()]: level for level in known}
    elif factorize(frame[column], column)[1].isin(_DIGITS).all():
        spellings = {word: digit for word, digit in _DIGITS.items() if word not in known}
    else:
        return frame
    ids = pd.Series(as_ids(frame[column], column)).replace(spellings)
    return frame.assign(**{column: ids.array})


def refuse_other_spellings(frame: pd.DataFrame, column: str, known: pd.Index) -> None:
    """Refuse new data in which a known level would pass for a new one, and so add 0."""
    given = factorize(frame[column], column)[1]
    hint = "; if it is a new level, give it a name that is unlike the others"
    refuse_near_misses(known, given, column, hint)
    if "i" not in (known.dtype.kind, given.dtype.kind) and (known.get_indexer(given) < 0).all():
        known_days, days = (
            ids.str.replace(_MIDNIGHT_OR_ZONE, "", regex=True) for ids in (known, given)
        )
        if days.isin(known_days).any():
            raise InputError(
                f"{column} holds dates of another type or time zone than in the fit; see "
                "pandas.to_datetime"
            )


def codes_in(spec: RandomSpec, frame: pd.DataFrame, levels: pd.Index) -> list[Integers]:
    """For each column that has effects, each row's position among the levels, or -1."""
    require_columns(frame, spec.columns)
    if spec.relation is None:
        is_known = frame[list(spec.parents)].notna().all(axis=1).to_numpy()
        (codes,), names = known_levels(spec.columns, frame, is_known)
        return [np.append(levels.get_indexer(names), -1)[codes]]
    if spec.within:
        (codes,), names = group_levels((*spec.columns, *spec.within), frame)
        return [levels.get_indexer(names)[codes]]
    factorized = [factorize(frame[column], column) for column in spec.columns]
    return [np.append(levels.get_indexer(as_text(ids)), -1)[codes] for codes, ids in factorized]
