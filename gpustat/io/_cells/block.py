"""A run of rows."""

import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.arrays import Integers
from gpustat._core.text import one_spelling

Row: TypeAlias = tuple[int, list[str]]  # A line number, and the cells.
Texts: TypeAlias = Any  # An Arrow array of strings.

SAMPLE_ROWS = 200  # The layout of a table is told from these.
CELLS = 2**17  # In a block, roughly.
_PADDING = string.whitespace + "\0\x1a"


@dataclass(frozen=True)
class Block:
    """Rows of trimmed cells. None of the rows is empty."""

    cells: Texts
    lines: Integers
    starts: Integers  # Of each row among the cells.
    widths: Integers
    filled: Integers  # The width without empty cells at the end.
    progress: float  # At most this share of the file has been read.

    @classmethod
    def of(cls, cells: Texts, lines: Any, widths: Any, progress: float = 1) -> "Block":
        """`cells` holds one row after another, and each row has at least one."""
        cells, starts = _tidy(cells), np.cumsum(widths) - widths
        ends = (pc.binary_length(cells).to_numpy() > 0) * np.arange(1, len(cells) + 1)
        filled = np.maximum.reduceat(ends, starts) - starts
        block = cls(cells, np.asarray(lines), starts, np.asarray(widths), filled, progress)
        return block.only(filled > 0)

    def only(self, rows: Any) -> "Block":
        names = "lines", "starts", "widths", "filled"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def at(self, positions: Sequence[int]) -> Texts:
        """The cells of these columns, row after row."""
        return self.cells.take(np.add.outer(self.starts, np.array(positions, int)).ravel())

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[Row]:
        for line, start, width in zip(self.lines.tolist(), self.starts, self.widths, strict=True):
            yield line, self.cells[start : start + width].to_numpy(zero_copy_only=False).tolist()


def _tidy(cells: Texts) -> Texts:
    is_foreign = pc.invert(pc.string_is_ascii(cells))
    if is_foreign.true_count:
        foreign = cells.filter(is_foreign).dictionary_encode()
        texts = [
            one_spelling(text).strip().strip("\u200b") for text in foreign.dictionary.to_pylist()
        ]
        normalised = pa.array(texts, cells.type).take(foreign.indices)
        cells = pc.replace_with_mask(cells, is_foreign, normalised)
    return pc.ascii_trim(cells, _PADDING)


def in_blocks(rows: Iterable[Row]) -> Iterator[Block]:
    rows = (row for row in rows if row[1])
    while True:
        lines, widths, cells = [], [], list[str]()
        for line, row_cells in rows:
            lines.append(line)
            widths.append(len(row_cells))
            cells += row_cells
            if len(cells) >= CELLS:
                break
        if not lines:
            return
        yield Block.of(pa.array(cells, pa.large_string()), lines, widths)


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """The commonest number of cells, the later one in a tie, and how many rows have it."""
    return (Counter(len(cells) for _, cells in reversed(list(rows))).most_common(1) or [(0, 0)])[0]


def matches(texts: Texts, pattern: str) -> Any:
    """Which texts are matched whole."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def matches_among(chosen: Any, texts: Texts, pattern: str) -> Any:
    """Which texts are `chosen` and matched whole. Only the chosen ones are searched."""
    is_match = np.zeros(len(texts), bool)
    is_match[chosen] = matches(texts.filter(chosen), pattern)
    return is_match
