"""Sorted replicates, with a row for each value. Only their summaries leave the device."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host


class Distribution:
    """The bootstrap distribution. `values` are sorted in place, and NaN is ignored."""

    def __init__(self, values: Array, xp: Any) -> None:
        values.sort()
        self._ordered, self._xp = values, xp
        self.count = np.full(len(values), values.shape[1])
        self._has_missing = bool(xp.isnan(values[:, -1]).any())
        if self._has_missing:
            self.count -= to_host(xp.isnan(values).sum(axis=1))
        landmarks = self.quantiles(np.array([0, 0.1, 0.5, 0.9, 1]))
        self.extremes, self._middle = landmarks[:, ::4], landmarks[:, 2:3]
        self._width = landmarks[:, 3] - landmarks[:, 1]

    @property
    def is_partial(self) -> Any:
        return self.count < self._ordered.shape[1]

    def quantiles(self, levels: Floats) -> Floats:
        """Linear interpolation, at (rows, levels) or at the same levels in every row."""
        last = np.maximum(self.count - 1, 0)[:, None]
        rank, weight = np.divmod(np.fmin(np.fmax(levels, 0), 1) * last, 1)
        positions = np.array([rank, rank + (weight > 0)], np.intp)
        positions += self._ordered.shape[1] * np.arange(len(last))[:, None]
        low, high = to_host(self._ordered.take(self._xp.asarray(positions)))
        return np.where(np.isinf(low), low, low + weight * (high - low))

    def bias_and_std(self, estimate: Floats) -> tuple[Floats, Floats]:
        """The bias, which is the mean minus the estimate, and the standard deviation."""
        deviations = self._ordered - self._xp.asarray(self._middle)
        if self._has_missing:
            deviations[self._xp.isnan(self._ordered)] = 0
        span = self.extremes[:, 1] - self.extremes[:, 0]
        unit = np.where((span > 0) & (np.abs(np.log10(span)) > 100), span, 1)
        if (unit != 1).any():  # The squares would overflow or underflow.
            deviations /= self._xp.asarray(unit[:, None])
        shift = to_host(deviations.sum(axis=1)) / self.count
        deviations *= deviations  # CuPy's einsum would load cuBLAS for every bootstrap.
        squares = to_host(deviations.sum(axis=1)) - self.count * shift**2
        std = np.where(np.isinf(span), np.inf, unit * np.sqrt(squares / (self.count - 1)))
        return self._middle[:, 0] - estimate + unit * shift, std

    def count_below(self, estimate: Floats, rounding: Floats) -> Floats:
        """Ties count half. They lie within the share `rounding` of the spread from the estimate."""
        spread = np.where(np.isfinite(self._width), self._width / 2, 0)
        tie = (2e-10 + rounding) * spread + 4 * np.spacing(abs(estimate))
        return self._ranks(np.array([estimate - tie, np.nextafter(estimate + tie, np.inf)])).mean(0)

    def _ranks(self, bounds: Floats) -> Integers:
        """How many values of its row lie below each of (bounds, rows), by bisection."""
        xp, (rows, size) = self._xp, self._ordered.shape
        bounds, before_row = xp.asarray(bounds), size * xp.arange(rows) - 1
        ranks = xp.zeros(bounds.shape, np.intp)
        for bit in reversed(range(size.bit_length())):
            trial = xp.minimum(ranks + 2**bit, size)
            ranks = xp.where(self._ordered.take(before_row + trial) < bounds, trial, ranks)
        return to_host(ranks)
