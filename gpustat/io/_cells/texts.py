"""Cells as text: a few rows of Python strings, or many in an Arrow array."""

import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Integers
from gpustat._core.text import one_spelling

Row: TypeAlias = tuple[int, list[str]]  # A line number, and the cells.
Texts: TypeAlias = Any  # An Arrow array of strings.

TEXT = pa.large_string()
SAMPLE_ROWS, MIN_SAMPLE_ROWS = 200, 20  # The layout of a table is told from these.
_CELLS = 2**17  # In a batch, roughly.
_PADDING = string.whitespace + "\0\x1a"


class Batch(NamedTuple):
    """Rows of one width. `cells` gives the columns at some positions, one after another."""

    cells: Callable[[Sequence[int]], Texts]
    lines: Integers
    width: int = 0  # It is given if the rows may still include empty ones, or headers.
    progress: float = 1  # At most this share of the file has been read.


def tidy_cell(text: str) -> str:
    if not text.isascii():
        text = one_spelling(text).replace("\N{NO-BREAK SPACE}", " ").strip().strip("\u200b")
    return text.strip(_PADDING)


def tidy_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not empty, with `tidy_cell` applied."""
    for line, cells in rows:
        text = "".join(cells)
        is_tidy = text.isascii() and not any(map(text.__contains__, _PADDING))
        if any(tidied := cells if is_tidy else list(map(tidy_cell, cells))):
            yield line, tidied


def tidy(cells: Texts) -> Texts:
    """As `tidy_cell`. Most arrays need nothing, which a look at their bytes shows."""
    text = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    if (lowest := text.min(initial=127)) < 0:
        is_foreign = pc.invert(pc.string_is_ascii(cells))
        foreign = cells.filter(is_foreign).dictionary_encode()
        tidied = pa.array(map(tidy_cell, foreign.dictionary.to_pylist()), TEXT)
        cells = pc.replace_with_mask(cells, is_foreign, tidied.take(foreign.indices))
    return cells if lowest > ord(" ") else pc.ascii_trim(cells, _PADDING)


def batched(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + len(row[1])) >= _CELLS:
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
