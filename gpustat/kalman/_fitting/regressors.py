"""The known inputs of a regression."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.kalman._matrices import Rows
from gpustat.kalman._model import copy_if_small

MOST_REGRESSORS = 50


class Regressors(NamedTuple):
    """`values` is (series or 1, time, regressors). With no regressors it has one time."""

    values: Floats
    names: tuple[str, ...]

    @property
    def counts(self) -> set[int]:
        """The number of series, if they do not share the values."""
        return {len(self.values)} - {1}

    def only(self, rows: Rows, steps: int | None = None) -> "Regressors":
        values = self.values[:, :steps]
        return Regressors(values[rows] if self.counts else values, self.names)

    def require(self, series: int, steps: int) -> None:
        if self.counts - {series}:
            raise InputError(f"regressors are for {len(self.values)} series, but y has {series}")
        if self.names and self.values.shape[1] < steps:
            raise InputError(
                f"regressors have {self.values.shape[1]} time steps, but {steps} are needed; a "
                "forecast needs their future values, as forecast(steps, regressors=...)"
            )

    def extended(self, steps: int, future: Any) -> "Regressors":
        """The first `steps` times, and then the `future`."""
        if hasattr(future, "columns") and set(self.names) <= set(map(str, future.columns)):
            future = future.rename(columns=str)[list(self.names)]
        later = as_regressors(future)
        is_other = (
            hasattr(future, "columns") and later.names != self.names and self.names[:1] != ("x1",)
        )
        if len(later.names) != len(self.names) or is_other or len(self.counts | later.counts) > 1:
            raise InputError(
                f"the fit has the regressors {list(self.names)}, but those of the forecast are "
                f"{list(later.names)} with shape {np.shape(future)}"
            )
        count = max(len(self.values), len(later.values))
        parts = self.values[:, :steps], later.values
        both = [np.broadcast_to(part, (count, *part.shape[1:])) for part in parts]
        return Regressors(np.concatenate(both, axis=1), self.names)


def as_regressors(given: Any) -> Regressors:
    if given is None:
        return Regressors(np.empty((1, 1, 0)), ())
    values = finite_array(given, "regressors")
    if values.ndim not in (1, 2, 3) or values.size == 0:
        raise InputError(
            f"regressors have shape {values.shape}, but must be (time,), (time, regressors) or "
            "(series, time, regressors)"
        )
    values = values if values.ndim == 3 else values.reshape(1, len(values), -1)
    if (count := values.shape[2]) > MOST_REGRESSORS:
        raise InputError(
            f"there are {count} regressors, but the limit is {MOST_REGRESSORS}; with two axes they "
            "are (time, regressors)"
        )
    labels = getattr(given, "columns", [getattr(given, "name", None)] * count)
    names = [label if isinstance(label, str) else f"x{i}" for i, label in enumerate(labels, 1)]
    return Regressors(copy_if_small(values), tuple(names))
