"""The pieces that the pictures of series share."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.plotting import load_pyplot


def panels(count: int) -> Any:
    """Axes above each other, with one time axis."""
    size = 8, 1.2 + 1.6 * count
    _, axes = load_pyplot().subplots(
        count, figsize=size, sharex=True, squeeze=False, layout="constrained"
    )
    return axes[:, 0]


def positions(times: Any) -> Any:
    return times.to_timestamp() if hasattr(times, "to_timestamp") else times


def band(ax: Any, times: Any, mean: Floats, var: Floats, label: str) -> None:
    """A line with its 95% interval."""
    half_width = 1.96 * np.sqrt(var)
    shaded(ax, times, mean, mean - half_width, mean + half_width, label)


def shaded(ax: Any, times: Any, mean: Floats, low: Floats, high: Floats, label: str) -> None:
    times = positions(times)
    (line,) = ax.plot(times, mean, linewidth=1.2)
    ax.fill_between(times, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_ylabel(label, parse_math=False)


def history(ax: Any, times: Any, y: Floats, forecast: Any, label: str) -> None:
    """A series, and the forecast of it if there is one."""
    future = forecast and forecast._layout.time_index(forecast.mean.shape[-2])
    if (
        forecast and future.name == "horizon"
    ):  # The times cannot be continued, so steps are counted.
        times, future = np.arange(len(y)), future + len(np.trim_zeros(~np.isnan(y), "b")) - 1
    ax.plot(positions(times), y, ".-", color="0.25", linewidth=0.6, markersize=2)
    ax.set_ylabel(label, parse_math=False)
    if forecast:
        mean, var = (to_host(array)[..., 0].ravel() for array in (forecast.mean, forecast.var))
        band(ax, future, mean, var, label)
