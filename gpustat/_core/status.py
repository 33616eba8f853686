"""The status of each problem in a batch, and the one warning that counts the bad ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._errors import DataWarning, warn


def report(
    codes: Integers, messages: Mapping[str, str], noun: str, category: type[Warning] = DataWarning
) -> Any:
    """Names for the codes, where 0 is "ok" and 1, 2, ... are the `messages` in order.

    Args:
        messages: What each status means for the user, by its name.
        noun: What the problems are called, in the plural.
    """
    warn_of(codes, messages, noun, category)
    return np.array(["ok", *messages], object)[codes]


def warn_of(
    codes: Any, messages: Mapping[str, str], noun: str, category: type[Warning] = DataWarning
) -> None:
    """The warning of `report`, for a result that has no statuses."""
    if codes.any():
        notes = []
        for code, (name, meaning) in enumerate(messages.items(), 1):
            if len(rows := np.flatnonzero(codes == code)):
                which = f"{len(rows):,} of {codes.size:,} {noun} (first at {rows[0]}): "
                notes.append(f"{which if codes.size > 1 else ''}{meaning} [status {name!r}]")
        warn("; ".join(notes), category)
