"""The rows of a table, whatever its format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.io._cells import texts, workbook
from gpustat.io._cells.delimited import Delimited
from gpustat.io._cells.texts import (
    MIN_SAMPLE_ROWS,
    SAMPLE_ROWS,
    TEXT,
    Batch,
    Row,
    Texts,
    tidy,
    tidy_rows,
)
from gpustat.io._files.limits import TABLE, Limits
from gpustat.io._files.lines import File

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_SAMPLE_CELLS, _BYTES_PER_SAMPLED_CELL = 2**15, 64
_WORKSPACE = 5  # The peak of memory while cells become values, over the size of their text.


class Rows:
    """To be read once: one by one or by `columns`, without empty rows and comments.

    Attributes:
        sample: The first rows.
        parquet: The file, if it is Parquet, whose first row is always the header.
        separator: The delimiter of a text file, and None for other formats.
    """

    def __init__(
        self, path: File, sheet: str | None = None, limits: Limits = TABLE, is_ragged: bool = False
    ) -> None:
        self.path, suffix = path, Path(path).suffix.lower()
        self.parquet = self._text = self.separator = None
        if suffix in WORKBOOKS:
            rows = workbook.read_rows(path, sheet)
        elif sheet is not None:
            raise InputError(f"{path} is not an .xlsx workbook, so it has no sheet {sheet!r}")
        elif suffix in PARQUET:
            from gpustat.io._cells.parquet import Parquet

            self.parquet = Parquet(path)
            rows = self.parquet.rows()
        else:
            self._text = Delimited(path, limits, is_ragged)
            rows, self.separator = self._text.rows(), self._text.separator
        self._rest, self.sample, size = _without_summary(path, tidy_rows(rows)), list[Row](), 0
        for row in self._rest:
            self.sample.append(row)
            if (size := size + len(row[1])) > _SAMPLE_CELLS:
                needed = _BYTES_PER_SAMPLED_CELL * size
                CPU.require(needed, f"reading {path}", "split its columns over several files")
            if len(self.sample) >= (MIN_SAMPLE_ROWS if size > _SAMPLE_CELLS else SAMPLE_ROWS):
                break

    def __iter__(self) -> Iterator[Row]:
        return chain(self.sample, self._rest)

    def columns(
        self,
        groups: Sequence[Sequence[int]],
        skip: int,
        header: list[str],
        widths: range,
        starts_numeric: bool = False,
    ) -> tuple[Integers, list[Texts]]:
        """The line numbers, and the cells of each group of columns, with a chunk for each batch.

        Args:
            skip: How many rows precede the data.
            header: A row to leave out, since files get joined with their headers.
            widths: How many cells a row may have, apart from empty ones at its end.
            starts_numeric: Whether the first group may be the numbers that Parquet stores.
        """
        lines, chunks, size, last = [np.empty(0, int)], [list[Texts]() for _ in groups], 0, None
        for batch in self._batches(groups, skip, header, widths, starts_numeric):
            firsts = tidy(batch.cells([0]))
            is_data = batch.lines > (self.sample[skip - 1][0] if skip else 0)
            for row in header, [""] * batch.width:
                is_data[_equal_rows(batch, firsts, row)] = False
            if not is_data.any():
                continue
            lines.append(batch.lines[is_data])
            last = lines[-1][-1], [firsts[np.flatnonzero(is_data)[-1]].as_py()]
            for group, group_chunks in zip(groups, chunks, strict=True):
                cells = batch.cells(group) if group else firsts[:0]
                cells = cells if is_data.all() else cells.filter(np.tile(is_data, len(group)))
                group_chunks.append(tidy(cells) if cells.type == TEXT else cells)
                size += cells.nbytes
            needed = _WORKSPACE * size / batch.progress
            CPU.require(needed, f"reading {self.path}", "read fewer columns or split the file")
        _refuse_summary(self.path, last)
        return np.concatenate(lines), [pa.chunked_array(each or [[]]) for each in chunks]

    def _batches(
        self,
        groups: Sequence[Sequence[int]],
        skip: int,
        header: list[str],
        widths: range,
        starts_numeric: bool,
    ) -> Iterator[Batch]:
        if self.parquet and self.parquet.width in widths:
            numeric = groups[0] if starts_numeric else []
            yield from self.parquet.batches({0, *chain(*groups)}, numeric)
            return
        width = min(max(texts.usual_width(self.sample[skip:])[0], widths[0]), widths[-1])
        rest = self._text.batches(width) if self._text else [self._rest]
        for part in chain([self.sample[skip:]], rest):
            if isinstance(part, Batch):
                yield part
                continue
            for rows in texts.batched(self._checked(tidy_rows(part), header, widths)):
                yield _as_batch(rows)

    def _checked(self, rows: Iterable[Row], header: list[str], widths: range) -> Iterator[Row]:
        for line, cells in rows:
            if cells == header:
                continue
            if len(cells) < widths[0] or any(cells[widths[-1] :]):
                raise InputError(
                    f"{self.path}: line {line} has {len(cells)} cell(s), not {widths[-1]}, and "
                    f"starts with {cells[0][:30]!r}; write NA where a value is missing, or delete "
                    "the line if it holds no data"
                )
            yield line, cells


def _without_summary(path: File, rows: Iterator[Row]) -> Iterator[Row]:
    last = None
    for last in rows:
        yield last
    _refuse_summary(path, last)


def _refuse_summary(path: File, last: Row | None) -> None:
    if last and _SUMMARY.fullmatch(last[1][0]):
        raise InputError(f"{path}: line {last[0]} looks like a summary of the rows; delete it")


def _as_batch(rows: list[Row]) -> Batch:
    return Batch(
        lambda at: pa.array([cells[k] for k in at for _, cells in rows], TEXT),
        np.array([line for line, _ in rows]),
    )


def _equal_rows(batch: Batch, firsts: Texts, row: list[str]) -> Any:
    """The numbers of the batch's rows that hold just these cells. `firsts` is its first column."""
    if not row or len(row) != batch.width:
        return []
    alike = np.flatnonzero(pc.equal(firsts, row[0]))
    for position, cell in enumerate(row[1:], 1):
        if not len(alike):
            break
        alike = alike[np.asarray(pc.equal(tidy(batch.cells([position]).take(alike)), cell))]
    return alike
