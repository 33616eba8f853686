"""Which columns of a frame hold its ids, its times and its values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpustat._core import dates
from gpustat._core.long_tables import ID_NAMES, are_periods, ids_and_steps
from gpustat._errors import InputError
from gpustat.kalman._series.batch import Columns

_HINT = "say which columns hold the ids, times and values, with series=, time= and values="
_SAMPLE = slice(20_000), slice(12)  # The rows and columns in which ids and times are sought.


def column(table: Any, name: Any, argument: str) -> pd.Index:
    """The column, or level of the index, with this name."""
    names = [*getattr(table, "columns", []), *filter(None, table.index.names)]
    if not pd.api.types.is_hashable(name):
        raise InputError(f"{argument}= takes the name of a column, not a {type(name).__name__}")
    if name not in names:
        raise InputError(f"{argument}={name!r} is not among the columns {names[:30]}")
    if name not in getattr(table, "columns", []):
        return table.index.get_level_values(name)
    if table[name].ndim > 1:
        raise InputError(f"{argument}={name!r} is the name of several columns")
    return pd.Index(table[name])


def split(y: Any, columns: Columns) -> tuple[pd.Index | None, pd.Index, pd.Index | None, Any]:
    """Each row's id if it has one, its label, that label as a time if it is one, and its values."""
    ids = None if columns.series is None else column(y, columns.series, "series")
    if columns.time is not None:
        labels = column(y, columns.time, "time")
    else:
        labels = _index_of_times(y.index, columns.series)
    times = dates.as_times(labels, are_times=columns.time is not None)
    if y.ndim == 1:
        return ids, labels, times, y
    if columns.values is not None:
        is_one = pd.api.types.is_hashable(columns.values)
        names = [columns.values] if is_one else list(columns.values)
        for name in names:
            column(y, name, "values")
        if times is None:
            _refuse_time_column(y.drop(columns=names))
        return ids, labels, times, y[names[0] if is_one else names]
    keys = [name for name in columns[:2] if name is not None and name in y.columns]
    values = y.drop(columns=keys) if keys else y
    if times is None:
        _refuse_time_column(y)
        if are_periods(values.columns):
            raise InputError(
                "the columns of y look like periods, but each would be taken for a series; pass "
                "y.T if its rows are the series, and otherwise name the columns with values="
            )
    if ids is None:
        _refuse_id_column(values, search=times is None)
    return ids, labels, times, values


def _index_of_times(index: pd.Index, series: Any) -> pd.Index:
    """The level of the index that holds the times, if it has several."""
    if index.nlevels > 1 and series in index.names and series is not None:
        index = index.droplevel(series)
    if index.nlevels == 1 or dates.as_times(index) is not None:
        return index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    timed = [level for level in levels if dates.as_times(level) is not None]
    if unique := [level for level in timed if level.is_unique]:
        return unique[0]
    if timed or ID_NAMES & set(index.names):
        raise InputError(f"y has several series in its index {list(index.names)}; {_HINT}")
    return index


def time_columns(frame: pd.DataFrame) -> Iterator[Any]:
    """The names of the columns that look like times."""
    for name, cells in frame.iloc[_SAMPLE].items():
        present = cells.dropna()
        texts = list(map(str, present[:200]))
        if cells.dtype.kind in "iuf":
            gaps = np.diff(np.unique(present))
            is_even = len(gaps) > 1 and np.isclose(gaps, gaps.min(), rtol=0.1).mean() > 0.7
            is_time = (is_even and dates.unit_named(name)) or dates.counts_time(texts, name)
        else:
            is_time = bool(texts) and (dates.unit_named(name) or dates.looks_like_date(texts[0]))
        if is_time:
            yield name


def _refuse_time_column(frame: pd.DataFrame) -> None:
    """A column of times would be fitted as a series, or leave the rows out of order."""
    for name in time_columns(frame):
        raise InputError(f"the column {name!r} of y holds times, not a series; {_HINT}")


def _refuse_id_column(frame: pd.DataFrame, search: bool) -> None:
    """With `search`, ids are also known by a second column that counts on evenly within each."""
    for name, cells in frame.iloc[_SAMPLE].items():
        is_named = str(name).lower() in ID_NAMES and frame.shape[1] > 1
        is_measured = is_named and cells.dtype.kind == "f" and (cells.round() - cells).any()
        if (is_named and not is_measured) or cells.dtype.name == "category":
            raise InputError(f"the column {name!r} of y holds ids, not a series; {_HINT}")
    if search and (names := ids_and_steps(frame)):
        raise InputError(
            f"y looks like a long table, with ids and times in the columns {names}; {_HINT}. If "
            "they are series, pass y as an array"
        )
