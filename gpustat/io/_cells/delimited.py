"""Delimited text, as spreadsheets, R and people save it."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from gpustat._errors import InputError
from gpustat.io._cells.texts import MIN_SAMPLE_ROWS, SAMPLE_ROWS, TEXT, Batch, Row, usual_width
from gpustat.io._files.limits import Limits
from gpustat.io._files.lines import PIECE, File, read_text, size_of

_SEPARATORS = "\t", ";", ",", "|", " "
_COMMENT = re.compile(r"^(#+ |##\w|#+$).*", re.MULTILINE)
# Arrow spends microseconds on each column of a batch, so wide tables are read in larger ones.
_CHARACTERS_PER_COLUMN, _MAX_CHARACTERS = 2**12, 2**25


class Delimited:
    """A position in a file, from which it is read on by `rows` or in `batches`."""

    def __init__(self, path: File, limits: Limits, is_ragged: bool) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.line))
        self._path, self._line, self._progress = path, 1, 0.0
        self._runs, self._pending = _without_comments(path, limits), deque[str]()
        sample = list[str]()
        for run, progress in self._runs:
            self._progress = progress
            self._pending += (lines := run.split("\n"))
            sample += filter(None, lines)
            if len(sample) >= SAMPLE_ROWS or (len(sample) > 4 and sum(map(len, sample)) > PIECE):
                break
        is_wide = not is_ragged and sum(map(len, sample[:SAMPLE_ROWS])) > PIECE / 4
        sample = sample[: MIN_SAMPLE_ROWS if is_wide else SAMPLE_ROWS]
        score = _is_common if is_ragged else _regularity
        self.separator = max(_SEPARATORS, key=lambda mark: score(sample, mark))

    def rows(self) -> Iterator[Row]:
        while self._has_lines():
            yield from self._pending_rows()

    def batches(self, width: int) -> Iterator[Batch | Iterator[Row]]:
        """Stretches that are not rectangles of this width come as rows, to be read in turn."""
        while runs := self._take(min(_CHARACTERS_PER_COLUMN * width, _MAX_CHARACTERS)):
            text = "\n".join(runs)
            if columns := _rectangle(text, self.separator, width):
                self._line += len(columns[0])
                yield _batch(columns, self._line, self._progress)
            else:
                self._pending += text.split("\n")
                yield self._pending_rows()

    def _take(self, size: int) -> list[str]:
        """The pending lines, and runs of further lines until there are about `size` characters."""
        runs = list(self._pending)
        self._pending.clear()
        for run, progress in self._runs:
            self._progress = progress
            runs.append(run)
            if (size := size - len(run)) <= 0:
                break
        return runs

    def _has_lines(self) -> bool:
        if not self._pending:
            for run in self._take(0):
                self._pending += run.split("\n")
        return bool(self._pending)

    def _pending_rows(self) -> Iterator[Row]:
        def lines() -> Iterator[str]:
            while self._has_lines():
                self._line += 1
                yield self._pending.popleft()
            raise csv.Error  # Only an open quotation mark asks for a line past the end.

        reader = _reader(lines(), self.separator)
        while self._pending:
            line = self._line
            try:
                cells = next(reader)
                if self._line > line + 1 and _has_swallowed_rows(cells, self.separator):
                    raise csv.Error
            except csv.Error:
                message = f"{self._path}: a quotation mark in line {line} is never closed"
                raise InputError(message) from None
            yield line, cells


def _without_comments(path: File, limits: Limits) -> Iterator[tuple[str, float]]:
    """Runs of lines, each with the share of the file that has at most been read."""
    size, read = size_of(path), 0
    for first, text in read_text(path, limits):
        read += 1 + (len(text) if text.isascii() else len(text.encode()))
        text = _COMMENT.sub("", text) if "#" in text else text
        if (position := text.find("\ufffd")) >= 0:
            line = first + text.count("\n", 0, position)
            raise InputError(
                f"{path}: line {line} is not UTF-8 text; save the file as CSV with the encoding "
                "UTF-8, or as a file that ends in .xlsx or .parquet"
            )
        yield text, read / max(read, size)


def _regularity(sample: list[str], separator: str) -> float:
    """How many rows the separator splits alike. Spaces also pad other separators, so count less."""
    if separator != " " and not any(separator in line for line in sample):
        return 0
    with suppress(csv.Error):
        rows = [(0, cells) for cells in _reader(sample, separator) if any(map(str.strip, cells))]
        width, count = usual_width(rows)
        return count * (width > 1) * (0.5 if separator == " " else 1)
    return 0


def _is_common(sample: list[str], separator: str) -> float:
    """The rows of a triangle all differ in width, and its first ones may have one cell."""
    return sum(separator in line for line in sample) > max(len(sample) / 2 - 2, 1)


def _has_swallowed_rows(cells: list[str], separator: str) -> bool:
    """A remark may run over lines, but not with a row's worth of cells."""
    inside = sum(cell.count(separator) for cell in cells if "\n" in cell)
    return separator != " " and inside >= len(cells) - 1


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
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
    if (lines - 1) * width > 2 * len(data):  # Arrow would fill in the cells of all the empty lines.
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


def _batch(columns: list[Any], stop: int, progress: float) -> Batch:
    lines = np.arange(stop - len(columns[0]), stop)
    return Batch(partial(_joined, columns), lines, len(columns), progress)


def _joined(columns: list[Any], at: Sequence[int]) -> Any:
    return pa.concat_arrays([columns[k] for k in at]) if len(at) > 1 else columns[at[0]]
