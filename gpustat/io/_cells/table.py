"""Rows under a header."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import pandas as pd

from gpustat._core.checks import choice
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._cells import values
from gpustat.io._cells.numerals import NUMBER, Notation, evidence
from gpustat.io._cells.rows import Rows
from gpustat.io._cells.texts import Row, joined, usual_width
from gpustat.io._cells.values import MISSING, is_text

_RULE = re.compile(r"[-=:+]+")
_NOTE = re.compile(r"\(\D.*\)|\[\D.*\]|units?:?", re.IGNORECASE)
_HEADING = re.compile("[a-z]|years?|days?|min", re.IGNORECASE)
_UNIT = re.compile(
    r"([kcdmµμun]?(g|m|l|s|mol|pa|w|wh|j)|t|ha|lbs?|h|min|d|days?|years?|%|°[cf]?|[$€£]|eur|usd)"
    r"[23²³]?(/\w+)*",
    re.IGNORECASE,
)


class Table:
    """To be read once.

    Attributes:
        sample: The first rows of data, each at least as long as the header.
        descriptions: The row of units or types under the header, or an empty list.
    """

    def __init__(
        self, path: FilePath, sheet: str | None = None, decimal: str | None = None
    ) -> None:
        self._decimal = None if decimal is None else choice(decimal, "decimal", (".", ","))
        self.path, self._rows = path, Rows(path, sheet, by_columns=True)
        sample = self._rows.sample
        has_names = self._rows.has_names and sample
        self._skip, self.header = (1, sample[0][1]) if has_names else _header(path, sample)
        self._header_row = sample[self._skip - 1][1]
        self.sample = [
            row + [""] * (len(self.header) - len(row)) for _, row in sample[self._skip :]
        ]
        self.descriptions: list[str] = []
        if len(self.sample) > 1 and describes_columns(self.sample[0], self.sample[1:]):
            self._skip, self.descriptions = self._skip + 1, self.sample.pop(0)
        if not self.sample:
            raise InputError(f"{path} has no rows under its header")

    def read(
        self, names: Collection[str], labels: Collection[str], verbatim: Collection[str] = ()
    ) -> pd.DataFrame:
        """The columns `names`. In `labels` that are `verbatim`, only empty cells are missing."""
        positions = _positions(self.path, self.header, names)
        # A label that went unrecognised would turn 007 into 7.
        spelled = {name.lower() for name in labels if name not in positions}
        if unknown := spelled - {name.lower() for name in self.header}:
            raise InputError(
                f"{self.path} has no column {min(unknown)!r}; its header is {self.header[:30]}"
            )
        ids = {name for name in positions if name in labels or name.lower() in spelled}
        min_width = max(position for position, name in enumerate(self.header) if name) + 1
        widths = range(min_width, len(self.header) + 1)
        lines, arrays = self._rows.columns(
            [*positions.values()], self._skip, self._header_row, widths
        )
        if not len(lines):
            raise InputError(f"{self.path} has no rows under its header")
        columns, notation = {}, self._notation({positions[name] for name in ids})
        groups = defaultdict[bool, dict[str, Any]](dict)  # Numbers convert faster apart from text.
        for name, column in zip(positions, arrays, strict=True):
            if name in ids:
                columns[name] = values.labels(
                    self.path, name, joined(column), lines, name in verbatim
                )
            else:
                groups[self._starts_with_number(positions[name])][name] = column
        parts = [values.values(self.path, group, lines, notation) for group in groups.values()]
        frame = pd.concat([pd.DataFrame(columns, range(len(lines))), *parts], axis=1)
        return frame.reindex(columns=list(positions)).set_axis(pd.Index(lines, name="line"))

    def _starts_with_number(self, position: int) -> bool:
        present = (row[position] for row in self.sample if row[position].lower() not in MISSING)
        return bool(NUMBER.fullmatch(next(present, "")))

    def _notation(self, labels: set[int]) -> Notation:
        cells = (cell for row in self.sample for k, cell in enumerate(row) if k not in labels)
        separator = self._rows.separator
        # In a workbook or Parquet file, the cells are our own text of the stored numbers.
        return Notation(self._decimal if separator else None, separator, evidence(cells))


def describes_columns(row: list[str], later: list[list[str]]) -> bool:
    """Whether the row under a header is a ruled line, or gives units for the columns of numbers."""
    if row[0].lower() == "#q2:types":  # QIIME 2's metadata.
        return True
    present = {position: cell for position, cell in enumerate(row) if cell.lower() not in MISSING}
    if any(NUMBER.fullmatch(cell) for cell in present.values()):
        return False
    if all(map(_RULE.fullmatch, filter(None, row))):
        return True
    units: list[str] = []
    words: list[str] = []
    for position, cell in present.items():
        if not is_text(
            [later_row[position] for later_row in later if position < len(later_row)]
        ) and is_text([cell]):
            (units if _NOTE.fullmatch(cell) or _UNIT.fullmatch(cell) else words).append(cell)
        elif not _NOTE.fullmatch(cell):
            return False
    # Beside other words, `year` or `t` is more likely a heading, in a header under a title.
    return any(not (words and _HEADING.fullmatch(unit)) for unit in units)


def _header(path: FilePath, sample: list[Row]) -> tuple[int, list[str]]:
    """How many rows precede the data, and the header: the first row that names most columns."""
    width = usual_width(sample)[0]
    used = max((sum(map(bool, cells)) for _, cells in sample if len(cells) == width), default=0)
    for number, (_, cells) in enumerate(sample):
        named, later = sum(map(bool, cells)), [row for _, row in sample[number + 1 :]]
        if all(NUMBER.fullmatch(cell) for cell in cells if cell) and named >= used:
            break
        if len(cells) == width - 1 and later and all(len(row) == width for row in later):
            if any(NUMBER.fullmatch(cell) for cell in later[0]):
                # R writes no name over its row names; others end only the data with a separator.
                return number + 1, ["", *cells] if any(row[-1] for row in later) else [*cells, ""]
        elif len(cells) >= width and named + (not cells[0] and used == 2) >= max(
            used - 1, min(used, 2)
        ):
            # pandas writes no name over its index.
            return number + 1, cells
    raise InputError(f"{path} needs a header that names its columns")


def _positions(path: FilePath, header: list[str], names: Collection[str]) -> dict[str, int]:
    positions, alike = {}, defaultdict(list)
    for position, heading in enumerate(header):
        if heading or not position:
            alike[heading.lower()].append(position)
    for name in names:
        candidates = [
            position for position in alike[name.lower()] if header[position] == name
        ] or alike[name.lower()]
        if len(candidates) != 1:
            raise InputError(
                f"{path} must have one column {name!r}, but its header is {header[:30]}"
            )
        positions[name] = candidates[0]
    return positions
