"""Inputs that belong together are matched by their pandas labels, never by position."""

from collections import Counter
from typing import Any

from gpustat._errors import InputError


def labels_of(value: Any) -> Any:
    """The row labels of a Series or DataFrame, and None for anything else."""
    return value.index if hasattr(value, "iloc") else None


def match_labels(value: Any, labels: Any, name: str, owner: str) -> Any:
    """The rows of `value` in the order of `labels`, which are those of the input `owner`.

    Rows with other labels are left out. If either side has no labels, `value` is returned as it is.
    """
    index = labels_of(value)
    if index is None or labels is None:
        return value
    if index.names != labels.names and Counter(index.names) == Counter(labels.names):
        index = index.reorder_levels(labels.names)
    if index.equals(labels):
        return value
    hint = f"give both the same index, or pass {name}.to_numpy() to match them by position"
    for side, side_name in (index, name), (labels, owner):
        if not side.is_unique:
            raise InputError(
                f"{name} and {owner} are labelled differently, and cannot be matched because "
                f"{side_name} repeats the label {side[side.duplicated()].tolist()[0]!r}; {hint}"
            )
    positions = index.to_flat_index().get_indexer(labels.to_flat_index())
    if (absent := positions < 0).any():
        raise InputError(
            f"{name} lacks {absent.sum():,} of the labels of {owner}, such as "
            f"{labels[absent].tolist()[0]!r}; {hint}"
        )
    return value.iloc[positions]
