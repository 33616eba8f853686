"""Genotypes with a row per animal: BLUPF90's digit strings, and tables of 0, 1 and 2."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells.rows import Rows
from gpustat.io._cells.table import describes_columns
from gpustat.io._cells.texts import Row, usual_width
from gpustat.io._cells.values import MISSING, refuse_mangled_ids
from gpustat.io._files.limits import TABLE
from gpustat.io._files.lines import read_lines
from gpustat.io._genetics.packed import Calls, Read, pack_rows
from gpustat.mixed._kernels import packing

_COPIES = bytes.maketrans(b"01259", bytes([0, 1, 2, packing.NO_CALL, packing.NO_CALL]))
_SPELLINGS = {f"{digit}{end}": digit for digit in "01259" for end in ("", ".0", ",0", ".00", ",00")}
_SPELLINGS |= dict.fromkeys([*MISSING, *map(str.upper, MISSING), "-9"], "9")
_ID_AND_DIGITS = re.compile(r'"?([^\s,;"]+)"?[\s,;]+"?([0-9]{2,})"?[,;]*')
# rs1_G counts G, and with include-alt it is rs1_G(/A). A name may hold _, and so may <INS_ME>.
_PLINK_MARKER = r"^(?P<marker>.*?)(?:_(?P<allele><[^<>]*>|[^_(]*)(?:\(/(?P<other>.*)\))?)?$"
_Animal = tuple[int, list[str], Calls]  # Its line, its id after any family, and its calls.
_RULE = "but a call must be 0, 1 or 2, or for a missing one 5, 9 or NA"


def read(path: FilePath, sample: list[str]) -> Read:
    """`sample` is the first lines."""
    if any(map(_ID_AND_DIGITS.fullmatch, sample[-2:])):
        markers, rows = None, _digit_strings(path)
    else:
        markers, rows = _table(path)
    names, lines, widths = list[list[str]](), list[int](), list[int]()

    def checked() -> Iterator[Calls]:
        for line, animal, calls in rows:
            names.append(animal)
            lines.append(line)
            widths.append(len(calls))
            if len(calls) != widths[0]:
                raise InputError(
                    f"{path}: line {line} has {len(calls):,} calls, but line {lines[0]} has "
                    f"{widths[0]:,}"
                )
            yield calls

    each = checked()
    by_animal = pack_rows(map(np.array, iter(lambda: list(islice(each, 32)), [])), path)
    *families, ids = map(list, zip(*names, strict=True))
    refuse_mangled_ids(path, pa.array(ids), lines)
    return Read(packing.transposed(by_animal, widths[0]), ids, markers, next(iter(families), None))


def _digit_strings(path: FilePath) -> Iterator[_Animal]:
    has_begun = False
    for line, text in read_lines(path, TABLE):
        if match := _ID_AND_DIGITS.fullmatch(text):
            has_begun = True
            yield line, [match[1]], _calls(match[2], match[2], f"{path}, line {line}")
        elif re.search("[012]{6}|[012]{2}[A-Za-z][012]", text) or (
            has_begun and text.strip(",;") and text[0] != "#"
        ):
            raise InputError(f"{path}: line {line} is not an id followed by a string of digits")


def _table(path: FilePath) -> tuple[Any, Iterator[_Animal]]:
    """The markers' names, if there is a header, and the rows."""
    source = Rows(path)
    sample, rows = source.sample[:20], iter(source)
    width = usual_width(sample)[0]
    # A title has few cells, and R writes no name over its row names.
    while sample and (len(sample[0][1]) < width - 1 or not any(sample[0][1][1:])):
        sample.pop(0)
        next(rows)
    if not sample or width < 2:
        raise InputError(f"{path} must have a row per animal: its id, and then its calls")
    header = sample[0][1]
    start = [name.upper().lstrip("#") for name in header[:7]]
    if "IID" in start[:2] and "PHENOTYPE" in start:  # PLINK's .raw, whose markers follow that.
        markers, columns = _plink_markers(path, header, start.index("PHENOTYPE") + 1)
        return markers, _cells(path, islice(rows, 1, None), header, start.index("IID") + 1, columns)
    if start[:3] == ["CHR", "SNP", "(C)M"]:
        raise InputError(f"{path} is PLINK's .traw, with a row per marker; use --make-bed instead")
    is_call = [cell.lower() in _SPELLINGS for cell in header[1:]]
    is_numbered = header[1:] == [str(number) for number in range(1, len(header))] and width > 3
    if 2 * sum(is_call) >= len(is_call) and not is_numbered and header[0].lower() not in ("", "id"):
        has_spare = not any(cells[-1] for _, cells in sample)
        return None, _cells(path, rows, [], 1, range(1, width - has_spare))
    later = [cells for _, cells in sample[2:]]
    skip = 1 + bool(later and describes_columns(sample[1][1], later))
    has_row_names = len(header) == width - 1 and any(cells[-1] for _, cells in sample[1:])
    names = header if has_row_names else header[1:]
    markers = names[: len(names) - next(i for i, name in enumerate(names[::-1]) if name)]
    return markers, _cells(path, islice(rows, skip, None), header, 1, range(1, len(markers) + 1))


def _plink_markers(path: FilePath, header: list[str], first: int) -> tuple[Any, range]:
    """The markers of a .raw file, and their columns. --recode AD follows each with a _HET one."""
    names = pd.Series(header[first:], dtype=str)
    names = names[names != ""]
    is_dominance = names.str.upper().str.endswith("_HET")
    step = 1 + bool(is_dominance.any())
    if (is_dominance != (names.index % step == 1)).any():
        raise InputError(f"{path} must have a _HET column after every marker, or after none")
    markers = names[~is_dominance].str.extract(_PLINK_MARKER).set_index("marker")
    return markers.dropna(axis=1, how="all"), range(first, first + len(names), step)


def _cells(
    path: FilePath, rows: Iterator[Row], header: list[str], id_columns: int, columns: range
) -> Iterator[_Animal]:
    for line, cells in rows:
        if len(cells) < columns.stop or any(cells[columns.stop :]) or not columns:
            raise InputError(f"{path}: line {line} has {len(cells):,} cells, not {columns.stop:,}")
        if cells == header:  # Files were joined, headers and all.
            continue
        call_cells = cells[columns.start : columns.stop : columns.step]
        try:
            digits = "".join(itemgetter(*call_cells)(_SPELLINGS))
        except KeyError:
            digits = "".join([_SPELLINGS.get(cell.lower(), "x") for cell in call_cells])
        yield line, cells[:id_columns], _calls(digits, call_cells, f"{path}, line {line}")


def _calls(digits: str, cells: Any, location: str) -> Calls:
    calls = np.frombuffer(digits.encode().translate(_COPIES), np.uint8)
    if calls.max() > packing.NO_CALL:
        first = (calls > packing.NO_CALL).argmax()
        raise InputError(f"{location}: marker number {first + 1} is {cells[first][:20]!r}, {_RULE}")
    return calls
