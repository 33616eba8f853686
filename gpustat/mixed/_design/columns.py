"""A user's table and columns, in the few types that formulas compute with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpustat._core.labels import labels_of
from gpustat._errors import InputError

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean"}


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame with text for column names, whose rows pandas can select and group."""
    if not isinstance(data, pd.DataFrame | Mapping):
        raise InputError(
            f"data must be a DataFrame or a dict of columns, not {type(data).__name__}"
        )
    if isinstance(data, Mapping):
        for name, column in data.items():
            require_one_order(data, column, f"data[{name!r}]")
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"data is not a table: {error}") from None
    if not all(type(name) is str for name in frame.columns.tolist()):
        frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
    for position, dtype in enumerate(frame.dtypes):
        if (usual := _usual(dtype)) != dtype:
            frame.isetitem(position, frame.iloc[:, position].to_numpy(usual))
    if (usual := _usual(frame.index.dtype)) != frame.index.dtype:
        frame.index = frame.index.astype(usual)
    return frame


def _usual(dtype: Any) -> Any:
    """Pandas cannot group by another byte order, or by floats of half or extended precision."""
    if isinstance(dtype, pd.SparseDtype):
        return dtype.subtype
    if not isinstance(dtype, np.dtype):
        return dtype
    return np.dtype(float) if dtype.char in "eg" else dtype.newbyteorder("=")


def series_labels(data: Mapping[Any, Any]) -> list[pd.Index]:
    return [labels for labels in map(labels_of, data.values()) if labels is not None]


def require_one_order(data: Mapping[Any, Any], value: Any, name: str) -> None:
    """Refuse values without labels if the Series in `data` come in different orders.

    Such values are matched by position, which is then ambiguous.
    """
    if labels_of(value) is None and pd.api.types.is_list_like(value):
        indexes = series_labels(data)
        if not all(index.equals(indexes[0]) for index in indexes):
            raise InputError(
                f"the Series in data are labelled differently, so {name}, which has no labels, "
                "cannot be matched to them; make it a Series too"
            )


def plain(column: pd.Series) -> pd.Series:
    """The column as NumPy's numbers or times, a Categorical, or Python's objects."""
    if isinstance(column.dtype, np.dtype) and column.dtype in (np.float64, np.int64):
        return column
    if isinstance(column.dtype, pd.ArrowDtype):
        values = column.array.__arrow_array__().to_pandas()
        column = pd.Series(values.array, column.index, name=column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype == object:
        if (kind := pd.api.types.infer_dtype(column)) not in _NUMBERS:
            return column
        is_exact = kind in ("integer", "boolean")
        column = column.convert_dtypes() if is_exact else column.astype("Float64")
    if column.dtype.kind in "biuf":
        dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
        if column.dtype.kind != "f" and column.hasnans:
            dtype = np.dtype(float)
        elif dtype.kind in "iu" and dtype.itemsize < 8:
            dtype = np.dtype(np.int64)
        options = {"na_value": np.nan} if dtype.kind == "f" else {}
        return pd.Series(column.to_numpy(dtype, **options), column.index, name=column.name)
    return column if column.dtype.kind in "mMc" or column.dtype == "str" else column.astype(object)
