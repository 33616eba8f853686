"""Labelled observations as a batch: in order of time, with NaN for each absent step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._core import dates
from gpustat._core.calendar import BEFORE, OFF, Irregular, infer_calendar
from gpustat._core.checks import real_array
from gpustat._core.labels import labels_of
from gpustat._errors import InputError
from gpustat.kalman._series.batch import Batch, Columns, Origin
from gpustat.kalman._series.columns import split
from gpustat.kalman._series.layout import Layout, Timeline, rows_named

_SEEN = "which the state has already passed; leave out the rows that it has seen"
_AS_ROWS = "or pass y's values as an array to take its rows as the steps"


class _Rows(NamedTuple):
    """Observations in the order given.

    Attributes:
        values: (rows, series, observed). With `series_codes`, a row holds only that series.
        labels: The rows' labels as the user gave them.
        times: Those labels as times, if they are times.
    """

    values: Floats
    series_codes: Integers | None
    labels: pd.Index
    times: pd.Index | None
    layout: Layout

    def describe(self, row: Any) -> str:
        label = self.labels[[row]].to_flat_index().astype(str)[0]
        if self.series_codes is None:
            return label
        names = self.layout.series_index(self.series_codes.max() + 1)
        return f"{label} of series {names[[self.series_codes[row]]].tolist()[0]!r}"

    def numbers(self) -> Integers:
        """Each row's count among those of its series."""
        if self.series_codes is None:
            return np.arange(len(self.values))
        return pd.Series(self.series_codes).groupby(self.series_codes).cumcount().to_numpy()


def names_of(collection: Any) -> pd.Index | None:
    """The keys of a dict, or the names in a list of Series if they tell them apart."""
    if isinstance(collection, Mapping):
        return pd.Index(list(collection), tupleize_cols=False)
    names = [part.name if isinstance(part, pd.Series) else None for part in collection]
    is_named = None not in names and len(set(names)) == len(names)
    return pd.Index(names, tupleize_cols=False) if is_named else None


@dataclass(frozen=True)
class Reader:
    """Makes the batch for one call. Its attributes are the arguments of `as_batch`."""

    observed: int
    time_axis: int | None
    earlier: Layout | None

    def frame(self, y: Any, columns: Columns) -> Batch:
        if not len(y):
            raise InputError("y has no rows, but needs at least one time step")
        ids, labels, times, table = split(y, columns)
        if ids is None and self.observed == 1:
            layout = (
                Layout(True, table.columns) if table.ndim == 2 else Layout(False, name=table.name)
            )
            values = _numbers(table).reshape(len(y), -1, 1)
            return self._batch(_Rows(values, None, labels, times, layout))
        values, variables = self._variables(table)
        series_codes, names = (None, None) if ids is None else self._series_codes(ids)
        layout = Layout(ids is not None, names, variables=variables)
        return self._batch(_Rows(values, series_codes, labels, times, layout))

    def collection(self, parts: Sequence[Any], names: pd.Index | None) -> Batch | None:
        """None if the parts have neither times nor variables to be matched by."""
        indexes = list(map(labels_of, parts))
        kinds = set(map(_kind_of_dates, indexes))
        if len(kinds) > 1:
            raise InputError(
                f"the series of y have {' and '.join(sorted(kinds))}; date them alike, {_AS_ROWS}"
            )
        if any(index is None or index.empty for index in indexes):
            return None
        if self.observed == 1 and dates.as_times(indexes[0]) is None:
            return None
        if len({part.ndim for part in parts}) > 1:
            raise InputError("y must hold only Series or only DataFrames")
        if parts[0].ndim == 2 and self.observed == parts[0].shape[1] == 1:
            parts = [part.squeeze(axis=1) for part in parts]
        table = pd.concat(parts)
        labels = table.index.set_names(parts[0].index.names)
        times = dates.as_times(labels)
        series_codes = np.arange(len(parts)).repeat(list(map(len, parts)))
        values, variables = self._variables(table)
        return self._batch(
            _Rows(values, series_codes, labels, times, Layout(True, names, variables=variables))
        )

    def _variables(self, table: Any) -> tuple[Floats, pd.Index | None]:
        """One series' values in each row, in the order of any earlier variables."""
        names = table.columns if table.ndim == 2 else pd.Index([table.name])
        if len(names) != self.observed:
            raise InputError(
                f"y has the values {names.tolist()[:30]}, but the model has {self.observed} "
                "observed variable(s); choose the columns with values="
            )
        values = _numbers(table).reshape(len(table), 1, -1)
        if self.observed == 1:
            return values, None
        known = self.earlier and self.earlier.variables
        order = rows_named(names, known, "the state or fit", "variable")
        return (values, names) if order is None else (values[..., order.argsort()], known)

    def _series_codes(self, ids: pd.Index) -> tuple[Integers, pd.Index]:
        """Series come in the order of their first rows, or in that of the state or fit."""
        series_codes, names = ids.factorize()
        if series_codes.min() < 0:
            raise InputError(f"row {series_codes.argmin()} of y has no {ids.name}")
        names = pd.Index(names.tolist(), tupleize_cols=False)  # Without unused categories.
        rows = rows_named(names, self.earlier and self.earlier.series, "the state or fit")
        order = np.arange(len(names)) if rows is None else rows.argsort()
        return order.argsort()[series_codes], names[order]

    def _batch(self, rows: _Rows) -> Batch:
        if rows.times is None or not (self.earlier and self.earlier.timeline):
            self._refuse_rows_seen(rows)
        if rows.times is None:
            return _assemble(rows, rows.numbers(), None)
        if self.time_axis is not None:
            return self._for_time_varying(rows)
        try:
            return _assemble(rows, *self._steps(rows))
        except Irregular as error:
            raise InputError(f"{error}; give each step one row, {_AS_ROWS}") from None

    def _for_time_varying(self, rows: _Rows) -> Batch:
        """The model's arrays go with the rows as given, so none is moved and none is added."""
        assert rows.times is not None
        assert self.time_axis is not None
        numbers, ranks = rows.numbers(), pd.Series(rows.times.factorize(sort=True)[0])
        changes = (
            ranks.diff() if rows.series_codes is None else ranks.groupby(rows.series_codes).diff()
        )
        if (changes < 0).any():
            raise InputError(
                f"y goes back in time at {rows.describe(np.argmax(changes < 0))}, but the arrays "
                f"of a time-varying model go with its rows; sort both, {_AS_ROWS}"
            )
        try:
            steps, timeline = self._steps(rows)
        except Irregular:
            steps, timeline = numbers, None
        if timeline and np.array_equal(steps, numbers):
            return _assemble(rows, steps, timeline)
        # If the arrays are long enough for the absent times too, either reading is possible.
        given, needed = numbers.max() + 1, steps.max() + 1
        if given < needed <= self.time_axis and (needed < 2 * given or needed == self.time_axis):
            raise InputError(
                f"y has {given:,} rows for {needed:,} steps of its calendar, and the time-varying "
                f"model's arrays could be for either; give y a row of NaN for each absent time, "
                f"{_AS_ROWS}"
            )
        self._refuse_rows_seen(rows)
        return _assemble(rows, numbers, None)

    def _steps(self, rows: _Rows) -> tuple[Integers, Timeline]:
        """Each row's step: (rows,), or (series, rows) if series that share rows resume apart."""
        series_codes, name = rows.series_codes, rows.labels.name
        if self.earlier and self.earlier.timeline:
            timeline, positions = self._resumed(rows, self.earlier.timeline)
        else:
            calendar, positions, strides = infer_calendar(rows.times, series_codes)
            starts = np.full(len(strides), positions.max() if series_codes is not None else 0)
            if series_codes is not None:
                np.minimum.at(starts, series_codes, positions)
            timeline = Timeline(calendar, starts, strides, name)
        series: Any = series_codes
        if timeline.is_shared:
            timeline, series = timeline.only(np.zeros(1, int)), 0
        elif series_codes is None:
            series = np.s_[:, None]
        count = max(len(timeline.starts), len(timeline.strides))
        starts, strides = (np.broadcast_to(a, count)[series] for a in timeline[1:3])
        steps, remainder = np.divmod(positions - starts, strides)
        is_seen = (positions == BEFORE) | ((steps < 0) & (positions != OFF))
        is_off = ~is_seen & ((positions == OFF) | (remainder != 0))
        reason = _SEEN if timeline.starts.min() else "which is before the fit's first step"
        _refuse_values(rows, is_seen, InputError, reason)
        _refuse_values(rows, is_off, Irregular, "which is not on the calendar of the state or fit")
        if is_seen.any() or is_off.any():
            steps = np.where(is_seen | is_off, -1, steps)
        _refuse_repeats(rows, positions)
        return steps, timeline

    def _resumed(self, rows: _Rows, timeline: Timeline) -> tuple[Timeline, Integers]:
        """The timeline of the state's next steps, and each row's position on its calendar."""
        assert self.earlier is not None
        assert rows.times is not None
        order = rows_named(rows.layout.names, self.earlier.names, "the state or fit")
        timeline = timeline if order is None else timeline.only(order)
        count = rows.values.shape[1] if rows.series_codes is None else rows.series_codes.max() + 1
        if len(timeline.starts) not in (1, count):
            raise InputError(f"state is for {len(timeline.starts)} series, but y has {count}")
        codes, distinct = rows.times.factorize()
        calendar = timeline.calendar.continued_by(distinct)
        if self.time_axis is None:  # A time-varying model's arrays keep to the steps they were for.
            calendar = calendar.with_closures(int(timeline.starts.max()), distinct)
        # With the calendar's start moved up, an update's cost does not grow with the past.
        calendar, passed = calendar.moved_up(int(timeline.starts.min()))
        timeline = timeline._replace(calendar=calendar, starts=timeline.starts - passed)
        return timeline, calendar.locate(distinct)[0][codes]

    def _refuse_rows_seen(self, rows: _Rows) -> None:
        """Without a calendar, row numbers may restart, but not partway through the earlier ones."""
        seen = self.earlier.times if self.earlier else None
        if seen is None or rows.series_codes is not None or seen.dtype != rows.labels.dtype:
            return
        if seen.dtype.kind not in "iufmM" or not seen.is_monotonic_increasing:
            return
        first = rows.labels[0]
        may_tie = not (seen.is_unique and rows.labels.is_unique)
        is_afresh = rows.times is None and first <= seen[0]
        if not is_afresh and (first < seen[-1] or (first == seen[-1] and not may_tie)):
            raise InputError(f"y starts at {rows.describe(0)}, {_SEEN}, {_AS_ROWS}")


def _kind_of_dates(index: pd.Index | None) -> str:
    if isinstance(index, pd.PeriodIndex):
        return f"periods of {index.freqstr}"
    if isinstance(index, pd.DatetimeIndex):
        return "dates" if index.tz is None else "dates with a time zone"
    return "other labels or none"


def _numbers(table: Any) -> Floats:
    try:
        return real_array(table, "y")
    except InputError as error:
        others = table.select_dtypes(exclude=["number", "bool"]) if table.ndim == 2 else []
        if not len(names := list(others)):
            raise
        raise InputError(
            f"the column {names[0]!r} of y does not hold numbers; say which columns hold the ids, "
            "times and values, with series=, time= and values="
        ) from error


def _refuse_values(rows: _Rows, is_wrong: Any, error: type[InputError], reason: str) -> None:
    """Raise if a row that has no step in the batch holds a value."""
    if is_wrong.any() and (is_dropped := is_wrong & ~np.isnan(rows.values).all(axis=2).T).any():
        raise error(f"y has a value at {rows.describe(is_dropped.any(axis=0).argmax())}, {reason}")


def _refuse_repeats(rows: _Rows, positions: Integers) -> None:
    keys = (
        positions
        if rows.series_codes is None
        else rows.series_codes * (positions.max() + 3) + positions
    )
    if (np.diff(keys) > 0).all():
        return
    if (is_repeat := pd.Index(keys).duplicated() & (positions >= 0)).any():
        hint = " (a long table needs series=, and local times their zone)" * (
            rows.series_codes is None
        )
        raise Irregular(f"y has two rows for {rows.describe(is_repeat.argmax())}{hint}")


def _assemble(rows: _Rows, steps: Integers, timeline: Timeline | None) -> Batch:
    """A step of -1 leaves its row out."""
    values, series_codes, layout = rows.values.transpose(1, 0, 2), rows.series_codes, rows.layout
    count = len(values) if series_codes is None else series_codes.max() + 1
    origin = Origin(series_codes, steps, timeline and rows.times)
    if series_codes is None and np.array_equal(steps, np.arange(values.shape[1])):
        layout = replace(layout, times=rows.labels, timeline=timeline)
        return Batch(values, np.full(count, len(steps)), layout, origin)
    lengths = np.ones(count, int)
    if series_codes is None:
        lengths = np.maximum(lengths, steps.max(axis=-1) + 1)
    else:
        np.maximum.at(lengths, series_codes, steps + 1)
    shape = count, lengths.max() + bool(steps.min() < 0), values.shape[2]
    CPU.require(8 * int(np.prod(shape)), "y on its calendar", "pass fewer series at a time")
    y = np.full(shape, np.nan)
    y[np.arange(count)[:, None] if series_codes is None else series_codes, steps] = values
    times = None if timeline else pd.RangeIndex(lengths.max())
    layout = replace(layout, times=times, timeline=timeline, lengths=lengths)
    return Batch(y[:, : lengths.max()], lengths, layout, origin)
