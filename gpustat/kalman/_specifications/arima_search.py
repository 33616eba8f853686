"""The search for the parameters of one ARIMA model, or of many candidates at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat._core.optimize import Coordinate, Space
from gpustat.kalman._kernels.arima import sample as layout
from gpustat.kalman._kernels.arima.sample import BLOCKS, MAX_PARTIAL, Sample, Sizes
from gpustat.kalman._kernels.arima.twins import KERNELS
from gpustat.kalman._specifications import arma

_STRIDE = 0.5


class Series(NamedTuple):
    """On the device, y is (series, steps) and x is (series or 1, steps, regressors)."""

    y: Array
    x: Array
    period: int
    device: Device

    def sample(self, forms: Array, variants: int, has_mean: bool) -> tuple[Sample, bool]:
        """Also returns whether it has gaps. Only early gaps, which are rare, need a second pass."""
        sample = self.prepared(forms, variants, has_mean)
        needs = sample.facts[:, layout.DUMMIES : layout.HAS_GAPS + 1].max(axis=0)
        dummies, has_gaps = map(int, to_host(needs))
        return self.prepared(
            forms, variants, has_mean, dummies
        ) if dummies else sample, has_gaps > 0

    def prepared(self, forms: Array, variants: int, has_mean: bool, dummies: int = 0) -> Sample:
        (count, steps), empty = self.y.shape, self.device.xp.empty
        rows, coefficients = variants * count, has_mean + self.x.shape[2]
        table = empty((rows, 1 + dummies + coefficients, steps + coefficients))
        sample = Sample(table, empty((rows, steps), np.uint8), empty((rows, layout.FACTS)))
        KERNELS.on(self.device).prepare(self.y, self.x, forms, self.period, sample)
        return sample


def sample_bytes(steps: int, coefficients: int, lags: int) -> float:
    """The most that a row of a sample takes."""
    return steps + 8.0 * (2 + 2 * coefficients + lags) * (steps + coefficients)


def space(orders: Sequence[int], starts: Sequence[Floats], widths: Sequence[int]) -> Space:
    """For orders (p, q, P, Q), in a report that has `widths` columns for each polynomial."""
    coordinates = [
        Coordinate(_STRIDE) if block % 2 else Coordinate(_STRIDE, np.pi / 2, np.pi, first + lag)
        for block, first in enumerate(np.cumsum(widths) - widths)
        for lag in range(orders[block])
    ]
    return Space(coordinates, starts)


def point_of(params: Floats, orders: Sequence[int]) -> Floats:
    """The coordinates of these parameters."""
    ar, ma, sar, sma, _ = np.split(params, np.cumsum(orders), axis=1)
    ar, sar = (np.arcsin((arma.to_partials(part) / MAX_PARTIAL).clip(-1, 1)) for part in (ar, sar))
    return np.column_stack([ar, ma, sar, sma])


def sizes_of(orders: Integers, series: Series, lags: int, has_gaps: bool) -> Sizes:
    """For the rows of `orders`, with differences that span at most this many lags."""
    p, q, seasonal_p, seasonal_q = orders[:, :BLOCKS].max(axis=0).tolist()
    ar, ma = p + series.period * seasonal_p, q + series.period * seasonal_q
    sizes = p, q, seasonal_p, seasonal_q, max(ar, ma), has_gaps * max(ar + lags, ma + 1)
    return Sizes(len(series.y), series.period, *sizes)
