"""What the mode FORECAST writes on the CPU. Past a series' end, the filter only predicts."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import select, view, vmax
from gpustat.kalman._kernels.cpu.arrays import write_where


@inline
def write_forecast(out: Any, series: Any, ahead: Any, k: int, mean: Any, var: Any) -> None:
    """For variable k, in the lanes that are a step of the forecast `ahead` of their own ends."""
    _, horizon, observed = out.mean.shape
    due = (ahead >= 0) & (ahead < horizon)
    position = (series * horizon + view(select(due, ahead, 0), np.uint64)) * observed
    write_where(due, out.mean, k, position, mean)
    write_where(due, out.spread, k, position, vmax(0.0, var))
