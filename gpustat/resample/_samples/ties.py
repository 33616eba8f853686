"""How far the rounding of the data can move a statistic. Values within that distance are ties.

Tolerances are shares of the statistic's own spread, so they do not depend on its units.
"""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, as_array
from gpustat._backend.jit import kernel
from gpustat._backend.threads import map_rows

EPS = float(np.finfo(float).eps)
MIN_TOLERANCE = 1e-11  # Differences and centred data keep the rounding of larger numbers.
AVERAGED_GAIN = 4.0  # Rounding errors average out in a sum as the data do; this is their tail.
_NARROW_FLOATS = np.dtype(np.float32), np.dtype(np.float16)
_MIN_ERROR = 32 * float(np.finfo(np.float32).eps)  # For data that were computed, not just stored.
_FINE_GRID = 2.0**-12  # Of the spread. A coarser binary grid is the data's own, such as quarters.
_MAX_OBSERVATIONS = 2**20  # Enough to find a scale.


def precision_of(*inputs: Any) -> np.dtype[Any]:
    """The narrowest floating-point type in some arrays, Series or frames; by default float64."""
    dtypes = {np.dtype(float)}
    for value in inputs:
        if hasattr(value, "iloc"):
            declared = value.dtypes if value.ndim == 2 else [value.dtype]
            dtypes |= {getattr(dtype, "numpy_dtype", dtype) for dtype in set(declared)}
        else:
            with suppress(TypeError, ValueError):  # The checks of the input say what is wrong.
                dtypes.add(as_array(value).dtype)
    floats = (dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind == "f")
    return np.dtype(f"f{min(dtype.itemsize for dtype in floats)}")


def tie_tolerance(values: Array, strata: Integers | None, precision: Any, gain: float) -> Floats:
    """For each data set, the share of a statistic's spread that rounding can account for.

    Args:
        values: As (*batch, observations), on the host.
        strata: Only the spread within them moves a statistic.
        precision: The narrowest type that the values may have been stored in.
        gain: From `Statistic.rounding_gain`.
    """
    of_rows = partial(_tolerances, strata=strata, precision=precision, gain=gain)
    return np.concatenate(map_rows(of_rows, values.reshape(-1, values.shape[-1])))


def _tolerances(values: Array, strata: Integers | None, precision: Any, gain: float) -> Floats:
    size = values.shape[1]
    if values.dtype.kind not in "fiu":
        return np.zeros(len(values))
    largest, std = np.empty((2, len(values)))
    _scales(np.ascontiguousarray(values, float), largest, std)
    subsample = slice(None, None, -(-size // _MAX_OBSERVATIONS))
    if strata is not None:  # Each value is compared with one member of its stratum.
        member = np.empty(strata.max() + 1, np.int32)
        member[strata] = np.arange(size, dtype=np.int32)
        differences = np.subtract(
            values[:, subsample], values[:, member[strata[subsample]]], dtype=float
        )
        std = np.sqrt((differences * differences).mean(axis=1) / 2)
    arithmetic = 4 * EPS * largest * math.sqrt(size) / std
    storage = gain * storage_error(values[:, subsample], std, precision, np)
    return np.nan_to_num(arithmetic + storage, posinf=0)


@kernel
def _scales(values: Floats, largest: Floats, std: Floats) -> None:
    """Each row's largest magnitude and standard deviation. NumPy is slow on many short rows."""
    for number, row in enumerate(values):
        magnitude = total = squares = 0.0
        for value in row:
            magnitude, deviation = max(magnitude, abs(value)), value - row[0]
            total, squares = total + deviation, squares + deviation * deviation
        largest[number] = magnitude
        std[number] = math.sqrt(squares / len(row) - (total / len(row)) ** 2)


def storage_error(values: Array, spread: Array, precision: Any, xp: Any) -> Array:
    """For each row, the typical error from storage as float32 or float16, over the row's `spread`.

    A value that does not fit a narrow type was not stored in one, and whole numbers, halves,
    quarters and eighths are exact.
    """
    if precision not in _NARROW_FLOATS:
        return xp.zeros(len(values))
    errors = xp.zeros(values.shape)
    for dtype in _NARROW_FLOATS[: _NARROW_FLOATS.index(precision) + 1]:
        half_eps = float(np.finfo(dtype).eps) / 2
        errors = xp.where(values.astype(dtype) == values, half_eps * abs(values), errors)
    errors = xp.where((errors <= 1) & (xp.rint(8 * values) == 8 * values), 0, errors)
    typical = xp.sqrt((errors * errors).mean(axis=1))
    grid = _grid(values, xp)
    error = xp.maximum(typical, xp.where(grid < _FINE_GRID * spread, grid, 0)) / spread
    return xp.where(typical > 0, xp.maximum(error, _MIN_ERROR), 0)


def _grid(values: Array, xp: Any) -> Array:
    """The largest power of two that divides all of a row.

    Centred data and differences are small, but keep the last digit of the larger numbers that
    they came from.
    """
    step = xp.exp2(xp.ceil(xp.log2(abs(values).max(axis=1))) - 40)
    multiples = (values / step[:, None]).astype(np.int64)
    return step * xp.where(multiples == 0, 2**40, multiples & -multiples).min(axis=1)
