"""The pieces that the pictures of series share."""

from typing import Any

from gpustat._backend.arrays import Floats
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


def shaded(ax: Any, times: Any, mean: Floats, low: Floats, high: Floats, label: str) -> None:
    times = positions(times)
    (line,) = ax.plot(times, mean, linewidth=1.2)
    ax.fill_between(times, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_ylabel(label, parse_math=False)
