"""The first steps of every public function: its arguments become a plan on a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._errors import InputError
from gpustat.kalman._gaussian.methods import Method, checked
from gpustat.kalman._gaussian.plan import require_options
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Model
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns
from gpustat.kalman._series.layout import rows_named
from gpustat.kalman._series.reading import as_batch


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"model must be a kalman.StateSpace, not {type(model).__name__}")
    return model


@contextmanager
def begin(
    model: Model,
    y: Any,
    device: str | None,
    columns: Columns = NO_COLUMNS,
    *,
    method: Method = None,
    square_root: bool = False,
    dtype: Any = np.float64,
    state: State | None = None,
    horizon: int = 0,
    repeats: int = 1,
    keeps_states: bool = False,
) -> Iterator[tuple[FilterPlan, Batch]]:
    """Check the arguments that the public functions share, and enter the device.

    With a `horizon`, each labelled series ends at its last value. `repeats` and `keeps_states`
    tell how much work and output there will be.
    """
    dtype = require_options(state, dtype)
    checked(method)  # On a linear model, every method is the Kalman filter.
    axis, fitted = require_model(model)._time_axis, model._layout
    first, earlier = (int(state._steps.max(initial=0)), state._layout) if state else (0, fitted)
    batch = as_batch(y, model.observed, columns, axis and axis - first, earlier)
    batch = batch.up_to_last_values() if horizon else batch
    (count, steps, _), names = batch.y.shape, batch.layout.names
    if state and (rows := rows_named(names, state._layout.names, "the state")) is not None:
        if model._series_count and (fitted is None or fitted.series is None):
            raise InputError(
                "the model's arrays go with the series by position, so y must have the state's "
                f"series in the state's order: {state._layout.series.tolist()[:10]}"
            )
        state = state._only(rows)
    names = state._layout.series if state and names is None else names
    times = range(first, first + steps + horizon)
    if fitted and (rows := rows_named(names, fitted.series, "the fit")) is not None:
        source = model._source(len(fitted.series), times).only(rows)
    else:
        source = model._source(count, times)
    structure = source.structure._replace(
        square_root=bool(square_root), stored=np.dtype(dtype).type
    )
    if state:
        state._require_match(structure, count)

    structure = structure.for_batch(count * repeats, steps + horizon)
    source = source._replace(structure=structure)
    lengths, problems = batch.lengths if batch.is_ragged else None, count * repeats
    cost = problems * (steps + horizon) * structure.step_cost(keeps_states)
    written = problems * steps * 16 * structure.reported * keeps_states
    effort = Effort(cost + written, problems, traffic=batch.y.nbytes + written)
    with use(device, batch.y, effort=effort) as selected:
        yield FilterPlan(source, count, steps, selected, batch.y, lengths, state), batch
