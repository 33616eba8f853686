"""Where each record lies in time or in a field."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._design.columns import plain
from gpustat.mixed._design.levels import group_levels
from gpustat.mixed._design.matrix import refuse_rows, require_columns
from gpustat.mixed._design.records import Records

MAX_CELLS_PER_RECORD, FEW_CELLS = 20, 100_000


class AR1:
    """Residuals whose correlation falls by one factor with each step in time, or in a field.

    Parameters
    ----------
    *columns : str
        The column of times, or those of a plot's row and column. They hold numbers, or dates,
        whose step is a day. A gap counts as the steps that are missing.
    by : str or list of str, optional
        The subject or site. Records that differ in it have independent residuals.
    shared : bool, optional
        Whether all classes of the model's `residual_by` have the same correlations. By default
        they do, unless `residual_by` is a column of `by`.

    References
    ----------
    Gilmour, A. R., Cullis, B. R. and Verbyla, A. P. (1997). Accounting for natural and extraneous
    variation in the analysis of field experiments. Journal of Agricultural, Biological, and
    Environmental Statistics 2, 269-293.

    Examples
    --------
    >>> from gpustat import mixed
    >>> mixed.AR1("row", "column", by="site")
    AR1('row', 'column', by=['site'])
    """

    def __init__(
        self, *columns: str, by: str | Sequence[str] | None = None, shared: bool | None = None
    ) -> None:
        self.columns, self.shared = columns, shared
        self.by = tuple(by) if isinstance(by, list | tuple) else () if by is None else (by,)
        names = *self.columns, *self.by
        if len(columns) not in (1, 2) or not all(isinstance(name, str) for name in names):
            raise InputError(
                "AR1 takes the names of one or two columns, as in AR1('day', by='animal') or "
                "AR1('row', 'column', by='site')"
            )
        if len(set(names)) < len(names):
            raise InputError(f"AR1 names a column twice among {list(names)}")

    def __repr__(self) -> str:
        options = [f"by={list(self.by)}"] * bool(self.by)
        options += [f"shared={self.shared}"] * (self.shared is not None)
        return f"AR1({', '.join([*map(repr, self.columns), *options])})"


class Axis(NamedTuple):
    """One direction of a grid.

    Attributes:
        previous, following: Each cell's neighbours, or -1.
        steps: From the previous cell, in multiples of `unit`, which is the shortest gap. A first
            cell has 0.
        is_signed: Whether a negative correlation has a meaning, which takes whole steps.
    """

    previous: Integers
    following: Integers
    steps: Floats
    unit: float
    is_signed: bool


class Grid:
    """For each subject or site, a cell for every combination of its coordinates.

    Cells without a record complete the rectangle, which keeps the inverse correlation sparse.

    Attributes:
        cells: Each record's.
        series: Each cell's subject or site.
    """

    def __init__(self, spec: AR1, records: Records) -> None:
        frame, self.spec = records.frame, spec
        require_columns(frame, [*spec.columns, *spec.by])
        series = group_levels(spec.by, frame)[0][0] if spec.by else np.zeros(len(frame), np.int64)
        lines = [_Lines.of(_coordinates(records, name), series) for name in spec.columns]
        sizes = np.prod([line.counts for line in lines], axis=0)
        if sizes.sum() > max(MAX_CELLS_PER_RECORD * len(frame), FEW_CELLS):
            raise InputError(
                f"{' and '.join(spec.columns)} span {sizes.sum():,} plots for {len(frame):,} "
                "records; AR1 needs the rows and columns of a grid, and by= for its sites"
            )
        CPU.require(500 * sizes.sum(), "the grid of these plots", "fit fewer sites at a time")
        self.series: Integers = np.repeat(np.arange(len(sizes)), sizes)
        firsts, strides = np.cumsum(sizes) - sizes, sizes
        self.cells: Integers = firsts[series]
        self.axes, numbers = list[Axis](), np.arange(len(self.series))
        for name, line in zip(spec.columns, lines, strict=True):
            strides = strides // line.counts
            self.cells = self.cells + line.of_record * strides[series]
            stride, count = strides[self.series], line.counts[self.series]
            index = (numbers - firsts[self.series]) // stride % count
            gaps = line.gaps[(np.cumsum(line.counts) - line.counts)[self.series] + index]
            previous = np.where(index > 0, numbers - stride, -1)
            following = np.where(index < count - 1, numbers + stride, -1)
            self.axes.append(Axis(previous, following, *_steps(gaps, name)))
        counts = np.bincount(self.cells, minlength=len(numbers))
        place = " and ".join([*spec.by, *spec.columns])
        hint = ", or name the subject or site in AR1's by="
        refuse_rows(frame, counts[self.cells] > 1, f"another record has the same {place}", hint)
        self.empty = np.flatnonzero(counts == 0)

    def neighbours(self) -> Integers:
        """For each cell, those within a step on every axis: 3 or 3 x 3, with -1 for none."""
        cells = np.arange(len(self.series))
        for axis in self.axes:
            around = np.stack([axis.previous[cells], cells, axis.following[cells]], axis=-1)
            cells = np.where(cells[..., None] < 0, -1, around)
        return cells.reshape(len(self.series), -1)


class _Lines(NamedTuple):
    """The distinct coordinates of each series: how many, each one's gap, and each record's rank."""

    counts: Integers
    gaps: Floats
    of_record: Integers

    @classmethod
    def of(cls, coordinates: Floats, series: Integers) -> "_Lines":
        values, ranks = np.unique(coordinates, return_inverse=True)
        # Coordinates that differ only by rounding, as 0.1 + 0.2 and 0.3 do, are one.
        is_new = np.append(True, np.diff(values) > 1e-14 * abs(values).max())
        values, ranks = values[is_new], (np.cumsum(is_new) - 1)[ranks]
        keys, lines = np.unique(series * len(values) + ranks, return_inverse=True)
        counts, gaps = np.bincount(keys // len(values)), np.zeros(len(keys))
        gaps[1:], firsts = np.diff(values[keys % len(values)]), np.cumsum(counts) - counts
        gaps[firsts] = 0
        return cls(counts, gaps, lines - firsts[series])


def _coordinates(records: Records, name: str) -> Floats:
    frame = records.frame
    column = plain(frame[name])
    is_missing = np.asarray(column.isna())
    if column.dtype.kind in "iuf":
        is_missing = is_missing | records.missing.is_gap(column.to_numpy())
    refuse_rows(frame, is_missing, f"{name} is missing")
    if column.dtype.kind == "O" and re.match(r"\d{4}-\d\d-\d\d", str(column.iloc[0])):
        column = pd.to_datetime(column.astype(str), errors="coerce", format="ISO8601", utc=True)
    if column.dtype.kind in "mM":
        column = (column - column.min()) / pd.Timedelta(days=1)
    values = np.asarray(pd.to_numeric(column, errors="coerce"), float)
    hint = "; AR1 needs positions, such as 1, 2, 3"
    refuse_rows(frame, ~np.isfinite(values), f"{name} is not a finite number or a date", hint)
    return values


def _steps(gaps: Floats, name: str) -> tuple[Floats, float, bool]:
    if not gaps.any():
        raise InputError(f"no subject or site has two values of {name}, so it has no correlation")
    unit = float(gaps[gaps > 0].min())
    if (abs(gaps - gaps.round()) > 1e-9 * gaps).any() or not (gaps.round() % 2).any():
        return gaps / unit, unit, False
    return gaps.round() / round(unit), round(unit), True
