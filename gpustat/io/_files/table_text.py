"""A DataFrame as delimited text. Arrow formats whole columns, which pandas does not."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TEXT, _DIGITS, _CELLS_AT_ONCE = pa.large_string(), 10, 2**20
_FORMULA = re.compile(r"(?!-\d+\Z)\s*[=+@-]")


def delimited(frame: pd.DataFrame, separator: str) -> Iterator[str]:
    """Runs of lines. Text that a spreadsheet would run as a formula stays text."""
    yield separator.join(_cell(name, separator) for name in frame.columns) + "\n"
    is_float = np.array([kind.kind == "f" for kind in frame.dtypes], bool)
    step = max(_CELLS_AT_ONCE // max(len(is_float), 1), 1)
    for start in range(0, len(frame) * bool(len(is_float)), step):
        part = frame.iloc[start : start + step]
        numbers = _numerals(part.loc[:, is_float].to_numpy(float, na_value=np.nan).ravel("F"))
        floats = (numbers[first:][: len(part)] for first in range(0, len(numbers), len(part)))
        columns = [
            next(floats) if is_float[k] else _texts(part.iloc[:, k], separator)
            for k in range(len(is_float))
        ]
        # A row of one empty cell must not look like an empty line.
        empty = {"null_handling": "replace", "null_replacement": '""' * (len(columns) == 1)}
        lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, _TEXT), **empty)
        yield "\n".join([*np.asarray(lines), ""])


def _numerals(values: Any) -> Any:
    """As the format %.10g. Arrow prints a rounded number so, unless it needs an exponent."""
    sizes = np.abs(values)
    is_plain = (sizes >= 1e-4) & (sizes < 10**_DIGITS - 1) | (sizes == 0)
    plain = np.where(is_plain, values, 0)
    exponents = np.floor(np.log10(np.maximum(np.abs(plain), 1e-4))).astype(int)
    scales = (10 ** np.arange(16)).take(_DIGITS - 1 - exponents)
    texts = pa.array(np.rint(plain * scales) / scales, mask=np.isnan(values)).cast(_TEXT)
    is_other = ~(is_plain | np.isnan(values))
    others = [f"{value:.{_DIGITS}g}" for value in values[is_other].tolist()]
    return pc.replace_with_mask(texts, is_other, pa.array(others, _TEXT)) if others else texts


def _texts(column: pd.Series, separator: str) -> Any:
    if column.dtype.kind in "iu":
        return pa.array(column).cast(_TEXT)
    if column.dtype == object:  # Its cells may be lists, or 1 beside True.
        codes, distinct = np.where(column.isna(), -1, np.arange(len(column))), column
    else:
        codes, distinct = column.factorize()
    is_time = np.asarray(distinct[:0]).dtype.kind in "mM"  # pandas leaves out a time of 00:00.
    texts = [
        _cell(value, separator)
        for value in (distinct.astype(str) if is_time else distinct).tolist()
    ]
    return pa.array(texts, _TEXT).take(pa.array(codes, mask=codes < 0))


def _cell(value: Any, separator: str) -> str:
    text = str(value)
    if isinstance(value, str) and _FORMULA.match(text):
        text = f"'{text}"
    if separator in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text
