"""What the results of resampling have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, to_host
from gpustat._core.result import Result
from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ResamplingResult(Result):
    """Values are scalars for one data set. Otherwise a vector statistic's axes precede the batch's.

    Attributes:
        name: The statistic's name.
        unit: What was resampled, in words.
        status: "ok", or what was wrong with that value.
        labels: The names of the data sets, coefficients or features, if they have any.
    """

    name: str
    unit: str
    status: Any
    labels: Any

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
