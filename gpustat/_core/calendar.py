"""The regular calendar that times lie on. Files, indexes, regressors and states all share it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError

BEFORE, OFF = -1, -2  # The positions of a time before a calendar's start, and between its steps.
MAX_SPARSENESS = 20  # Steps of the calendar for each time that occurs.
_MAX_STEPS = 10**8
_PROVISIONAL = 1000  # So few equal steps may all lie within one day's or week's opening hours.
_EVIDENCE = 4  # The number of equal gaps that establishes a frequency.
# Any date may miss its step by the first share of a step, and one date in four by the second.
_JITTER, _MAX_MOVE, _MOVED_SHARE = 0.17, 0.45, 0.25
_DAY, _SHORTEST_MONTH = np.timedelta64(1, "D"), np.timedelta64(26, "D")


class Irregular(InputError):
    """No calendar holds the times."""


@dataclass(frozen=True)
class Calendar:
    """Regular times, of which `start` has the position 0.

    Attributes:
        start: A number, a Timedelta, or a Timestamp without a zone.
        step: A number, a Timedelta or a pandas offset. One time alone has None.
        clocks: If each day, month or year has only certain times, those, counted from its start.
            `step` then leads from one such start to the next.
        zone: The time zone of the labels.
        clock_zone: The zone whose clock the steps follow: that one, or UTC.
        period: The frequency of labels that are periods.
    """

    start: Any
    step: Any = None
    clocks: tuple[Any, ...] = ()
    zone: Any = None
    clock_zone: Any = None
    period: Any = None

    def times(self, count: int) -> pd.Index:
        """The first `count` times. Raises OverflowError if they pass the last possible date."""
        if self.step is None:
            raise OverflowError("one time does not tell which come next")
        if not isinstance(self.start, pd.Timestamp):
            return pd.Index(self.start + self.step * np.arange(count))
        first = self._dates(16)
        if (first[-1] - first[0]).days / 15 * count > 365 * (9999 - self.start.year):
            raise OverflowError("the dates pass the year 9999")
        try:
            dates = self._dates(count)
        except (pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta) as error:
            raise OverflowError(str(error)) from None
        if self.zone is not None:
            is_summer = np.ones(count, bool)
            dates = dates.tz_localize(self.clock_zone, is_summer, "shift_forward")
            return dates.tz_convert(self.zone)
        return dates if self.period is None else dates.to_period(self.period)

    def locate(self, times: pd.Index) -> tuple[Integers, Any]:
        """Each time's position, or `BEFORE` or `OFF`; and whether it lies exactly there."""
        values = self._plain(times)
        if isinstance(self.start, pd.Timestamp):
            return self._locate_dates(values.to_numpy())
        steps = np.asarray((values - self.start) / self.step)
        positions = np.round(steps).astype(int)
        # Fractions such as 1949.083 have been rounded.
        is_exact = np.abs(steps - positions) <= (0.1 if isinstance(self.step, float) else 0)
        return np.select([positions < 0, is_exact], [BEFORE, positions], OFF), is_exact

    def moved_up(self, seen: int) -> tuple["Calendar", int]:
        """This calendar without the `seen` times that it no longer needs, and their number."""
        passed = max(seen - 1 - _PROVISIONAL * self._is_unbroken, 0)
        plain = replace(self, zone=None, period=None)
        return replace(self, start=plain.times(passed + 1)[-1]), passed

    def with_closures(self, seen: int, times: pd.Index) -> "Calendar":
        """Without the nights or weekends that the `times` show, and the first `seen` could not."""
        if not (self._is_unbroken and 1 < seen <= _PROVISIONAL):
            return self
        past, values = self._dates(seen), self._plain(times)
        both = past.append(values[values > past[-1]].sort_values())
        if both[-1] - both[0] < len(both) * self.step:
            return self
        with suppress(Irregular):
            calendar, positions, _ = infer_calendar(both)
            if np.array_equal(positions[:seen], np.arange(seen)):
                return replace(self, step=calendar.step, clocks=calendar.clocks)
        return self

    def continued_by(self, times: pd.Index) -> "Calendar":
        """This calendar. If it has only one time so far, the later `times` give it a step."""
        if self.step is not None:
            return self
        values = self._plain(times)
        both = pd.Index([self.start]).append(values[values > self.start])
        inferred = infer_calendar(both).calendar
        step = inferred.step or (self.start - values.min()) or _unit_step(self.start)
        return replace(self, start=inferred.start, step=step, clocks=inferred.clocks)

    @property
    def _is_unbroken(self) -> bool:
        """Whether it has dates at equal intervals, round the clock."""
        is_fixed = isinstance(self.step, pd.Timedelta) and not self.clocks
        return is_fixed and isinstance(self.start, pd.Timestamp)

    def _plain(self, times: pd.Index) -> pd.Index:
        """The times in the form of `start`."""
        if isinstance(times, pd.DatetimeIndex) and self.period is not None:
            times = times.tz_localize(None).to_period(self.period)
        if isinstance(times, pd.PeriodIndex):
            is_late = isinstance(self.start, pd.Timestamp) and _is_late_in(self.start, times.freq)
            times = times.to_timestamp(how="end").normalize() if is_late else times.to_timestamp()
        given, wanted = _kind(times[0]), _kind(self.start, self.zone)
        if given != wanted:
            raise InputError(f"{given} such as {times[0]} cannot be matched with {wanted}")
        return times if self.zone is None else times.tz_convert(self.clock_zone).tz_localize(None)

    def _dates(self, count: int) -> pd.DatetimeIndex:
        if not self.clocks:
            return pd.date_range(self.start, periods=count, freq=self.step)
        days = count // len(self.clocks) + 2
        first = to_offset(self.step).rollback(self.start.normalize())
        midnights = pd.date_range(first, periods=days, freq=self.step)
        dates = pd.DatetimeIndex(np.add.outer(midnights.to_numpy(), self.clocks).ravel())
        return dates[dates >= self.start][:count]

    def _locate_dates(self, values: Any) -> tuple[Integers, Any]:
        last = max(pd.Timestamp(values.max()), self.start) + 2 * self.step
        if isinstance(self.step, pd.Timedelta) and (last - self.start) / self.step > _MAX_STEPS:
            raise Irregular(f"{values.max()} is over {_MAX_STEPS:,} steps after {self.start}")
        grid = pd.date_range(self.start, last, freq=self.step).to_numpy()
        if self.clocks:
            grid = self._dates(len(grid) * len(self.clocks)).to_numpy()
        gaps = np.diff(grid)
        positions = np.searchsorted(grid[:-1] + gaps / 2, values)
        nearest = grid[positions]
        misses = np.abs(values - nearest) / min(gaps.min(), 31 * _DAY)
        is_moved = misses > _JITTER
        if (
            gaps.min() >= _SHORTEST_MONTH
        ):  # The end of March is no mere variant of the 1st of April.
            is_moved = values.astype("M8[M]") != nearest.astype("M8[M]")
        is_before = (values < grid[0]) & (misses > _MAX_MOVE)
        is_off = misses > _MAX_MOVE
        if is_moved[~is_before].sum() > _MOVED_SHARE * (~is_before).sum():
            is_off |= is_moved
        return np.select([is_before, is_off], [BEFORE, OFF], positions), misses == 0


class Placement(NamedTuple):
    """Some times on their calendar.

    Attributes:
        positions: One for each of the times.
        strides: For each series, how many steps of the calendar make one of its own. A quarterly
            series among monthly ones has 3.
    """

    calendar: Calendar
    positions: Integers
    strides: Integers


def infer_calendar(times: pd.Index, series_codes: Integers | None = None) -> Placement:
    """Lay times on the coarsest calendar that holds them. They may repeat, and come in any order.

    Args:
        times: Dates, periods, durations or numbers.
        series_codes: The series, numbered from 0, that each time belongs to.
    """
    if (
        isinstance(times, pd.DatetimeIndex)
        and times.freq
        and times.freq.n > 0
        and series_codes is None
    ):
        calendar, plain = _labelled(times)
        step = times.freq
        if isinstance(step, pd.offsets.Tick):
            step = pd.Timedelta(step)
        elif calendar.zone is not None:  # Business hours and the like go by the local clock.
            calendar, plain = replace(calendar, clock_zone=times.tz), times.tz_localize(None)
        calendar = replace(calendar, start=plain[0], step=step)
        return Placement(calendar, np.arange(len(times)), np.ones(1, int))
    codes, distinct = times.factorize(sort=True)
    series_codes = np.zeros(len(codes), int) if series_codes is None else series_codes
    series, ordered = np.divmod(np.sort(series_codes * len(distinct) + codes), len(distinct))
    is_gap = (series[1:] == series[:-1]) & (ordered[1:] != ordered[:-1])
    earlier, later = ordered[:-1][is_gap], ordered[1:][is_gap]
    calendar, positions = _infer(distinct, earlier, later)
    gaps = positions[later] - positions[earlier]
    strides = _strides(gaps, series[1:][is_gap], series[-1] + 1)
    if isinstance(calendar.start, pd.Timestamp):
        _require_one_frequency(distinct, positions, earlier, later, series[1:][is_gap], strides)
    return Placement(calendar, positions[codes], strides)


def follows_local_clock(local: pd.DatetimeIndex, universal: pd.DatetimeIndex) -> bool:
    """Whether times are more regular on the local clock, which summer time shifts, than in UTC."""
    by_clock, by_utc = _common_step(local), _common_step(universal)
    if by_clock != by_utc or not by_clock % _DAY:
        return bool(by_clock >= by_utc)
    # Opening hours fill only a part of each day or week, and always the same part.
    for cycle in _DAY, 7 * _DAY:
        slots = _slots(local, cycle)
        if slots < cycle / by_clock and 2 * slots < (count := local.nunique()):
            return bool(slots <= _slots(universal, cycle) and count == universal.nunique())
    return False


def _slots(dates: pd.DatetimeIndex, cycle: Any) -> int:
    """The number of different times within the cycle at which the dates fall."""
    return len(pd.unique(dates.asi8 % (cycle // np.timedelta64(1, dates.unit))))


def _is_late_in(date: pd.Timestamp, frequency: Any) -> bool:
    """Whether the date is nearer to the last day of its period than to the first."""
    period, day = date.to_period(frequency), date.normalize()
    return bool(day - period.start_time > period.end_time - day)


def _kind(time: Any, zone: Any = None) -> str:
    if isinstance(time, pd.Timestamp):
        return f"dates {'without' if (zone or time.tz) is None else 'with'} a time zone"
    return "durations" if isinstance(time, pd.Timedelta) else "numbers"


def _unit_step(start: Any) -> Any:
    return pd.Timedelta(days=1) if isinstance(start, pd.Timestamp | pd.Timedelta) else 1


def _labelled(times: pd.Index) -> tuple[Calendar, pd.Index]:
    """A calendar with these times' kind of label but no steps yet, and the times without it."""
    if isinstance(times, pd.PeriodIndex):
        return Calendar(None, period=times.freq), times.to_timestamp()
    if getattr(times, "tz", None) is None:
        return Calendar(None), times
    local, universal = times.tz_localize(None), times.tz_convert(None)
    if follows_local_clock(local, universal):
        return Calendar(None, zone=times.tz, clock_zone=times.tz), local
    return Calendar(None, zone=times.tz, clock_zone="UTC"), universal


def _infer(distinct: pd.Index, earlier: Integers, later: Integers) -> tuple[Calendar, Integers]:
    """`earlier` and `later` number the pairs of sorted times that follow each other in a series."""
    if len(distinct) == 1 and isinstance(distinct, pd.PeriodIndex):
        calendar, _ = _infer(distinct.append(distinct + 1), np.array([0]), np.array([1]))
        return calendar, np.zeros(1, int)
    labels, times = _labelled(distinct)
    if len(times) == 1:
        return replace(labels, start=times[0]), np.zeros(1, int)
    earlier, later = np.divmod(pd.unique(earlier * len(times) + later), len(times))
    # The time between one series' end and another's start holds no missing values.
    changes = np.bincount(earlier, minlength=len(times)) - np.bincount(later, minlength=len(times))
    is_inside = changes.cumsum()[:-1] > 0
    span = np.diff(times)[is_inside].sum()
    fitting: list[Any] = []
    is_dated = isinstance(times, pd.DatetimeIndex)
    for calendar in _date_calendars(times, span) if is_dated else _number_calendars(times):
        try:
            positions, is_exact = calendar.locate(times)
        except (ValueError, OverflowError):  # Its next steps would pass the last possible date.
            continue
        is_dense = np.diff(positions)[is_inside].sum() < MAX_SPARSENESS * len(times)
        if is_dense and positions.min() == 0 and (positions[earlier] < positions[later]).all():
            fitting.append((positions.max(), -is_exact.sum(), len(fitting), calendar, positions))
    if not fitting:
        gaps = np.diff(times)
        raise _irregular(distinct, gaps.argmin() + np.arange(2), gaps.argmax() + np.arange(2))
    *_, best, positions = min(fitting)
    return replace(labels, start=best.start, step=best.step, clocks=best.clocks), positions


def _number_calendars(times: pd.Index) -> Iterator[Calendar]:
    """The calendar of numbers or durations, unless it would be far too long."""
    gaps = np.diff(times)
    if not gaps.sum() / _MAX_STEPS < gaps.min():
        return
    if isinstance(times, pd.TimedeltaIndex):
        yield Calendar(times[0], pd.Timedelta(_common_step(times)))
    elif times.dtype.kind == "f":
        yield Calendar(times[0], float(gaps.sum() / np.round(gaps / gaps.min()).sum()))
    else:
        yield Calendar(times[0], int(np.gcd.reduce(gaps)))


def _date_calendars(dates: pd.DatetimeIndex, span: Any) -> Iterator[Calendar]:
    """Candidate calendars for these sorted dates. Of equally good ones the first is taken.

    `span` is the time that the series cover.
    """
    gaps, first = np.diff(dates), dates[0]
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    if gaps.max() >= _SHORTEST_MONTH and len(dates) < (dates[-1] - first).days:
        yield from _monthly(dates)
    for step in dict.fromkeys(map(pd.Timedelta, [_common_step(dates), _rounded(usual)])):
        if span / step <= MAX_SPARSENESS * len(dates):
            anchor = dates[np.abs(gaps - step.to_timedelta64()).argmin()]  # It has not been moved.
            yield Calendar(anchor - round((anchor - first) / step) * step, step)
    if gaps.min() == gaps.max():
        return
    if 13 * _DAY <= usual <= 17 * _DAY:
        for twice_a_month in pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd():
            yield Calendar(twice_a_month.rollforward(first - 3 * _DAY), twice_a_month)
    if 4 * _DAY < usual < _SHORTEST_MONTH:
        yield from _restarting(dates, usual)
    if usual < 7 * _DAY and span / _DAY <= MAX_SPARSENESS * len(dates):
        yield from _opening_hours(dates)


def _monthly(dates: pd.DatetimeIndex) -> Iterator[Calendar]:
    """On the usual day of the month, its last, or one such as its first business day."""
    days, clock = np.sort(dates.day), dates[0] - dates[0].normalize()
    for day in dict.fromkeys([int(np.bincount(days).argmax()), int(days[len(days) // 2]), 31]):
        months = (dates - (day - 15) * _DAY).to_numpy().astype("M8[M]")
        count = int(np.gcd.reduce(np.diff(months).astype(int))) or 1
        start = pd.Timestamp(months[0]).as_unit(dates.unit) + clock
        if day > 28:
            yield Calendar(start + pd.offsets.MonthEnd(), pd.offsets.MonthEnd(count))
        else:
            step = pd.offsets.MonthBegin(count) if day == 1 else pd.DateOffset(months=count)
            yield Calendar(start.replace(day=day), step)
    count = int(np.gcd.reduce(np.diff(dates.year * 12 + dates.month))) or 1
    for step in (
        pd.offsets.BusinessMonthBegin(count),
        pd.offsets.BusinessMonthEnd(count),
        pd.offsets.WeekOfMonth(count, week=min(days[0] - 1, 27) // 7, weekday=dates[0].day_of_week),
    ):
        yield Calendar(step.rollforward(dates[0].replace(day=1)), step)


def _restarting(dates: pd.DatetimeIndex, usual: Any) -> Iterator[Calendar]:
    """Steps that start afresh in each month or year, such as ten days or a satellite's sixteen."""
    values = dates.to_numpy()
    for step, unit, days in (pd.offsets.MonthBegin(), "M", 31), (pd.offsets.YearBegin(), "Y", 366):
        clocks, counts = np.unique(values - values.astype(f"M8[{unit}]"), return_counts=True)
        if _all_recur(counts) and np.diff(clocks, append=clocks[0] + days * _DAY).max() < 2 * usual:
            yield Calendar(dates[0], step, tuple(clocks))


def _opening_hours(dates: pd.DatetimeIndex) -> Iterator[Calendar]:
    """Without the days of the week, and the times of day, that never occur."""
    midnights = dates.normalize()
    days, step = midnights.unique(), pd.Timedelta(days=1)
    weekdays = np.bincount(days.day_of_week, minlength=7)
    skipped = np.busday_count(days[0].date(), days[-1].date()) + 1 - len(days)
    if (
        not weekdays[5:].any()
        and _DAY in np.diff(days)
        and (len(days) > 10 or skipped <= len(days) / 4)
    ):
        step = pd.offsets.BusinessDay()
        yield Calendar(dates[0], step)
    is_open = weekdays > 0
    if not is_open.all() and _all_recur(weekdays[is_open]):
        step = pd.offsets.CustomBusinessDay(weekmask=is_open.tolist())
        yield Calendar(dates[0], step)
    clocks, counts = np.unique(dates - midnights, return_counts=True)
    if len(clocks) > 1 and _all_recur(counts):
        yield Calendar(dates[0], step, tuple(clocks))


def _all_recur(counts: Integers) -> bool:
    return bool(counts.min() >= max(3, counts.max() / 2))


def _common_step(times: pd.Index) -> Any:
    gaps = np.diff(times.to_numpy())
    return np.gcd.reduce(gaps.astype(np.int64)).astype(gaps.dtype)


def _rounded(gap: Any) -> Any:
    """To the largest unit of which it is about a whole number."""
    for unit in np.timedelta64(1, "D"), *(np.timedelta64(1, name) for name in ("h", "m", "s")):
        if (count := round(gap / unit)) and abs(gap / unit - count) < 0.1:
            return count * unit
    return gap


def _strides(gaps: Integers, series: Integers, count: int) -> Integers:
    """A series has a stride of its own only if it shows it often enough to rule out chance."""
    strides = np.full(count, np.gcd.reduce(gaps) if len(gaps) >= _EVIDENCE else 1)
    if count > 1 and len(gaps):
        firsts = np.flatnonzero(np.diff(series, prepend=-1))
        sizes, divisors = np.diff(firsts, append=len(gaps)), np.gcd.reduceat(gaps, firsts)
        shown = np.add.reduceat(gaps == divisors.repeat(sizes), firsts, dtype=int)
        is_sure = shown >= np.maximum(_EVIDENCE, 0.75 * sizes)
        strides[series[firsts[is_sure]]] = divisors[is_sure]
    return strides


def _require_one_frequency(
    times: pd.Index,
    positions: Integers,
    earlier: Integers,
    later: Integers,
    series: Integers,
    strides: Integers,
) -> None:
    """A stray date, or a daily neighbour, must not turn weekly or monthly data into daily ones."""
    gaps = (positions[later] - positions[earlier]) // strides[series]
    if not len(gaps) or gaps.max() == 1:
        return
    sizes = np.bincount(series)
    by_size = np.argsort(series * (gaps.max() + 1) + gaps, kind="stable")
    middle = by_size[np.minimum(sizes.cumsum() - sizes // 2 - 1, len(gaps) - 1)]
    usual = gaps[middle][series]  # The median of each gap's series.
    is_usual = (usual > 2) & (np.abs(gaps - usual) <= 0.12 * usual)
    is_run = np.convolve(gaps == 1, np.ones(_EVIDENCE, int))[: len(gaps)] == _EVIDENCE
    is_coarse = np.bincount(series, is_usual) >= np.maximum(6, 0.7 * sizes)
    is_coarse &= np.bincount(series, is_run) == 0
    if is_coarse.any():
        rows = np.flatnonzero(series == is_coarse.argmax())
        odd = rows[gaps[rows].argmin()]
        pairs = np.column_stack([earlier, later])
        if gaps[odd] < 0.85 * usual[odd]:
            raise _irregular(times, pairs[middle[is_coarse.argmax()]], pairs[odd])
        first, second = times[pairs[odd]].astype(str)
        raise Irregular(
            f"the series are not on one regular calendar: one steps from {first} to {second}, "
            "unlike the others, and has to be taken by itself"
        )


def _irregular(times: pd.Index, one: Integers, other: Integers) -> Irregular:
    a, b, c, d = times[[*one, *other]].astype(str)
    return Irregular(
        f"the times are not on one regular calendar: {a} is followed by {b}, and {c} by {d}"
    )
