"""The picture of a distribution of replicates."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._core.plotting import load_pyplot

_BINS = 60


def histogram(replicates: Array, name: str, marks: dict[str, Any], ax: Any) -> Any:
    """Draw a histogram. `marks` maps a legend's text to the positions of its vertical lines."""
    values = to_host(replicates)
    values = values[np.isfinite(values)]
    ax = ax or load_pyplot().subplots(layout="constrained")[1]
    ax.hist(values, _edges(values), color="0.75")
    for number, (text, positions) in enumerate(marks.items()):
        for order, position in enumerate(filter(np.isfinite, np.ravel(positions))):
            style = {"color": f"C{number}", "linestyle": "--" if number else "-"}
            ax.axvline(position, label=None if order else text, **style)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("replicates")
    if ax.lines:
        ax.legend()
    return ax


def _edges(values: Floats) -> Any:
    """The bins' edges. For values on a lattice, each bin holds equally many of its points."""
    if values.size == 0 or (width := np.ptp(values)) <= 1e-12 * np.abs(values).max():
        middle = values.mean() if values.size else 0
        return middle + np.array([-1, 1]) * (abs(middle) or 1) / 100
    spacings = np.diff(np.unique(values))
    step = np.median(spacings[spacings > 1e-9 * width])
    size = step * max(round(width / _BINS / step), 1) if width < 500 * step else width / _BINS
    return values.min() - min(step, size) / 2 + size * np.arange(int(width / size) + 3)
