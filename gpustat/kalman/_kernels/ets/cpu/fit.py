"""The likelihood of any ETS model, a trial point to a lane. The twin of ets/fit.cu."""

import math
from typing import Any

import numpy as np

from gpustat._backend import simd
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import fma, load, select, store, view
from gpustat._core import optimize
from gpustat._core.optimize.state import FIGURES
from gpustat.kalman._kernels.ets import tables as at
from gpustat.kalman._kernels.statuses import TOO_SHORT

LANES = max(simd.BYTES // 4, 8)  # Two registers, so that one works while the other divides.
_MANTISSA, _BIAS = 2**52 - 1, 1023


@kernel
def fit(search: Any, candidates: Any, values: Any, facts: Any, guesses: Any) -> None:
    period = guesses.shape[2] - at.INDICES
    models, seasons = np.empty((len(search.reports) // 2, LANES)), np.empty(period * LANES)
    starts, sums = np.empty(LANES, np.int64), np.empty((3, LANES))
    count = optimize.advance(search)
    while count:
        for first in range(0, count, LANES):
            steps = 0
            for lane in range(LANES):
                series, number = divmod(search.problems[first + lane], len(candidates))
                point, model = search.points[:, first + lane], models[:, lane]
                _build(model, point, candidates[number], facts[series], guesses[series])
                starts[lane] = series * values.shape[1]
                steps = max(steps, int(facts[series, at.SPAN]))
            _sum_errors(models, seasons, values, load(starts, 0, LANES), steps, sums)
            for lane in range(LANES):
                request, purpose = first + lane, search.purposes[first + lane]
                series, number = divmod(search.problems[request], len(candidates))
                n, variance = facts[series, at.COUNT], sums[0, lane] / facts[series, at.COUNT]
                log_scales = math.log(sums[1, lane]) + math.log(2) * sums[2, lane]
                value = -n / 2 * (math.log(2 * math.pi * (variance + at.VARIANCE_FLOOR)) + 1)
                search.values[request] = 0.0 if purpose == optimize.CHECK else value - log_scales
                if purpose == optimize.REPORT:
                    report, k = search.reports[:, request], candidates[number, at.PARAMETERS]
                    _report(report, models[:, lane], facts[series], k, variance, value - log_scales)
        count = optimize.advance(search)


@inline
def _coordinate(point: Any, position: float) -> float:
    return point[int(position)] if position >= 0 else 0.0


@inline
def _share(coordinate: float) -> float:
    """Goes from 0 at even numbers to 1 at odd ones, and is level at both."""
    x = abs(coordinate - 2 * np.floor(coordinate / 2 + 0.5))
    return float(x * x * (3 - 2 * x))


@inline
def _build(model: Any, point: Any, candidate: Any, facts: Any, guesses: Any) -> None:
    """The first states are searched as offsets from their guesses. The seasons keep their sum."""
    guess, spread = guesses[int(candidate[at.SEASON_KIND])], facts[at.SPREAD]
    low, high = candidate[at.MIN_ALPHA], candidate[at.MAX_ALPHA]
    model[at.ALPHA] = alpha = low + (high - low) * _share(_coordinate(point, candidate[at.ALPHA]))
    max_beta = alpha * candidate[at.MAX_BETA_SHARE]
    model[at.BETA] = max_beta * _share(_coordinate(point, candidate[at.BETA]))
    model[at.GAMMA] = (1 - alpha) * _share(_coordinate(point, candidate[at.GAMMA]))
    damping = (at.MAX_PHI - at.MIN_PHI) * _share(_coordinate(point, candidate[at.PHI]))
    model[at.PHI] = at.MAX_PHI - damping if candidate[at.PHI] >= 0 else 1.0
    level, slope = guess[at.HEAD_MEAN], candidate[at.DRIFT] * guess[at.WHOLE_SLOPE]
    if candidate[at.SLOPE] >= 0:
        level, slope = guess[at.HEAD_INTERCEPT], guess[at.HEAD_SLOPE]
    model[at.LEVEL] = level + spread * _coordinate(point, candidate[at.LEVEL])
    model[at.SLOPE] = slope + spread * _coordinate(point, candidate[at.SLOPE])
    period = len(guess) - at.INDICES
    for j in range(period):
        model[at.SEASONS + j] = guess[at.INDICES + j]
    for j in range(period - 1 if candidate[at.SEASONS] >= 0 else 0):
        offset = spread * point[int(candidate[at.SEASONS]) + j]
        model[at.SEASONS + j] += offset
        model[at.SEASONS + period - 1] -= offset
    model[at.ERROR], model[at.SEASON] = candidate[at.ERROR_KIND], candidate[at.SEASON_KIND]


@inline
def _row(models: Any, row: int) -> Any:
    return load(models, row * LANES, LANES)


@inline
def _sum_errors(models: Any, seasons: Any, values: Any, starts: Any, steps: int, sums: Any) -> None:
    """The sum of squared errors; and the product of their scales, as a mantissa and an exponent."""
    alpha, beta, gamma = _row(models, at.ALPHA), _row(models, at.BETA), _row(models, at.GAMMA)
    phi, level, slope = _row(models, at.PHI), _row(models, at.LEVEL), _row(models, at.SLOPE)
    is_relative = _row(models, len(models) + at.ERROR) == at.MULTIPLICATIVE
    is_adjusted = _row(models, len(models) + at.ERROR) == at.SEASONAL
    is_product = _row(models, len(models) + at.SEASON) == at.MULTIPLICATIVE
    for offset in range(0, len(seasons), LANES):
        store(seasons, offset, load(models, at.SEASONS * LANES + offset, LANES))
    squares, scales, exponent = simd.splat(0.0, LANES), simd.splat(1.0, LANES), starts - starts
    offset = 0
    for t in range(steps):
        y, season = simd.gather(values, t, starts), load(seasons, offset, LANES)
        slope = phi * slope
        trend, is_seen = level + slope, y == y
        mean = select(is_product, trend * season, trend + season)
        error = select(is_seen, y - mean, 0.0)
        relative = error / mean
        shock = select(is_product, relative * trend, error)
        level, slope = fma(alpha, shock, trend), fma(beta, shock, slope)
        store(seasons, offset, fma(gamma, select(is_product, relative * season, error), season))
        scaled = select(is_relative, relative, select(is_adjusted, shock, error))
        squares = select(is_seen, fma(scaled, scaled, squares), squares)
        scales *= select(is_seen, select(is_relative, mean, select(is_adjusted, season, 1.0)), 1.0)
        offset = offset + LANES if offset + LANES < len(seasons) else 0
        if t % 8 == 7 or t == steps - 1:
            bits = view(simd.vabs(scales), np.int64)
            exponent += (bits >> 52) - _BIAS
            scales = view(bits & _MANTISSA | _BIAS << 52, np.float64)
    store(sums, 0, squares)
    store(sums, LANES, scales)
    store(sums, 2 * LANES, simd.convert(exponent, np.float64))


@inline
def _report(report: Any, model: Any, facts: Any, k: float, variance: float, value: float) -> None:
    """In the units of y. Of the `k` parameters, all but the variance use a degree of freedom."""
    n, unit, end = facts[at.COUNT], facts[at.UNIT], len(model)
    last_in_units = at.SEASONS if model[at.SEASON] == at.MULTIPLICATIVE else end + at.SIGMA2
    for column in range(end):
        report[column] = model[column] * (unit if at.LEVEL <= column < last_in_units else 1.0)
    sigma2 = variance * n / (n - k + 1) if n >= k else model[at.LEVEL] ** 2
    sigma2 *= 1.0 if model[at.ERROR] == at.MULTIPLICATIVE else unit * unit
    report[end + at.SIGMA2], report[2 * end + at.SIGMA2] = sigma2, 2 * sigma2 * sigma2 / n
    is_wild = model[at.ERROR] == at.MULTIPLICATIVE and variance > at.MAX_RELATIVE_VARIANCE
    report[end + at.AICC] = 2 * (k * n / max(n - k - 1, 1e-9) - value) + is_wild * at.LAST_AICC


@kernel
def choose(optima: Any, facts: Any, table: Any) -> None:
    candidates, width = len(optima) // len(table), (table.shape[1] - 4) // 2
    for series in range(len(table)):
        row, best, min_aicc = table[series], -1, math.inf
        for number in range(candidates):
            aicc = optima[series * candidates + number, FIGURES + width + at.AICC]
            if aicc < min_aicc:
                best, min_aicc = number, aicc
        optimum, n = optima[series * candidates + max(best, 0)], facts[series, at.COUNT]
        for column in range(2 * width):
            row[column] = optimum[FIGURES + column] if best >= 0 else np.nan
        row[width + at.TRAITS], row[width + at.CANDIDATE] = facts[series, at.FLAGS], best
        row[-4] = optimum[1] - n * math.log(facts[series, at.UNIT]) if best >= 0 else np.nan
        row[-3], row[-2], row[-1] = n, optimum[2], optimum[0] if best >= 0 else TOO_SHORT
