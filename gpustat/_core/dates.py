"""Times as people write them: in a file's cells, a frame's column or an index."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from gpustat._core.calendar import MAX_SPARSENESS, Irregular, follows_local_clock, infer_calendar
from gpustat._errors import InputError

# The usual names of a column of times, by what it holds. The parts of a date are in order of size.
PARTS = {
    "year": "years?|yrs?|yyyy|fy|jahr|ann[ée]e|a[ñn]o|anno|jaar|år|rok",
    "quarter": "quarters?|qtr|quartal|trimestre",
    "month": "months?|mo|mth|monat|mois|mes|mese|maand",
    "week": "weeks?|wk|kw|woche|semaine|semana",
    "day": "days?|tag|jour",
}
_UNITS = PARTS | {"time": "dates?|times?|datetime|timestamp|ds|t|period|step|datum|fecha"}
_YEARS = 1500, 2200
_NUMBER = re.compile(r"-?\d+([.,]\d+)?", re.ASCII)
_CODE = re.compile(r"(1[5-9]\d\d|20\d\d)([.,]?)(\d{1,4})", re.ASCII)
_STAMP = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)([0-2]\d)([0-5]\d)?([0-5]\d)?", re.ASCII)
_YEAR_AND_PART = re.compile(r"(\d{4})[-\u2013/:](\d\d?|\d{4})", re.ASCII)
_CLOCK = re.compile(r"[ T]+(?=\d{1,2}:\d\d)")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d(:\d\d)?")
_NAMED = ("%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%b %Y", "%Y %b", "%b %y", "%y %b")
_ISO_WEEK = "%G W%V %u"
_PLAIN = (
    "%Y %m %d",
    "%Y %m",
    "%m %Y",
    _ISO_WEEK,
    "%Y Q%m",
    "%y Q%m",
    "%Y D%j",
    *_NAMED,
    *(f.replace("b", "B") for f in _NAMED),
)
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_YEAR_FIRST = "%y %m %d", "%y %b %d"
_WITHOUT_YEAR = {"%b %y", "%y %b", "%B %y", "%y %B"}  # Their number may be a day.
_REWRITES: tuple[tuple[str, Any], ...] = (
    (r"^(?:Q([1-4])|([1-4])Q)\W*(\d{4}|(?<!\d)\d\d)$", r"\3Q\1\2"),
    (r"^(\d{4}|\d\d)\W*Q([1-4])$", lambda match: f"{match[1]} Q{3 * int(match[2]) - 2}"),
    (r"^(\d{4})\W*M(\d\d?)$", r"\1 \2"),
    (r"^(\d{4})\W*W(\d\d?)$", r"\1 W\2 1"),
    (r"(?<=\d)(ST|ND|RD|TH)\b|^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W+|(?<=SEP)T\b", ""),
    (r"^(\d+)([A-Z]{3})(\d+)$", r"\1 \2 \3"),
    (r"\W+", " "),
)


class NotADate(InputError):
    """Its argument is the text that no spelling of the others fits."""

    def __str__(self) -> str:
        return f"{self.args[0]!r} is not a date like the others"


def unit_named(name: Any) -> str | None:
    """What a column of just this name holds: one of the `PARTS`, or "time"."""
    text = str(name).strip().lower()
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, text)), None)


def units_mentioned(name: Any) -> set[str]:
    """The units among the words in a name such as `fiscal_year` or `YearWeek`."""
    spaced = re.sub("(?i)^(year|yr|yyyy)(?=[mwq])", r"\1 ", str(name))
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", spaced))
    return {unit for word in words if (unit := unit_named(word))}


def looks_like_date(text: str) -> bool:
    """Whether the text spells a date. A plain number does not."""
    return not _NUMBER.fullmatch(text) and bool(_spellings(_words(_CLOCK.split(text, 1)[0]), None))


def looks_like_years(texts: Sequence[str], name: Any) -> bool:
    """Whether these are numbers that could be years, or codes of their parts such as 202003."""
    if not all(map(_NUMBER.fullmatch, texts)):
        return False
    is_year = (_YEARS[0] <= float(text.replace(",", ".")) <= _YEARS[1] for text in texts)
    try:
        return all(is_year) or _decoded(texts, name) is not None
    except InputError:  # Numbers that only might be codes.
        return bool(units_mentioned(name))


def are_split_years(texts: Sequence[str]) -> bool:
    """Such as 2001-02 or 2001/2002, for a year that starts in 2001. One alone may be a month."""
    return all(
        match and str(int(match[1]) + 1).endswith(match[2].zfill(2))
        for match in map(_YEAR_AND_PART.fullmatch, texts)
    ) and (len(set(texts)) > 1 or int(texts[0][5:]) > 12)


def counts_time(texts: Sequence[str], name: Any) -> bool:
    """Whether numbers count on evenly, as years or under a name such as `Time (s)`."""
    are_years, is_named = looks_like_years(texts, name), bool(units_mentioned(name))
    if not (are_years or (is_named and all(map(_NUMBER.fullmatch, texts)))):
        return False
    steps = np.diff([float(text.replace(",", ".")) for text in texts])
    steps = steps[steps != 0]
    if not len(steps):
        return False
    share = np.isclose(steps, np.median(steps), rtol=0.02, atol=0).mean()
    if are_years and is_named:
        return bool((share >= 0.5 and len(steps) > 1) or len(set(texts)) <= len(texts) / 2)
    return bool(share >= 0.75 and len(steps) >= 4)


def joined(columns: pd.DataFrame) -> pd.Series:
    """Dates as text, from columns of the year and its `PARTS`."""
    parts = {unit_named(name) or "year": cells for name, cells in columns.items()}
    texts, name = parts["year"].astype(str), str(parts["year"].name).lower()
    if "month" in parts and (name == "fy" or not (unit_named(name) or "calendar" in name)):
        raise InputError(
            f"the years in {parts['year'].name!r} may not start in January, so the months cannot "
            "be put in order; give full dates, or calendar years under the name 'year'"
        )
    marks = {"quarter": "Q", "month": "-", "week": "W", "day": "-" if "month" in parts else "-D"}
    for unit, mark in marks.items():
        if unit in parts and not (unit == "quarter" and "month" in parts):
            texts = texts + mark + parts[unit].astype(str).str.upper().str.removeprefix(mark)
    return texts


def as_times(labels: pd.Index, are_times: bool = False) -> pd.Index | None:
    """The labels as dates, periods, durations or numbers; or None if they are not times.

    Unless `are_times`, whole numbers only count rows, except if they are named or look like times.
    """
    if isinstance(labels, pd.MultiIndex):
        units = [unit_named(name) for name in labels.names]
        if labels.nlevels == 2 and len(set(labels.names)) == 1:  # As grouping by parts names them.
            years, parts = (list(map(str, level)) for level in labels.levels)
            unit = {"4": "quarter", "12": "month"}.get(parts[-1])
            if looks_like_years(years, None):
                labels = labels.set_names(units := ["year", unit])
        if "year" not in units or len(set(units)) < len(units) or not set(units) <= set(PARTS):
            return None
        labels = pd.Index(joined(labels.to_frame(index=False)))
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        times = labels
    elif (times := _converted(labels, are_times or bool(units_mentioned(labels.name)))) is None:
        if are_times:
            raise NotADate(labels[0])
        return None
    if times.hasnans:
        raise InputError(f"row {times.isna().argmax()} has no {labels.name or 'time'}")
    return times if are_times or restart(times, labels.name) is None else None


def restart(times: pd.Index, name: Any, ids: Any = None) -> int | None:
    """The first row at which months, weeks or the like start again, without a year to show it."""
    if times.dtype.kind != "i" or unit_named(name) not in list(PARTS)[1:] or times.max() > 366:
        return None
    steps = np.diff(times) * (True if ids is None else np.diff(pd.factorize(ids)[0]) == 0)
    is_back = steps < 0
    return int(is_back.argmax()) + 1 if 0 < is_back.sum() < (steps == 1).sum() / 2 else None


def _converted(labels: pd.Index, is_named: bool) -> pd.Index | None:
    if isinstance(labels, pd.RangeIndex) and not is_named:
        return (
            labels
            if len(labels) and _YEARS[0] <= labels.min() <= labels.max() <= _YEARS[1]
            else None
        )
    codes, distinct = labels.factorize()
    if not len(distinct):
        return None
    times = pd.Index(distinct.tolist(), tupleize_cols=False)  # Without Arrow types or categories.
    if times.dtype.kind in "iuf":
        texts = list(map(str, times[:1000].tolist()))
        if looks_like_years(texts, labels.name):
            times = parse(list(map(str, times.tolist())), None, labels.name)
        elif times.dtype.kind != "f" and not is_named:
            return None
    elif not isinstance(times, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        texts = [str(time).strip() for time in times]
        is_numeric = is_named and all(
            _NUMBER.fullmatch(text) or _YEAR_AND_PART.fullmatch(text) for text in texts
        )
        are_years = looks_like_years(texts, labels.name) or are_split_years(texts)
        if not (is_numeric or are_years or looks_like_date(texts[0])):
            return None
        times = parse(texts, None, labels.name)
    if codes.min() < 0:
        raise InputError(f"row {codes.argmin()} has no {labels.name or 'time'}")
    return times[codes]


def parse(texts: Sequence[str], day_first: bool | None, name: Any = None) -> pd.Index:
    """Dates in one spelling, or numbers such as years. `name` is that of their column."""
    if are_split_years(texts):
        return pd.Index([int(text[:4]) for text in texts])
    if not all(map(_NUMBER.fullmatch, texts)):
        return _dates(_marked(texts, name), texts, day_first, name)
    if (decoded := _decoded(texts, name)) is not None:
        return _dates(decoded, texts, day_first, name)
    for text in texts:
        if not abs(float(text.replace(",", "."))) < 2**62:
            raise NotADate(text)
    numbers = pd.Index(pd.to_numeric([text.replace(",", ".") for text in texts]))
    if numbers.dtype.kind == "i" and str(name).lower() != "step" and unit_named(name) != "year":
        _refuse_codes(np.unique(numbers), name)
    return numbers


def _marked(texts: Sequence[str], name: Any) -> Sequence[str]:
    """2010-1 is a month, unless the heading or the range shows weeks or quarters."""
    if not all(map(_YEAR_AND_PART.fullmatch, texts)):
        return texts
    parts, width = [int(text[5:]) for text in texts], max(map(len, texts)) - 5
    range_tells = len({text[:4] for text in texts}) > 1 and (width == 1 or max(parts) > 12)
    mark = _mark_of(parts, width, False, range_tells, name)
    return [f"{text[:4]}{mark}{text[5:]}" for text in texts] if mark else texts


def _refuse_codes(numbers: Any, name: Any) -> None:
    """A count passes through 60 to 99 on its way to the next hundred. YYMM and HHMM do not."""
    gaps, carries = np.diff(numbers), np.flatnonzero(np.diff(numbers // 100))
    if len(gaps) > 3 and len(carries) and np.median(gaps) < 40 and (numbers % 100).max() < 60:
        before, after = numbers[carries[0] :][:2]
        raise Irregular(
            f"{name or 'the time'} jumps from {before} to {after}, as a code such as YYMM does; "
            "write it as full dates, or call it 'step' if it only counts"
        )


def _decoded(texts: Sequence[str], name: Any) -> list[str] | None:
    """Codes such as 202003, 20201 or 2020.03 spelled as dates, or None for plain numbers."""
    if all(map(_STAMP.fullmatch, texts)):
        return [_STAMP.sub(r"\1-\2-\3 \4:\5:\6", text.ljust(14, "0")) for text in texts]
    matches = [match for text in texts if (match := _CODE.fullmatch(text))]
    if len(matches) == len(texts):
        width, is_whole = max(len(match[3]) for match in matches), not matches[0][2]
        # A spreadsheet shortens October's 2020.10 to 2020.1, and 20201 may precede 202010.
        digits = [match[3] if is_whole else match[3].ljust(width, "0") for match in matches]
        years, parts = [match[1] for match in matches], list(map(int, digits))
        if is_whole and width == 4 and all(map(_is_month_and_day, digits)):
            return [f"{text[:4]}-{text[4:6]}-{text[6:]}" for text in texts]
        if mark := _mark_of(parts, width, is_whole, len(set(years)) > 1, name):
            return [f"{year}{mark}{part}" for year, part in zip(years, parts, strict=True)]
    if _is_dated(name) and all(re.fullmatch(r"\d{6}(\d\d)?", text) for text in texts):
        cuts = (4, 6) if texts[0][:2] in ("19", "20") and len(texts[0]) == 8 else (2, 4)
        return [f"{t[: cuts[0]]}-{t[slice(*cuts)]}-{t[cuts[1] :]}" for t in texts]
    return None


def _is_month_and_day(digits: str) -> bool:
    return bool(re.fullmatch(r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", digits))


def _mark_of(
    parts: list[int], width: int, is_whole: bool, spans_years: bool, name: Any
) -> str | None:
    """What stands between a year and such parts of it in a date, if they are parts at all."""
    named, highest = units_mentioned(name), max(parts)
    if not min(parts):  # Plain numbers pass through 0 as they count on to the next ten or hundred.
        return None
    if width == 3 and is_whole and spans_years and highest in (365, 366):
        return "-D"
    if width > 2:
        return None
    for unit, mark, limit in ("week", "W", 53), ("month", "M", 12), ("quarter", "Q", 4):
        if unit in named and highest <= limit:
            return mark
    if spans_years and highest in (4, 52, 53):
        return "Q" if highest == 4 else "W"
    if width == 2 and highest <= 12 and (is_whole or spans_years):
        return "M"
    if width == 2 and is_whole and spans_years and not _is_dated(name):
        raise InputError(
            f"{name or 'the times'} looks like years and their parts, up to part {highest}; call "
            "the column 'week' if they are weeks, and otherwise give dates or count the steps"
        )
    return None


def _is_dated(name: Any) -> bool:
    return bool(re.search("(?<![a-z])(date|datum|fecha)", str(name), re.IGNORECASE))


def _dates(
    texts: Sequence[str], written: Sequence[str], day_first: bool | None, name: Any
) -> pd.DatetimeIndex:
    """A refusal quotes `written`, which holds the texts as the user has them."""
    if iso := _ISO_TIME.fullmatch(texts[0]):  # Long series have this spelling, which is read fast.
        spelling = f"%Y-%m-%d{iso[1]}%H:%M" + (":%S" if iso[2] else "")
        times = pd.to_datetime(texts, format=spelling, errors="coerce")
        if not times.hasnans and (times - times.normalize()).nunique() > 1:
            return times
    parts = [[*_CLOCK.split(text, 1), "0:00"] for text in texts]
    day_of, days = pd.factorize(np.array([part[0] for part in parts], object))
    clock_of, clocks = pd.factorize(np.array([part[1] for part in parts], object))
    words = list(map(_words, days))
    readings = {spelling: _read(words, spelling) for spelling in _spellings(words[0], day_first)}
    if not readings:
        raise NotADate(written[0])
    whole = {spelling: dates for spelling, dates in readings.items() if not dates.hasnans}
    if not whole:
        nearest = min(readings.values(), key=lambda dates: dates.isna().sum())
        raise NotADate(written[nearest.isna()[day_of].argmax()])
    if whole.keys() <= _WITHOUT_YEAR and not units_mentioned(name) & {"year", "quarter", "month"}:
        _require_year(words, *next(iter(whole.items())), written[0])
    dates = _likeliest(whole, days[0])[day_of]
    unzoned = [re.sub(r"\s*([-+][\d:]+|Z)$", "", clock) for clock in clocks]
    if len(set(unzoned)) == 1:
        return dates
    local, universal = (dates + _since_midnight(each)[clock_of] for each in (unzoned, clocks))
    if universal.hasnans:
        raise NotADate(written[universal.isna().argmax()])
    return local if follows_local_clock(local, universal) else universal


def _since_midnight(clocks: Iterable[str]) -> pd.TimedeltaIndex:
    today = [f"2000-01-01 {clock}".replace("01 24:", "02 00:") for clock in clocks]
    times = pd.to_datetime(today, format="mixed", utc=True, errors="coerce")
    return times - pd.Timestamp("2000-01-01", tz="UTC")


def _read(words: list[str], spelling: str) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(pd.to_datetime(words, format=spelling, errors="coerce"))
    if spelling == _ISO_WEEK:
        # Older pandas reads a week 53 that ISO lacks as the next year's first.
        last_weeks = dates[pd.Index(words).str.contains(" W53 ")].dropna()
        if dates.hasnans or (last_weeks.isocalendar()["week"] != 53).any():
            return _epidemiological_weeks(words)
    if "%y" not in spelling:
        return dates
    is_late = dates.year > pd.Timestamp.now().year + 10  # Two digits mean the past, or soon.
    return dates.where(~is_late, dates - pd.DateOffset(years=100))


def _epidemiological_weeks(words: list[str]) -> pd.DatetimeIndex:
    """The CDC's weeks start on Sundays, so other years than ISO's have a 53rd."""
    parts = pd.Series(words).str.extract(r"^(\d{4}) W(\d+) 1$")
    fourth = pd.DatetimeIndex(pd.to_datetime(parts[0] + "-01-04", errors="coerce"))
    days = 7 * (parts[1].to_numpy(float, na_value=np.nan) - 1) - (fourth.day_of_week + 1) % 7
    sundays = fourth + pd.to_timedelta(days, "D")
    return sundays.where((sundays + pd.Timedelta(days=3)).year == fourth.year)


def _words(day: str) -> str:
    """In capitals, with single spaces between the parts."""
    day = day.upper()
    for old, new in _REWRITES:
        day = re.sub(old, new, day).strip()
    return day


def _spellings(words: str, day_first: bool | None) -> list[str]:
    """The strptime formats that fit a date."""
    orders = {
        None: (*_DAY_FIRST, *_MONTH_FIRST, *_YEAR_FIRST),
        True: _DAY_FIRST,
        False: _MONTH_FIRST,
    }
    fitting = []
    for spelling in (*_PLAIN, *orders[day_first]):
        if spelling.count(" ") == words.count(" "):
            with suppress(ValueError):
                datetime.strptime(words, spelling)
                fitting.append(spelling)
    return fitting


def _require_year(words: list[str], spelling: str, months: pd.DatetimeIndex, example: str) -> None:
    """01-Mar is a spreadsheet's short form both of a day and of a month in 2001."""
    days = _read([f"2000 {text}" for text in words], "%Y " + spelling.replace("%y", "%d"))
    if days.hasnans or months.year.nunique() == 1:
        return
    as_days = ((days.max() - days.min()).days + 1) / len(days)
    if months.month.nunique() == 1 or _sparseness(months) >= min(as_days, 2):
        raise InputError(
            f"dates such as {example} may be days without a year; write their years in full"
        )


def _likeliest(readings: dict[str, pd.DatetimeIndex], example: str) -> pd.DatetimeIndex:
    """Day, month or year first: points mean the day, and otherwise the calendar has to tell."""
    if "." in example and readings.keys() & _DAY_FIRST:
        readings = {key: dates for key, dates in readings.items() if key not in _MONTH_FIRST}
    if len(readings) > 1:
        sparseness = {spelling: _sparseness(dates) for spelling, dates in readings.items()}
        densest = min(sparseness.values())
        readings = {key: readings[key] for key in readings if sparseness[key] < 3 * densest}
    first, *others = readings.values()
    rivals = {spelling for spelling, dates in readings.items() if not dates.equals(first)}
    if not rivals or (rivals <= set(_YEAR_FIRST) and _has_year_last(first, others[-1], example)):
        return first
    raise InputError(
        f"dates such as {example} may have the day or the month first; say which, with "
        "--day-first or --month-first (day_first= in read_series, format= in pandas.to_datetime)"
        + "; if the year is first, write it in full"
        * bool(rivals & set(_YEAR_FIRST))
    )


def _has_year_last(dates: pd.DatetimeIndex, rival: pd.DatetimeIndex, example: str) -> bool:
    """Starts or ends of months decide. Else it is last, unless that turns days into years.

    A spelling like 21-03-01 needs more than that: the other reading has to turn days into years.
    """
    is_round = [each.is_month_start.all() or each.is_month_end.all() for each in (dates, rival)]
    if any(is_round):
        return is_round[0]
    ratio = (dates.max() - dates.min()).days / max((rival.max() - rival.min()).days, 1)
    return ratio < (0.5 if re.fullmatch(r"[\d-]+", example) else 2)


def _sparseness(dates: pd.DatetimeIndex) -> float:
    """Steps of the calendar for each date. Having to move dates counts against a reading."""
    try:
        calendar, positions, _ = infer_calendar(dates)
    except Irregular:
        return 3 * MAX_SPARSENESS
    is_exact = calendar.step is None or calendar.locate(dates)[1].all()
    return (positions.max() + 1) / dates.nunique() * (1 if is_exact else 3)
