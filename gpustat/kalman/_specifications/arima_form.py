"""The state-space form of a seasonal ARIMA model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.kalman._kernels.system import Structure
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._models.model import Source
from gpustat.kalman._models.state_space import require_size
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import Regressors, as_regressors
from gpustat.kalman._specifications import arma


class ArimaForm:
    """Builds the matrices of models with these orders.

    Attributes:
        ends: Where the ar, ma, sar, sma and mean parameters end in a row of parameters.
        differences: The polynomial of all the differencing, as in `arma`.
    """

    def __init__(self, order: Sequence[int], seasonal: Sequence[int], mean: bool) -> None:
        (p, d, q), (sp, sd, sq, period) = order, seasonal
        self.period, self.mean = period, mean
        self.ends = np.cumsum([p, q, sp, sq, mean])
        self.differences = np.zeros((1, 0))
        for lag in [1] * d + [period] * sd:
            self.differences = arma.multiply(self.differences, -np.ones((1, 1)), lag)
        self.arma_states = max(p + sp * period, q + sq * period + 1)
        require_size(self.arma_states + self.differences.size, 1)
        self.diffuse = np.arange(self.differences.size + self.arma_states) < self.differences.size

    @cached_property
    def _structure(self) -> Structure:
        """It holds for any values, so that the filter compiles once."""
        typical = self.matrices(np.full((1, self.ends[-1] + 1), 0.01), as_regressors(None))
        return typical.structure(self.diffuse)

    def source(self, params: Floats, regressors: Regressors, steps: int) -> Source:
        def matrices(rows: Rows) -> Matrices:
            return self.matrices(params[rows], regressors.only(rows, steps))

        lags, size = self.differences.size, len(self.diffuse)
        names = ["signal", *(f"signal_{lag}" for lag in range(1, lags))]
        names += [f"arma_{i}" for i in range(not lags, self.arma_states)]
        structure = self._structure._replace(varies=bool(regressors.names))
        return Source(structure, matrices, 24 * size**2 + 8 * steps * structure.varies, names)

    def matrices(self, params: Floats, regressors: Regressors) -> Matrices:
        """The state is the signal's last values, and then Harvey's state for the next w."""
        count, size, period = len(params), len(self.diffuse), self.period
        lags = self.differences.size
        ar, ma, sar, sma, mean, rest = np.split(params, self.ends, axis=1)
        ar, ma = -arma.multiply(-ar, -sar, period), arma.multiply(ma, sma, period)
        mean, variance = mean.sum(axis=1), rest[:, -1, None, None]

        shared = np.eye(size, k=1)
        if lags:
            shared[:lags] = np.eye(lags, size, k=-1)
            shared[0, : lags + 1] = *-self.differences[0], 1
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
