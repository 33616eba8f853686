"""The rows of a table, whatever its format."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells import delimited, workbook
from gpustat.io._cells.texts import SAMPLE_ROWS, TEXT, Batch, Part, Row, joined, rows_of
from gpustat.io._files.limits import TABLE, Limits

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_MIN_SAMPLE, _SAMPLE_CELLS, _BYTES_PER_SAMPLED_CELL = 10, 2**15, 64
_WORKSPACE = 5  # The peak of memory while cells become values, over the size of their text.


class Rows:
    """To be read once: one by one or `by_columns`, without empty rows and comments.

    Attributes:
        sample: The first rows.
        has_names: Whether the format says that the first row is the header.
        separator: The delimiter of a text file, and None for other formats.
    """

    def __init__(
        self,
        path: FilePath,
        sheet: str | None = None,
        limits: Limits = TABLE,
        is_ragged: bool = False,
        by_columns: bool = False,
    ) -> None:
        self.path, suffix = path, Path(path).suffix.lower()
        self.has_names, self.separator = suffix in PARQUET, None
        if suffix in WORKBOOKS:
            parts = workbook.read_parts(path, sheet)
        elif sheet is not None:
            raise InputError(f"{path} is not an .xlsx workbook, so it has no sheet {sheet!r}")
        elif self.has_names:
            from gpustat.io._cells import parquet

            parts = parquet.read_parts(path)
        else:
            self.separator, parts = delimited.read_parts(path, limits, is_ragged, by_columns)
        head, self.sample, size = list[Part](), list[Row](), SAMPLE_ROWS
        for part in parts:
            head.append(part)
            width = len(part.columns) if isinstance(part, Batch) else len(part[-1][1])
            size = min(size, max(_MIN_SAMPLE, _SAMPLE_CELLS // max(width, 1)))
            needed = _BYTES_PER_SAMPLED_CELL * width * min(size, _MIN_SAMPLE)
            CPU.require(needed, f"reading {path}", "split its columns over several files")
            self.sample += islice(rows_of(part, size), max(size - len(self.sample), 0))
            if len(self.sample) >= size:
                break
        self._parts = chain(head, parts)

    def __iter__(self) -> Iterator[Row]:
        last = None
        for last in chain.from_iterable(map(rows_of, self._parts)):
            yield last
        if last:
            self._refuse_summary(last[0], last[1][0])

    def columns(
        self, positions: Sequence[int], skip: int, header: list[str], widths: range
    ) -> tuple[Integers, list[list[Any]]]:
        """The line numbers, and each of these columns as Arrow arrays, to be `joined`.

        Args:
            skip: How many rows precede the data.
            header: A row to leave out, since files get joined with their headers.
            widths: How many cells a row may have, apart from empty ones at its end.
        """
        lines, columns, size = [np.empty(0, int)], [list[Any]() for _ in positions], 0
        start, last = self.sample[skip - 1][0] if skip else 0, (0, "")
        for part in self._parts:
            if isinstance(part, Batch) and len(part.columns) in widths:
                batch = _data_of_batch(part, [0, *positions], start, header)
            else:
                rows = [row for row in rows_of(part) if row[0] > start and row[1] != header]
                batch = self._data_of_rows(rows, [0, *positions], widths)
            if len(batch.lines):
                lines.append(batch.lines)
                last = batch.lines[-1], joined([batch.columns[0][-1:]])[0].as_py()
                for column, array in zip(columns, batch.columns[1:], strict=True):
                    column.append(array)
                size += pa.record_batch(batch.columns[1:], [""] * len(columns)).nbytes
            needed = _WORKSPACE * size / batch.progress
            CPU.require(needed, f"reading {self.path}", "read fewer columns or split the file")
        self._refuse_summary(*last)
        return np.concatenate(lines), columns

    def _data_of_rows(self, rows: list[Row], positions: list[int], widths: range) -> Batch:
        for line, cells in rows:
            if len(cells) < widths[0] or any(cells[widths[-1] :]):
                self._refuse_summary(line, cells[0])
                raise InputError(
                    f"{self.path}: line {line} has {len(cells)} cell(s), not {widths[-1]}, and "
                    f"starts with {cells[0][:30]!r}; write NA where a value is missing, or delete "
                    "the line if it holds no data"
                )
        turned = list(zip(*(cells for _, cells in rows), strict=False)) or [()] * widths[0]
        flat = pa.array(list(chain.from_iterable(map(turned.__getitem__, positions))), TEXT)
        columns = [flat.slice(k * len(rows), len(rows)) for k in range(len(positions))]
        return Batch(columns, np.array([line for line, _ in rows]))

    def _refuse_summary(self, line: int, first_cell: str) -> None:
        if _SUMMARY.fullmatch(first_cell):
            raise InputError(
                f"{self.path}: line {line} looks like a summary of the rows; delete it"
            )


def _data_of_batch(batch: Batch, positions: list[int], start: int, header: list[str]) -> Batch:
    """Without the rows up to line `start`, the empty ones and the headers."""
    is_data = batch.lines > start
    is_suspect = pc.is_in(joined(batch.columns[:1]), pa.array(["", *header[:1]], TEXT))
    if len(suspects := np.flatnonzero(np.asarray(is_suspect) & is_data)):
        rows = rows_of(Batch([column.take(suspects) for column in batch.columns], suspects))
        is_data[suspects] = False
        is_data[[number for number, cells in rows if cells != header]] = True
    columns = [batch.columns[position] for position in positions]
    if not is_data.all():
        columns = pa.record_batch(columns, [""] * len(columns)).filter(is_data).columns
    return Batch(columns, batch.lines[is_data], batch.progress)
