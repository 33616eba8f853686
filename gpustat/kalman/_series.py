"""The user's observations as one batch, and the way back to their shape and labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Integers, as_array, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Layout:
    """Whether the user gave a series axis, and pandas' labels if there were any."""

    batched: bool
    series: Any = None
    times: Any = None
    variables: Any = None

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

    def time_index(self, steps: int) -> "pd.Index":
        import pandas as pd

        index = pd.RangeIndex(steps) if self.times is None else self.times.to_flat_index()
        return index.rename(index.name or "time")

    def axes(self, count: int, steps: int, **between: Any) -> dict[str, Any]:
        """The labels of a result's leading axes, by name."""
        series, times = {"series": self.series_index(count)}, self.time_index(steps)
        return (series if self.batched else {}) | between | {times.name: times}

    def position(self, series: Any, count: int) -> int:
        """That of the series with this label or number. None is the first."""
        index = self.series_index(count)
        if series is not None and series not in index:
            raise InputError(f"there is no series {series!r}; the first is {index[0]!r}")
        return 0 if series is None else int(index.get_indexer_for([series])[0])

    def ahead(self, steps: int, is_ragged: bool) -> "Layout":
        """The labels of a forecast: the next times if they are regular, and else the horizons."""
        import pandas as pd

        times, future = self.times, pd.RangeIndex(1, steps + 1, name="horizon")
        if times is None or is_ragged or not times.is_monotonic_increasing:
            return replace(self, times=future)
        if isinstance(times, pd.DatetimeIndex):
            if frequency := times.freq or times.inferred_freq:
                future = pd.date_range(times[-1], periods=steps + 1, freq=frequency)[1:]
        elif isinstance(times, pd.PeriodIndex) or times.dtype.kind in "iufm":
            gaps = (times[1:] - times[:-1]).unique()
            if len(gaps) == 1:
                future = pd.Index([times[-1] + gaps[0] * step for step in range(1, steps + 1)])
        return replace(self, times=future.rename(future.name or times.name))


def long_table(axes: dict[str, Any], **arrays: tuple[Array, Iterable[Any]]) -> "pd.DataFrame":
    """A row for each place on the `axes`, and a column for each label of each array's last axis."""
    import pandas as pd

    index = pd.MultiIndex.from_product(axes.values(), names=list(axes))
    on_host = {kind: to_host(array) for kind, (array, _) in arrays.items()}
    columns = {
        f"{kind}_{label}": on_host[kind][..., column].ravel()
        for kind, (_, labels) in arrays.items()
        for column, label in enumerate(labels)
    }
    return pd.DataFrame(columns, index if len(axes) > 1 else next(iter(axes.values())))


class Batch(NamedTuple):
    """`y` is (series, time, observed), where the user had it. It is NaN past a series' length."""

    y: Array
    lengths: Integers
    layout: Layout

    @property
    def is_ragged(self) -> bool:
        return bool((self.lengths < self.y.shape[1]).any())


def as_batch(y: Any, observed: int) -> Batch:
    if isinstance(y, Batch):
        return y
    if isinstance(y, list | tuple) and len({len(own) for own in y if np.ndim(own)}) > 1:
        return _padded([_reals(own) for own in y], observed)
    values = _reals(y)
    shape, times = values.shape, y.index if hasattr(y, "iloc") else None
    if hasattr(y, "columns") and observed == 1:
        values, layout = values.T[:, :, None], Layout(True, y.columns, times)
    elif hasattr(y, "columns"):
        values, layout = values[None], Layout(False, times=times, variables=y.columns)
    elif values.ndim == 1:
        values, layout = values[None, :, None], Layout(False, times=times)
    else:
        values, layout = values[:, :, None] if values.ndim == 2 else values, Layout(True)
    if values.ndim != 3 or values.shape[2] != observed or values.shape[1] == 0:
        forms = f"(series, time, {observed}), or a DataFrame of {observed} columns"
        if observed == 1:
            forms = "(time,), (series, time) or (series, time, 1)"
        raise InputError(
            f"y has shape {shape}, but a model of {observed} observed variable(s) needs {forms}, "
            "with at least one time step"
        )
    return Batch(values, np.full(len(values), values.shape[1]), layout)


def _reals(y: Any) -> Array:
    """float32 stays as it is, to be converted a chunk at a time."""
    is_single = getattr(y, "dtype", None) == np.float32 and not np.ma.isMaskedArray(y)
    return as_array(y) if is_single else real_array(y, "y")


def _padded(series: list[Array], observed: int) -> Batch:
    for number, own in enumerate(series):
        if own.shape[1:] not in ((observed,), (observed,)[observed == 1 :]) or own.size == 0:
            raise InputError(
                f"y[{number}] has shape {own.shape}, but must be (time, {observed})"
                f"{' or (time,)' * (observed == 1)}, with at least one time step"
            )
    lengths = np.array([own.size // observed for own in series])
    y = np.full((len(series), lengths.max(), observed), np.nan)
    for row, own in zip(y, series, strict=True):
        row[: own.size // observed] = to_host(own).reshape(-1, observed)
    return Batch(y, lengths, Layout(True))
