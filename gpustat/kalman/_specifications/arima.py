"""Seasonal ARIMA models with regressors."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._core.checks import whole_number
from gpustat._core.optimize import Plan
from gpustat._errors import InputError
from gpustat.kalman._fitting.specification import (
    Block,
    Estimator,
    Solution,
    Specification,
    state_space,
)
from gpustat.kalman._kernels.arima.twins import KERNELS
from gpustat.kalman._kernels.system import MAX_STATES
from gpustat.kalman._models.model import Source
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._series.regressors import Regressors
from gpustat.kalman._specifications import arima_starts
from gpustat.kalman._specifications.arima_form import ArimaForm
from gpustat.kalman._specifications.arima_search import (
    Series,
    point_of,
    sample_bytes,
    sizes_of,
    space,
)

MAX_ORDER = 30


class ARIMA(Specification, Estimator):
    """A regression whose errors, once differenced, are a seasonal ARMA process.

    With the lag operator B and shocks e of variance `sigma2`, the differences w follow::

        (1 - ar1 B ...)(1 - sar1 B^s ...)(w[t] - mean) = (1 + ma1 B ...)(1 + sma1 B^s ...) e[t]

    The signs are those of R and statsmodels, and the estimates are stationary and invertible. The
    differenced states start diffuse, so gaps need no filling. Without gaps, the likelihood is that
    of the differences.

    Parameters
    ----------
    order : (int, int, int)
        The orders (p, d, q) of the autoregression, the differences and the moving average.
    seasonal : (int, int, int, int), optional
        Their seasonal counterparts and the period, (P, D, Q, s).
    mean : bool, optional
        Whether w has a mean, which after differencing is a drift. By default it has one only if
        nothing is differenced.

    Notes
    -----
    Only the ARMA coefficients are searched for, since the mean, the regression and `sigma2` have
    closed forms given those. A step of the likelihood takes time in proportion to the longest lag.
    With gaps it grows with the square of that lag, differences included. Missing values before the
    first observation or after the last are not gaps.

    References
    ----------
    Box and Jenkins (1976), Time Series Analysis: Forecasting and Control.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> kalman.fit(kalman.ARIMA((1, 1, 1)), datasets.nile()).params[["ar1", "ma1"]].round(2)
             ar1   ma1
    series
    0       0.25 -0.87
    """

    def __init__(
        self,
        order: Sequence[int] = (0, 0, 0),
        seasonal: Sequence[int] | None = None,
        *,
        mean: bool | None = None,
    ) -> None:
        if np.shape(order) != (3,) or (seasonal is not None and np.shape(seasonal) != (4,)):
            raise InputError(
                f"order must be (p, d, q) and seasonal (P, D, Q, s), not {order!r} and {seasonal!r}"
            )
        *orders, period = (*order, *((0, 0, 0, 0) if seasonal is None else seasonal))
        p, d, q, sp, sd, sq = (whole_number(n, "an order", 0, MAX_ORDER) for n in orders)
        period = whole_number(period, "the period", 2, MAX_STATES) if sp + sd + sq else 0
        self.order, self.seasonal = (p, d, q), (sp, sd, sq, period)
        self.mean = not d + sd if mean is None else bool(mean)
        self._form = ArimaForm(self.order, self.seasonal, self.mean)
        self.period, self._orders = period or 1, (p, q, sp, sq)

    def __repr__(self) -> str:
        seasonal = "({},{},{})[{}]".format(*self.seasonal) if self.seasonal[3] else ""
        usual = self.mean == (not self._form.differences.size)
        mean = "" if usual else " with drift" if self.mean else " with mean 0"
        return "ARIMA({},{},{})".format(*self.order) + seasonal + mean

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        return [*lag_names(self._orders), *["mean"] * self.mean, *regressors, "sigma2"]

    def _diffuse_part(self) -> Hashable:
        return tuple(self._form.differences[0])

    def _components(self) -> list[str]:
        return ["signal"]

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        matrices, diffuse = self._form.matrices(params, regressors), self._form.diffuse
        return state_space(matrices, diffuse, initial_cov=None)  # So stationarity is checked.

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        return self._form.source(params, regressors, steps)

    def _cost(self, steps: int, regressors: int) -> float:
        size, columns = sum(self._orders), 1 + self.mean + regressors
        climbs = len(arima_starts.groups(self._orders))
        likelihoods = 5 + climbs * (4 + 2 * size) * 3 * size
        return float(likelihoods * steps * (1 + self._form.arma_states / 8) * (1 + columns) / 2)

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        sample = sample_bytes(steps, self.mean + regressors, self._form.differences.size)
        return sample + plan_for(self._orders, self.mean + regressors, True).scratch(device)

    def _estimator(self, task: Any) -> Estimator:
        return self

    def _estimate(self, block: Block) -> Solution:
        orders, period, device = np.array([[*self._orders, 0]]), self.seasonal[3], block.device
        form = np.array([[self.order[1], self.seasonal[1], self.mean]])
        x, form, placed = device.put_all([block.regressors.values, form, orders])
        series = Series(block.y[..., 0], x, period, device)
        sample, has_gaps = series.sample(form, 1, self.mean)
        optima = KERNELS.on(device).maximize(
            plan_for(self._orders, self.mean + x.shape[2], block.errors),
            device,
            len(block.y),
            sample,
            placed,
            sizes_of(orders, series, self._form.differences.size, has_gaps),
            warm=None if block.start is None else device.put(point_of(block.start, self._orders)),
            cancelled=block.cancelled,
        )
        return Solution.of(optima)


def lag_names(orders: Iterable[int]) -> list[str]:
    """For the orders (p, q, P, Q)."""
    kinds = zip(("ar", "ma", "sar", "sma"), orders, strict=True)
    return [f"{kind}{lag}" for kind, order in kinds for lag in range(1, order + 1)]


@lru_cache(256)
def plan_for(orders: tuple[int, ...], coefficients: int, errors: bool) -> Plan:
    search_space = space(orders, arima_starts.groups(orders), orders)
    hopeless = arima_starts.max_deficit(orders)
    return Plan([search_space], sum(orders) + coefficients + 2, errors, hopeless=hopeless)
