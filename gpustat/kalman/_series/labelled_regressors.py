"""Matches regressors to a batch by their times, their series and their column names."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._core import dates
from gpustat._core.calendar import BEFORE, Irregular, infer_calendar
from gpustat._core.checks import real_array
from gpustat._core.labels import match_labels
from gpustat._errors import InputError
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.columns import time_columns
from gpustat.kalman._series.layout import Timeline
from gpustat.kalman._series.regressors import Regressors, at_steps


class _Table(NamedTuple):
    """The regressors, and for each row its series if it has one, and its label of time."""

    values: Any
    ids: pd.Index | None
    labels: pd.Index
    has_time_column: bool


def for_fit(given: Any, y: Any, batch: Batch, columns: Columns) -> tuple[Any, Floats]:
    """The table of regressors, and its values as (series or 1, time, regressors) with NaN gaps."""
    table, layout, origin = _table(given, batch, columns), batch.layout, batch.origin
    assert origin is not None
    index = y.index if hasattr(y, "iloc") else None
    is_keyed = table.has_time_column or not hasattr(given, "iloc")
    if layout.timeline and (is_keyed or index is None or not given.index.equals(index)):
        # Plain numbers are times if y's index has such times, and else they number y's rows.
        is_numbered = columns.time is None and origin.times.dtype.kind in "iuf"
        if (times := dates.as_times(table.labels, is_keyed or is_numbered)) is not None:
            return table.values, _by_time(table, times, batch, layout.timeline, None)
    if index is None or not hasattr(given, "iloc"):
        raise InputError(
            "regressors for several series can be matched only by their times; give both them and "
            "y dates, or pass the regressors as an array of (series, time, regressors)"
        )
    if origin.series is None and not layout.timeline and given.index[: len(index)].equals(index):
        return table.values, _numbers(table.values)[None]  # Further rows serve forecasts.
    rows = match_labels(table.values, index, "regressors", "y")
    return table.values, at_steps(_numbers(rows)[None], origin, batch)


def for_forecast(
    future: Any, past: Regressors, batch: Batch, columns: Columns, steps: int
) -> tuple[Any, Floats | None]:
    """The fit's columns of `future`, and their values by step if its rows have times."""
    table = _table(future, batch, columns)
    given, table = table.values, table._replace(values=_columns_of(table.values, past))
    if batch.layout.timeline and not table.has_time_column and table.values.ndim == 2:
        spare = pd.DataFrame(given).drop(columns=table.values.columns)
        table = _dated_by(spare, table, batch.layout.timeline)
    times = dates.as_times(table.labels, table.has_time_column)
    timeline = batch.layout.timeline or _timeline_of(past.index, table.labels)
    if timeline and times is not None:
        return table.values, _by_time(table, times, batch, timeline, steps)
    if timeline and table.labels.dtype.kind == "i" and isinstance(timeline.calendar.start, Real):
        # Row numbers may restart. They are labels if the rows repeat the past and continue it.
        values, length = _by_time(table, table.labels, batch, timeline, steps), batch.y.shape[1]
        changes = np.abs(values[:, :length] - past.with_gaps(length)[:, :length])
        if not (changes > 0).any() and not np.isnan(values[:, length:]).all():
            return table.values, values
    if table.ids is not None:
        raise InputError("future regressors for several series need times, as y does")
    return table.values, None


def _dated_by(spare: pd.DataFrame, table: _Table, timeline: Timeline) -> _Table:
    """Rows without times take them from a `spare` column, which is no regressor, if one has any."""
    names = list(time_columns(spare))
    if not names or dates.as_times(table.labels) is not None:
        return table
    is_numbered = isinstance(timeline.calendar.start, Real)
    usable = [name for name in names if (spare[name].dtype.kind in "iuf") == is_numbered]
    if len(usable) != 1:
        raise InputError(
            f"the regressors have times in the columns {names}; make their dates the index, or "
            "leave those columns out to take the rows as the next steps"
        )
    return table._replace(labels=pd.Index(spare[usable[0]]), has_time_column=True)


def _timeline_of(past: pd.Index | None, future: pd.Index) -> Timeline | None:
    """The timeline of the past labels, if they are consecutive and of the future ones' type."""
    if past is None or past.dtype.kind != future.dtype.kind:
        return None
    with suppress(Irregular):
        if (times := dates.as_times(past, are_times=past.dtype.kind == "i")) is not None:
            calendar, positions, strides = infer_calendar(times)
            if np.array_equal(positions, np.arange(len(times))):
                return Timeline(calendar, np.zeros(1, int), strides, past.name)
    return None


def _table(given: Any, batch: Batch, columns: Columns) -> _Table:
    if not hasattr(given, "iloc"):
        parts = list(given.values()) if isinstance(given, Mapping) else given
        names = (
            list(given) if isinstance(given, Mapping) else batch.layout.series_index(len(batch.y))
        )
        if len(parts) != len(names) or not all(hasattr(part, "iloc") for part in parts):
            raise InputError("a list or dict of regressors needs a DataFrame for each series of y")
        values = pd.concat(parts)
        ids = pd.Index(names, tupleize_cols=False).repeat(list(map(len, parts)))
        return _Table(values, ids, values.index, False)
    keys = {}
    time = columns.time or (batch.layout.timeline and batch.layout.timeline.name)
    for key, name in ("ids", columns.series), ("labels", time):
        if name is not None and name in getattr(given, "columns", ()):
            keys[key], given = pd.Index(given[name]), given.drop(columns=name)
    has_time_column, index = "labels" in keys, given.index
    if index.nlevels == 2 and not keys and dates.as_times(index) is None and batch.layout.batched:
        first = int(index.names[1] is not None and index.names[1] == columns.series)
        keys = {"ids": index.get_level_values(first), "labels": index.get_level_values(1 - first)}
    return _Table(given, keys.get("ids"), keys.get("labels", index), has_time_column)


def _columns_of(future: Any, past: Regressors) -> Any:
    """Those with the names of the fit's regressors, if both have names."""
    if past.columns is None or (future.ndim == 1 and future.name is None):
        return future
    frame = pd.DataFrame(future)
    if isinstance(frame.columns, pd.RangeIndex) and past.columns == past.names:
        return frame
    if not set(past.columns) <= set(frame.columns):
        raise InputError(
            f"the fit has the regressors {list(past.columns)}, but those of the forecast are "
            f"{frame.columns.tolist()[:30]}"
        )
    return frame[list(past.columns)]


def _numbers(values: Any) -> Floats:
    return real_array(values, "regressors").reshape(len(values), -1)


def _by_time(
    table: _Table, times: pd.Index, batch: Batch, timeline: Timeline, steps: int | None
) -> Floats:
    """The values at each series' steps. Without `steps`, these go as far as the rows reach."""
    count = len(batch.y)
    codes, distinct = times.factorize()
    positions, is_exact = timeline.calendar.continued_by(distinct).locate(distinct)
    # Of several rows near a step, prefer the one at y's time, and then the one on the calendar.
    # Others are used only if they are a minority, so Mondays never stand for a series of Sundays.
    is_given = batch.origin is not None and distinct.isin(batch.origin.times.unique())
    ranks = np.where(is_given, 0, np.where(is_exact, 1, 2))
    if np.sum(ranks < 2, where=positions != BEFORE) < np.sum(positions != BEFORE) / 2:
        positions = np.where(ranks < 2, positions, BEFORE)
    series_codes, values = np.zeros(len(codes), int), _numbers(table.values)
    if table.ids is not None:
        names = batch.layout.series_index(count)
        if not names.is_unique:
            raise InputError("the series of y need distinct names to be matched with regressors")
        series_codes = names.get_indexer(table.ids)
    is_used = (series_codes >= 0) & (positions[codes] >= 0)
    series_codes, codes, values = series_codes[is_used], codes[is_used], values[is_used]
    if (is_repeat := pd.Index(series_codes * len(distinct) + codes).duplicated()).any():
        raise InputError(f"the regressors have two rows for {distinct[codes[is_repeat][0]]}")

    if steps is None:
        ends = timeline.after(batch.lengths).starts
        is_future = positions[codes] >= (ends.min() if table.ids is None else ends[series_codes])
        steps = batch.y.shape[1] + np.bincount(series_codes[is_future]).max(initial=0)
    wanted = timeline.positions(steps)
    span = max(wanted.max(), positions.max()) + 1
    order = np.argsort(ranks[codes], kind="stable")
    keys = pd.Index((series_codes * span + positions[codes])[order])
    is_first = ~keys.duplicated()
    if table.ids is not None:
        wanted = np.arange(count)[:, None] * span + wanted
    # A step without a row gets -1, which is the row of NaN at the end.
    rows = keys[is_first].get_indexer(wanted.ravel()).reshape(wanted.shape)
    return np.vstack([values[order[is_first]], np.full((1, values.shape[1]), np.nan)])[rows]
