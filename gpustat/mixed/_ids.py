"""Ids are text. While they are all integers they are kept as integers, which is much faster."""

from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat._core.text import one_spelling
from gpustat._errors import InputError

_UNKNOWN = {
    "",
    ".",
    "*",
    "-",
    "?",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "unk",
    "unknown",
    "\\n",
}


def factorize(values: Any, name: str) -> tuple[Integers, pd.Index]:
    """Each value's place among the distinct ids, or -1 for NaN; and those ids, as first seen."""
    values = pd.Series(values)
    if not getattr(values.dtype, "isnative", True):
        values = values.astype(values.dtype.newbyteorder())
    codes, distinct = pd.factorize(values)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = pd.Index(np.asarray(distinct))
    if distinct.dtype.kind in "iuf":
        numbers = np.asarray(distinct)
        if numbers.dtype.kind == "f" and (np.spacing(np.abs(numbers)) > 1).any():
            raise InputError(f"{name} holds ids too long for floating point; read them as text")
        if (np.abs(numbers) < 2.0**63).all() and (numbers % 1 == 0).all():
            return codes, pd.Index(numbers.astype(np.int64))
    if distinct.dtype != "str":
        merged, distinct = pd.factorize(pd.Index(list(map(str, distinct.tolist())), dtype=str))
        codes = np.append(merged, -1)[codes]
    # Most ids are plain as they stand, and never become Python strings.
    unusual = np.flatnonzero(distinct.str.contains(r"[^ -~]|^ | $|\.0$"))
    if not len(unusual):
        return codes, distinct
    texts = distinct.to_numpy(object, copy=True)
    texts[unusual] = list(map(_plain, texts[unusual]))
    merged, distinct = pd.factorize(pd.Index(texts, dtype=str))
    return np.append(merged, -1)[codes], distinct


def _plain(text: str) -> str:
    """6489.0 is 6489, also as text: a column with gaps gets saved that way."""
    text = one_spelling(text).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def as_text(ids: pd.Index) -> pd.Index:
    return ids.astype(str) if ids.dtype.kind == "i" else ids


def alike(*ids: pd.Index) -> list[pd.Index]:
    """The same ids in one form, so that they can be compared."""
    return list(ids if all(index.dtype.kind == "i" for index in ids) else map(as_text, ids))


def refuse_near_misses(known: pd.Index, given: pd.Index, name: str, hint: str = "") -> None:
    """Refuse an id that `known` lacks, but has with other leading zeros or in another letter case.

    `name` says where the given ids stand, and `hint` adds another way out to the message.
    """
    known, given = alike(known, given)
    if given.dtype.kind == "i" or not len(absent := given[known.get_indexer(given) < 0]):
        return
    known_keys, keys = _loose(known), _loose(absent)
    if len(twins := np.flatnonzero(known_keys.isin(keys))):
        twin = known[twins[0]]
        example = absent[keys == known_keys[twins[0]]][0]
        is_case = example.lower() == twin.lower()
        raise InputError(
            f"{example!r} in {name} differs from {twin!r} only by "
            f"{'letter case' if is_case else 'leading zeros'}; if they are one, spell them alike"
            f"{'' if is_case else ', and read ids as text to keep their zeros'}{hint}"
        )


def _loose(ids: pd.Index) -> pd.Index:
    """In lower case, and without the zeros that pad a number, as in 007 or NL007."""
    return ids.str.lower().str.replace(r"(^|[^0-9.])0+([0-9])", r"\1\2", regex=True)


def means_unknown(text: str) -> bool:
    return not (plain := _plain(text)).strip("0") or plain.lower() in _UNKNOWN


def known_animals(values: Any, name: str) -> tuple[Integers, pd.Index]:
    """Like `factorize`, with -1 also for the usual spellings of an unknown animal."""
    codes, distinct = factorize(values, name)
    if distinct.dtype.kind == "i":
        known = np.asarray(distinct != 0)
    else:
        known = ~(distinct.str.lower().isin(_UNKNOWN) | (distinct.str.strip("0") == ""))
    return np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[codes], distinct[known]


def place_among(known: pd.Index, codes: Integers, distinct: pd.Index) -> tuple[Integers, pd.Index]:
    """Recode from `distinct` to `known`, which gains at its end the ids that it lacked."""
    known, distinct = alike(known, distinct)
    places = known.get_indexer(distinct)
    new = places < 0
    places[new] = len(known) + np.arange(new.sum())
    return np.append(places, -1)[codes], known.append(distinct[new]) if new.any() else known
