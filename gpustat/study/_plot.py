"""The picture of a study: a row of panels for each measure."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.plotting import load_pyplot
from gpustat._errors import InputError
from gpustat.study._summary import ERROR

if TYPE_CHECKING:
    import pandas as pd

_USUAL = "bias", "rmse", "coverage", "power"
_MAX_PANELS = 36


def draw(summary: "pd.DataFrame", conditions: list[str], measures: Any, x: str | None) -> Any:
    """Lines are methods, and panels the other conditions; with one method, lines are the first."""
    rows = _rows([name for name in summary if name + ERROR in summary], measures)
    labels = summary[conditions].map(lambda v: f"{v:g}" if isinstance(v, float) else str(v))
    varied = [name for name in conditions if labels[name].nunique() > 1]
    if x is not None and x not in conditions:
        raise InputError(f"x must be one of the grid's names {conditions}, not {x!r}")
    x = x or max(conditions, key=lambda name: labels[name].nunique(), default=None)
    others = [name for name in varied if name != x]
    by_line = others[:1] if all(len(methods) == 1 for methods in rows.values()) else []
    panels = _groups(labels, others[len(by_line) :])
    if len(rows) * len(panels) > _MAX_PANELS:
        raise InputError(
            f"the picture would have {len(rows) * len(panels)} panels, but the limit is "
            f"{_MAX_PANELS}; name fewer measures, or draw summary() yourself"
        )
    is_scale = x in varied and summary[x].dtype.kind in "if" and np.isfinite(summary[x]).all()
    positions = summary[x] if is_scale else labels[x] if x else np.full(len(summary), "")

    pyplot = load_pyplot()
    with pyplot.rc_context({"text.parse_math": False}):
        figure, axes = pyplot.subplots(
            len(rows),
            len(panels),
            figsize=(2.5 + 3.2 * len(panels), 1 + 2.6 * len(rows)),
            sharex=True,
            sharey="row",
            squeeze=False,
            layout="constrained",
        )
        for row, (measure, methods) in zip(axes, rows.items(), strict=True):
            for ax, (title, cells) in zip(row, panels.items(), strict=True):
                for line, points in _groups(labels.iloc[cells], by_line).items():
                    points = (
                        points[np.argsort(positions[points].to_numpy())] if is_scale else points
                    )
                    for method, name in methods.items():
                        values, errors = summary[name][points], 2 * summary[name + ERROR][points]
                        style = {"fmt": "o-", "markersize": 3, "capsize": 2}
                        ax.errorbar(
                            positions[points], values, errors, label=line or method, **style
                        )
                ax.set(title=title if row[0] is axes[0, 0] else "", xlabel=x, ylabel=measure)
                ax.grid(color="0.9")
                ax.label_outer()
            if by_line or len(methods) > 1:
                row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        if is_scale:
            _mark_values(axes[0, 0], np.unique(positions))
    return figure


def _rows(names: list[str], measures: Any) -> dict[str, dict[str, str]]:
    """For each measure, the columns that hold it, by their methods."""

    def methods(measure: str) -> dict[str, str]:
        matching = (name for name in names if f"_{name}".endswith(f"_{measure}"))
        return {name.removesuffix(measure).rstrip("_") or name: name for name in matching}

    if measures is None:
        rows = {measure: methods(measure) for measure in _USUAL if methods(measure)}
        rows = rows or {name: {name: name} for name in names}
    else:
        wanted = [measures] if isinstance(measures, str) else measures
        rows = {measure: methods(measure) for measure in wanted}
    if not rows or not all(rows.values()):
        raise InputError(f"measures must be among {names} or their endings, not {measures!r}")
    return rows


def _groups(labels: "pd.DataFrame", names: list[str]) -> dict[str, Any]:
    """The rows that have each combination of these conditions, by its description."""
    groups: dict[str, list[int]] = {}
    for row in labels.index:
        title = ", ".join(f"{name} = {labels.at[row, name]}" for name in names)
        groups.setdefault(title, []).append(row)
    return {title: np.array(rows) for title, rows in groups.items()}


def _mark_values(ax: Any, values: Any) -> None:
    """Values that grow by factors, as sample sizes do, get a logarithmic axis."""
    if len(values) > 2 and values[0] > 0 and values[-1] > 2 * np.median(values) > 4 * values[0]:
        ax.set_xscale("log")
        ax.set_xticks([], minor=True)
    elif len(values) > 8:
        return
    ax.set_xticks(values, [f"{value:g}" for value in values])
