"""The user's shape, names and dates of a batch, and the tables that are labelled with them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from gpustat._core.calendar import Calendar


class Timeline(NamedTuple):
    """Step t of series s has the position `starts[s] + strides[s] * t` on the calendar.

    Each array has one entry if the series share it.
    """

    calendar: "Calendar"
    starts: Integers
    strides: Integers
    name: Any

    @property
    def is_shared(self) -> bool:
        return all((array == array[:1]).all() for array in (self.starts, self.strides))

    def only(self, rows: Integers) -> "Timeline":
        starts, strides = (a if len(a) == 1 else a[rows] for a in (self.starts, self.strides))
        return self._replace(starts=starts, strides=strides)

    def after(self, lengths: Integers) -> "Timeline":
        return self._replace(starts=self.starts + self.strides * lengths)

    def positions(self, steps: int) -> Integers:
        """(series or 1, steps)."""
        rows = slice(1 if self.is_shared else None)
        return self.starts[rows, None] + self.strides[rows, None] * np.arange(steps)

    def times(self, positions: Integers) -> "pd.Index":
        return self.calendar.times(positions.max() + 1)[positions].rename(self.name)


@dataclass(frozen=True)
class Layout:
    """Whether the user gave a series axis, and the labels if there were any.

    Attributes:
        times: The user's labels of the steps, if the series share them and they have no holes.
        timeline: Where the steps lie on a calendar.
        lengths: Those of series that each came with times. A table of results ends there.
        counts_horizons: Whether steps without times are numbered from 1, as a forecast's are.
        name: That of a lone Series.
    """

    batched: bool
    series: Any = None
    times: Any = None
    variables: Any = None
    timeline: Timeline | None = None
    lengths: Integers | None = None
    counts_horizons: bool = False
    name: Any = None

    @property
    def names(self) -> Any:
        """The labels by which a state or fit knows the series, if they have any."""
        if self.name is None:
            return self.series
        import pandas as pd

        return pd.Index([self.name], tupleize_cols=False)

    def restore(self, values: Array) -> Any:
        """Drop the series axis if there was none, and label a figure per series."""
        if not self.batched:
            return values[0]
        if self.series is None or values.ndim > 1:
            return values
        import pandas as pd

        return pd.Series(values, self.series)

    def series_index(self, count: int) -> "pd.Index":
        import pandas as pd

        return pd.Index(range(count) if self.series is None else self.series, tupleize_cols=False)

    def on_calendar(self) -> "Layout":
        """With the calendar's times for labels, which may be text or codes as the user has them."""
        return replace(self, times=None) if self.timeline else self

    def time_index(self, steps: int) -> "pd.Index":
        """The labels of the steps: one series' after another, unless they share them."""
        import pandas as pd

        index = None if self.times is None else self.times[:steps].to_flat_index()
        if index is None and self.timeline:
            with suppress(OverflowError):
                index = self.timeline.times(self.timeline.positions(steps).ravel())
        if index is None and self.counts_horizons:
            return pd.RangeIndex(1, steps + 1, name="horizon")
        index = pd.RangeIndex(steps) if index is None else index
        return index.rename(index.name or "time")

    def table(
        self, count: int, steps: int, draws: int = 0, **arrays: tuple[Array, Iterable[Any]]
    ) -> "pd.DataFrame":
        """A row for each series, any draw, and time. `arrays` are as in `long_table`."""
        import pandas as pd

        times = self.time_index(steps)
        axes = {"series": self.series_index(count)} if self.batched else {}
        axes |= {"draw": range(draws)} if draws else {}
        table = long_table(axes | {times.name: times[:steps]}, **arrays)
        shape = count, draws or 1, steps
        if len(times) > steps:
            codes, level = times.factorize(sort=True)
            codes = np.broadcast_to(codes.reshape(count, 1, steps), shape).ravel()
            index = table.index
            table.index = pd.MultiIndex(
                [*index.levels[:-1], level], [*index.codes[:-1], codes], names=index.names
            )
        if self.lengths is not None:
            is_inside = np.arange(steps) < self.lengths[:, None, None]
            table = table[np.broadcast_to(is_inside, shape).ravel()]
        return table

    def position(self, series: Any, count: int) -> int:
        """The position of the series with this label or number. None is the first."""
        index = self.series_index(count)
        if series is not None and series not in index:
            raise InputError(f"there is no series {series!r}; the first is {index[0]!r}")
        return 0 if series is None else int(index.get_indexer_for([series])[0])

    def only(self, rows: Integers, count: int) -> "Layout":
        """Some of the `count` series."""
        return replace(
            self,
            series=self.series_index(count)[rows] if self.batched else self.series,
            timeline=self.timeline and self.timeline.only(rows),
            lengths=None if self.lengths is None else self.lengths[rows],
        )

    def ahead(self, lengths: Integers) -> "Layout":
        """The layout of a forecast from these lengths: the next times if known, else horizons."""
        timeline = self.timeline or self._row_numbers()
        timeline = timeline and timeline.after(lengths)
        return replace(self, times=None, timeline=timeline, lengths=None, counts_horizons=True)

    def _row_numbers(self) -> Timeline | None:
        """Evenly spaced whole numbers are continued, even if they are not known to be times."""
        if self.times is None or self.times.dtype.kind not in "iu":
            return None
        from gpustat._core.calendar import Calendar

        gaps = np.unique(np.diff(self.times.to_numpy(int)))
        if len(gaps) != 1 or gaps[0] <= 0:
            return None
        calendar = Calendar(int(self.times[0]), int(gaps[0]))
        return Timeline(calendar, np.zeros(1, int), np.ones(1, int), self.times.name)


def long_table(axes: dict[str, Any], **arrays: tuple[Array, Iterable[Any]]) -> "pd.DataFrame":
    """A row for each combination of the `axes`, and a column for each label of each array."""
    import pandas as pd

    # Each column is gathered and then copied into the frame, beside the codes of the index.
    size = math.prod(map(len, axes.values())) * 8 * len(axes)
    size += sum(2 * array.nbytes for array, _ in arrays.values())
    CPU.require(size, "the table", "use the result's arrays")
    index = pd.MultiIndex.from_product(axes.values(), names=list(axes))
    on_host = {kind: to_host(array) for kind, (array, _) in arrays.items()}
    columns = {
        f"{kind}_{label}": on_host[kind][..., column].ravel()
        for kind, (_, labels) in arrays.items()
        for column, label in enumerate(labels)
    }
    return pd.DataFrame(columns, index if len(axes) > 1 else next(iter(axes.values())))


def rows_named(names: Any, known: Any, owner: str, kind: str = "series") -> Integers | None:
    """Where y's `names` are among those `known` to the `owner`; None if no matching is needed."""
    if names is None or known is None or names.equals(known):
        return None
    hint = "name them alike, or pass y as an array to match them by position"
    if not known.is_unique:
        raise InputError(f"{owner} has two {kind} called {known[known.duplicated()][0]!r}; {hint}")
    rows = known.to_flat_index().get_indexer(names.to_flat_index())
    if (rows < 0).any():
        absent = names[rows < 0].tolist()[0]
        raise InputError(f"y has the {kind} {absent!r}, but {owner} does not; {hint}")
    return rows
