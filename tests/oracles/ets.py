"""Exponential smoothing in its component form, as in Hyndman and Athanasopoulos' textbook."""

import numpy as np


def step(kinds, params, level, slope, season, observe):
    """The prediction, the observation that `observe` makes of it, and the states after that."""
    alpha, beta, gamma = params["alpha"], params.get("beta", 0), params.get("gamma", 0)
    phi, is_product = params.get("phi", 1), kinds[2] == "M"
    trend = level + phi * slope
    mean = trend * season if is_product else trend + season
    y = observe(mean)
    new_level = alpha * (y / season if is_product else y - season) + (1 - alpha) * trend
    slope = beta / alpha * (new_level - level) + (1 - beta / alpha) * phi * slope
    season = gamma * (y / trend if is_product else y - trend) + (1 - gamma) * season
    return mean, y, new_level, slope, season


def smooth(kinds, params, y):
    """The predictions, the log-likelihood and the last states. A gap is taken as predicted."""
    seasons = [value for name, value in params.items() if name.startswith("season")] or [0]
    level, slope, means = params["level"], params.get("slope", 0), []
    for value in y:
        mean, _, level, slope, season = step(
            kinds, params, level, slope, seasons[0], lambda m, v=value: m if np.isnan(v) else v
        )
        seasons = [*seasons[1:], season]
        means.append(mean)
    means, seen = np.array(means), ~np.isnan(y)
    scales = np.abs(means[seen]) if kinds[0] == "M" else np.ones(seen.sum())
    variance = np.mean(((y - means)[seen] / scales) ** 2)
    loglik = -seen.sum() / 2 * (np.log(2 * np.pi * variance) + 1) - np.log(scales).sum()
    return means, loglik, (level, slope, seasons)


def simulate(kinds, params, states, noise):
    """Paths from these states, for standard normal `noise` of (steps, paths)."""
    (level, slope, seasons), paths = states, []
    for row in np.sqrt(params["sigma2"]) * noise:

        def observe(mean, row=row):
            return mean + row * (mean if kinds[0] == "M" else 1)

        _, y, level, slope, season = step(kinds, params, level, slope, seasons[0], observe)
        seasons = [*seasons[1:], season]
        paths.append(y)
    return np.array(paths)
