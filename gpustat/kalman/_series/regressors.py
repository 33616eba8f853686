"""The known inputs of a regression."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.kalman._series.batch import Batch, Origin, Rows
from gpustat.kalman._series.copying import copy_if_small

MAX_REGRESSORS = 50
NEEDS_FUTURE = "a forecast needs their future values, as forecast(steps, regressors=...)"


class Regressors(NamedTuple):
    """`values` is (series or 1, time, regressors). With no regressors it has one time.

    Attributes:
        columns: The user's labels, if any. `names` has x1, ... for those that are not text.
        index: Their row labels at the steps of y, if y has no times to match them by.
        is_known: (series or 1, time), if some steps have no values. Those hold 0.
    """

    values: Floats
    names: tuple[str, ...]
    columns: tuple[Any, ...] | None = None
    index: Any = None
    is_known: Any = None

    @property
    def counts(self) -> set[int]:
        """The number of series, if they do not share the values."""
        return {len(self.values)} - {1}

    def only(self, rows: Rows, steps: int | None = None) -> "Regressors":
        part = rows if self.counts else slice(None), slice(steps)
        is_known = None if self.is_known is None else self.is_known[part]
        return self._replace(values=self.values[part], is_known=is_known)

    def require(self, series: int, steps: int) -> None:
        if self.counts - {series}:
            raise InputError(f"regressors are for {len(self.values)} series, but y has {series}")
        if self.names and self.values.shape[1] < steps:
            raise InputError(
                f"regressors have {self.values.shape[1]} time steps, but {steps} are needed; "
                + NEEDS_FUTURE
            )

    def with_gaps(self, steps: int) -> Floats:
        """The values for at least this many steps, with NaN where they are not known."""
        values = self.values
        if self.is_known is not None:
            values = np.where(self.is_known[..., None], values, np.nan)
        widths = (0, 0), (0, max(steps - values.shape[1], 0)), (0, 0)
        return np.pad(values, widths, constant_values=np.nan)

    def with_values(self, values: Floats) -> "Regressors":
        """The same regressors with other values, where NaN marks those that are not known."""
        is_known: Any = np.isfinite(values).all(axis=2)
        values = np.where(is_known[..., None], values, 0)
        return self._replace(values=values, is_known=None if is_known.all() else is_known)

    def first_unknown(self, is_needed: Any) -> Integers | None:
        """The series and step of the first value that is needed but not known."""
        is_known = np.zeros((len(self.values), is_needed.shape[1]), bool)
        steps = min(self.values.shape[1], is_needed.shape[1])
        is_known[:, :steps] = True if self.is_known is None else self.is_known[:, :steps]
        is_missing = is_needed & ~is_known
        return np.argwhere(is_missing)[0] if is_missing.any() else None


def as_regressors(given: Any) -> Regressors:
    """Take the rows as the steps, whatever their labels."""
    if given is None:
        return Regressors(np.empty((1, 1, 0)), ())
    values = finite_array(given, "regressors")
    if values.ndim not in (1, 2, 3) or values.size == 0:
        raise InputError(
            f"regressors have shape {values.shape}, but must be (time,), (time, regressors) or "
            "(series, time, regressors)"
        )
    return named(
        copy_if_small(values if values.ndim == 3 else values.reshape(1, len(values), -1)), given
    )


def named(values: Floats, given: Any) -> Regressors:
    """These values, named after the columns of `given` if it has any."""
    if (count := values.shape[2]) > MAX_REGRESSORS:
        raise InputError(
            f"there are {count} regressors, but the limit is {MAX_REGRESSORS}; with two axes they "
            "are (time, regressors)"
        )
    labels = tuple(getattr(given, "columns", [getattr(given, "name", None)] * count))
    names = [label if isinstance(label, str) else f"x{i}" for i, label in enumerate(labels, 1)]
    return Regressors(values, tuple(names), None if None in labels else labels)


def at_steps(values: Floats, origin: Origin, batch: Batch) -> Floats:
    """(series or 1, rows, regressors) at the steps of y's rows, with NaN between."""
    count = len(values) if origin.series is None else len(batch.y)
    result = np.full((count, batch.y.shape[1], values.shape[2]), np.nan)
    result[slice(None) if origin.series is None else origin.series, origin.steps] = values
    return result
