"""What the results of resampling have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import to_host
from gpustat._core.result import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ResamplingResult(Result):
    """Values are scalars for one data set, and otherwise have the shape of the batch.

    Attributes:
        name: The statistic's name.
        seed: Repeats the run when passed as `rng`.
        status: "ok", or what was wrong with that data set.
        labels: The data sets' names, if they came in a DataFrame.
    """

    name: str
    seed: int
    status: Any
    labels: Any

    def _frame(self, **columns: Any) -> "pd.DataFrame":
        import pandas as pd

        shape = np.shape(self.status)
        if self.labels is not None and shape == self.labels.shape:
            index = self.labels
        elif len(shape) > 1:
            index = pd.MultiIndex.from_product(map(range, shape))
        else:
            index = range(shape[0]) if shape else [self.name]
        columns["status"] = self.status
        return pd.DataFrame({k: to_host(values).ravel() for k, values in columns.items()}, index)
