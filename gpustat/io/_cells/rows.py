"""The rows of a table, whatever its format."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.io._cells import delimited, workbook
from gpustat.io._cells.block import CELLS, SAMPLE_ROWS, Block, Row, Texts
from gpustat.io._files.limits import TABLE, Limits
from gpustat.io._files.lines import File

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_MIN_SAMPLE, _BYTES_PER_SAMPLED_CELL = 20, 64
_WORKSPACE = 5  # The peak of memory while cells become values, over the size of their text.


class Rows:
    """To be read once: one by one, in `blocks` or by `columns`, without empty rows and comments.

    Attributes:
        sample: The first rows.
        has_names: Whether the format says that the first row is the header.
        separator: The delimiter of a text file, and None for other formats.
    """

    def __init__(
        self, path: File, sheet: str | None = None, limits: Limits = TABLE, is_ragged: bool = False
    ) -> None:
        self.path, suffix = path, Path(path).suffix.lower()
        self.has_names = suffix in PARQUET
        self.separator: str | None = None
        if suffix in WORKBOOKS:
            blocks = workbook.read_blocks(path, sheet)
        elif sheet is not None:
            raise InputError(f"{path} is not an .xlsx workbook, so it has no sheet {sheet!r}")
        elif self.has_names:
            from gpustat.io._cells import parquet

            blocks = parquet.read_blocks(path)
        else:
            self.separator, blocks = delimited.read_blocks(path, limits, is_ragged)
        blocks, head = self._without_summary(blocks), []
        self.sample: list[Row] = []
        sample_size = SAMPLE_ROWS
        while len(self.sample) < sample_size and (block := next(blocks, None)):
            head.append(block)
            sample_size = min(sample_size, max(_MIN_SAMPLE, CELLS // block.widths.max()))
            size = _BYTES_PER_SAMPLED_CELL * sample_size * block.widths.max()
            CPU.require(size, f"reading {path}", "split its columns over several files")
            self.sample += islice(block, max(sample_size - len(self.sample), 0))
        self.blocks = chain(head, blocks)

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self.blocks)

    def columns(
        self, groups: Sequence[Sequence[int]], skip: int, header: list[str], widths: range
    ) -> tuple[Integers, list[Texts]]:
        """The line numbers, and for each group of columns its cells, row after row.

        Args:
            skip: How many rows precede the data.
            header: A row to leave out, since files get joined with their headers.
            widths: How many cells a row may have, apart from empty ones at its end.
        """
        lines, pieces, size = [np.empty(0, int)], [list[Texts]() for _ in groups], 0
        for block in self.blocks:
            block = block.only(block.lines > (self.sample[skip - 1][0] if skip else 0))
            block = _without(header, block)
            if wrong := block.only((block.widths < widths.start) | (block.filled >= widths.stop)):
                raise InputError(
                    f"{self.path}: line {wrong.lines[0]} has {wrong.widths[0]} cell(s), not "
                    f"{widths.stop - 1}; write NA where a value is missing"
                )
            lines.append(block.lines)
            for positions, group_pieces in zip(groups, pieces, strict=True):
                group_pieces.append(block.at(positions))
                size += group_pieces[-1].nbytes
            needed = _WORKSPACE * size / block.progress
            CPU.require(needed, f"reading {self.path}", "read fewer columns or split the file")
        return np.concatenate(lines), [
            pa.chunked_array(group_pieces, pa.large_string()) for group_pieces in pieces
        ]

    def _without_summary(self, blocks: Iterator[Block]) -> Iterator[Block]:
        last = None
        for last in filter(None, blocks):
            yield last
        for line, cells in last.only([-1]) if last else ():
            if _SUMMARY.fullmatch(cells[0]):
                raise InputError(
                    f"{self.path}: line {line} looks like a summary of the rows; delete it"
                )


def _without(row: list[str], block: Block) -> Block:
    alike = np.flatnonzero(block.widths == len(row))
    for position, cell in enumerate(row):
        if not len(alike):
            return block
        alike = alike[np.asarray(pc.equal(block.only(alike).at([position]), cell))]
    return block.only(np.isin(np.arange(len(block)), alike, invert=True))
