"""Plots that check a fit's assumptions."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._core.plotting import load_pyplot

MAX_POINTS, EXTREMES = 4000, 200  # More points are thinned, but for the most extreme at each end.
MAX_EFFECTS, COLUMNS = 9, 3


def plot(trait: str, fitted: Floats, residuals: Floats, effects: dict[str, Floats]) -> Any:
    """Three panels for the Pearson residuals, and one for each of the random effects."""
    shown = list(effects.items())[:MAX_EFFECTS]
    rows = 1 + -(-len(shown) // COLUMNS)
    figure, axes = load_pyplot().subplots(
        rows, COLUMNS, figsize=(10, 0.3 + 3 * rows), layout="constrained"
    )
    figure.suptitle(trait, parse_math=False)
    by_fitted, spread, normal, *others = axes.ravel()
    _scatter(by_fitted, fitted, residuals)
    by_fitted.axhline(0, color="0.5", linewidth=0.8)
    by_fitted.set(title="Residuals", xlabel="fitted value", ylabel="Pearson residual")
    _scatter(spread, fitted, np.sqrt(abs(residuals)))
    spread.set(title="Their spread", xlabel="fitted value", ylabel="root of |Pearson residual|")
    _quantiles(normal, residuals, "Their distribution", "Pearson residual")
    for ax, (name, values) in zip(others, shown, strict=False):
        _quantiles(ax, values, name, "predicted effect")
    for ax in others[len(shown) :]:
        ax.remove()
    return figure


def _thinned(values: Floats) -> Any:
    """The positions of the values to draw, in ascending order, and their ranks."""
    ranks = np.arange(len(values))
    step = -(-len(values) // MAX_POINTS)
    ranks = ranks[(ranks % step == 0) | (np.minimum(ranks, ranks[::-1]) < EXTREMES)]
    return np.argsort(values)[ranks], ranks


def _scatter(ax: Any, x: Floats, y: Floats) -> None:
    """The points, and a line through the means of groups of equal size along x."""
    shown = _thinned(y)[0]
    ax.plot(x[shown], y[shown], ".", markersize=4 if len(x) < 1000 else 2, alpha=0.6)
    groups = np.array_split(np.argsort(x), min(max(len(x) // 30, 2), 20))
    ax.plot([x[g].mean() for g in groups], [y[g].mean() for g in groups], color="C1")


def _quantiles(ax: Any, values: Floats, title: str, label: str) -> None:
    """A normal quantile plot, with the line through the quartiles."""
    shown, ranks = _thinned(values)
    normal = ndtri((ranks + 0.5) / len(values))
    low, high = np.quantile(values, [0.25, 0.75])
    ends = normal[[0, -1]]
    ax.plot(ends, (low + high + ends * (high - low) / ndtri(0.75)) / 2, color="0.5", linewidth=0.8)
    ax.plot(normal, values[shown], ".", markersize=4)
    ax.set(xlabel="normal quantile", ylabel=label)
    ax.set_title(title, parse_math=False)
