"""Reads the series for a nonlinear model, and gives each its parameters and inputs."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.nonlinear.moments import evaluated
from gpustat.kalman._series import matching
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns, Rows
from gpustat.kalman._series.layout import Layout, rows_named
from gpustat.kalman._series.reading import as_batch


class Values(NamedTuple):
    """A model's numbers for a batch, on the host. Each first axis is the series', or has length 1.

    Attributes:
        params: (series, parameters).
        inputs: (series, time, inputs). The `p` of a program is the parameters and then these.
        obs_cov: None if the model has a log-density.
    """

    params: Floats
    inputs: Floats
    initial_mean: Floats
    initial_cov: Floats
    obs_cov: Floats | None = None

    def only(self, rows: Rows) -> "Values":
        return Values._make(a if a is None or len(a) == 1 else a[rows] for a in self)


def read(
    model: Nonlinear,
    y: Any,
    columns: Columns = NO_COLUMNS,
    earlier: Layout | None = None,
    first: int = 0,
    looks_ahead: bool = False,
) -> tuple[Batch, Values]:
    """`earlier` and `first` are the labels and the steps of a state that y continues.

    If it `looks_ahead`, the inputs go on past y for as long as any does, with NaN where unknown.
    """
    arrays = [array for array in model._inputs.values() if isinstance(array, np.ndarray)]
    time_axis = min((array.shape[1] - first for array in arrays), default=None)
    batch = as_batch(y, model.observed, columns, time_axis, earlier)
    count, steps, _ = batch.y.shape
    names = earlier.names if earlier and batch.layout.names is None else batch.layout.names
    known = model._series_names if batch.layout.batched or model._series_count else None
    rows = rows_named(names, known, "the model")
    is_dated = batch.layout.times is not None or batch.layout.timeline is not None
    dated = {
        name: _dated(name, given, y, batch, columns, looks_ahead)
        for name, given in model._inputs.items()
        if not isinstance(given, np.ndarray) and is_dated
    }
    return batch, values_for(model, count, range(first, first + steps), rows, dated, looks_ahead)


def values_for(
    model: Nonlinear,
    count: int,
    steps: range,
    rows: Integers | None = None,
    dated: dict[str, Floats] | None = None,
    looks_ahead: bool = False,
) -> Values:
    """`rows` are the model's series, if y has them in another order. `dated` inputs are y's."""
    if rows is None and model._series_count not in (None, count):
        raise InputError(
            f"the model has values for {model._series_count:,} series, but y has {count:,}"
        )
    chosen, columns = slice(None) if rows is None else rows, []
    for name, given in model._inputs.items():
        if dated and name in dated:
            columns.append(dated[name])
            continue
        array = given if given.ndim == 3 else np.asarray(given, float)[None, :, None]
        column = (array if len(array) == 1 else array[chosen])[:, steps.start :]
        if column.shape[1] < len(steps) or not np.isfinite(column[:, : len(steps)]).all():
            raise InputError(
                f"inputs[{name!r}] needs a finite value at each of {steps.stop:,} steps: those of "
                f"y, and any that came before a resumed state; it has {array.shape[1]:,} steps"
            )
        columns.append(column if looks_ahead else column[:, : len(steps)])
    length = max((column.shape[1] for column in columns), default=len(steps))
    inputs = np.full((max(map(len, columns), default=1), length, len(columns)), np.nan)
    for position, column in enumerate(columns):
        inputs[:, : column.shape[1], position] = column[..., 0]
    moments = {role: evaluated(moment, model._params) for role, moment in model._moments.items()}
    return Values(model._params, inputs[:1], **moments).only(chosen)._replace(inputs=inputs)


def _dated(
    name: str, given: Any, y: Any, batch: Batch, columns: Columns, looks_ahead: bool
) -> Floats:
    """Unlike a regressor, an input is needed where y is missing, since the state moves on."""
    steps = batch.y.shape[1]
    try:
        matched = matching.for_fit(given, y, batch, columns)
        is_needed = np.arange(steps) < batch.lengths[:, None]
        matching.require_known(matched, batch, is_needed, "every step needs one")
    except InputError as error:
        raise InputError(f"inputs[{name!r}] is matched to y as a regressor is: {error}") from None
    return matched.with_gaps(steps) if looks_ahead else matched.values[:, :steps]
