"""Hyndman and Khandakar's (2008) choices on the CPU. The twin of kernels/kalman/arima/choice.cu."""

import math
from typing import Any

from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import unroll_sparingly
from gpustat.kalman._kernels import statuses
from gpustat.kalman._kernels.arima import sample as layout
from gpustat.kalman._kernels.arima.polynomials import has_roots_beyond
from gpustat.kalman._kernels.arima.sample import BLOCKS, VARIANT, Sample, Sizes

_STRONG_SEASON = 0.64  # The share of the detrended variance (Wang, Smith and Hyndman 2006).
_SEASONAL_SPAN, _BACKFITS = 11, 3
_KPSS_CRITICAL = 0.463  # At 5% (Kwiatkowski, Phillips, Schmidt and Shin 1992).
_MAX_DIFFERENCES = 2
_MIN_ROOT = 1.01  # A candidate with a root nearer to the unit circle forecasts badly.


@kernel
def choose_differences(
    levels: Sample, period: int, orders: Any, work: Any, forms: Any, kinds: Any
) -> None:
    unroll_sparingly()
    (count, capacity, width), steps = levels.table.shape, levels.gaps.shape[1]
    for series in range(count):
        facts, values = (
            pointer(levels.facts, series * layout.FACTS),
            pointer(work, 3 * series * steps),
        )
        length, resolution = int(facts[layout.LENGTH]), facts[layout.RESOLUTION]
        residuals = pointer(levels.table, series * capacity * width)
        for t in range(length):
            values[t] = math.nan if levels.gaps[series, t] else residuals[t]
        observed = facts[layout.INFORMATIVE]

        seasonal_d = 0
        if (
            period > 1
            and observed > 2 * period
            and _is_seasonal(values, length, period, resolution)
        ):
            length, seasonal_d = _difference(values, length, period), 1
        d = int(observed <= facts[layout.COLUMNS])  # Too short for a mean must not mean 0.
        while d < _MAX_DIFFERENCES and _has_unit_root(values, length, resolution):
            length, d = _difference(values, length, 1), d + 1
        for variant in range(2):
            form = pointer(forms, 3 * (variant * count + series))
            form[0], form[1], form[2] = d, seasonal_d, variant

        for kind in range(len(orders)):
            order = pointer(orders, kind * (BLOCKS + 1))
            reach = max(order[0], order[1], period * order[2], period * order[3])
            is_allowed = 3 * reach <= observed and not (order[VARIANT] and d + seasonal_d > 1)
            kinds[kind * count + series] = kind if is_allowed else -1


@inline
def _difference(values: Any, length: int, lag: int) -> int:
    for t in range(length - lag):
        values[t] = values[t + lag] - values[t]
    return length - lag


@inline
def _is_seasonal(values: Any, length: int, period: int, resolution: float) -> bool:
    """Fit a trend and a slowly changing season in turn, with the spans of STL."""
    for phase in range(period):
        t = phase
        while t < length and math.isnan(values[t]):
            t += period
        if t >= length:  # A step of the season that is never seen has no seasonal difference.
            return False
    trend, season = pointer(values, length), pointer(values, 2 * length)
    trend_span = math.ceil(1.5 * period / (1 - 1.5 / _SEASONAL_SPAN)) | 1
    for t in range(length):
        season[t] = 0.0
    for turn in range(2 * _BACKFITS + 1):
        is_trend = turn % 2 == 0
        fitted, other = (trend, season) if is_trend else (season, trend)
        stride, span = (1, trend_span) if is_trend else (period, _SEASONAL_SPAN)
        for phase in range(stride):
            _loess(fitted, values, other, phase, stride, length, span, is_trend)
    for t in range(length):
        trend[t] = values[t] - trend[t]
        season[t] = trend[t] - season[t]
    detrended, remainder = _centre(trend, length)[0], _centre(season, length)[0]
    return detrended > resolution and remainder < (1 - _STRONG_SEASON) * detrended


@inline
def _loess(
    fitted: Any, values: Any, other: Any, first: int, stride: int, stop: int, span: int, slope: bool
) -> None:
    """Smooth `values - other` at first, first + stride, ... with tricube weights."""
    count = (stop - first + stride - 1) // stride
    for i in range(count):
        low = max(min(i - span // 2, count - span), 0)
        high = min(low + span, count)
        reach = max(i - low, high - 1 - i) + max(span - count, 0) // 2
        total = lags = squares = level = products = 0.0
        for j in range(low, high):
            value = values[first + j * stride] - other[first + j * stride]
            if not math.isnan(value):
                lag = (j - i) / reach
                weight = 1 - abs(lag) * lag * lag
                weight *= weight * weight
                total, level = total + weight, level + weight * value
                lags, squares = lags + weight * lag, squares + weight * lag * lag
                products += weight * lag * value
        spread = total * squares - lags * lags
        is_sloped = slope and spread > 1e-6 * total * total
        line = (squares * level - lags * products) / spread
        fitted[first + i * stride] = line if is_sloped else level / total


@inline
def _centre(values: Any, length: int) -> tuple[float, int]:
    """Subtract the mean. Returns the variance and the number of values that are not NaN."""
    total, squares, count = 0.0, 0.0, 0
    for t in range(length):
        if not math.isnan(values[t]):
            total, count = total + values[t], count + 1
    for t in range(length):
        values[t] -= total / count
        squares += 0.0 if math.isnan(values[t]) else values[t] * values[t]
    return squares / count, count


@inline
def _has_unit_root(values: Any, length: int, resolution: float) -> bool:
    """The KPSS test, with Bartlett's weights for the long-run variance."""
    variance, count = _centre(values, length)
    lags, partial, squares, long_run = int(3 * math.sqrt(count) / 13), 0.0, 0.0, variance
    for t in range(length):
        if not math.isnan(values[t]):
            partial += values[t]
            squares += partial * partial
            for lag in range(1, min(lags, t) + 1):
                if not math.isnan(values[t - lag]):
                    long_run += 2 * (1 - lag / (lags + 1)) * values[t] * values[t - lag] / count
    return variance > resolution and squares > _KPSS_CRITICAL * count * count * long_run


@kernel
def choose_orders(
    optima: Any, orders: Any, sizes: Sizes, regressors: int, kinds: Any, warm: Any
) -> None:
    unroll_sparingly()
    widths = sizes.p, sizes.q, sizes.seasonal_p, sizes.seasonal_q
    for series in range(sizes.series):
        min_criterion, best, work = math.inf, 0, pointer(warm, series * warm.shape[1])
        for kind in range(len(orders)):
            problem, order = kind * sizes.series + series, pointer(orders, kind * (BLOCKS + 1))
            terms = order[0] + order[1] + order[2] + order[3]
            parameters = terms + order[VARIANT] + regressors + 1
            observations = optima.reported[problem, -1]
            df = observations - parameters - 1
            criterion = parameters * observations / max(df, 1.0) - optima.value[problem]
            if optima.status[problem] == statuses.EXACT:
                criterion = -math.inf
            is_better, column = criterion < min_criterion and (df > 0 or not terms), 0
            for block in range(BLOCKS if is_better else 0):
                for j in range(order[block]):
                    work[j] = optima.reported[problem, column + j] * (1 if block % 2 else -1)
                radius = _MIN_ROOT ** (sizes.period if block > 1 else 1)
                is_better &= has_roots_beyond(radius, work, 1, order[block], work)
                column += widths[block]
            if is_better:
                min_criterion, best = criterion, kind
        kinds[series] = best
        for i in range(warm.shape[1]):
            work[i] = optima.point[best * sizes.series + series, i]
