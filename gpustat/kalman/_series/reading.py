"""The user's observations as one batch. Only labelled ones need pandas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from operator import attrgetter, length_hint
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, as_array, gpu_of, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.kalman._series.batch import NO_COLUMNS, Batch, Columns
from gpustat.kalman._series.layout import Layout

# Values in a series. For longer ones, a second copy costs more than a step of Python does.
_MAX_CONCATENATED = 256


def as_batch(
    y: Any,
    observed: int,
    columns: Columns = NO_COLUMNS,
    time_axis: int | None = None,
    earlier: Layout | None = None,
) -> Batch:
    """Put labelled series on their calendar, and take arrays as they are.

    Args:
        time_axis: The steps that a time-varying model's arrays have for y.
        earlier: The labels of a state that y continues, or of a fitted model.
    """
    if isinstance(y, Batch):
        return y
    if columns.are_given and not hasattr(y, "iloc"):
        raise InputError(f"series=, time= and values= need a DataFrame, not {type(y).__name__}")
    if not is_labelled(y):
        return _of_arrays(y, observed)
    from gpustat.kalman._series import frames

    reader = frames.Reader(observed, time_axis, earlier)
    if hasattr(y, "iloc"):
        return reader.frame(y, columns)
    names, parts = frames.names_of(y), list(y.values() if isinstance(y, Mapping) else y)
    if parts and (batch := reader.collection(parts, names)):
        return batch
    batch = _padded(parts, observed)
    return batch._replace(layout=replace(batch.layout, series=names))


def is_labelled(given: Any) -> bool:
    """Whether it is a pandas object, a list of them, or a dict."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return hasattr(first, "iloc") or isinstance(given, Mapping)


def _of_arrays(y: Any, observed: int) -> Batch:
    # A number has no length, and gives -1.
    if isinstance(y, list | tuple) and len(set(map(length_hint, y, repeat(-1))) - {-1}) > 1:
        return _padded(y, observed)
    values = _reals(y)
    shape = values.shape
    if values.ndim == 1:
        values, layout = values[None, :, None], Layout(False)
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
    """An array of any real type stays as it is, to be converted a chunk at a time."""
    is_plain = type(y) is np.ndarray or gpu_of(y) is not None
    return as_array(y) if is_plain and as_array(y).dtype.kind in "biuf" else real_array(y, "y")


def _padded(parts: Sequence[Any], observed: int) -> Batch:
    """Pack series of different lengths. For short NumPy arrays, no Python runs for each one."""
    if not parts:
        raise InputError("y holds no series")
    are_arrays = set(map(type, parts)) == {np.ndarray}
    if not are_arrays or any(t.kind not in "biuf" for t in set(map(attrgetter("dtype"), parts))):
        parts = [to_host(_reals(part)) for part in parts]
    ndims, sizes, lengths = (
        np.fromiter(map(measure, parts), int, len(parts))
        for measure in (attrgetter("ndim"), attrgetter("size"), length_hint)
    )
    if (is_wrong := (ndims > 2) | (lengths == 0) | (sizes != lengths * observed)).any():
        number = is_wrong.argmax()
        raise InputError(
            f"y[{number}] has shape {parts[number].shape}, but must be (time, {observed})"
            f"{' or (time,)' * (observed == 1)}, with at least one time step"
        )
    y = np.full((len(parts), sizes.max()), np.nan)
    if y.shape[1] <= _MAX_CONCATENATED:
        y[np.arange(y.shape[1]) < sizes[:, None]] = np.concatenate(parts, axis=None)
    else:
        for row, part in zip(y, parts, strict=True):
            row[: part.size] = part.ravel()
    return Batch(y.reshape(len(parts), -1, observed), lengths, Layout(True))
