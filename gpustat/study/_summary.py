"""Measures of performance, with the Monte Carlo errors of Morris, White and Crowther (2019)."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.study._blocks import Columns

ERROR, MISSING = "_mc_error", "_missing"
ROLES = "estimate", "pvalue", "low", "high"  # The endings of outputs that measures come from.


class Measure(NamedTuple):
    """`missing` counts the replicates that were left out as NaN."""

    value: float
    error: float
    missing: int


def measures(
    columns: Columns, cell: dict[str, Any], truth: Any, alpha: float
) -> dict[str, Measure]:
    """The measures that the columns' names call for, and then the mean of each column."""
    numbers = {n: v.astype(float, copy=False) for n, v in columns.items() if v.dtype.kind in "biuf"}
    with np.errstate(all="ignore"):  # An infinite estimate has an infinite bias.
        derived = {
            f"{name}_" if name in cell or name in columns else name: measure
            for name, measure in _derived(numbers, cell, truth, alpha)
        }
        return derived | {name: _mean(values) for name, values in numbers.items()}


def _derived(
    numbers: Columns, cell: dict[str, Any], truth: Any, alpha: float
) -> Iterator[tuple[str, Measure]]:
    for name, values in numbers.items():
        method, separator, role = name.rpartition("_")
        method += separator
        if role == "pvalue":
            yield f"{method}power", _share(values <= alpha, np.isnan(values))
        elif role == "estimate" and (true := _truth(truth, method, numbers, cell)) is not None:
            yield f"{method}bias", _mean(values - true)
            yield f"{method}rmse", _root(_mean((values - true) ** 2))
        elif role == "low" and (high := numbers.get(f"{method}high")) is not None:
            if (true := _truth(truth, method, numbers, cell)) is not None:
                is_missing = np.isnan(values) | np.isnan(high) | np.isnan(true)
                yield f"{method}coverage", _share((values <= true) & (true <= high), is_missing)
            yield f"{method}width", _mean(high - values)


def _truth(truth: Any, method: str, numbers: Columns, cell: dict[str, Any]) -> Any:
    known = cell | numbers
    if truth is None:
        value = known.get(f"{method}truth", known.get("truth"))
    elif isinstance(truth, str):
        if truth not in known:
            raise InputError(f"truth must be one of the names {', '.join(known)}, not {truth!r}")
        value = known[truth]
    elif np.ndim(value := truth(**cell) if callable(truth) else truth):
        raise InputError("truth must be a number, a name, or a function that gives a cell's number")
    return None if value is None else real_array(value, "truth")


def _mean(values: Floats) -> Measure:
    present = values[~np.isnan(values)]
    count = len(present)
    mean = present.sum() / count if count else np.nan
    error = math.sqrt(((present - mean) ** 2).sum() / (count - 1) / count) if count > 1 else np.nan
    return Measure(mean, error, len(values) - count)


def _share(is_counted: Any, is_missing: Any) -> Measure:
    share, _, missing = _mean(np.where(is_missing, np.nan, is_counted))
    return Measure(
        share, math.sqrt(share * (1 - share) / max(len(is_counted) - missing, 1)), missing
    )


def _root(square: Measure) -> Measure:
    """The square root of a measure, with its error by the delta method."""
    root = np.sqrt(square.value)
    return Measure(root, square.error / (2 * root) if root else square.error, square.missing)
