"""From a problem to its estimates, their standard errors, and a status for each series."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.kalman._fitting import newton
from gpustat.kalman._fitting.newton import Optimum
from gpustat.kalman._fitting.specification import Block, Estimator, Problem, Solution
from gpustat.kalman._kernels import totals as filter_status
from gpustat.kalman._kernels.statuses import (
    COLLINEAR,
    EXACT,
    NO_START,
    NOT_CONVERGED,
    NOT_FINITE,
    OK,
    TOO_SHORT,
)

_MAX_DEFICIT = 15  # A start whose log-likelihood is further below the best one is skipped.
_SAME_VALUE = 1e-6
_MIN_VARIANCE = 1e-100
_ROUNDING = 1e-14  # Of the largest value of y.


class NumPySearch(Estimator):
    _is_host_driven = True

    def __init__(self, specification: Any) -> None:
        self._specification = specification

    def _estimate(self, block: Block) -> Solution:
        searched = len(self._specification._searched_names(block.regressors.names))
        solution = Solution.blank(len(block.y), searched)
        for problem in self._specification._problems(block):
            for array, values in zip(solution, solve(problem, searched), strict=True):
                array[problem.block.series - block.series[0]] = values
        return solution


def solve(problem: Problem, parameters: int) -> Solution:
    y, first = problem.block.y, problem.first_guess()
    totals = problem.totals(np.arange(len(y)), first[:, None])
    largest = np.nan_to_num(np.fmax.reduce(np.abs(y), axis=(1, 2)))
    failures = {
        NOT_FINITE: np.isinf(y).any(axis=(1, 2)),
        TOO_SHORT: totals.informative <= parameters,
        COLLINEAR: problem.is_collinear | (totals.status == filter_status.UNDETERMINED),
        NO_START: totals.status != filter_status.OK,
        EXACT: problem.is_exact(totals, _ROUNDING * largest),
    }
    result = Solution.blank(len(y), parameters)
    result.status[:] = np.select(list(failures.values()), list(failures), OK)
    result.informative[:] = totals.informative
    if len(rows := np.flatnonzero(result.status == EXACT)):  # So that they can be forecast.
        variance = np.maximum((_ROUNDING * largest[rows]) ** 2, _MIN_VARIANCE)
        result.params[rows] = problem.exact_params(rows, variance)
    if len(rows := np.flatnonzero(result.status == OK)):
        best = _multistart(problem, rows, problem.starts(rows, totals.scale[rows]))
        is_bound = _snap_to_bounds(problem, rows, best)
        params, se = _with_standard_errors(problem, rows, best)
        se[:, : is_bound.shape[1]][is_bound] = np.nan
        result.params[rows], result.se[rows], result.loglik[rows] = params, se, best.value
        result.iterations[rows] = best.iterations
        result.status[rows] = np.where(best.converged, OK, NOT_CONVERGED)
    return result


def _maximize(
    problem: Problem, rows: Integers, start: Any, incumbent: Optimum | None = None
) -> Optimum:
    return newton.maximize(
        problem.values, rows, start, problem.max_steps, problem.canonical, incumbent
    )


def _multistart(problem: Problem, rows: Integers, starts: list[tuple[Floats, Floats]]) -> Optimum:
    """Search from each of a series' starts, the highest first, and return the best optimum."""
    points, values = map(np.array, zip(*starts, strict=True))
    order = np.argsort(-values, axis=0, kind="stable")
    points = np.take_along_axis(points, order[..., None], 0)
    values = np.take_along_axis(values, order, 0)
    best = _maximize(problem, rows, (points[0], values[0]))
    for point, value in zip(points[1:], values[1:], strict=True):
        subset = np.flatnonzero((value > best.value - _MAX_DEFICIT) | ~best.converged)
        _restart(problem, rows, best, subset, (point[subset], value[subset]))
    return best


def _restart(problem: Problem, rows: Integers, best: Optimum, subset: Integers, start: Any) -> None:
    """Search again for a `subset`. Update `best` where that gains, or ties and converges."""
    incumbent = best.only(subset)
    candidate = _maximize(problem, rows[subset], start, incumbent)
    margin = np.where(candidate.converged & ~incumbent.converged, -_SAME_VALUE, _SAME_VALUE)
    wins = candidate.value > incumbent.value + margin
    for array, new in zip(best, candidate, strict=True):
        array[subset[wins]] = new[wins]


def _snap_to_bounds(problem: Problem, rows: Integers, best: Optimum) -> Any:
    """Put each parameter on its bound if that costs nothing. Returns which are there."""
    has_bounds = ~np.isnan(problem.boundaries(best.point[:1]))[0]
    for may_restart in (True, False):
        for column in np.flatnonzero(has_bounds):
            point = best.point.copy()
            point[:, column] = problem.boundaries(point)[:, column]
            value = problem.values(rows, point[:, None])[:, 0]
            gain = value - best.value
            same = (gain > -_SAME_VALUE / 10) & (gain < 10 * _SAME_VALUE)
            best.point[same], best.value[same] = point[same], value[same]
            if may_restart and len(subset := np.flatnonzero(~same & (gain > -1))):
                _restart(problem, rows, best, subset, (point[subset], value[subset]))
    return best.point == problem.boundaries(best.point)


def _with_standard_errors(problem: Problem, rows: Integers, best: Optimum) -> tuple[Floats, Floats]:
    """The parameters, and their errors by the delta method. Flat directions give NaN."""
    count, size = best.point.shape
    offsets = np.vstack([np.zeros((1, size)), newton.stencil(size, central=True)])
    points = best.point[:, None] + offsets @ best.basis.mT
    totals = problem.totals(rows, points)
    params = problem.params(rows.repeat(len(offsets)), points.reshape(count * len(offsets), size))
    values = totals.loglik
    if problem.concentrated is not None:
        params[:, problem.concentrated], values = totals.scale, totals.concentrated_loglik
    params, values = params.reshape(count, len(offsets), -1), values.reshape(count, -1)

    _, information = newton.differences(values[:, 1:] - values[:, :1], size)
    information[~np.isfinite(values).all(axis=1)] = 0
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    jacobian = (params[:, 1 : size + 1] - params[:, size + 1 : 2 * size + 1]).mT / 2 @ eigenvectors
    contributions = jacobian**2 / np.maximum(eigenvalues, newton.FLAT)[:, None]
    variances = contributions.sum(axis=2)
    variances[
        (contributions * (eigenvalues <= newton.FLAT)[:, None]).sum(axis=2) > variances / 2
    ] = np.nan
    if (column := problem.concentrated) is not None:
        variances[:, column] += 2 * params[:, 0, column] ** 2 / totals.informative[:: len(offsets)]
    return params[:, 0], np.sqrt(variances)
