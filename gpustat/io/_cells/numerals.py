"""Numbers as people write them, with a decimal point or comma and perhaps thousands separators."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Floats, Integers
from gpustat.io._cells.texts import TEXT, Texts, matches, matches_among

_PLAIN = r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.250 is a decimal or a whole number.
_SPACED = "([ \xa0\u202f\u2009'\u2019][0-9]{3})+"  # Spaces of any width, or Swiss apostrophes.
_GROUPED = {  # By decimal mark. India groups in twos: 1,23,456.
    ".": r"[+-]?[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|" + _SPACED + r")(\.\d+)?",
    ",": r"[+-]?[1-9]\d{0,2}((\.\d{3})+|" + _SPACED + r")(,\d+)?",
}
NUMBER = re.compile("|".join([_PLAIN, *_GROUPED.values()]))
SEPARATOR_HINT = (
    "a thousands separator; say which mark is the decimal one, with --decimal . or --decimal , "
    "(decimal= in Python)"
)
_EVIDENCE = 2000  # Cells that are searched for the decimal mark.


class Notation(NamedTuple):
    """What is known of a file's numbers before its cells are read.

    Attributes:
        decimal: The decimal mark, if the user gave it.
        separator: The delimiter of a text file. It is None for a format that stores numbers.
        evidence: Cells of the first rows, in any column, that may show the decimal mark.
    """

    decimal: str | None
    separator: str | None
    evidence: Texts


def evidence(cells: Iterable[str]) -> Texts:
    marked = pa.array(
        islice((cell for cell in cells if "." in cell or "," in cell), _EVIDENCE), TEXT
    )
    return marked.filter(~matches(marked, _AMBIGUOUS))


def parse_plain(cells: Texts, notation: Notation) -> Floats | None:
    """The values, if all the cells are null or are plain numbers that leave nothing in doubt.

    That is so in most files, and Arrow then converts them much faster than `parse` can.
    """
    decimal, grouping = _marks(cells[:0], notation)
    if len(decimal) > 1 or (grouping and not notation.decimal):
        return None
    if "." not in decimal and _holds(cells, "."):
        return None
    try:
        for part in cells[:100], cells:  # Arrow is slow to fail, so words are told by the first.
            numbers = (pc.replace_substring(part, ",", ".") if "," in decimal else part).cast("f8")
    except pa.ArrowInvalid:
        return None
    return np.asarray(numbers) if pc.all(pc.is_finite(numbers), min_count=0).as_py() else None


def parse(texts: Texts, codes: Integers, notation: Notation) -> tuple[Floats, Any]:
    """The value of each text (NaN if it is no number), and whether that value is in doubt.

    `codes` are the numeric columns, as (rows, columns) of positions in `texts`.
    """
    numbers, in_doubt = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    is_plain = matches(texts, _PLAIN)
    numbers[is_plain] = _floats(texts.filter(is_plain))
    for mark, pattern in _GROUPED.items():
        is_grouped = matches_among(~is_plain, texts, pattern)
        numbers[is_grouped] = _floats(_without_grouping(texts.filter(is_grouped), mark))
    is_ambiguous = matches_among(is_plain, texts, _AMBIGUOUS)
    if not is_ambiguous.any():
        return numbers, in_doubt

    is_used = np.zeros(len(texts), bool)
    is_used[codes] = True
    decimal, grouping = _marks(texts.filter(is_used & ~is_ambiguous), notation)
    for mark in ".,":
        has_mark = is_ambiguous & np.asarray(pc.match_substring(texts, mark))
        if mark in grouping and mark not in decimal:
            numbers[has_mark] = np.rint(1000 * numbers[has_mark])
        elif mark == "." and not decimal:
            in_doubt |= has_mark & _may_group_by_points(numbers, has_mark, codes, notation)
        elif decimal != {mark}:
            in_doubt |= has_mark
    return numbers, in_doubt


def restore_precision(numbers: Floats, dtype: Any) -> Any:
    """A column in its stored type, which tells resampling how much rounding to allow for in ties.

    Whole numbers and short decimals such as 2.7 come back exactly from their text, so a column of
    those stays float64.
    """
    fractions = np.abs(numbers[numbers % 1 > 0])
    digits = fractions * 10 ** (np.finfo(dtype).precision - 1 - np.floor(np.log10(fractions)))
    return numbers if np.allclose(digits, np.rint(digits), rtol=1e-12) else numbers.astype(dtype)


def _marks(texts: Texts, notation: Notation) -> tuple[set[str], set[str]]:
    """The decimal marks and the thousands separators that the unambiguous numbers show."""
    if notation.decimal:
        return {notation.decimal}, {".", ","} - {notation.decimal}
    texts = pa.concat_arrays([texts, notation.evidence])
    is_plain = matches(texts, _PLAIN)
    decimal, grouping = set(), set()
    for mark, other in ".,", ",.":
        grouped = texts.filter(matches_among(~is_plain, texts, _GROUPED[mark]))
        if _holds(grouped, other):
            grouping.add(other)
        if other in grouping or _holds(grouped, mark) or _holds(texts.filter(is_plain), mark):
            decimal.add(mark)
    return decimal, grouping


def _may_group_by_points(
    numbers: Floats, has_point: Any, codes: Integers, notation: Notation
) -> bool:
    """Whether 8.250 may be 8250, in a file where no other number shows the decimal mark.

    Semicolons go with decimal commas. Elsewhere the sign is a column such as 8.250, 950, 10.400.
    """
    if notation.separator in (None, ";"):
        return notation.separator == ";"
    sizes, pointed = numbers[codes], has_point[codes]
    smallest = np.where(pointed, np.abs(sizes), np.inf).min(axis=0)
    return bool((~pointed & (sizes >= np.maximum(100, 10 * smallest)) & (sizes < 999)).any())


def _holds(texts: Texts, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(texts, mark)).as_py())


def _without_grouping(texts: Texts, decimal: str) -> Texts:
    return pc.replace_substring_regex(texts, rf"[^\d{decimal}-]", "")


def _floats(texts: Texts) -> Floats:
    return pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
