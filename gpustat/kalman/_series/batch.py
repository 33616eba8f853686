"""The user's series as one padded array."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat.kalman._series.layout import Layout

Rows: TypeAlias = slice | Integers


class Origin(NamedTuple):
    """Where the rows that the user gave went in the batch.

    Attributes:
        series: Each row's series, or None if a row holds all of them.
        steps: Each row's step.
        times: Each row's time, if the steps follow a calendar.
    """

    series: Integers | None
    steps: Integers
    times: Any = None


class Batch(NamedTuple):
    """`y` is (series, time, observed), where the user had it. It is NaN past a series' length."""

    y: Array
    lengths: Integers
    layout: Layout
    origin: Origin | None = None

    @property
    def is_ragged(self) -> bool:
        return bool((self.lengths < self.y.shape[1]).any())

    def up_to_last_values(self) -> "Batch":
        """Labelled series without the missing values at their ends. An array stays as it is."""
        if self.layout.times is None and self.layout.timeline is None:
            return self
        is_observed = ~np.isnan(self.y).all(axis=2)
        ends = is_observed.shape[1] - is_observed[:, ::-1].argmax(axis=1)
        lengths = np.minimum(ends, self.lengths)
        return self._replace(y=self.y[:, : lengths.max(initial=1)], lengths=lengths)


class Columns(NamedTuple):
    """The arguments that say which columns of a frame hold the ids, the times and the values."""

    series: Any = None
    time: Any = None
    values: Any = None

    @property
    def are_given(self) -> bool:
        return any(column is not None for column in self)


NO_COLUMNS = Columns()
