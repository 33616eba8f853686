"""What the mode FORECAST writes on the CPU. Past a series' end, the filter only predicts."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import select, view, vmax
from gpustat.kalman._kernels.cpu.arrays import write_where


@inline
def write_forecast(out: Any, series: Any, ahead: Any, k: int, mean: Any, var: Any) -> None:
    """Write variable k in the lanes whose steps `ahead` of their ends are within the horizon."""
    _, horizon, observed = out.mean.shape
    is_forecast = (ahead >= 0) & (ahead < horizon)
    position = (series * horizon + view(select(is_forecast, ahead, 0), np.uint64)) * observed
    write_where(is_forecast, out.mean, k, position, mean)
    write_where(is_forecast, out.var, k, position, vmax(0.0, var))
