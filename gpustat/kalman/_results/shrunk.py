"""The result of the James-Stein filter."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import to_host
from gpustat._core.result import Result
from gpustat._core.types import ResultArray
from gpustat.kalman._series.layout import Layout
from gpustat.kalman._series.types import (
    TextPerSeries,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JamesSteinResult(Result):
    """The estimates of the James-Stein filter.

    Arrays have no series axis if `y` had none.

    Attributes
    ----------
    mean : ndarray
        The estimates, as (series, time, states).
    observed_only : ndarray
        The least-squares estimates from each row alone, or NaN where it has too few values.
    weight : ndarray
        The share of that estimate in `mean`, as (series, time). The rest is the prediction.
    status : str, ndarray or Series
        For each series, "ok" or what went wrong.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> eye = np.eye(4)
    >>> model = kalman.StateSpace(transition=eye, design=eye, state_cov=eye, obs_cov=eye)
    >>> kalman.james_stein(model, [[[1, 2, 0, 1], [2, 2, 1, 2]]]).weight.round(2)
    array([[1.  , 0.33]])
    """

    mean: ResultArray
    observed_only: ResultArray
    weight: ResultArray
    status: TextPerSeries
    _layout: Layout

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table.

        Returns
        -------
        DataFrame
            It has a row for each series and time, a column for each state, and the `weight`.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import kalman
        >>> eye = np.eye(4)
        >>> model = kalman.StateSpace(transition=eye, design=eye, state_cov=eye, obs_cov=eye)
        >>> list(kalman.james_stein(model, np.ones((1, 3, 4))).to_frame())
        ['mean_0', 'mean_1', 'mean_2', 'mean_3', 'weight']
        """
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
