"""Forecasts of the observations."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpustat._core.checks import whole_number
from gpustat._core.types import DeviceChoice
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
from gpustat.kalman._series.types import ColumnNames, Observations

MAX_STEPS = 10**7


def forecast(
    model: Model | Nonlinear | Matched,
    y: Observations,
    steps: int = 1,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    method: Method = None,
    state: State | None = None,
    square_root: bool = False,
    dtype: DTypeLike = np.float64,
    device: DeviceChoice = None,
) -> Forecast:
    """Forecast the observations after the end of each series.

    A pandas series ends at its last value, and a row of an array at its last entry. A model that
    varies with time needs arrays for the steps of the forecast too.

    Parameters
    ----------
    model, y
        The model and the data, as in `loglik`.
    steps : int
        How many steps to forecast.
    series, time, values, method, state, square_root, dtype
        As in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Forecast
        The mean and the variance at each step ahead.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.forecast(level, datasets.nile(), 2).to_frame().round()
           mean      var    low    high
    year
    1971  798.0  20600.0  517.0  1080.0
    1972  798.0  22069.0  507.0  1090.0
    """
    steps = whole_number(steps, "steps", 1, MAX_STEPS)
    options: dict[str, Any] = {
        "method": method,
        "state": state,
        "square_root": square_root,
        "dtype": dtype,
    }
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
