"""The search for an ARIMA model's parameters."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat.kalman._fitting.specification import Block, Problem
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Source
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import as_regressors
from gpustat.kalman._specifications import arima_starts, arma

if TYPE_CHECKING:
    from gpustat.kalman._specifications.arima import ARIMA

MAX_PARTIAL = 1 - 1e-8  # The likelihood can rise all the way to a unit root that another cancels.
_COLLINEAR = 1e-10  # What is left of a regressor of length 1, given the ones before it.


class ArimaProblem(Problem):
    """The coordinates are the partial autocorrelations' arcsines, the moving averages, and the
    regression's departure from least squares, on orthogonal axes in units of the residuals.
    """

    def __init__(self, specification: "ARIMA", block: Block, differenced: bool) -> None:
        self._specification, self._differenced = specification, differenced
        y, x = block.y, block.regressors.values
        if differenced:
            y, x = specification._difference(y), specification._difference(x) if x.size else x
        super().__init__(block, y)
        self._x = block.device.put(x)
        self._least_squares, self._axes, self.is_collinear = _regression(specification, block)
        self._split = specification._ends[:4]
        self.concentrated = self._split[-1] + self._axes.shape[1]
        orders = np.diff([0, *self._split, self.concentrated])
        self.strides = np.repeat([0.5, 0.5, 0.5, 0.5, 1], orders)
        self._is_partial = np.repeat([True, False, True, False, False], orders)

    def params(self, rows: Integers, points: Floats) -> Floats:
        ar, ma, sar, sma, linear = np.split(points, self._split, axis=1)
        ar, sar = (arma.from_partials(MAX_PARTIAL * np.sin(own)) for own in (ar, sar))
        if linear.size:
            linear = self._least_squares[rows] + (self._axes[rows] @ linear[..., None])[..., 0]
        return np.column_stack([ar, ma, sar, sma, linear, np.ones(len(rows))])

    def source(self, rows: Integers, params: Floats) -> Source:
        return self._specification._source(params, rows, as_regressors(None), 0, self._differenced)

    def job(self, rows: Integers, params: Floats) -> FilterPlan:
        job, put = super().job(rows, params), self.block.device.put

        def residuals(own: Rows) -> Array:
            series, coefficients = (
                put(rows[own]),
                put(params[own, self._specification._ends[-1] : -1]),
            )
            if len(self._x) == 1:
                return self.y[series] - (coefficients @ self._x[0].T)[..., None]
            return self.y[series] - self._x[series] @ coefficients[..., None]

        return replace(job, observations=residuals, y_rows=None) if self._x.size else job

    def fold(self, points: Floats) -> Floats:
        ar, ma, sar, sma, linear = np.split(points, self._split, axis=1)
        return np.column_stack([ar, arma.inverted(ma), sar, arma.inverted(sma), linear])

    def boundaries(self, points: Floats) -> Floats:
        return np.where(self._is_partial, (np.floor(points / np.pi) + 0.5) * np.pi, np.nan)

    def first_guess(self) -> Floats:
        return np.zeros((len(self.block.y), len(self.strides)))

    def starts(self, rows: Integers, scale: Floats) -> list[tuple[Floats, Floats]]:
        orders, linear = np.diff(self._split, prepend=0), [(0, 0), (0, self._axes.shape[1])]
        found = [self.best_of(rows, np.pad(own, linear))[:2] for own in arima_starts.grids(orders)]
        if orders.sum() > 2:  # A grid that is small enough for exact values is then too coarse.
            table = _differences(self._specification, self.block.only(rows))
            residuals = (
                table[..., -1] - (table[..., :-1] @ self._least_squares[rows, :, None])[..., 0]
            )
            for own in arima_starts.spectral(residuals, orders, self._specification.seasonal[3]):
                points = np.pad(own, linear)
                found.append((points, self.values(rows, points[:, None])[:, 0]))
        return found


def _differences(specification: "ARIMA", block: Block) -> Floats:
    """The mean's column, the regressors and y, differenced, with rows of 0 in the gaps."""
    (count, steps, _), x, seen = block.y.shape, block.regressors.values, np.isfinite(block.y)
    table = np.concatenate([np.broadcast_to(x, (count, steps, x.shape[2])), block.y], axis=2)
    if specification._differences.size:  # Carry rows over the gaps, so that they have differences.
        latest = np.maximum.accumulate(np.where(seen, np.arange(steps)[:, None], 0), axis=1)
        table = specification._difference(
            np.take_along_axis(np.where(seen, table, np.nan), latest, 1)
        )
        seen = seen[:, -table.shape[1] :] & np.isfinite(table[..., -1:])
    return np.where(seen, np.concatenate([seen] * specification.mean + [table], axis=2), 0)


def _regression(specification: "ARIMA", block: Block) -> tuple[Floats, Floats, Any]:
    """Least squares on the differences, axes along which to leave it, and where it is collinear."""
    if not (size := len(block.regressors.names) + specification.mean):
        return np.empty((len(block.y), 0)), np.empty((len(block.y), 0, 0)), False
    table = _differences(specification, block)
    lengths = np.linalg.norm(table, axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    triangle: Any = np.linalg.qr(np.pad(table / lengths, [(0, 0), (0, size), (0, 0)]), mode="r")
    is_collinear: Any = (np.abs(triangle[:, range(size), range(size)]) < _COLLINEAR).any(axis=1)
    inverse = np.linalg.inv(
        np.where(is_collinear[:, None, None], np.eye(size), triangle[:, :-1, :-1])
    )
    inverse *= lengths[..., -1:] / lengths[..., :-1].mT
    return (inverse @ triangle[:, :-1, -1:])[..., 0], inverse * triangle[:, -1:, -1:], is_collinear
