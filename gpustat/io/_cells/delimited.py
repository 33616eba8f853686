"""Delimited text, as spreadsheets, R and people save it.

Arrow parses it, but takes only rows of one width. `csv` parses a stretch with a title or the like.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells.texts import SAMPLE_ROWS, TEXT, Batch, Part, Row, batched, usual_width
from gpustat.io._files.limits import Limits
from gpustat.io._files.lines import PIECE, Lines, read_text, reading, size_of

_SEPARATORS = "\t", ";", ",", "|", " "
_COMMENT = re.compile(r"^(#+ |##\w|#+$).*", re.MULTILINE)
# Arrow spends microseconds on each column of a batch, so wide tables are read in larger ones.
_MIN_LINES, _CHARACTERS_PER_COLUMN, _MAX_CHARACTERS = 64, 2**12, 2**25


def read_parts(
    path: FilePath, limits: Limits, is_ragged: bool, by_columns: bool
) -> tuple[str, Iterator[Part]]:
    """The file's separator, and its rows. Only those to be read `by_columns` come in batches."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CHARACTERS))
    runs, head, sample = _without_comments(path, limits), [], list[str]()
    for run in runs:
        head.append(run)
        sample += filter(None, run[1].split("\n"))
        if len(sample) >= SAMPLE_ROWS or (len(sample) > 4 and 2 * sum(map(len, sample)) > PIECE):
            break
    score, sample = _is_common if is_ragged else _regularity, sample[:SAMPLE_ROWS]
    with reading(path):
        scores = {mark: score(sample, mark) for mark in _SEPARATORS}
    separator = max(scores, key=lambda mark: scores[mark][0])
    return separator, _parts(path, chain(head, runs), separator, by_columns * scores[separator][1])


def _parts(path: FilePath, runs: Lines, separator: str, width: int) -> Iterator[Part]:
    size, read, wanted = size_of(path), 0, min(_CHARACTERS_PER_COLUMN * width, _MAX_CHARACTERS)
    for first, text in runs:
        while len(text) < wanted and (run := next(runs, None)):
            text += "\n" + run[1]
        read += 1 + (len(text) if text.isascii() else len(text.encode()))
        if columns := width and _rectangle(text, separator, width):
            yield Batch(columns, first + np.arange(len(columns[0])), read / max(read, size))
        else:
            yield from batched(_rows(path, first, deque(text.split("\n")), runs, separator))


def _without_comments(path: FilePath, limits: Limits) -> Lines:
    for first, text in read_text(path, limits):
        text = _COMMENT.sub("", text) if "#" in text else text
        if (position := text.find("\ufffd")) >= 0:
            line = first + text.count("\n", 0, position)
            raise InputError(
                f"{path}: line {line} is not UTF-8 text; save the file as CSV with the encoding "
                "UTF-8, or as a file that ends in .xlsx or .parquet"
            )
        yield first, text


def _regularity(sample: list[str], separator: str) -> tuple[float, int]:
    """How many rows it splits alike, and their width. Spaces also pad cells, so they count less."""
    marks = " \t" if separator == " " else separator
    if not any(mark in line for mark in marks for line in sample):
        return 0, 1
    rows = [(0, cells) for cells in _reader(sample, separator) if any(map(str.strip, cells))]
    width, count = usual_width(rows)
    return count * (width > 1) * (0.5 if separator == " " else 1), width


def _is_common(sample: list[str], separator: str) -> tuple[float, int]:
    """The rows of a triangle all differ in width, and its first ones may have one cell."""
    return sum(separator in line for line in sample) > max(len(sample) / 2 - 2, 1), 0


def _rows(
    path: FilePath, first: int, lines: deque[str], runs: Lines, separator: str
) -> Iterator[Row]:
    """The rows of these lines, and of the next run too if a quoted cell reaches into it."""

    def each_line() -> Iterator[str]:
        for _, run in chain([(0, None)], runs):
            lines.extend([] if run is None else run.split("\n"))
            while lines:
                yield lines.popleft()
        raise csv.Error

    reader = _reader(each_line(), separator)
    try:
        while lines:
            line = first + reader.line_num
            cells = next(reader)
            if first + reader.line_num > line + 1 and _has_swallowed_rows(cells, separator):
                raise csv.Error
            yield line, cells
    except csv.Error:
        raise InputError(f"{path}: a quotation mark in line {line} is never closed") from None


def _has_swallowed_rows(cells: list[str], separator: str) -> bool:
    """A remark may run over lines, but not with a row's worth of cells."""
    inside = sum(cell.count(separator) for cell in cells if "\n" in cell)
    return separator != " " and inside >= len(cells) - 1


def _reader(lines: Iterable[str], separator: str) -> Any:
    lines = map(_single_spaced, lines) if separator == " " else lines
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)


def _single_spaced(line: str) -> str:
    return " ".join(line.split())


def _is_padded(text: str) -> bool:
    is_blank = np.frombuffer(f" {text} ".encode(), np.int8) <= ord(" ")  # So is all but ASCII.
    return "\t" in text or bool((is_blank[1:] & is_blank[:-1]).any())


def _rectangle(text: str, separator: str, width: int) -> list[Any]:
    """The columns, if every line is empty or is one row of this width."""
    if separator == " " and _is_padded(text):
        text = "\n".join(map(_single_spaced, text.split("\n")))
    if separator != " " and '"' in text and ' "' in text:
        return []  # Arrow would take a quotation mark after a space for text.
    # An open quotation mark swallows the added line, so that the rows are too few.
    data = f"{text}\n\n".encode()
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    if not _MIN_LINES <= lines <= 2 * len(data) / width:  # Arrow fills in the cells of empty lines.
        return []
    names = list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, block_size=len(data), use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
        if len(table) == lines:
            return table.combine_chunks().to_batches()[0][:-1].columns
    return []
