"""Forecasts of the observations."""

from typing import Any

import numpy as np

from gpustat._core.checks import whole_number
from gpustat.kalman._gaussian import estimates as gaussian
from gpustat.kalman._gaussian.methods import Method
from gpustat.kalman._gaussian.plan import Matched
from gpustat.kalman._kernels.system import Mode
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._models.model import Model
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.delivery import deliver
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import Columns

MAX_STEPS = 10**7


def forecast(
    model: Model | Nonlinear | Matched,
    y: Any,
    steps: int = 1,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    method: Method = None,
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
    options = {"method": method, "state": state, "square_root": square_root, "dtype": dtype}
    columns = Columns(series, time, values)
    if isinstance(model, Nonlinear | Matched):
        return gaussian.forecast(model, y, device, columns, steps, **options)
    with begin(model, y, device, columns, horizon=steps, **options) as (plan, batch):
        out = plan.outputs(steps, (model.observed, model.observed))
        status = plan.finish(plan.forward(Mode.FORECAST, out, "Forecast"), out)
        layout = batch.layout.ahead(batch.lengths)
        return Forecast(
            **deliver(plan.device, layout, mean=out.mean, var=out.var),
            status=layout.restore(status),
            _names=layout.variables,
        )
