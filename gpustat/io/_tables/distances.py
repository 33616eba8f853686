"""Distance matrices from files, as QIIME, R, mothur and spreadsheets save them."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._core.checks import choice
from gpustat._core.types import FilePath
from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from gpustat.io._cells.numerals import Notation
    from gpustat.io._cells.texts import Row

MAX_SAMPLES = 20_000
_MAX_HEADING = 20  # Rows above the matrix.


class _Row(NamedTuple):
    """A row's first cell, and all its cells as numbers, up to the last that is not missing."""

    line: int
    label: str
    numbers: Floats
    problem: str  # What is wrong with the first of its later cells that is no number.

    @property
    def width(self) -> int:
        """The number of cells after the first."""
        return max(len(self.numbers) - 1, 0)


def read_distances(
    path: FilePath, *, sheet: str | None = None, decimal: str | None = None
) -> "pd.DataFrame":
    """Read a square matrix of distances, or its lower triangle with or without the diagonal.

    Each row starts with its sample's label. Above the rows may stand a header of the labels, or
    the number of samples as in PHYLIP's format. A square may also have no labels at all.

    Parameters
    ----------
    path : str or Path
        Delimited text, which may be compressed, or an xlsx workbook.
    sheet : str, optional
        The name of the sheet, if a workbook has several.
    decimal : {".", ","}, optional
        The decimal mark, if the numbers do not show whether 1.250 is 1250.

    Returns
    -------
    pandas.DataFrame
        The whole square. The labels are text, and the columns are in the order of the rows.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("three.dist").write_text("3\\na\\nb 0.5\\nc 0.25 0.75\\n")
    >>> io.read_distances("three.dist")
          a     b     c
    a  0.00  0.50  0.25
    b  0.50  0.00  0.75
    c  0.25  0.75  0.00
    """
    import pandas as pd

    rows, heading = _read_rows(path, sheet, decimal and choice(decimal, "decimal", (".", ",")))
    if len(rows) < 3:
        raise InputError(f"{path} must hold the distances among at least 3 samples")
    # Only an upper triangle, whose rows begin with empty cells, may end without a distance.
    if not rows[-1].width and not np.isnan(rows[-2].numbers[1:2]).any():
        raise InputError(f"{path}, line {rows[-1].line}: {rows[-1].label[:50]!r} has no distances")
    is_triangle = rows[-1].width == rows[-2].width + 1 == rows[-3].width + 2
    labels, matrix = (_triangle if is_triangle else _square)(path, rows, heading)
    if labels is not None and (repeats := pd.Index(labels).duplicated()).any():
        raise InputError(f"{path} has the label {labels[repeats.argmax()]!r} on two rows")
    return pd.DataFrame(matrix, labels, labels, copy=False)


def _read_rows(
    path: FilePath, sheet: str | None, decimal: str | None
) -> tuple[list[_Row], dict[int, list[str]]]:
    """All the rows as numbers, and the first ones as text by their line."""
    from gpustat.io._cells.numerals import Notation, evidence
    from gpustat.io._cells.rows import Rows
    from gpustat.io._cells.texts import batched

    source, rows, size = Rows(path, sheet, is_ragged=True), list[_Row](), 0
    shown = evidence(cell for _, cells in source.sample[::-1] for cell in cells[1:])
    notation = Notation(decimal if source.separator else None, source.separator, shown)
    for batch in batched(source):
        size += 16 * sum(len(cells) for _, cells in batch)
        CPU.require(size, f"reading {path}", "use fewer samples")
        rows += _as_numbers(batch, notation)
        if max(rows[-1].width, len(rows) - _MAX_HEADING - 1) > MAX_SAMPLES:
            raise InputError(f"{path} has more than the {MAX_SAMPLES:,} samples that it may have")
    return rows, {line: list(filter(None, cells)) for line, cells in source.sample}


def _as_numbers(batch: "list[Row]", notation: "Notation") -> Iterator[_Row]:
    import pyarrow as pa

    from gpustat.io._cells import numerals, values
    from gpustat.io._cells.texts import TEXT

    labels = pa.array([cells[0] for _, cells in batch], TEXT)
    firsts = numerals.parse(labels, np.arange(len(labels))[:, None], notation)[0]
    texts = list(chain.from_iterable(cells[1:] for _, cells in batch))
    cells = pa.array(texts, TEXT)
    if (numbers := values.plain_numbers(cells, notation)) is not None:
        is_present, in_doubt = ~np.isnan(numbers), np.zeros(len(cells), bool)
    else:
        numbers, in_doubt = numerals.parse(cells, np.arange(len(cells))[:, None], notation)
        is_present = ~values.missing_cells(cells)
    is_bad, start = is_present & ~np.isfinite(numbers) | in_doubt, 0
    for (line, row), first in zip(batch, firsts, strict=True):
        stop = start + 1 + np.flatnonzero(is_present[start:][: len(row) - 1]).max(initial=-1)
        problem = ""
        if len(bad := start + np.flatnonzero(is_bad[start:stop])):
            problem = f"{texts[bad[0]][:50]!r} " + (
                f"may have {numerals.SEPARATOR_HINT}"
                if in_doubt[bad[0]]
                else "is not a finite number"
            )
        yield _Row(line, row[0], np.append(first, numbers[start:stop]), problem)
        start += len(row) - 1


def _above(path: FilePath, rows: list[_Row], size: int, heading: dict[int, list[str]]) -> list[str]:
    """The cells of the row above the last `size`, which are checked to be rows of numbers."""
    for row in sorted(rows[-size:], key=lambda row: row is rows[0]):  # That may be a header.
        if row.problem and len(rows) >= size:
            raise InputError(f"{path}, line {row.line}: {row.problem}")
    if len(rows) < size or len(rows) > size + _MAX_HEADING or size < 2:
        raise InputError(
            f"{path} is neither a square nor a lower triangle: it has {len(rows):,} rows, and "
            f"{rows[-1].width:,} distance(s) in line {rows[-1].line}"
        )
    return heading.get(rows[-size - 1].line, []) if len(rows) > size else []


def _require_count(path: FilePath, above: list[str], size: int) -> None:
    if len(above) == 1 and above[0].isdecimal() and int(above[0]) != size:
        raise InputError(f"{path} announces {above[0]} samples, but has {size:,}")


def _square(path: FilePath, rows: list[_Row], heading: dict[int, list[str]]) -> tuple[Any, Floats]:
    size = max(rows[-1].width, rows[-2].width)
    corner = rows[-size - 1] if len(rows) > size else None
    is_bare = bool(
        corner and corner.width == size and corner.numbers[0] == 0 and not corner.problem
    )
    size += is_bare
    above, body = _above(path, rows, size, heading), rows[-size:]
    _require_count(path, above, size)
    matrix = np.full((size, size), np.nan)
    for target, row in zip(matrix, body, strict=True):
        if len(numbers := row.numbers[not is_bare :]) > size:
            raise InputError(f"{path}, line {row.line}: {len(numbers)} distances, not {size}")
        target[: len(numbers)] = numbers
    header = above[-size:] if len(above) >= size else None
    labels = header if is_bare else [row.label for row in body]
    if header and labels and header != labels and not _are_column_names(header, labels):
        spell = str.lower if len(set(map(str.lower, labels))) == size else str
        names, keys = ([spell(text) for text in texts] for texts in (header, labels))
        if sorted(names) != sorted(keys):
            raise InputError(
                f"{path} must be square, but its last {size:,} rows are not labelled as line "
                f"{rows[-size - 1].line} names the columns: they differ in "
                f"{sorted(set(names) ^ set(keys))[:5] or 'their repeats'}"
            )
        matrix = matrix[:, np.argsort(names)[np.argsort(np.argsort(keys))]]
    return labels, _completed(path, matrix, body)


def _are_column_names(header: list[str], labels: list[str]) -> bool:
    """Whether the header is V1, V2, ..., or the labels as R makes names of them: 1-a is X1.a."""
    return all(
        name
        in (
            f"V{number}",
            spelled := "".join(c if c.isalnum() or c == "_" else "." for c in label),
            f"X{spelled}",
        )
        for number, (name, label) in enumerate(zip(header, labels, strict=True), 1)
    )


def _triangle(
    path: FilePath, rows: list[_Row], heading: dict[int, list[str]]
) -> tuple[Any, Floats]:
    count = rows[-1].width
    above, body = _above(path, rows, count, heading), rows[-count:]
    labels = [row.label for row in body]
    for expected, row in enumerate(body, 1):
        if row.width != expected:
            raise InputError(f"{path}, line {row.line}: {row.width} distance(s), not {expected}")
    # A diagonal is all zeros. Without one, the first sample has an empty row or heads a column.
    has_diagonal = all(row.numbers[-1] == 0 for row in body)
    if not has_diagonal:
        is_empty_row = len(rows) > count and rows[-count - 1].width == 0 and above
        if not is_empty_row and above[1 - count :] != labels[:-1]:
            raise InputError(
                f"{path}, line {body[0].line}: a triangle must have 0 on its diagonal, or else "
                "name its first sample in a row of its own or in a header"
            )
        labels.insert(0, above[0] if is_empty_row else above[-count])
        above = _above(path, rows, count + 1, heading) if is_empty_row else []
    _require_count(path, above, len(labels))
    if len(above) >= len(labels) and above[-len(labels) :] != labels:
        raise InputError(f"{path}: a triangle's header must list its rows' labels, in their order")
    as_numbers = np.array([row.numbers[0] for row in body])
    if not above and np.isfinite(as_numbers).all() and (as_numbers % 1).any():
        raise InputError(f"{path}: each row of a triangle must start with its sample's label")
    matrix = np.full((len(labels), len(labels)), np.nan)
    for target, row in zip(matrix[-count:], body, strict=True):
        target[: row.width] = row.numbers[1:]
    return labels, _completed(path, matrix, [body[0]] * (not has_diagonal) + body)


def _completed(path: FilePath, matrix: Floats, rows: list[_Row]) -> Floats:
    """Mirror a triangle if the other one is all empty or all 0. An empty diagonal is 0."""
    for side in matrix, matrix.T:
        if not any(np.nan_to_num(row[i + 1 :]).any() for i, row in enumerate(side)):
            for i, row in enumerate(side):
                row[i + 1 :] = side[i + 1 :, i]
            break
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    if np.isnan(matrix.min()):
        row, column = np.argwhere(np.isnan(matrix))[-1]
        raise InputError(f"{path}, line {rows[row].line}: distance {column + 1} is missing")
    return matrix
