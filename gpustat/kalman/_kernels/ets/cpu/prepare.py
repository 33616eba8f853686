"""A series' traits and first states, by classical decomposition. The twin of ets/prepare.cu."""

import math
from typing import Any

import numpy as np

from gpustat._backend.jit import inline, kernel
from gpustat.kalman._kernels.ets import tables as at

_MIN_HEAD = 10  # The first steps, whose line starts the level and slope; at least two periods.


@kernel
def prepare(y: Any, candidates: Any, values: Any, facts: Any, guesses: Any, kinds: Any) -> None:
    for series in range(len(y)):
        first, traits = _describe(y[series], values[series], facts[series])
        span, period = int(facts[series, at.SPAN]), guesses.shape[2] - at.INDICES
        given, filled = y[series, first : first + span], values[series, :span]
        has_cycles = period > 1 and span >= 2 * period
        score = _season_score(filled, period) if has_cycles else 0.0
        traits |= at.FEW_CYCLES * (period > 1 and not has_cycles)
        traits |= at.HAS_SEASON * (abs(score) > at.SEASON_SCORE)
        if score > at.STRONG_SEASON_SCORE:  # Zeros that keep to a calendar are a season.
            traits &= ~at.INTERMITTENT
        traits |= at.UNSEEN_SEASON * _has_unseen_season(given, period)
        _decompose(given, filled, guesses[series], has_cycles)
        for t in range(span):
            if math.isnan(given[t]):
                filled[t] = np.nan
        for season in range(3):
            _guess_trend(filled, guesses[series, season], season)
        facts[series, at.FLAGS] = traits
        for number in range(len(candidates)):
            needs, excludes = (
                int(candidates[number, at.NEEDS]),
                int(candidates[number, at.EXCLUDES]),
            )
            suits = traits & (needs | excludes) == needs
            is_long = facts[series, at.COUNT] >= candidates[number, at.MIN_OBSERVATIONS]
            kinds[series, number] = number if suits and is_long else -1


@inline
def _describe(y: Any, values: Any, facts: Any) -> tuple[int, int]:
    """Fill the facts, and the values with lines across their gaps. Returns the first step too."""
    first, last, count, since_demand, demands, low, high = 0, -1, 0, 0, 0, math.inf, -math.inf
    for t in range(len(y)):
        values[t] = np.nan
        if not math.isnan(y[t]):
            first, last, count = first if count else t, t, count + 1
            low, high = min(low, y[t]), max(high, y[t])
            demands += y[t] != 0
            since_demand += demands > 0
    largest = max(-low, high)
    unit, previous, movement = largest if largest > 0 else 1.0, 0, 0.0
    for t in range(last + 1 - first):
        values[t] = y[first + t] / unit
        if t and not math.isnan(y[first + t]):
            change = values[t] - values[previous]
            for gap in range(previous + 1, t):
                values[gap] = values[previous] + change * (gap - previous) / (t - previous)
            previous, movement = t, movement + abs(change)
    facts[at.SPAN], facts[at.COUNT], facts[at.UNIT] = last + 1 - first, count, unit
    facts[at.SPREAD] = movement / max(count - 1, 1)
    traits = at.INFINITE * (largest == math.inf) | at.POSITIVE * (low > 0)
    traits |= (at.CONSTANT | at.NAIVE) * (count > 1 and low == high)
    traits |= (at.TINY | at.NAIVE) * (count <= at.MAX_TINY) | at.GAPS * (count <= last - first)
    is_sparse = low == 0 and since_demand > at.MIN_DEMAND_INTERVAL * demands
    return first, traits | at.INTERMITTENT * is_sparse


@inline
def _season_score(values: Any, period: int) -> float:
    """The autocorrelation at the period, over Bartlett's standard error."""
    span, mean, variance, squares, correlation = len(values), 0.0, 0.0, -1.0, 0.0
    for t in range(span):
        mean += values[t] / span
    for lag in range(period + 1):
        product = 0.0
        for t in range(span - lag):
            product += (values[t] - mean) * (values[t + lag] - mean)
        variance = variance if lag else product + at.VARIANCE_FLOOR
        squares, correlation = squares + 2 * correlation**2, product / variance
    return correlation * math.sqrt(span / max(squares, 1.0))


@inline
def _has_unseen_season(given: Any, period: int) -> bool:
    has_unseen = False
    for first in range(period):
        t = first
        while t < len(given) and math.isnan(given[t]):
            t += period
        has_unseen |= t >= len(given)
    return has_unseen


@inline
def _decompose(given: Any, values: Any, guesses: Any, has_cycles: bool) -> None:
    """Each season's mean difference from a centred moving average, and its mean ratio to it."""
    period = guesses.shape[1] - at.INDICES
    half, differences, ratios = period // 2, 0.0, 0.0
    for column in range(at.INDICES, at.INDICES + period):
        difference, ratio, count = 0.0, 0.0, 0
        for t in range(column - at.INDICES, (len(values) - half) * has_cycles, period):
            if t >= half and not math.isnan(given[t]):
                trend = 0.0 if period % 2 else -(values[t - half] + values[t + half]) / 2
                for near in range(t - half, t + half + 1):
                    trend += values[near]
                difference += values[t] - trend / period
                ratio += values[t] * period / trend
                count += 1
        guesses[at.NONE, column] = 0.0
        guesses[at.ADDITIVE, column] = difference / max(count, 1)
        guesses[at.MULTIPLICATIVE, column] = ratio / count if count else 1.0
        differences += guesses[at.ADDITIVE, column]
        ratios += guesses[at.MULTIPLICATIVE, column]
    for column in range(at.INDICES, at.INDICES + period):
        guesses[at.ADDITIVE, column] -= differences / period
        guesses[at.MULTIPLICATIVE, column] *= period / ratios


@inline
def _guess_trend(values: Any, guess: Any, season: int) -> None:
    """Least-squares lines through the start and the whole of the seasonally adjusted series."""
    period = len(guess) - at.INDICES
    head = min(max(_MIN_HEAD, 2 * period), len(values))
    count, time, mean, squares, products = 0, 0.0, 0.0, 0.0, 0.0
    guess[at.HEAD_MEAN] = guess[at.HEAD_INTERCEPT] = guess[at.HEAD_SLOPE] = 0.0
    for t in range(len(values)):
        if not math.isnan(values[t]):
            index = guess[at.INDICES + t % period]
            adjusted = values[t] / index if season == at.MULTIPLICATIVE else values[t] - index
            count, lead = count + 1, t + 1 - time
            time, mean = time + lead / count, mean + (adjusted - mean) / count
            squares += lead * (t + 1 - time)
            products += lead * (adjusted - mean)
        if t == head - 1:
            slope = products / squares if count > 1 else 0.0
            guess[at.HEAD_MEAN], guess[at.HEAD_SLOPE] = mean, slope
            guess[at.HEAD_INTERCEPT] = mean - slope * time
    guess[at.WHOLE_SLOPE] = products / squares if count > 1 else 0.0
