"""Many responses for a model's records, as one array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Array, on_device_of, picked
from gpustat._core.checks import real_array
from gpustat._core.labels import labels_of
from gpustat._errors import InputError
from gpustat.mixed._design.records import Records


def many_responses(records: Records, given: Any) -> tuple[Array, pd.Index | None]:
    """The values as (count, records, traits), on their own device; and their labels, if any.

    Each response has a value for every record, or for every row of the data.
    """
    index, lengths = None, (len(records), records.rows)
    if isinstance(given, Mapping):
        given, index = list(given.values()), pd.Index(list(given))
    elif isinstance(given, pd.Series):
        given, index = [given], None if given.name is None else pd.Index([given.name])
    if isinstance(given, pd.DataFrame):
        is_by_column = given.shape[1] not in lengths and len(given) in lengths
        frame = given if is_by_column else given.T
        given, index = records.as_numbers(records.by_label(frame, "responses")).T, frame.columns
    elif isinstance(given, list) and not given:
        given = np.empty((0, *records.y.shape))
    elif isinstance(given, list) and any(labels_of(y) is not None for y in given):
        given = [records.of_records(y) for y in given]
    y = real_array(given, "responses")
    with on_device_of(y):
        y = y[None] if y.ndim == 1 else y
        y = y[:, :, None] if y.ndim == 2 else y
    if y.ndim != 3 or y.shape[1] not in lengths or y.shape[2] != len(records.traits):
        shape = ", ".join(map(str, records.y.shape[: 1 + (len(records.traits) > 1)]))
        raise InputError(
            f"responses must have a row for each response, and so the shape (count, {shape}), "
            f"not {np.shape(given)}"
        )
    if y.shape[1] != len(records):
        y = picked(y, slice(None), records.by_position(np.arange(records.rows), "responses"))
    if isinstance(y, np.ndarray) and len(records.missing.declared):
        y = np.where(records.missing.is_declared(y), np.nan, y)
    return y, index
