"""Forecasts of the observations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.checks import whole_number
from gpustat.kalman._estimates import Estimates, deliver
from gpustat.kalman._job import begin
from gpustat.kalman._layout import Columns
from gpustat.kalman._model import Model
from gpustat.kalman._state import State
from gpustat.kalman._system import Mode

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 10**7


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Estimates):
    """Arrays are (series, steps, observed). The variances include that of the diffuse start."""

    _TITLE = "Forecast"

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each series and step, with each variable's `mean`, `var`, `low`, `high`."""
        arrays = {"mean": self.mean, "var": self.var, **self.interval(level)._asdict()}
        table = self._table(arrays)
        return table if self.mean.shape[-1] > 1 else table.set_axis(list(arrays), axis=1)

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()


def forecast(
    model: Model,
    y: Any,
    steps: int = 1,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    state: State | None = None,
    square_root: bool = False,
    dtype: Any = np.float64,
    device: str | None = None,
) -> Forecast:
    """The distribution of the next `steps` observations after the end of each series.

    A pandas series ends at its last value, and a row of an array at its last entry. A time-varying
    model needs arrays for the forecast's steps too. For the other arguments see `loglik`.
    """
    steps = whole_number(steps, "steps", 1, MAX_STEPS)
    options = {"state": state, "square_root": square_root, "dtype": dtype}
    columns = Columns(series, time, values)
    with begin(model, y, device, columns, horizon=steps, **options) as (job, batch):
        out = job.outputs(steps, (model.observed, model.observed))
        status = job.conclude(job.forward(Mode.FORECAST, out, "Forecast"), out)
        layout = batch.layout.ahead(batch.lengths)
        return Forecast(
            **deliver(job, layout, mean=out.mean, var=out.spread),
            status=layout.restore(status),
            _names=layout.variables,
        )
