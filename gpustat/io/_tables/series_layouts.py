"""Finds the dates, ids and values in a table of series, and lays them on their calendar."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.device import CPU
from gpustat._core import dates
from gpustat._core.calendar import infer_calendar
from gpustat._core.long_tables import ID_NAMES, are_periods, ids_and_steps
from gpustat._errors import InputError
from gpustat.io._cells.table import Table
from gpustat.io._cells.values import MISSING, is_text

_VALUES = {"value", "y"}
_DATED = re.compile("dat[eu]|stamp|^ds$|month|week|day|period", re.IGNORECASE)
_AMOUNTS = {"quarters", "months", "weeks", "days", "mo"}  # MO is also Missouri.
_CLOCK = re.compile(r"\d\d?:\d\d")
_SERIAL_DAYS = 10_000, 80_000  # As spreadsheets count them: the years 1927 to 2119.


def dates_run_across(header: list[str]) -> bool:
    last = [name for name in header[1:] if name][-3:]
    years = all(re.fullmatch("(18|19|20|21)[0-9]{2}", name) for name in last)
    is_dated = not header[0] or dates.unit_named(header[0])
    return len(last) == 3 and (all(map(dates.looks_like_date, last)) or (years and not is_dated))


def read_across(source: Table, day_first: bool | None) -> pd.DataFrame:
    header = source.header
    names = [name for name in header[1:] if name[:1].isdigit() or dates.looks_like_date(name)]
    table = source.read([header[0], *names], header[:1], verbatim=header[:1])
    ids, cells = table[header[0]], _numbers(table, names)
    _refuse_gaps(table, header[:1])
    _refuse_missing_ids(ids)
    texts, lines = np.tile(np.array(names, object), len(ids)), table.index.repeat(len(names))
    times = _times(texts, lines, day_first, None)
    return _arrange(times, texts, ids.to_numpy().repeat(len(names)), cells.reshape(-1, 1), lines)


def read_down(
    source: Table,
    date: str | None,
    series: str | None,
    values: Collection[str],
    day_first: bool | None,
) -> pd.DataFrame:
    header, rows = source.header, source.sample
    if any(map(dates.looks_like_date, header[:2])):
        raise InputError("it needs a header that names its columns")
    taken = {name.lower() for name in (date, series, *values) if name}
    samples = {name: [row[i] for row in rows] for i, name in enumerate(header) if name or not i}
    free = {name: cells for name, cells in samples.items() if name.lower() not in taken}
    dated = [date] if date else _date_columns(free)
    clocks = [name for name in _clock_columns(samples, dated, series) if name in free]
    others = [name for name in free if name and name not in dated + clocks]
    if not (any(dated) or values) and are_periods(others):
        raise InputError(
            "its periods seem to run across; head them with plain years or dates, after a column "
            "of ids and with no other after them, or name the columns of values"
        )
    is_guessed = not series
    series = series or next((name for name in others if name.lower() in ID_NAMES), None)
    remarks = [name for name in others if name != series and is_text(free[name])]
    names = list(values) or [name for name in others if name != series and name not in remarks]

    keys = dated + clocks
    labels = [*keys, *([series] if series else remarks)]
    table = source.read([*labels, *names], labels, verbatim=labels[len(keys) :])
    if (
        series
        and is_guessed
        and not is_text(free[series])
        and _varies_like_values(table, series, keys)
    ):
        if not values:
            raise InputError(
                f"{series} changes from row to row while no date repeats, so it may not hold the "
                "ids of series; say that it does, or name the columns of values"
            )
        series = None
    else:
        series = series or _id_column(table, keys, remarks)
    _refuse_gaps(table, [*keys, series] if series else keys)
    if series:
        _refuse_missing_ids(table[series])
    if series and not values:
        names = [name for name in names if name.lower() in _VALUES] or names
    if len(names) != 1 if series else not names:
        raise InputError(f"say which column holds the values; its header is {header[:30]}")
    if not (series or values or any(dated)) and (suspects := ids_and_steps(table[names])):
        raise InputError(
            f"it looks like a long table; say which of {suspects} holds the ids and which the "
            "dates, or name the columns of values"
        )
    if len(dated) > 1:
        texts = dates.joined(table[dated])
    elif dated:
        texts = table[dated[0]]
    elif series:
        texts = table.groupby(series).cumcount()
    else:
        _refuse_empty_steps(table.index)
        texts = pd.Series(range(len(table)))
    if clocks:
        texts += " " + table[clocks[0]].astype(str).str.replace(r"^(\d+)$", r"\1:00", regex=True)
    name = dated[0] if len(dated) == 1 and dated[0] else "date" if dated else "step"
    times = _times(texts.array, table.index, day_first, dated[0] if len(dated) == 1 else None)
    ids = table[series].array if series else None
    if (row := dates.restart(times, name, ids)) is not None:
        raise InputError(f"line {table.index[row]}: {name} starts again; add a column 'year'")
    frame = _arrange(times, texts.array, ids, _numbers(table, names), table.index)
    if series:
        _refuse_lookalikes(frame)
    return (frame if series else frame.set_axis(names, axis=1)).rename_axis(name)


def _clock_columns(samples: dict[str, list[str]], dated: list[str], ids: str | None) -> list[str]:
    """The column, if any, that adds the time of day to the `dated` ones."""
    day = samples[dated[0]][0] if dated and dated[0] in samples else ""
    if ":" in day or not (dated[1:] or dates.looks_like_date(day)):
        return []
    clocks = [n for n in samples if dates.unit_named(n) == "time" and _CLOCK.match(samples[n][0])]
    hours = [name for name in samples if name.lower() == "hour"]
    return (clocks or (hours if hours and _repeats(samples, [*dated, ids]) else []))[:1]


def _repeats(samples: dict[str, list[str]], names: Collection[str | None]) -> bool:
    """Whether two rows agree in these columns, and in all that could hold ids."""
    keys = [
        cells
        for name, cells in samples.items()
        if name in names or name.lower() in ID_NAMES or is_text(cells)
    ]
    return len(set(zip(*keys, strict=True))) < len(keys[0])


def _date_columns(samples: dict[str, list[str]]) -> list[str]:
    """One column, or a year and its parts. An unnamed first column may only number the rows."""
    units = {name: dates.unit_named(name) for name in samples}
    timed = [name for name in samples if units[name] == "time"]
    parts = [name for name in samples if units[name] in dates.PARTS]
    spelled = [name for name, cells in samples.items() if dates.looks_like_date(cells[0])]
    if not (spelled or timed) and "year" in units.values():
        # Beside columns that already tell the rows apart, one such as `days` holds values.
        sure = [name for name in parts if name.lower() not in _AMOUNTS or is_text(samples[name])]
        return parts if _repeats(samples, sure) else sure
    unread = {} if spelled or timed else samples
    counting = [name for name, cells in unread.items() if dates.counts_time(cells, name)]
    columns = (
        [name for name in spelled if name in timed]
        or spelled
        or timed
        or [name for name in counting if dates.looks_like_years(samples[name], name)]
        or parts
        or counting
        or [name for name, cells in samples.items() if dates.are_split_years(cells)]
        or [name for name in samples if not name and not is_text(samples[name])]
    )
    if len(columns) > 1:
        raise InputError(f"{columns} all hold dates; say which to use")
    # Beside a column such as `fiscal_year`, a month or a quarter is a part of the date.
    is_year = columns and parts != columns and dates.units_mentioned(columns[0]) == {"year"}
    return columns + parts if is_year and not (spelled or timed) else columns


def _varies_like_values(table: pd.DataFrame, name: str, dated: list[str]) -> bool:
    changes = int(np.count_nonzero(np.diff(table[name].factorize()[0])))
    return any(dated) and changes > max(2, len(table) / 2) and not table.duplicated(dated).any()


def _id_column(table: pd.DataFrame, dated: list[str], texts: list[str]) -> str | None:
    """The column of text that best tells apart the rows of one date. Any others are remarks."""
    if dated and not table.duplicated(dated).any():
        return None
    full = [name for name in texts if table[name].notna().all()]
    if not dated:
        return next((name for name in full if 2 * table[name].nunique() <= len(table)), None)
    return min(
        full or texts,
        key=lambda n: (table.duplicated([*dated, n]).sum(), table[n].nunique()),
        default=None,
    )


def _refuse_gaps(table: pd.DataFrame, names: list[str]) -> None:
    for name in names:
        if (is_missing := table[name].isna()).any():
            raise InputError(f"line {is_missing.idxmax()} has no {name or 'date or id'}")


def _refuse_missing_ids(ids: pd.Series) -> None:
    """Among codes in capitals, NA is one of them: Namibia, or North America."""
    names = ids.drop_duplicates().astype(str)
    is_code = names.str.fullmatch("[A-Z]+")
    is_missing = names.str.lower().isin(MISSING) & ~((names == "NA") & (is_code.mean() > 0.8))
    if is_missing.any():
        line = is_missing.idxmax()
        raise InputError(
            f"line {line}: {ids.name or 'the id'} is {names[line]!r}, which means a missing value; "
            "give that series another name"
        )


def _refuse_empty_steps(lines: pd.Index) -> None:
    """Without dates, an empty row may be a missing value, on which all later steps depend."""
    if len(gaps := np.diff(lines)) and gaps.min() < gaps.max():
        raise InputError(
            f"line {lines[gaps.argmax()] + 1} holds no values, and no dates tell whether it is a "
            "step; write NA in it if it is one, and otherwise delete it"
        )


def _refuse_lookalikes(frame: pd.DataFrame) -> None:
    """Ids that differ only in their spelling and share no date are most likely one series."""
    seen: dict[str, Any] = {}
    for name in frame:
        key = unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".")
        if (other := seen.setdefault(key, name)) != name and frame[[other, name]].count(
            axis=1
        ).max() < 2:
            raise InputError(
                f"the ids {other!a} and {name!a} look like one series; spell them alike"
            )


def _numbers(table: pd.DataFrame, names: Sequence[str]) -> Any:
    for name, kind in table.dtypes[list(names)].items():
        if kind.kind != "f" and table[name].notna().any():
            line = table[name].first_valid_index()
            raise InputError(f"line {line}: {name} is {table[name][line]!r}, which is not a number")
    return table[list(names)].to_numpy(float, na_value=np.nan)


def _times(texts: Any, lines: Any, day_first: bool | None, name: str | None) -> pd.Index:
    codes, distinct = pd.Index(texts).factorize()
    spelled = list(map(str, distinct.tolist()))
    try:
        times = dates.parse(spelled, day_first, name)
    except dates.NotADate as error:
        line = lines[np.argmax(codes == spelled.index(error.args[0]))]
        raise InputError(f"line {line}: {error}") from None
    # Spreadsheets count days from 1900 or from 1904.
    is_serial = times.dtype.kind in "if" and times.to_series().between(*_SERIAL_DAYS).all()
    if is_serial and _DATED.search(name or ""):
        raise InputError(
            f"line {lines[0]}: {name} is {texts[0]}, which looks like a spreadsheet's number for "
            "a date; format the column as dates and save it again, or call it 'step' if it only "
            "counts"
        )
    return times[codes]


def _arrange(times: pd.Index, texts: Any, ids: Any, cells: Any, lines: Any) -> pd.DataFrame:
    """`cells` has a row for each of the `times`. With `ids` it has one column."""
    series_codes, names = pd.Index(np.zeros(len(texts), int) if ids is None else ids).factorize()
    calendar, positions, strides = infer_calendar(times, series_codes)
    keys = pd.Index(positions * len(names) + series_codes)
    if keys.has_duplicates:
        again = keys.duplicated().argmax()
        first = np.argmax(keys == keys[again])
        whose = "; if it is long, say which column holds the ids"
        raise InputError(
            f"lines {lines[first]} and {lines[again]} are both for {texts[again]}"
            + (whose if ids is None else f" of {ids[again]}")
        )
    if strides.min() > 1:
        other = np.argmax(positions % strides.min() != positions[0] % strides.min())
        raise InputError(
            f"the series do not share their dates: line {lines[0]} has {texts[0]}, and line "
            f"{lines[other]} has {texts[other]}; date them alike, or split the file"
        )
    steps = positions.max() + 1
    CPU.require(8 * steps * len(names) * cells.shape[1], "the series", "split the file")
    grid = np.full((steps * len(names), cells.shape[1]), np.nan)
    grid[keys] = cells
    index = calendar.times(steps) if steps > 1 else times[:1]
    columns = None if ids is None else np.asarray(names)
    return pd.DataFrame(grid.reshape(steps, -1), index, columns, copy=False)
