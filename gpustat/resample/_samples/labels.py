"""Matches inputs by their pandas labels, so that later steps can go by position."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpustat._core.labels import labels_of, match_labels
from gpustat._errors import InputError


def align(inputs: dict[str, Any], in_time_order: bool = False) -> dict[str, Any]:
    """Put the rows of the `inputs` in the order of the first one that has labels.

    The keys name the inputs in messages, and an input of None stays None. With `in_time_order`,
    labels that are times must be sorted.
    """
    given = {name: in_native_order(value) for name, value in inputs.items()}
    labelled = [name for name, value in given.items() if labels_of(value) is not None]
    index = labels_of(given[labelled[0]]) if labelled else None
    aligned = given | {
        name: match_labels(given[name], index, name, labelled[0]) for name in labelled
    }
    reordered = [name for name in labelled if aligned[name] is not given[name]]
    unlabelled = [name for name in given if name not in labelled and given[name] is not None]
    if reordered and unlabelled:
        raise InputError(
            f"{labelled[0]} and {reordered[0]} have their labels in different orders, and "
            f"{unlabelled[0]} has no labels to say which it follows; give it an index, or pass "
            f"{reordered[0]}.loc[{labelled[0]}.index]"
        )
    if in_time_order:
        _require_time_order(index)
    return aligned


def align_samples(
    data: list[Any], codes: dict[str, Any], *, paired: bool, axis: Any, in_time_order: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Match frames by their data sets' names, and paired samples by their observations' labels.

    `codes` are the strata and clusters. For unpaired samples they are matched to the labels of all
    samples joined in order.
    """
    last_axis = max(getattr(sample, "ndim", 1) for sample in data) - 1

    def transposed(samples: list[Any]) -> list[Any]:
        flip = isinstance(axis, int | np.integer) and axis in (-1, last_axis)
        return [x.T if flip and _is_frame(x) else x for x in samples]

    data = _align_columns(transposed(list(map(in_native_order, data))))
    samples = {f"data[{i}]": sample for i, sample in enumerate(data)}
    if paired or len(data) == 1:
        _require_lists_alike(samples, codes)
        aligned = align(samples | codes, in_time_order)
        return transposed([aligned[name] for name in samples]), aligned
    for sample in data if in_time_order else ():
        _require_time_order(labels_of(sample))
    return transposed(data), align({"data": _joined_labels(data)} | codes) if codes else {}


def in_native_order(value: Any) -> Any:
    """pandas, Numba and CUDA take only the machine's byte order. FITS and NetCDF have the other."""
    if _is_frame(value):
        swapped = {
            name: _native(dtype) for name, dtype in value.dtypes.items() if _is_swapped(dtype)
        }
        value = value.astype(swapped) if swapped else value
    elif _is_swapped(getattr(value, "dtype", None)):
        value = value.astype(_native(value.dtype))
    index = labels_of(value)
    if index is not None and _is_swapped(index.dtype):
        return value.set_axis(in_native_order(index.to_numpy()))
    return value


def _is_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative


def _native(dtype: Any) -> Any:
    return dtype.newbyteorder("=")


def _is_frame(value: Any) -> bool:
    return labels_of(value) is not None and value.ndim == 2


def _align_columns(data: list[Any]) -> list[Any]:
    """Frames with no name in common, such as before_a and after_a, pair their columns in order."""
    frames = [i for i, x in enumerate(data) if _is_frame(x) and x.shape[1] > 1]
    aligned = list(data)
    for i in frames[1:]:
        names, other = data[frames[0]].columns, data[i].columns
        if not names.equals(other) and not set(names).isdisjoint(other):
            aligned[i] = match_labels(data[i].T, names, f"data[{i}]", f"data[{frames[0]}]").T
    return aligned


def _require_lists_alike(samples: dict[str, Any], codes: dict[str, Any]) -> None:
    """A list of Series is stacked as it is, so each needs the labels of what it is paired with."""
    lists: dict[str, Any] = {
        name: sample
        for name, sample in samples.items()
        if isinstance(sample, list | tuple) and sample and labels_of(sample[0]) is not None
    }
    others = [value for value in (samples | codes).values() if labels_of(value) is not None]
    for name, rows in lists.items():
        partners = others[:1] * len(rows) or next(iter(lists.values()))
        pairs = zip(map(labels_of, rows), map(labels_of, partners), strict=False)
        if any(a is not None and b is not None and not a.equals(b) for a, b in pairs):
            raise InputError(
                f"{name} is a list of Series that are not labelled like the other inputs; pass "
                f"pandas.DataFrame({name}) to match them by label, or arrays to go by position"
            )


def _joined_labels(data: list[Any]) -> Any:
    """A Series that stands for the samples joined, or the samples if some have no labels."""
    first, *others = indexes = [labels_of(sample) for sample in data]
    return data if any(index is None for index in indexes) else first.append(others).to_series()


def _require_time_order(index: Any) -> None:
    """Blocks are runs of rows. Dates that repeat may be a stacked panel, which is left alone."""
    if index is None or (index.dtype.kind != "O" and index.is_monotonic_increasing):
        return
    from gpustat._core.dates import as_times

    times = None
    with suppress(InputError):  # Labels that cannot be read as times tell nothing of the order.
        times = as_times(index.dropna())
    if times is None or times.is_monotonic_increasing or times.is_monotonic_decreasing:
        return
    if times.is_unique:
        raise InputError(
            "blocks are runs of consecutive rows, but the dates in the index are out of order; "
            "put the data in order of time, as with sort_index(), or pass an array"
        )
