"""Checks of users' arguments, with messages that name the argument and how to fix it."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, as_array, on_device_of, to_host
from gpustat._errors import InputError


def real_array(value: Any, name: str) -> Array:
    """`value` as float64, on the host or GPU where it is. Masked and NA entries become NaN."""
    try:
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        array = as_array(value)
        if array.dtype.kind == "O" and hasattr(value, "to_numpy"):  # pandas' nullable columns.
            array = value.to_numpy(np.float64, na_value=np.nan)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype.name}")
        with on_device_of(array):
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None


def finite_array(value: Any, name: str) -> Floats:
    """`value` as float64 on the host, with no NaN or infinity."""
    array = to_host(real_array(value, name))
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        entry = f"{name}{list(index)}" if index else name
        raise InputError(f"{entry} is {array[index]}, but every value of {name} must be finite")
    return array


def whole_number(value: Any, name: str, minimum: int, maximum: int) -> int:
    if isinstance(value, numbers.Real) and minimum <= float(value) <= maximum and value % 1 == 0:
        return int(float(value))
    raise InputError(f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}")


def fraction(value: Any, name: str) -> float:
    if isinstance(value, numbers.Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(f"{name} must be a number between 0 and 1, not {value!r}")


def proportion(value: Any, name: str, maximum: float = 1) -> float:
    if isinstance(value, numbers.Real) and 0 <= float(value) <= maximum:
        return float(value)
    raise InputError(f"{name} must be a number from 0 to {maximum}, not {value!r}")


def choice(value: Any, name: str, options: Collection[str]) -> str:
    """The option that `value` spells, in any letter case."""
    for option in options:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
