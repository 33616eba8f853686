"""Delimited text, as spreadsheets, R and people save it."""

import csv
import fileinput
import os
import re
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
            line, cells = 0, [""]
            for line, cells in _parse(chain(sample, file), separator, strict=True):
                yield line, cells
        if re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", cells[0].lower()):
            raise InputError(f"{path}: line {line} looks like a summary of the rows; delete it")
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as CSV with the encoding UTF-8"
        ) from None
    except (OSError, EOFError, csv.Error, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def refuse_mangled_ids(path: File, ids: list[str], lines: list[int]) -> None:
    """A spreadsheet rounds long ids to the form 8.4E+14, which merges animals."""
    if found := re.search(r"\0(\d([.,]\d+)?E\+\d+|#[A-Z/0]+[!?])\0", "\0".join(["", *ids, ""])):
        raise InputError(
            f"{path}, line {lines[ids.index(found[1])]}: a spreadsheet has turned an id into "
            f"{found[1]}; save the original ids as text"
        )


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
        if any(cells := [cell.strip().rstrip("\0") for cell in cells]):
            yield line + 1, cells
        line = reader.line_num
