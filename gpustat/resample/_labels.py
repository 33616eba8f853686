"""Samples and their schemes, matched by their pandas labels before positions come to matter."""

from typing import Any

import numpy as np

from gpustat._core.labels import labels_of, match_labels
from gpustat._errors import InputError
from gpustat.resample._schemes import Blocks, Scheme


def align(inputs: dict[str, Any], scheme: Scheme) -> tuple[list[Any], Scheme]:
    """The `inputs`, which share their rows, and the scheme, in the order of the first with labels.

    The keys name the inputs in messages. An input of None stays None.
    """
    given = {name: in_native_order(value) for name, value in (inputs | scheme.inputs).items()}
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
    if isinstance(scheme, Blocks):
        _require_time_order(index)
    return [aligned[name] for name in inputs], scheme.with_inputs(aligned)


def align_samples(
    data: list[Any], scheme: Scheme, paired: bool, axis: Any
) -> tuple[list[Any], Scheme]:
    """Frames are matched by their data sets' names, and paired samples by their observations'.

    The scheme of unpaired samples is matched to their labels joined in order.
    """
    last_axis = max(getattr(sample, "ndim", 1) for sample in data) - 1

    def transposed(samples: list[Any]) -> list[Any]:
        flip = isinstance(axis, int | np.integer) and axis in (-1, last_axis)
        return [x.T if flip and _is_frame(x) else x for x in samples]

    data = _align_columns(transposed(list(map(in_native_order, data))))
    if paired or len(data) == 1:
        data, scheme = align({f"data[{i}]": sample for i, sample in enumerate(data)}, scheme)
    elif isinstance(scheme, Blocks):
        for sample in data:
            _require_time_order(labels_of(sample))
    elif scheme.inputs:
        scheme = align({"data": _joined_labels(data)}, scheme)[1]
    return transposed(data), scheme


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
    return not getattr(dtype, "isnative", True)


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


def _joined_labels(data: list[Any]) -> Any:
    """A Series that stands for the samples joined, or the samples if some have no labels."""
    first, *others = indexes = [labels_of(sample) for sample in data]
    return data if any(index is None for index in indexes) else first.append(others).to_series()


def _require_time_order(index: Any) -> None:
    """Blocks are runs of rows. Dates that repeat may be a stacked panel, which is left alone."""
    is_dated = getattr(index, "inferred_type", None) in ("datetime64", "period", "date")
    if (
        is_dated
        and index.is_unique
        and not (index.is_monotonic_increasing or index.is_monotonic_decreasing)
    ):
        raise InputError(
            "blocks are runs of consecutive rows, but the dates in the index are out of order; "
            "call sort_index() on the data"
        )
