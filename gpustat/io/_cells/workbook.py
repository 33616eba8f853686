"""One sheet of an xlsx workbook. Its rows' numbers are the line numbers."""

import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells.texts import SAMPLE_ROWS, Part, Row, batched
from gpustat.io._files.limits import WORKBOOK
from gpustat.io._files.lines import reading, size_of

UNCALCULATED = "#FORMULA!"  # Stands for a formula without a saved value, like #REF! and its kin.
MAX_ROWS, MAX_CELLS = 2**20, 2**27
_EXACT = 1e15  # Spreadsheets keep 15 digits.


def read_parts(path: FilePath, sheet: str | None) -> Iterator[Part]:
    batches = batched(_padded(path, _rows(path, sheet)))
    while True:
        # openpyxl warns of the styles and extensions that it would lose in saving.
        with reading(path), warnings.catch_warnings(action="ignore", category=UserWarning):
            rows = next(batches, None)
        if rows is None:
            return
        yield rows


def _padded(path: FilePath, rows: Iterator[Row]) -> Iterator[Row]:
    """A sheet leaves out the empty cells at the end of a row."""
    head = list(islice(rows, SAMPLE_ROWS))
    width = max((len(cells) for _, cells in head), default=0)
    for count, (line, cells) in enumerate(chain(head, rows)):
        if count * width > MAX_CELLS:
            raise InputError(f"{path} has more than {MAX_CELLS:,} cells; save it as CSV")
        yield line, cells + [""] * (width - len(cells))


def _rows(path: FilePath, name: str | None) -> Iterator[Row]:
    """openpyxl gives formulas or their values, so a sheet with formulas is read twice over."""
    zero_is_unknown = _inspect(path)
    with closing(_cells(path, name, values=True)) as saved:
        reached = 0
        for line, row in enumerate(_cells(path, name, values=False), 1):
            if line > MAX_ROWS:
                raise InputError(f"{path} has more than the {MAX_ROWS:,} rows of a sheet")
            cells = list(map(_text, row))
            if formulas := [position for position, cell in enumerate(row) if cell.data_type == "f"]:
                results, reached = next(islice(saved, line - reached - 1, None)), line
                for position in formulas:
                    cell = results[position]
                    is_absent = cell.value is None and cell.data_type == "n"
                    is_known = not (is_absent or (zero_is_unknown and cell.value == 0))
                    cells[position] = _text(cell) if is_known else UNCALCULATED
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells


def _inspect(path: FilePath) -> bool:
    """Check the size. Programs that cannot calculate save 0, and ask for a full calculation."""
    with ZipFile(path) as archive:
        sizes = {part.filename: part.file_size for part in archive.infolist()}
        WORKBOOK.check_size(str(path), sum(sizes.values()))
        WORKBOOK.check_expansion(str(path), size_of(path), sum(sizes.values()))
        held = sum(size for name, size in sizes.items() if "worksheets/" not in name)
        CPU.require(10 * held, f"reading {path}", "save the sheet as CSV")
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))


def _cells(path: FilePath, name: str | None, values: bool) -> Generator[Any, None, None]:
    from openpyxl import load_workbook

    with Path(path).open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=values, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state too small a size.
        yield from _choose(path, book.worksheets, name).iter_rows()


def _choose(path: FilePath, sheets: list[Any], name: str | None) -> Any:
    if name is None:
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        candidates = [sheet for sheet in shown if not _is_empty(sheet)] or shown[:1]
    else:
        candidates = [sheet for sheet in sheets if sheet.title.lower() == str(name).lower()]
    if len(candidates) != 1:
        titles = [sheet.title for sheet in candidates or sheets][:30]
        raise InputError(
            f"{path} has the sheets {titles}; name one of them with --sheet (sheet= in Python)"
        )
    return candidates[0]


def _is_empty(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=MAX_ROWS, values_only=True)
    return all(value is None for row in rows for value in row)


def _text(cell: Any) -> str:
    """A number is given in full, however it is rounded for show."""
    value = cell.value
    if type(value) in (int, float):
        if not abs(value) < _EXACT:
            return np.format_float_scientific(float(value), trim="0")
        if value % 1 == 0:  # An id such as 007 may be the number 7 in the format 000.
            style = cell.number_format
            return str(int(value)).zfill(0 if style.strip("0") else len(style))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
