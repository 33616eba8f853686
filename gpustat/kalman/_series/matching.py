"""Matches each row of the regressors to its series and step."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.labels import labels_of
from gpustat._errors import InputError
from gpustat.kalman._series.batch import Batch, Columns, Origin
from gpustat.kalman._series.reading import is_labelled
from gpustat.kalman._series.regressors import (
    NEEDS_FUTURE,
    Regressors,
    as_regressors,
    at_steps,
    named,
)


def for_fit(given: Any, y: Any, batch: Batch, columns: Columns) -> Regressors:
    """Labelled rows are matched by label, and others go with the rows of y."""
    if given is None or batch.layout.times is batch.layout.timeline is None:
        regressors = as_regressors(given)
        regressors.require(*batch.y.shape[:2])
        index = labels_of(given)
        return regressors._replace(index=None if index is None else index[: batch.y.shape[1]])
    if is_labelled(given):
        from gpustat.kalman._series import labelled_regressors

        table, values = labelled_regressors.for_fit(given, y, batch, columns)
        regressors = named(values, table).with_values(values)._replace(index=batch.layout.times)
    else:
        regressors = _by_position(as_regressors(given), batch, is_frame=hasattr(y, "iloc"))
    regressors.require(len(batch.y), 0)
    is_needed = ~np.isnan(batch.y).all(axis=2)
    require_known(regressors, batch, is_needed, "y has a value there, so they need finite ones")
    return regressors.with_values(regressors.with_gaps(batch.y.shape[1]))


def for_forecast(
    regressors: Regressors, future: Any, batch: Batch, columns: Columns, steps: int
) -> Regressors:
    """A fit's regressors and any `future` ones, for `steps` past the end of the whole batch."""
    length = batch.y.shape[1]
    if not regressors.names:
        if future is not None:
            raise InputError("the fit has no regressors, so its forecast takes none")
        return regressors
    values = regressors.with_gaps(length + steps)[:, : length + steps]
    if future is None:
        return regressors.with_values(values)
    supplied = None
    if is_labelled(future):
        from gpustat.kalman._series import labelled_regressors

        future, supplied = labelled_regressors.for_forecast(
            future, regressors, batch, columns, length + steps
        )
    if supplied is None:
        supplied = _after_the_end(as_regressors(future), regressors, batch, steps)
    return regressors.with_values(np.where(np.isnan(supplied), values, supplied))


def require_future(regressors: Regressors, batch: Batch, steps: int) -> None:
    if regressors.names:
        ends = batch.up_to_last_values().lengths[:, None]
        offsets = np.arange(ends.max() + steps) - ends
        require_known(regressors, batch, (offsets >= 0) & (offsets < steps), NEEDS_FUTURE)


def _by_position(regressors: Regressors, batch: Batch, is_frame: bool) -> Regressors:
    origin, values = batch.origin, regressors.values
    assert origin is not None
    is_long = is_frame and origin.series is not None
    if not is_long and _is_in_order(origin, batch.lengths):
        regressors.require(*batch.y.shape[:2])
        return regressors
    if not is_frame or values.shape[1] != len(origin.steps) or (is_long and regressors.counts):
        raise InputError(
            "the rows of y are not simply its steps, so regressors without labels need exactly one "
            "row for each; pass them as a DataFrame with the times as its index"
        )
    return regressors.with_values(at_steps(values, origin, batch))


def _is_in_order(origin: Origin, lengths: Integers) -> bool:
    numbers = np.arange(lengths[0] if origin.series is None else lengths.sum())
    if origin.series is not None:
        numbers -= (lengths.cumsum() - lengths).repeat(lengths)
    return np.array_equal(origin.steps, numbers)


def _after_the_end(future: Regressors, past: Regressors, batch: Batch, steps: int) -> Floats:
    """Rows without times follow the last row of y, unless they first repeat all of the past."""
    length, values = batch.y.shape[1], future.values
    if len(future.names) != len(past.names) or future.counts - {len(batch.y)}:
        raise InputError(
            f"the fit has the regressors {list(past.names)} for {len(batch.y):,} series, but those "
            f"of the forecast have shape {values.shape}"
        )
    timeline = batch.layout.timeline
    if not future.counts and (batch.is_ragged or (timeline and not timeline.is_shared)):
        raise InputError(
            "the series end at different times, so their future regressors need dates, or the "
            "shape (series, steps, regressors); or give them to fit"
        )
    if values.shape[1] >= length + steps and (values[:, :length] == past.values[:, :length]).all():
        values = values[:, length:]
    values = values[:, :steps]
    result = np.full((len(values), length + steps, values.shape[2]), np.nan)
    offsets = batch.lengths[: len(values), None] + np.arange(values.shape[1])
    result[np.arange(len(values))[:, None], offsets] = values
    return result


def require_known(regressors: Regressors, batch: Batch, is_needed: Any, reason: str) -> None:
    if (missing := regressors.first_unknown(is_needed)) is not None:
        series, step = missing
        layout = batch.layout.only(np.array([series]), len(batch.y))
        when = f"step {step}"
        if layout.timeline:
            when = layout.timeline.times(layout.timeline.positions(step + 1)[0, -1:]).astype(str)[0]
        suffix = f" of series {layout.series.tolist()[0]!r}" if layout.batched else ""
        raise InputError(f"the regressors have no values for {when}{suffix}; {reason}")
