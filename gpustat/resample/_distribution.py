"""Replicates in order, a row for each value. They stay on the device; summaries come to the host."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host


class Distribution:
    """It sorts `values` in place. NaN goes to the end of a row, and counts for nothing."""

    def __init__(self, values: Array, xp: Any) -> None:
        values.sort()
        self._ordered, self._xp = values, xp
        self.count = np.full(len(values), values.shape[1])
        self._has_gaps = bool(xp.isnan(values[:, -1]).any())
        if self._has_gaps:
            self.count -= to_host(xp.isnan(values).sum(axis=1))

    @property
    def is_partial(self) -> Any:
        return self.count < self._ordered.shape[1]

    def quantiles(self, levels: Floats) -> Floats:
        """Linear interpolation, at (rows, levels) or at the same levels in every row."""
        last = np.maximum(self.count - 1, 0)[:, None]
        rank, weight = np.divmod(np.nan_to_num(levels).clip(0, 1) * last, 1)
        low, high = (
            to_host(
                self._xp.take_along_axis(self._ordered, self._xp.asarray(ranks.astype(np.intp)), 1)
            )
            for ranks in (rank, rank + (weight > 0))
        )
        return np.where(np.isinf(low), low, low + weight * (high - low))

    def bias_and_spread(self, estimate: Floats) -> tuple[Floats, Floats]:
        """The mean less the estimate, and the standard deviation."""
        middle = self.quantiles(np.array([0.5]))
        deviations = self._ordered - self._xp.asarray(middle)
        if self._has_gaps:
            deviations[self._xp.isnan(self._ordered)] = 0
        shift = to_host(deviations.sum(axis=1)) / self.count
        deviations *= deviations
        squares = to_host(deviations.sum(axis=1)) - self.count * shift**2
        return middle[:, 0] - estimate + shift, np.sqrt(squares / (self.count - 1))

    def count_below(self, estimate: Floats) -> Floats:
        """Ties count half, and a replicate that differs only by rounding is a tie."""
        spread = np.nan_to_num(np.ptp(self.quantiles(np.array([0.1, 0.9])), axis=1), posinf=0)
        tie = 1e-10 * spread + 4 * np.spacing(np.abs(estimate))
        low, high = (self._xp.asarray(bound[:, None]) for bound in (estimate - tie, estimate + tie))
        return to_host((self._ordered < low).sum(axis=1) + (self._ordered <= high).sum(axis=1)) / 2
