"""What cells mean: ids, numbers, text, or nothing."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells import numerals
from gpustat.io._cells.numerals import NUMBER, Notation
from gpustat.io._cells.texts import NULL, TEXT, Texts, joined, matches, matches_among
from gpustat.io._cells.workbook import UNCALCULATED

MISSING = {"", ".", "*", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
_NARROW = {pa.float32().id: np.float32, pa.float16().id: np.float16}
_COUNTRY = re.compile(
    r"countr|nation|continent|region|^(iso[_2]?.?|geo|land|pays|pa[ií]s)$", re.IGNORECASE
)
_NUMERAL = r"[^\pL\pN]*\pN\PL*"  # Digits among signs, such as <3 or 12%.
_DATE_OR_TIME = r"\d+([-/:]\d+|\.\d\d?\.(19|20)\d\d\b).*"
_INTEGER = r"(0|-?[1-9]\d{0,17})(\.0)?"
_FAILURE = r"#[A-Z/0]+[!?]|#{3,}"  # What a spreadsheet shows in place of a value.
_ROUNDED = r"\d([.,]\d+)?[eE]\+\d+"


def is_text(cells: Sequence[str]) -> bool:
    """Whether most of the cells that are not missing hold something other than a number."""
    present = [cell for cell in cells if cell.lower() not in MISSING]
    if 2 * sum(map(bool, map(NUMBER.fullmatch, present))) >= len(present):
        return False
    return 2 * matches(pa.array(present), f"{NUMBER.pattern}|{_NUMERAL}").sum() < len(present)


def integers(texts: Texts) -> tuple[Integers, Texts]:
    """The numbers that lose nothing as integers, with 0 for the other texts; and those texts."""
    is_decimal, numbers = np.asarray(pc.ascii_is_decimal(texts)), np.zeros(len(texts), np.int64)
    is_usual = is_decimal & ~_starts(texts, "0") & (np.asarray(pc.binary_length(texts)) < 19)
    may_be = is_decimal | _starts(texts, "-") | np.asarray(pc.ends_with(texts, ".0"))
    is_unusual = matches_among(may_be & ~is_usual, texts, _INTEGER)
    numbers[is_usual] = texts.filter(is_usual).cast("i8")
    numbers[is_unusual] = pc.replace_substring(texts.filter(is_unusual), ".0", "").cast("i8")
    return numbers, texts.filter(~(is_usual | is_unusual))


def _starts(texts: Texts, prefix: str) -> Any:
    return np.asarray(pc.starts_with(texts, prefix))


def labels(path: FilePath, name: str, texts: Texts, lines: Integers, verbatim: bool) -> Any:
    """Integers where that loses nothing, so that they sort as numbers, and otherwise text.

    If `verbatim`, only an empty cell is missing.
    """
    numbers, others = integers(texts)
    if not len(others):
        return numbers
    refuse_mangled_ids(path, texts, lines)
    if verbatim:
        is_empty = np.asarray(pc.is_in(texts, pa.array(["", NULL], TEXT)))
        return _with_nulls(texts, is_empty).to_pandas().array
    return _text_column(name, texts, missing_cells(texts))


def refuse_mangled_ids(path: FilePath, ids: Texts, lines: Any) -> None:
    """A spreadsheet rounds long ids to the form 8.4E+14, which merges animals."""
    may_be = _starts(ids, "#") | np.asarray(pc.match_substring(ids, "+"))
    if (is_mangled := matches_among(may_be, ids, f"{_ROUNDED}|{_FAILURE}")).any():
        text, line = ids[is_mangled.argmax()].as_py(), lines[is_mangled.argmax()]
        if text == UNCALCULATED:
            raise InputError(f"{path}, line {line}: an id is {_failure(text)}")
        raise InputError(
            f"{path}, line {line}: a spreadsheet or another program has turned an id into {text}; "
            "save the original ids as text"
        )


def refuse_grouped_twins(ids: Texts, columns: list[Texts], lines: Integers) -> None:
    """A spreadsheet may show one column's ids with a thousands separator, and not the others'."""
    may_be = ~np.asarray(pc.ascii_is_alnum(ids))
    if (is_grouped := matches_among(may_be, ids, r"\d{1,3}([.,'\pZ]\d{3})+")).any():
        digits = pc.replace_substring_regex(ids.filter(is_grouped), r"\D", "")
        has_twin = np.any([np.asarray(pc.is_in(digits, column)) for column in columns], axis=0)
        if has_twin.any():
            row = np.flatnonzero(is_grouped)[has_twin.argmax()]
            raise InputError(
                f"line {lines[row]} has the id {ids[row]}, which elsewhere has no thousands "
                "separator; save the file without any"
            )


def values(
    path: FilePath, columns: dict[str, list[Any]], lines: Integers, notation: Notation
) -> pd.DataFrame:
    """Each column as numbers, or else as text."""
    names, arrays = list(columns), list(chain.from_iterable(columns.values()))
    plain = None
    if all(pa.types.is_float64(array.type) or pa.types.is_integer(array.type) for array in arrays):
        plain = np.concatenate([np.asarray(array, float) for array in arrays])  # From Parquet.
    if plain is None or np.isinf(plain).any():
        plain = plain_numbers(cells := joined(arrays), notation)
    if plain is None:
        frame = pd.DataFrame(_parsed(path, cells, lines, names, notation))
    else:
        frame = pd.DataFrame(
            plain.reshape(len(names), -1).T, columns=names, copy=not plain.flags.writeable
        )
    for name, (array, *_) in columns.items():
        if dtype := _NARROW.get(array.type.id):
            frame[name] = numerals.restore_precision(frame[name].to_numpy(), dtype)
    return frame


def plain_numbers(cells: Texts, notation: Notation) -> Floats | None:
    return numerals.parse_plain(_with_nulls(cells, missing_cells(cells)), notation)


def _parsed(
    path: FilePath, cells: Texts, lines: Integers, names: Sequence[str], notation: Notation
) -> dict[str, Any]:
    """`cells` holds one column after another."""
    encoded = cells.dictionary_encode()
    texts, codes = (
        encoded.dictionary,
        np.asarray(encoded.indices, np.intp).reshape(len(names), -1).T,
    )
    is_missing = missing_cells(texts)
    is_other = ~(is_missing | matches(texts, NUMBER.pattern))
    is_numeral = matches_among(is_other, texts, _NUMERAL)
    is_word = is_other & ~is_numeral | matches_among(is_numeral, texts, _DATE_OR_TIME)
    is_numeric = 2 * is_word[codes].sum(0) <= len(lines) - is_missing[codes].sum(0)

    def refuse(is_bad: Any, in_columns: Any, problem: str = "") -> None:
        if is_bad.any() and (bad_cells := is_bad[codes] & in_columns).any():
            row, column = divmod(bad_cells.argmax(), len(names))
            text = texts[codes[row, column]].as_py()
            what = f"{text[:50]!r}, {problem}" if problem else _failure(text)
            raise InputError(f"{path}, line {lines[row]}: {names[column]} is {what}")

    refuse(matches_among(is_other, texts, _FAILURE), True)
    refuse(is_other, is_numeric, "which is not a plain number; write NA if it is missing")
    numbers, in_doubt = numerals.parse(texts, codes[:, is_numeric], notation)
    refuse(in_doubt, is_numeric, f"which may have {numerals.SEPARATOR_HINT}")
    refuse(np.isinf(numbers), is_numeric, "which is too large a number")
    return {
        name: numbers[codes[:, k]]
        if is_numeric[k]
        else _text_column(name, cells.slice(k * len(lines), len(lines)), is_missing[codes[:, k]])
        for k, name in enumerate(names)
    }


def _text_column(name: str, texts: Texts, is_missing: Any) -> Any:
    """In a column of two-letter codes for places, NA is Namibia or North America."""
    if _COUNTRY.search(name) and matches(texts.filter(~is_missing), "[A-Z]{2}").all():
        is_missing = is_missing & ~matches(texts, "NA")
    return _with_nulls(texts, is_missing).to_pandas().array


def _with_nulls(texts: Texts, is_missing: Any) -> Texts:
    """`if_else` would do, but in Arrow 17 it garbles a slice of an array."""
    if not is_missing.any():
        return texts
    return texts.take(pa.array(np.arange(len(texts)), mask=is_missing))


def missing_cells(texts: Texts) -> Any:
    is_missing = np.asarray(pc.binary_length(texts)) <= max(map(len, MISSING))
    short = pc.ascii_lower(texts.filter(is_missing))
    is_missing[is_missing] = pc.is_in(short, pa.array(sorted(MISSING), TEXT))
    return is_missing


def _failure(text: str) -> str:
    if text == UNCALCULATED:
        return "a formula without a saved value; open the workbook in a spreadsheet and save it"
    return f"{text!r}, a spreadsheet's mark of an error; fix it, or write NA if it is missing"
