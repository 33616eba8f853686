"""Cells as text: a few rows of Python strings, or many in an Arrow array."""

import string
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gpustat._backend.arrays import Integers
from gpustat._core.text import one_spelling

Row: TypeAlias = tuple[int, list[str]]  # A line number, and the cells.
Texts: TypeAlias = Any  # An Arrow array of strings.

TEXT = pa.large_string()
NULL = "<NA>"  # The text of a null in Parquet, which is not the code "NA".
SAMPLE_ROWS = 200  # The layout of a table is told from these.
CELLS = 2**17  # In a batch, roughly.
_PADDING = string.whitespace + "\0\x1a"


class Batch(NamedTuple):
    """Rows of one width, as an Arrow array for each column. Parquet's keep their types."""

    columns: list[Any]
    lines: Integers
    progress: float = 1  # At most this share of the file has been read.


Part: TypeAlias = Batch | list[Row]


def joined(arrays: Iterable[Any]) -> Texts:
    """Arrays of any type as one of trimmed text."""
    alike = groupby(arrays, lambda array: array.type)
    texts = [_as_text(pa.concat_arrays(list(run))) for _, run in alike]
    cells = pa.concat_arrays(texts) if texts[1:] else texts[0]
    if (
        lowest := np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127)
    ) < 0:  # Not ASCII.
        is_foreign = pc.invert(pc.string_is_ascii(cells))
        foreign = cells.filter(is_foreign).dictionary_encode()
        tidied = pa.array(map(_tidy, foreign.dictionary.to_pylist()), TEXT)
        cells = pc.replace_with_mask(cells, is_foreign, tidied.take(foreign.indices))
    return cells if lowest > ord(" ") else pc.ascii_trim(cells, _PADDING)


def _tidy(text: str) -> str:
    if not text.isascii():
        text = one_spelling(text).replace("\N{NO-BREAK SPACE}", " ").strip().strip("\u200b")
    return text.strip(_PADDING)


def _as_text(column: Any) -> Texts:
    if types.is_temporal(column.type) and len(column) > len(distinct := column.unique()):
        return _as_text(distinct).take(pc.index_in(column, distinct))  # Printing a date is slow.
    texts = _numerals(column) if types.is_floating(column.type) else column.cast(TEXT)
    if types.is_timestamp(column.type):
        texts = pc.replace_substring_regex(texts, r" 00:00:00(\.0+)?$", "")
    elif types.is_boolean(column.type):
        texts = pc.ascii_capitalize(texts)
    return texts.fill_null(NULL) if texts.null_count else texts


def _numerals(column: Any) -> Texts:
    """Whole numbers may be ids: they get all their digits if exact, and else the form 8.4e+17."""
    values = column.to_numpy(zero_copy_only=False)
    # Arrow prints a float16 with the digits of a wider float: 2.69921875 for 2.7.
    texts = (pa.array(values.astype(str)) if values.itemsize == 2 else column).cast(TEXT)
    is_exact = np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if (is_whole := is_exact & (np.trunc(values) == values)).any():
        digits = pa.array(values[is_whole].astype(np.int64)).cast(texts.type)
        texts = pc.replace_with_mask(texts, is_whole, digits)
    if (is_rounded := np.isfinite(values) & ~is_exact).any():
        powers = [np.format_float_scientific(value, trim="0") for value in values[is_rounded]]
        texts = pc.replace_with_mask(texts, is_rounded, pa.array(powers, texts.type))
    return texts


def rows_of(part: Part, limit: int | None = None) -> Iterator[Row]:
    """The rows that are not empty, with their cells trimmed. A batch gives at most `limit`."""
    if isinstance(part, Batch):
        grid = np.asarray(joined(column[:limit] for column in part.columns))
        rows = grid.reshape(len(part.columns), -1).T.tolist()
        part = list(zip(part.lines.tolist(), rows, strict=False))
    for line, cells in part:
        text = "".join(cells)
        is_tidy = text.isascii() and not any(map(text.__contains__, _PADDING))
        if any(tidied := cells if is_tidy else list(map(_tidy, cells))):
            yield line, tidied


def batched(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        # Each column of a batch has a cost, so wide rows make larger ones.
        if (size := size + len(row[1])) >= CELLS * (1 if len(batch) >= 64 else 8):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """The commonest number of cells, the later one in a tie, and how many rows have it."""
    return (Counter(len(cells) for _, cells in reversed(list(rows))).most_common(1) or [(0, 0)])[0]


def matches(texts: Texts, pattern: str) -> Any:
    """Which texts are matched whole."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def matches_among(chosen: Any, texts: Texts, pattern: str) -> Any:
    """Which texts are `chosen` and matched whole. Only the chosen ones are searched."""
    is_match = np.zeros(len(texts), bool)
    if chosen.any():
        is_match[chosen] = matches(texts.filter(chosen), pattern)
    return is_match
