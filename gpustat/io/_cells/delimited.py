"""Delimited text, as spreadsheets, R and people save it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._errors import InputError
from gpustat.io._cells.block import SAMPLE_ROWS, Block, Row, in_blocks, usual_width
from gpustat.io._files.limits import Limits
from gpustat.io._files.lines import PIECE, File, Lines, read_text, size_of

_SEPARATORS = "\t", ";", ",", "|", " "
_COMMENT = re.compile(r"^(#+ |##\w|#+$).*", re.MULTILINE)


def read_blocks(path: File, limits: Limits, is_ragged: bool = False) -> tuple[str, Iterator[Block]]:
    """The file's separator, and its rows."""
    runs, head, sample = _without_comments(path, limits), [], list[str]()
    for run in runs:
        head.append(run)
        sample += filter(None, run[1].split("\n"))
        if len(sample) >= SAMPLE_ROWS or (len(sample) > 4 and sum(map(len, sample)) > PIECE):
            break
    score = _is_common if is_ragged else _regularity
    separator = max(_SEPARATORS, key=lambda mark: score(sample[:SAMPLE_ROWS], mark))
    return separator, _blocks(path, chain(head, runs), separator)


def _blocks(path: File, runs: Lines, separator: str) -> Iterator[Block]:
    size, read = size_of(path), 0
    for first, text in runs:
        read += len(text.encode()) + 1
        if (block := _split(first, text, separator, read / max(read, size))) is None:
            lines = chain.from_iterable(run.split("\n") for _, run in chain([(first, text)], runs))
            yield from in_blocks(_parse(path, first, lines, separator))
            return
        yield block


def _without_comments(path: File, limits: Limits) -> Lines:
    for first, text in read_text(path, limits):
        text = _COMMENT.sub("", text) if "#" in text else text
        if (position := text.find("\ufffd")) >= 0:
            line = first + text.count("\n", 0, position)
            raise InputError(
                f"{path}: line {line} is not UTF-8 text; save the file as CSV with the encoding "
                "UTF-8, or as a file that ends in .xlsx or .parquet"
            )
        yield first, text


def _regularity(sample: list[str], separator: str) -> float:
    """How many rows the separator splits alike. Spaces also pad other separators, so count less."""
    try:
        rows = [(0, cells) for cells in _reader(sample, separator) if any(map(str.strip, cells))]
    except csv.Error:  # It leaves a long line in one piece.
        return 0
    width, count = usual_width(rows)
    return count * (width > 1) * (0.5 if separator == " " else 1)


def _is_common(sample: list[str], separator: str) -> float:
    """The rows of a triangle all differ in width, and its first ones may have one cell."""
    return sum(separator in line for line in sample) > max(len(sample) / 2 - 2, 1)


def _split(first: int, text: str, separator: str, progress: float) -> Block | None:
    """Cut at every separator, which is right unless quotation marks do more than wrap cells."""
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    if separator == " ":
        rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    else:
        rows = pc.split_pattern(lines, separator)
    cells = rows.values
    if '"' in text:
        cells = pc.ascii_trim(cells, " ")
        is_wrapped = np.asarray(pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"')))
        if text.count('"') != 2 * (is_wrapped & (pc.binary_length(cells).to_numpy() > 1)).sum():
            return None
        cells = pc.ascii_trim(cells, '"')
    return Block.of(cells, first + np.arange(len(lines)), np.diff(rows.offsets), progress)


def _parse(path: File, first: int, lines: Iterable[str], separator: str) -> Iterator[Row]:
    # Only an open quotation mark carries a row on into the added line, and keeps its line end.
    reader, line = _reader(chain(lines, [""]), separator), first
    try:
        for cells in reader:
            following = first + reader.line_num
            if following > line + 1 and _has_swallowed_rows(cells, separator):
                raise csv.Error
            yield line, cells
            line = following
    except csv.Error:
        raise InputError(f"{path}: a quotation mark in line {line} is never closed") from None


def _has_swallowed_rows(cells: list[str], separator: str) -> bool:
    """A remark may run over lines, but not to the file's end, nor with a row's worth of cells."""
    inside = sum(cell.count(separator) for cell in cells if "\n" in cell)
    return cells[-1].endswith("\n\n") or (separator != " " and inside >= len(cells) - 1)


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
