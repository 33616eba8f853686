"""Delimited text, as spreadsheets, R and people save it."""

import csv
import fileinput
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeAlias

from gpustat._errors import InputError

File: TypeAlias = str | os.PathLike[str]
Row: TypeAlias = tuple[int, list[str]]

SAMPLE_LINES = 200
_SEPARATORS = ("\t", ";", ",", "|", " ")


def read_rows(path: File) -> Iterator[Row]:
    """Each row's line number and trimmed cells, without empty rows and comments after '# '."""
    try:
        with fileinput.hook_compressed(os.fspath(path), "r", encoding="utf-8-sig") as file:
            sample = list(islice(file, SAMPLE_LINES))
            separator = max(_SEPARATORS, key=lambda separator: _regularity(sample, separator))
            yield from _parse(chain(sample, file), separator, strict=True)
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as CSV with the encoding UTF-8"
        ) from None
    except (OSError, EOFError, csv.Error, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """The commonest number of cells, the later one in a tie, and how many rows have it."""
    return (Counter(len(cells) for _, cells in reversed(list(rows))).most_common(1) or [(0, 0)])[0]


def _regularity(sample: list[str], separator: str) -> float:
    """How many rows the separator splits alike. Spaces also pad other separators, so count less."""
    width, rows = usual_width(_parse(sample, separator, strict=False))
    return rows * (width > 1) * (0.5 if separator == " " else 1)


def _parse(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    lines = ("" if line.startswith(("# ", "##")) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 0
    for cells in reader:
        if (
            strict
            and reader.line_num > line + 1
            and len(cells[-1].splitlines()) > 1
            and cells[-1][-1] in "\r\n"
        ):
            raise csv.Error(f"a quotation mark in line {line + 1} is never closed")
        if any(cells := [cell.strip() for cell in cells]):
            yield line + 1, cells
        line = reader.line_num
