"""An ETS model's states, likelihood and forecasts at given parameters. The twin of ets/track.cu."""

import math
from typing import Any

import numpy as np

from gpustat._backend.jit import inline, kernel
from gpustat.kalman._kernels.ets import tables as at


@kernel
def track(y: Any, ends: Any, models: Any, totals: Any, states: Any, mean: Any, var: Any) -> None:
    seasons = np.empty((models.shape[1] + at.SIGMA2 - at.SEASONS, 4))
    for series in range(len(y)):
        model = models[series]
        level, slope, phase, last = _filter(
            y[series], model, seasons, totals[series], states[series]
        )
        skipped = max(ends[series] - 1 - last, 0)
        _forecast(model, level, slope, seasons, phase, skipped, mean[series], var[series])


@inline
def _filter(y: Any, model: Any, seasons: Any, totals: Any, states: Any) -> Any:
    """Returns the level, the slope and the next season after the last observation, and its step."""
    first, last = 0, len(y) - 1
    while last >= 0 and math.isnan(y[last]):
        last -= 1
    while first < last and math.isnan(y[first]):
        first += 1
    for t in range(len(states)):
        for column in range(4):
            states[t, column] = np.nan
    for j in range(len(seasons)):
        seasons[j, 0] = model[at.SEASONS + j]
        seasons[j, 1] = seasons[j, 2] = seasons[j, 3] = 0.0
    level, slope, phase = model[at.LEVEL], model[at.SLOPE], 0
    is_product, squares, log_scales, n = model[at.SEASON] == at.MULTIPLICATIVE, 0.0, 0.0, 0
    for t in range(first, last + 1):
        slope, season = model[at.PHI] * slope, seasons[phase, 0]
        level += slope
        mean = level * season if is_product else level + season
        if not math.isnan(y[t]):
            error, scale = y[t] - mean, _scale(model, mean, season)
            shock = error / season if is_product else error
            seasons[phase, 0] += model[at.GAMMA] * (error / level if is_product else error)
            level, slope = level + model[at.ALPHA] * shock, slope + model[at.BETA] * shock
            squares, n = squares + (error / scale) ** 2, n + 1
            if len(totals):
                log_scales += math.log(abs(scale))
        if len(states):
            states[t, 0], states[t, 1] = level, slope
            states[t, 2], states[t, 3] = seasons[phase, 0], mean
        phase = phase + 1 if phase + 1 < len(seasons) else 0
    if len(totals):
        totals[0] = -n / 2 * (math.log(2 * math.pi * squares / n) + 1) - log_scales
        totals[1], totals[2] = squares / n, n
    return level, slope, phase, last


@inline
def _scale(model: Any, mean: float, season: float) -> float:
    if model[at.ERROR] == at.ADDITIVE:
        return 1.0
    return mean if model[at.ERROR] == at.MULTIPLICATIVE else season


@inline
def _forecast(
    model: Any,
    level: float,
    slope: float,
    seasons: Any,
    phase: int,
    skipped: int,
    mean: Any,
    var: Any,
) -> None:
    """Carry the states' covariances forward: `ll`, `lb` and `bb` are those of level and slope.

    A row of `seasons` has the state, its variance, and its covariances with the level and the
    slope of one period ago. A product of level and season is expanded to first order.
    """
    phi, power, powers = model[at.PHI], 1.0, 0.0
    for _ in range(len(seasons)):
        power *= phi
        powers += power
    is_product, ll, lb, bb = model[at.SEASON] == at.MULTIPLICATIVE, 0.0, 0.0, 0.0
    for step in range(-skipped, len(mean)):
        slope, season = phi * slope, seasons[phase, 0]
        level += slope
        ll, lb, bb = ll + phi * (2 * lb + phi * bb), phi * (lb + phi * bb), phi * phi * bb
        ss, ls = seasons[phase, 1], seasons[phase, 2] + powers * seasons[phase, 3]
        by_level, by_season = (season, level) if is_product else (1.0, 1.0)
        expected = level * season if is_product else level + season
        spread = by_level * (by_level * ll + 2 * by_season * ls) + by_season * by_season * ss
        squared_scale = _scale(model, expected, season) ** 2
        noise = model[at.SIGMA2] * (squared_scale + spread * (model[at.ERROR] == at.MULTIPLICATIVE))
        if step >= 0:
            mean[step], var[step] = expected, spread + noise
        alpha, beta = model[at.ALPHA] / by_level, model[at.BETA] / by_level
        gamma = model[at.GAMMA] / by_season
        ll, lb, bb = ll + alpha * alpha * noise, lb + alpha * beta * noise, bb + beta * beta * noise
        seasons[phase, 1], seasons[phase, 2] = (
            ss + gamma * gamma * noise,
            ls + alpha * gamma * noise,
        )
        seasons[phase, 3] = power * seasons[phase, 3] + beta * gamma * noise
        phase = phase + 1 if phase + 1 < len(seasons) else 0
