"""Seasonal ARIMA models with regressors."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import whole_number
from gpustat._errors import InputError
from gpustat.kalman._fitting.specification import Block, Problem, Specification, state_space
from gpustat.kalman._kernels.system import MAX_STATES, Structure
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._models.model import Source
from gpustat.kalman._models.state_space import StateSpace, require_size
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import Regressors, as_regressors
from gpustat.kalman._specifications import arma
from gpustat.kalman._specifications.arima_search import ArimaProblem

MAX_ORDER = 30


class ARIMA(Specification):
    """A regression whose errors, once differenced, are a seasonal ARMA process w.

        (1 - ar1 B ...)(1 - sar1 B^s ...)(w[t] - mean) = (1 + ma1 B ...)(1 + sma1 B^s ...) e[t]

    The shocks e have the variance `sigma2`. Estimates are stationary and invertible.

    Args:
        order: (p, d, q).
        seasonal: (P, D, Q, s).
        mean: Whether w has a mean, which after differencing is a drift. By default it has one
            only when nothing is differenced.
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
        self._ends = np.cumsum([p, q, sp, sq, self.mean])
        self._differences = np.zeros((1, 0))
        for lag in [1] * d + [period] * sd:
            self._differences = arma.multiply(self._differences, -np.ones((1, 1)), lag)
        self._memory = max(p + sp * period, q + sq * period + 1)
        self._structures: dict[int, Structure] = {}
        require_size(self._memory + self._differences.size, 1)

    def __repr__(self) -> str:
        seasonal = "({},{},{})[{}]".format(*self.seasonal) if self.seasonal[3] else ""
        usual = self.mean == (not self._differences.size)
        mean = "" if usual else " with drift" if self.mean else " with mean 0"
        return "ARIMA({},{},{})".format(*self.order) + seasonal + mean

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        (p, _, q), (sp, _, sq, _) = self.order, self.seasonal
        orders = {"ar": p, "ma": q, "sar": sp, "sma": sq}
        lags = [f"{kind}{lag}" for kind, order in orders.items() for lag in range(1, order + 1)]
        return [*lags, *["mean"] * self.mean, *regressors, "sigma2"]

    def _diffuse_part(self) -> Hashable:
        return tuple(self._differences[0])

    def _components(self) -> list[str]:
        return ["signal"]

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        lags = self._differences.size
        matrices, diffuse = self._matrices(params, regressors, lags), self._diffuse(lags)
        return state_space(matrices, diffuse, initial_cov=None)  # So stationarity is checked.

    def _diffuse(self, lags: int) -> Any:
        return np.arange(lags + self._memory) < lags

    def _source(
        self,
        params: Floats,
        series: Integers,
        regressors: Regressors,
        steps: int,
        differenced: bool = False,
    ) -> Source:
        lags = 0 if differenced else self._differences.size
        size = lags + self._memory

        def matrices(rows: Rows) -> Matrices:
            return self._matrices(params[rows], regressors.only(rows, steps), lags)

        names = ["signal", *(f"signal_{lag}" for lag in range(1, lags))][: lags or 1]
        names += [f"arma_{i}" for i in range(not lags, self._memory)]
        if lags not in self._structures:  # It holds for any values, so a search compiles once.
            typical = self._matrices(
                np.full((1, self._ends[-1] + 1), 0.01), as_regressors(None), lags
            )
            self._structures[lags] = typical.structure(self._diffuse(lags))
        structure = self._structures[lags]._replace(varies=bool(regressors.names))
        return Source(structure, matrices, 24 * size**2 + 8 * steps * structure.varies, names)

    def _matrices(self, params: Floats, regressors: Regressors, lags: int) -> Matrices:
        """The state is the signal's last `lags` values, and then Harvey's state for the next w."""
        count, size, period = len(params), lags + self._memory, self.seasonal[3]
        ar, ma, sar, sma, mean, rest = np.split(params, self._ends, axis=1)
        ar, ma = -arma.multiply(-ar, -sar, period), arma.multiply(ma, sma, period)
        mean, variance = mean.sum(axis=1), rest[:, -1, None, None]

        shared = np.eye(size, k=1)
        if lags:
            shared[:lags] = np.eye(lags, size, k=-1)
            shared[0, : lags + 1] = *-self._differences[0], 1
        transition = np.tile(shared, (count if ar.size else 1, 1, 1, 1))
        transition[:, 0, lags : lags + ar.shape[1], lags] = ar[: len(transition)]
        selection, cov = np.zeros((count, 1, size, 1)), np.zeros((count, 1, size, size))
        selection[:, 0, lags, 0], selection[:, 0, lags + 1 : lags + 1 + ma.shape[1], 0] = 1, ma
        with np.errstate(all="ignore"):
            cov[:, 0, lags:, lags:] = arma.stationary_cov(ar, ma) * variance
        first, drift = np.zeros((2, count if self.mean else 1, 1, 1, size))
        if self.mean and lags:
            drift[:, 0, 0, 0] = mean
        elif self.mean:
            first[:, 0, 0, 0] = mean
            drift = first - first @ transition.mT
        effect = regressors.values @ rest[:, :-1, None] if regressors.names else np.zeros((1, 1, 1))
        design, no_error = np.eye(1, size)[None, None], np.zeros((1, 1, 1, 1))
        system = transition, design, variance[:, None], no_error, selection
        return Matrices(*system, drift, effect[..., None], first, cov)

    def _problems(self, block: Block) -> Iterator[Problem]:
        """Without gaps, the likelihood is that of the differences, whose state is far smaller."""
        seen = ~np.isnan(block.y[..., 0])
        runs = seen[:, 0] + (seen[:, 1:] & ~seen[:, :-1]).sum(axis=1)
        is_whole = (runs <= 1) | (self._differences.size == 0)
        for differenced in (True, False):
            if len(rows := np.flatnonzero(is_whole == differenced)):
                yield ArimaProblem(self, block.only(rows), differenced)

    def _difference(self, values: Floats) -> Floats:
        """Along axis 1. One step is left, as NaN, of a series that is too short."""
        for lag in [1] * self.order[1] + [self.seasonal[3]] * self.seasonal[1]:
            values = (
                values[:, lag:] - values[:, :-lag]
                if values.shape[1] > lag
                else values[:, :1] * np.nan
            )
        return values
