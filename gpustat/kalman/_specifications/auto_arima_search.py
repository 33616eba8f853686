"""Fits all of AutoARIMA's candidates as one batch, and then refines each series' best."""

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat._core.optimize import Plan
from gpustat.kalman._fitting.specification import Block, Estimator, Solution, Specification
from gpustat.kalman._kernels.arima.sample import BLOCKS
from gpustat.kalman._kernels.arima.twins import KERNELS
from gpustat.kalman._kernels.system import MAX_STATES
from gpustat.kalman._specifications import arima_starts
from gpustat.kalman._specifications.arima import lag_names
from gpustat.kalman._specifications.arima_search import Series, sample_bytes, sizes_of, space

MAX_TERMS, MAX_SEASONAL_ORDER = 4, 2
_RANKING_TOLERANCE = 1e-2  # A gain in log-likelihood that hardly changes a choice.
CHOICES = ["(candidate)", "(d)", "(D)"]


@lru_cache(64)
def candidates(period: int) -> Integers:
    """Rows of p, q, P, Q and whether there is a mean. Neighbours are of a size, for the lanes."""
    # The filter of the forecasts has states for the differences and for the longer polynomial.
    seasons = (
        min((MAX_STATES - 3 - MAX_TERMS) // period - 1, MAX_SEASONAL_ORDER) if period > 1 else 0
    )
    short, seasonal = range(MAX_TERMS + 1), range(seasons + 1)
    rows = [
        (p, q, sp, sq, mean)
        for mean, p, q, sp, sq in product((0, 1), short, short, seasonal, seasonal)
        if p + q + sp + sq <= MAX_TERMS and (max(p, q) < period or not sp + sq)
    ]
    return np.array(sorted(rows, key=lambda row: max(np.add(row[:2], period * np.array(row[2:4])))))


class Candidates(Specification, Estimator):
    """The parameters are those of the largest orders, 0 where absent, and then the `CHOICES`."""

    def __init__(self, period: int) -> None:
        self.period = period

    def __repr__(self) -> str:
        return f"AutoARIMA({self.period})"

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        widths = candidates(self.period)[:, :BLOCKS].max(axis=0)
        return [*lag_names(widths), "mean", *regressors, "sigma2", *CHOICES]

    def _cost(self, steps: int, regressors: int) -> float:
        orders = candidates(self.period)
        return 100.0 * len(orders) * steps * (2 + self.period / 4) * (1 + regressors / 3)

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        optima = len(candidates(self.period)) * (_plan(self.period, regressors).scratch(device) + 4)
        return optima + 2 * sample_bytes(steps, 1 + regressors, 2 + self.period) + 24 * steps

    def _estimator(self, task: Any) -> Estimator:
        return self

    def _estimate(self, block: Block) -> Solution:
        (count, steps, _), device, period = block.y.shape, block.device, self.period
        kernels, xp, orders = KERNELS.on(device), device.xp, candidates(period)
        x, placed, level = device.put_all([block.regressors.values, orders, np.array([[0, 0, 1]])])
        series, regressors = Series(block.y[..., 0], x, period, device), x.shape[2]

        forms, kinds = xp.empty((2 * count, 3), np.int64), xp.empty(len(orders) * count, np.int32)
        levels, work = series.prepared(level, 1, True), xp.empty((count, 3, steps))
        kernels.choose_differences(levels, period, placed, work, forms, kinds)
        del levels, work
        sample, has_gaps = series.sample(forms, 2, True)
        sizes = sizes_of(orders, series, 2 + period * (period > 1), has_gaps)
        problems, options = (sample, placed, sizes), {"cancelled": block.cancelled}

        ranking = _plan(period, regressors)
        optima = kernels.maximize(ranking, device, len(kinds), *problems, kinds=kinds, **options)
        best, warm = xp.empty(count, np.int32), xp.empty((count, ranking.width))
        kernels.choose_orders(optima, placed, sizes, regressors, best, warm)
        final = _plan(period, regressors, is_final=True, errors=block.errors)
        return Solution.of(
            kernels.maximize(final, device, count, *problems, kinds=best, warm=warm, **options)
        )


@lru_cache(64)
def _plan(period: int, regressors: int, is_final: bool = False, errors: bool = False) -> Plan:
    orders = candidates(period)[:, :BLOCKS]
    widths = orders.max(axis=0).tolist()
    spaces = [space(row, [arima_starts.plain(*row)], widths) for row in orders.tolist()]
    reported = sum(widths) + regressors + len(CHOICES) + 3
    return (
        Plan(spaces, reported, errors)
        if is_final
        else Plan(spaces, reported, False, _RANKING_TOLERANCE)
    )
