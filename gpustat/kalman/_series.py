"""The user's observations as one batch, and the way back to their shape and labels."""

from dataclasses import dataclass
from typing import Any

from gpustat._backend.arrays import Array
from gpustat._core.checks import real_array
from gpustat._errors import InputError


@dataclass(frozen=True)
class Layout:
    """Whether the user gave a series axis, and pandas' labels if there were any."""

    batched: bool
    series: Any = None
    times: Any = None

    def restore(self, values: Array) -> Any:
        """Drop the series axis if there was none, and label a figure per series."""
        if not self.batched:
            return values[0]
        if self.series is None or values.ndim > 1:
            return values
        import pandas as pd

        return pd.Series(values, self.series)


def as_batch(y: Any, observed: int) -> tuple[Array, Layout]:
    """`y` as (series, time, observed), where it is."""
    values = real_array(y, "y")
    shape, times = values.shape, y.index if hasattr(y, "iloc") else None
    if hasattr(y, "columns") and observed == 1:
        values, layout = values.T[:, :, None], Layout(True, y.columns, times)
    elif hasattr(y, "columns"):
        values, layout = values[None], Layout(False, times=times)
    elif values.ndim == 1:
        values, layout = values[None, :, None], Layout(False, times=times)
    else:
        values, layout = values[:, :, None] if values.ndim == 2 else values, Layout(True)
    if values.ndim != 3 or values.shape[2] != observed or values.shape[1] == 0:
        forms = f"(series, time, {observed}), or a DataFrame of {observed} columns"
        if observed == 1:
            forms = "(time,), (series, time) or (series, time, 1)"
        raise InputError(
            f"y has shape {shape}, but a model of {observed} observed variable(s) needs {forms}, "
            "with at least one time step"
        )
    return values, layout
