"""Confidence intervals from bootstrap replicates. Arrays are (values, the two ends)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice, fraction
from gpustat.resample._inference.distribution import Distribution

MIN_TAIL_REPLICATES = 3  # An endpoint with fewer replicates beyond it is mostly noise.


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


class Endpoints(NamedTuple):
    """Endpoints, their Monte Carlo errors, and how many replicates lie beyond each."""

    values: Floats
    errors: Floats
    beyond: Floats
    fell_back: Any = False


def nominal_levels(confidence_level: float, alternative: str) -> Floats:
    """The probabilities of the two ends; an open end has 0 or 1."""
    tail = 1 - fraction(confidence_level, "confidence_level")
    sides = {"two-sided": [tail / 2, 1 - tail / 2], "less": [0, 1 - tail], "greater": [tail, 1]}
    return np.array(sides[choice(alternative, "alternative", sides)], float)


def percentile(replicates: Distribution, levels: Floats, other_variance: Any = 0) -> Endpoints:
    """Quantiles of the replicates, with their Monte Carlo errors.

    The share of replicates below a point is binomial, and the slope of the quantile function
    carries its error to the endpoint. `other_variance` is added if the level itself is random.
    """
    count = replicates.count[:, None]
    margin = 2 * np.sqrt(np.maximum(levels * (1 - levels) / count + other_variance, 0))
    errors = (replicates.quantiles(levels + margin) - replicates.quantiles(levels - margin)) / 4
    return Endpoints(replicates.quantiles(levels), errors, np.minimum(levels, 1 - levels) * count)


def basic(replicates: Distribution, levels: Floats, estimate: Floats) -> Endpoints:
    ends = percentile(replicates, 1 - levels)
    return ends._replace(values=2 * estimate[:, None] - ends.values)


def studentized(pivots: Distribution, levels: Floats, estimate: Floats, error: Floats) -> Endpoints:
    ends, error = percentile(pivots, 1 - levels), error[:, None]
    return Endpoints(estimate[:, None] - error * ends.values, error * ends.errors, ends.beyond)


def bca(
    replicates: Distribution,
    levels: Floats,
    estimate: Floats,
    acceleration: Floats,
    rounding: Floats,
) -> Endpoints:
    count = replicates.count[:, None]
    below = replicates.count_below(estimate, rounding)[:, None] / count
    z0 = ndtri(below)
    # Past the pole of the correction, the endpoint stays at the end of the distribution.
    inflation = 1 / np.maximum(1 - acceleration[:, None] * (z0 + ndtri(levels)), 0)
    z = z0 + (z0 + ndtri(levels)) * inflation
    corrected = ndtr(z)
    # `below` is binomial too, and comes from the same replicates.
    derivative = np.nan_to_num(np.exp((z0**2 - z**2) / 2) * (1 + inflation**2))
    covariance = np.minimum(corrected, below) - corrected * below
    variance = (derivative**2 * below * (1 - below) - 2 * derivative * covariance) / count

    fell_back = ~np.isfinite(z0) | np.isnan(acceleration[:, None])
    ends = percentile(
        replicates, np.where(fell_back, levels, corrected), np.where(fell_back, 0, variance)
    )
    return ends._replace(fell_back=fell_back[:, 0])


def calibrated(
    replicates: Distribution, levels: Floats, inner_levels: Distribution, n_inner: int
) -> Endpoints:
    """The double bootstrap's interval: percentiles at levels calibrated to the nominal coverage.

    `inner_levels` are the shares of each resample's inner replicates that lie below the estimate.
    """
    adjusted = percentile(inner_levels, levels)
    ends = percentile(replicates, adjusted.values, adjusted.errors**2)
    is_resolved = np.minimum(adjusted.values, 1 - adjusted.values) > 0.5 / (n_inner + 1)
    return ends._replace(beyond=np.minimum(ends.beyond, adjusted.beyond) * is_resolved)
