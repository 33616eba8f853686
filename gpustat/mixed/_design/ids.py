"""Ids are text. While they are all integers they are kept as integers, which is much faster."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.text import one_spelling
from gpustat._errors import InputError

# Zeros, punctuation alone, or one of the usual words, in any letter case.
_UNKNOWN = (
    "(?:0*|0[.,]0+|[ -/:-@\\[-`{-~\N{EN DASH}\N{EM DASH}]+"
    r"|[#<]?n[./]?a[.>]?|nan|null|none|\\n|missing|undefined|unassigned"
    r"|unk(?:n|nown)?(?:[ _-]?(?:sire|dam|parent))?|not[ _-]?(?:known|recorded|available)"
    r"|unbekannt|inconnue?|desconocid[oa]|onbekend)"
)


def factorize(values: Any, name: str) -> tuple[Integers, pd.Index]:
    """Each value's position among the distinct ids, or -1 for NaN; and those ids, as first seen."""
    values = pd.Series(values)
    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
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
        if numbers.dtype.kind == "f":
            distinct = pd.Index(_as_typed(numbers.astype(np.float64)))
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


def _as_typed(numbers: Floats) -> Floats:
    """0.1 is one id, also where single precision has made it 0.10000000149."""
    singles = numbers.astype(np.float32)
    is_rounded = (singles == numbers) & (numbers.round(6) != numbers)
    numbers[is_rounded] = singles[is_rounded].astype(str).astype(np.float64)
    return numbers


def _plain(text: str) -> str:
    """6489.0 is 6489, also as text: a column with gaps gets saved that way."""
    text = one_spelling(text).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def as_text(ids: pd.Index) -> pd.Index:
    return ids.astype(str) if ids.dtype.kind == "i" else ids


def as_ids(values: Any, name: str) -> pd.Index:
    """Each value as the text of its id, or NaN."""
    codes, distinct = factorize(values, name)
    return as_text(distinct).take(codes, fill_value=np.nan)


def alike(*ids: pd.Index) -> list[pd.Index]:
    """The same ids in one form, so that they can be compared."""
    return list(ids if all(index.dtype.kind == "i" for index in ids) else map(as_text, ids))


def refuse_near_misses(known: pd.Index, given: pd.Index, name: str, hint: str = "") -> None:
    """Refuse an id that `known` lacks, but has with other leading zeros or in another letter case.

    `name` says where the given ids stand, and `hint` adds another way out to the message.
    """
    known, given = alike(known, given)
    if given.dtype.kind != "i" and len(absent := given[known.get_indexer(given) < 0]):
        ids = known.append(absent)
        added, originals = _near_misses(ids, len(known))
        _refuse_pairs(
            ids[added[originals < len(known)]], ids[originals[originals < len(known)]], name, hint
        )


def refuse_misspelt_additions(ids: pd.Index, listed: int, name: str, hint: str = "") -> None:
    """Refuse an id after the first `listed` that is a near miss of any other."""
    if ids.dtype.kind != "i" and len(ids) > listed:
        added, originals = _near_misses(ids, listed)
        _refuse_pairs(ids[added], ids[originals], name, hint)


def _near_misses(ids: pd.Index, listed: int) -> tuple[Integers, Integers]:
    """The positions, from `listed` on, of ids that nearly repeat an earlier one; and of those."""
    # The regular expression is slow, so a rougher key picks the candidates first.
    rough = pd.factorize(ids.str.lower().str.replace("0", ""))[0]
    candidates = np.flatnonzero(np.isin(rough, rough[listed:]))
    keys = pd.factorize(_unpadded(ids[candidates]))[0]
    first = candidates[np.unique(keys, return_index=True)[1][keys]]
    is_repeat = (candidates >= listed) & (first != candidates)
    return candidates[is_repeat], first[is_repeat]


def _unpadded(ids: pd.Index) -> pd.Index:
    """In lower case, and without the zeros that pad a number."""
    if ids.dtype.kind == "i":
        return ids
    return ids.str.lower().str.replace(r"(^|[^0-9.])0+([0-9])", r"\1\2", regex=True)


def _refuse_pairs(ids: pd.Index, originals: pd.Index, name: str, hint: str) -> None:
    if len(ids):
        is_case = ids[0].lower() == originals[0].lower()
        raise InputError(
            f"{ids[0]!r} in {name} differs from {originals[0]!r} only by "
            f"{'letter case' if is_case else 'leading zeros'}; if they are one, spell them alike"
            f"{'' if is_case else ', and read ids as text to keep their zeros'}{hint}"
        )


def means_unknown(text: str) -> bool:
    return bool(re.fullmatch(_UNKNOWN, _plain(text).lower()))


def known_animals(
    values: Any, name: str, unknown: Any = (), groups: Sequence[Any] = ()
) -> tuple[Integers, pd.Index]:
    """Like `factorize`, with -1 also for `unknown` and the usual spellings of an unknown animal.

    Genetic `groups` are known, even if they have a name such as unknown_sire.
    """
    codes, distinct = factorize(values, name)
    if distinct.dtype.kind == "i":
        known = np.asarray(distinct != 0)
    else:
        known = ~distinct.str.lower().str.fullmatch(_UNKNOWN)
        known |= distinct.isin(as_ids(groups, "groups"))
    if unknown := list(unknown) if pd.api.types.is_list_like(unknown) else [unknown]:
        known &= ~pd.Index.isin(*map(_unpadded, alike(distinct, factorize(unknown, "unknown")[1])))
    return np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[codes], distinct[known]


def refuse_unknown_codes(ids: pd.Index, added: Integers, selfed: Any, name: str) -> None:
    """Refuse an id that has no row in a pedigree, and looks like a code for an unknown animal.

    Such a code is a negative number, a run of nines, or both parents of several animals. A number
    next to another id, and a name such as F1 but not NL0000, are taken for animals.

    Args:
        added: The positions among `ids` of those without a row.
        selfed: The positions of those that are both parents of several animals.
    """
    texts = as_text(ids[added])
    is_negative = texts.str.fullmatch("-[0-9]+")
    is_odd = texts.str.fullmatch("0*9{3,}") | (
        np.isin(added, selfed) & texts.str.fullmatch("[0-9]{1,18}|[^0-9]+|[^1-8]*[09]{3}[^1-8]*")
    )
    if (is_number := is_odd & texts.str.fullmatch("[0-9]{1,18}")).any():
        numbers = texts[is_number].astype(np.int64)
        unpadded = ids if ids.dtype.kind == "i" else ids.str.lstrip("0")
        for step in -1, 1:
            is_odd[is_number] &= ~pd.Index.isin(*alike(numbers + step, unpadded))
    if (is_code := is_negative | is_odd).any():
        code = texts[is_code][0]
        raise InputError(
            f"{code!r} in {name} has no row in the pedigree, and looks like a code for unknown; if "
            f"it is, give the pedigree unknown={code!r} (--unknown-parent), and otherwise give it "
            "a row, or name it in groups= (--genetic-group)"
        )


def recode_among(known: pd.Index, codes: Integers, distinct: pd.Index) -> tuple[Integers, pd.Index]:
    """Recode from `distinct` to `known`, which gains at its end the ids that it lacked."""
    known, distinct = alike(known, distinct)
    positions = known.get_indexer(distinct)
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    return np.append(positions, -1)[codes], known.append(distinct[new]) if new.any() else known
