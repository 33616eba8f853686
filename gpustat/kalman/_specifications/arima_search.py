"""The search for an ARIMA model's parameters."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat.kalman._fitting.specification import Block, Problem
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Source
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import as_regressors
from gpustat.kalman._specifications import arima_starts, arma
from gpustat.kalman._specifications.arima_form import ArimaForm

MAX_PARTIAL = 1 - 1e-8  # The likelihood can rise all the way to a unit root that another cancels.
_COLLINEAR = 1e-10  # The residual norm of a unit regressor, given the ones before it.


class ArimaProblem(Problem):
    """The coordinates are the partial autocorrelations' arcsines, the moving averages, and the
    regression's departure from least squares, on orthogonal axes in units of the residuals.
    """

    def __init__(self, form: ArimaForm, block: Block, differenced: bool) -> None:
        self._form, self._differenced = form, differenced
        y, x = block.y, block.regressors.values
        if differenced:
            y, x = form.difference(y), form.difference(x) if x.size else x
        super().__init__(block, y)
        self._x = block.device.put(x)
        self._least_squares, self._axes, self.is_collinear = _regression(form, block)
        self._split = form.ends[:4]
        self.concentrated = self._split[-1] + self._axes.shape[1]
        orders = np.diff([0, *self._split, self.concentrated])
        self.max_steps = np.repeat([0.5, 0.5, 0.5, 0.5, 1], orders)
        self._is_partial = np.repeat([True, False, True, False, False], orders)

    def params(self, rows: Integers, points: Floats) -> Floats:
        ar, ma, sar, sma, linear = np.split(points, self._split, axis=1)
        ar, sar = (arma.from_partials(MAX_PARTIAL * np.sin(angles)) for angles in (ar, sar))
        if linear.size:
            linear = self._least_squares[rows] + (self._axes[rows] @ linear[..., None])[..., 0]
        return np.column_stack([ar, ma, sar, sma, linear, np.ones(len(rows))])

    def source(self, rows: Integers, params: Floats) -> Source:
        return self._form.source(params, as_regressors(None), 0, self._differenced)

    def plan(self, rows: Integers, params: Floats) -> FilterPlan:
        plan, put = super().plan(rows, params), self.block.device.put

        def residuals(trials: Rows) -> Array:
            series = put(rows[trials])
            coefficients = put(params[trials, self._form.ends[-1] : -1])
            if len(self._x) == 1:
                return self.y[series] - (coefficients @ self._x[0].T)[..., None]
            return self.y[series] - self._x[series] @ coefficients[..., None]

        return replace(plan, observations=residuals, y_rows=None) if self._x.size else plan

    def canonical(self, points: Floats) -> Floats:
        ar, ma, sar, sma, linear = np.split(points, self._split, axis=1)
        return np.column_stack([ar, arma.inverted(ma), sar, arma.inverted(sma), linear])

    def boundaries(self, points: Floats) -> Floats:
        return np.where(self._is_partial, (np.floor(points / np.pi) + 0.5) * np.pi, np.nan)

    def first_guess(self) -> Floats:
        return np.zeros((len(self.block.y), len(self.max_steps)))

    def starts(self, rows: Integers, scale: Floats) -> list[tuple[Floats, Floats]]:
        orders, linear = np.diff(self._split, prepend=0), [(0, 0), (0, self._axes.shape[1])]
        starts = [
            self.best_of(rows, np.pad(grid, linear))[:2] for grid in arima_starts.grids(orders)
        ]
        if orders.sum() > 2:  # A grid that is small enough for exact values is then too coarse.
            table = _differences(self._form, self.block.only(rows))
            residuals = (
                table[..., -1] - (table[..., :-1] @ self._least_squares[rows, :, None])[..., 0]
            )
            for grid in arima_starts.spectral(residuals, orders, self._form.period):
                points = np.pad(grid, linear)
                starts.append((points, self.values(rows, points[:, None])[:, 0]))
        return starts


def _differences(form: ArimaForm, block: Block) -> Floats:
    """The mean's column, the regressors and y, differenced, with rows of 0 in the gaps."""
    (count, steps, _), x, is_observed = block.y.shape, block.regressors.values, np.isfinite(block.y)
    table = np.concatenate([np.broadcast_to(x, (count, steps, x.shape[2])), block.y], axis=2)
    if form.differences.size:  # Carry rows over the gaps, so that they have differences.
        latest = np.maximum.accumulate(np.where(is_observed, np.arange(steps)[:, None], 0), axis=1)
        table = form.difference(np.take_along_axis(np.where(is_observed, table, np.nan), latest, 1))
        is_observed = is_observed[:, -table.shape[1] :] & np.isfinite(table[..., -1:])
    return np.where(is_observed, np.concatenate([is_observed] * form.mean + [table], axis=2), 0)


def _regression(form: ArimaForm, block: Block) -> tuple[Floats, Floats, Any]:
    """Least squares on the differences, axes for departures from it, and where it is collinear."""
    if not (size := len(block.regressors.names) + form.mean):
        return np.empty((len(block.y), 0)), np.empty((len(block.y), 0, 0)), False
    table = _differences(form, block)
    lengths = np.linalg.norm(table, axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    triangle: Any = np.linalg.qr(np.pad(table / lengths, [(0, 0), (0, size), (0, 0)]), mode="r")
    is_collinear: Any = (np.abs(triangle[:, range(size), range(size)]) < _COLLINEAR).any(axis=1)
    inverse = np.linalg.inv(
        np.where(is_collinear[:, None, None], np.eye(size), triangle[:, :-1, :-1])
    )
    inverse *= lengths[..., -1:] / lengths[..., :-1].mT
    return (inverse @ triangle[:, :-1, -1:])[..., 0], inverse * triangle[:, -1:, -1:], is_collinear
