"""The result of the James-Stein filter."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import to_host
from gpustat._core.result import Result
from gpustat.kalman._series.layout import Layout

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JamesSteinResult(Result):
    """Arrays are (series, time, ...), without the series axis if `y` had none.

    Attributes:
        mean: The estimates of the state.
        observed_only: The least-squares estimates from each row alone; NaN where it has too few.
        weight: (series, time). The share of that estimate in `mean`; the rest is the prediction.
        status: "ok", or what was wrong with that series.
    """

    mean: Any
    observed_only: Any
    weight: Any
    status: Any
    _layout: Layout

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series and time, and the columns `mean_0`, ..., `weight`."""
        steps, states = self.mean.shape[-2:]
        arrays = {"mean": (self.mean, range(states)), "weight": (self.weight[..., None], [0])}
        table = self._layout.table(np.size(self.status), steps, 0, **arrays)
        return table.rename(columns={"weight_0": "weight"})

    def _heading(self) -> str:
        return f"James-Stein filter: {np.size(self.status):,} series, {self.mean.shape[-2]:,} steps"

    def _summary(self) -> "pd.DataFrame":
        import pandas as pd

        weights = np.nanmean(np.atleast_2d(to_host(self.weight)), axis=1)
        return pd.DataFrame({"mean weight": weights}, self._layout.series_index(len(weights)))
