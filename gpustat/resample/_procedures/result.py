"""What the results of resampling have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, gpu_of, to_host
from gpustat._backend.device import Device
from gpustat._core.result import Result
from gpustat._core.types import ResultArray
from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class _Undelivered(NamedTuple):
    array: Array


def when_read(replicates: Array | None, device: Device) -> Any:
    """The value for a `replicates_field`: what `device.deliver` gives, but only once it is read."""
    if replicates is None:
        return None
    is_for_host = device.home is None and gpu_of(replicates) is not None
    return _Undelivered(replicates) if is_for_host else device.deliver(replicates)


class _ReplicatesField:
    """A result's field whose array may stay on a GPU until it is first read."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, _: type | None = None) -> Any:
        if result is None:
            raise AttributeError(self._name)  # This tells `dataclass` that there is no default.
        if isinstance(value := vars(result)[self._name], _Undelivered):
            value = vars(result)[self._name] = to_host(value.array)
        return value

    def __set__(self, result: Any, value: Any) -> None:
        vars(result)[self._name] = value


def replicates_field() -> Any:
    return _ReplicatesField()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ResamplingResult(Result):
    """The fields that every result of resampling has.

    Values are numbers for one data set, and arrays for a batch. The axes of a statistic with
    several values come before those of the batch.

    Attributes
    ----------
    name : str
        The name of the statistic.
    unit : str
        What was resampled, in words.
    status : str or ndarray of str
        For each value, "ok" or the name of what was wrong with it.
    labels : pandas.Index or list of str or None
        The names of the data sets, coefficients or features, if they have any.
    """

    name: str
    unit: str
    status: str | ResultArray
    labels: "pd.Index | list[str] | None"

    def __getstate__(self) -> dict[str, Any]:
        """Reading every field brings the replicates to the host, so the pickle needs no GPU."""
        return {name: getattr(self, name) for name in list(vars(self))}

    def _index(self) -> "pd.Index":
        import pandas as pd

        shape = np.shape(self.status)
        if self.labels is not None and shape == (len(self.labels),):
            return self.labels if isinstance(self.labels, pd.Index) else pd.Index(self.labels)
        if len(shape) > 1:
            return pd.MultiIndex.from_product(map(range, shape))
        return pd.RangeIndex(shape[0]) if shape else pd.Index([self.name])

    def _frame(self, **columns: Any) -> "pd.DataFrame":
        import pandas as pd

        columns["status"] = self.status
        return pd.DataFrame({k: to_host(v).ravel() for k, v in columns.items()}, self._index())

    def _row(self, which: Any) -> int:
        """The row of `to_frame` with that label, or else at that position."""
        index = self._index()
        if which is not None and which in index and isinstance(row := index.get_loc(which), int):
            return row
        if isinstance(which or 0, int | np.integer) and -len(index) <= (which or 0) < len(index):
            return int(which or 0) % len(index)
        raise InputError(f"which must be a label or position in to_frame(), not {which!r}")

    def _title(self, row: int) -> str:
        return self.name if np.ndim(self.status) == 0 else f"{self.name}: {self._index()[row]}"


def require_replicates(replicates: Array | None) -> Array:
    if replicates is None:
        raise InputError("the replicates were not kept; run again with keep_replicates=True")
    return replicates
