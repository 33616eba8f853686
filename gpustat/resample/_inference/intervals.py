"""Confidence intervals from bootstrap replicates. Arrays are (values, the two ends)."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.trace import Program, record
from gpustat._core.checks import choice, fraction
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._inference.influence import acceleration_of
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.summaries.description import DESCRIPTION_SIZE, Description
from gpustat.resample._samples.types import Values

MIN_TAIL_REPLICATES = 3  # An endpoint with fewer replicates beyond it is mostly noise.


class ConfidenceInterval(NamedTuple):
    """The two ends of an interval, as a named tuple.

    Attributes
    ----------
    low, high : float or ndarray
        The lower and the upper end. The open end of a one-sided interval is infinite.

    Examples
    --------
    >>> from gpustat import resample
    >>> low, high = resample.jackknife(([3, 5, 4, 8, 10],), "mean").confidence_interval
    >>> print(f"{low:.2f} to {high:.2f}")
    2.38 to 9.62
    """

    low: Values
    high: Values


class Endpoints(NamedTuple):
    """Endpoints, their Monte Carlo errors, and how many replicates lie beyond each.

    `fell_back` is 1 where BCa is undefined, and else 0.
    """

    values: Floats
    errors: Floats
    beyond: Floats
    fell_back: Floats


def nominal_levels(confidence_level: float, alternative: str) -> Floats:
    """The probabilities of the two ends; an open end has 0 or 1."""
    tail = 1 - fraction(confidence_level, "confidence_level")
    sides = {"two-sided": [tail / 2, 1 - tail / 2], "less": [0, 1 - tail], "greater": [tail, 1]}
    return np.array(sides[choice(alternative, "alternative", sides)], float)


def percentile(replicates: Distribution, levels: Floats, other_variance: Any = 0.0) -> Endpoints:
    """Quantiles of the replicates. `other_variance` is that of the levels, if they are random."""
    return _endpoints(replicates, _percentile_levels(), levels, other_variance)


def basic(replicates: Distribution, levels: Floats) -> Endpoints:
    ends = percentile(replicates, 1 - levels)
    return ends._replace(values=2 * replicates.description.estimate[:, None] - ends.values)


def studentized(pivots: Distribution, levels: Floats, estimate: Floats, error: Floats) -> Endpoints:
    ends, error = percentile(pivots, 1 - levels), error[:, None]
    return ends._replace(values=estimate[:, None] - error * ends.values, errors=error * ends.errors)


def bca(replicates: Distribution, levels: Floats, jackknives: Array) -> Endpoints:
    """`jackknives` are the descriptions of each group's jackknife, side by side on the device."""
    formula = _bca_levels(jackknives.shape[1] // DESCRIPTION_SIZE)
    return _endpoints(replicates, formula, levels, ndtri(levels), jackknives)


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


def _endpoints(
    replicates: Distribution, formula: Program, levels: Floats, detail: Any, *constants: Array
) -> Endpoints:
    """The formula turns each end's level and `detail` into the outputs of `_around`."""
    device, ends = replicates.device, np.empty((levels.size // 2, 2, 2))
    ends[..., 0], ends[..., 1] = levels, detail
    outputs = kernels(device).apply(formula, device.put(ends), replicates.table, *constants)
    (lower, values, upper), (beyond, fell_back) = replicates.download(
        replicates.quantiles(outputs[:3]), outputs[3:]
    )
    return Endpoints(values, (upper - lower) / 4, beyond, fell_back[:, 0])


def _around(level: Any, other_variance: Any, count: Any, fell_back: Any) -> list[Any]:
    """A level between those two standard errors from it, the replicates beyond it, and `fell_back`.

    The share of replicates below a point is binomial, and the slope of the quantile function
    carries its error to the endpoint.
    """
    margin = 2 * np.sqrt(np.maximum(level * (1 - level) / count + other_variance, 0))
    return [level - margin, level, level + margin, np.minimum(level, 1 - level) * count, fell_back]


@lru_cache(1)
def _percentile_levels() -> Program:
    def levels(end: Any, replicates: Any) -> list[Any]:
        return _around(end[0], end[1], Description(*replicates).present, 0.0)

    return record(levels, 2, DESCRIPTION_SIZE)


@lru_cache(16)
def _bca_levels(groups: int) -> Program:
    def levels(end: Any, described: Any, jackknives: Any) -> list[Any]:
        (level, z_level), replicates = end, Description(*described)
        acceleration = acceleration_of([Description(*g) for g in jackknives.reshape(groups, -1)])
        count, below = replicates.present, replicates.below / replicates.present
        z0 = _normal_quantile(below)
        # Past the pole of the correction, the endpoint stays at the end of the distribution.
        inflation = 1 / np.maximum(1 - acceleration * (z0 + z_level), 0)
        z = z0 + (z0 + z_level) * inflation
        corrected = ndtr(z)
        # `below` is binomial too, and comes from the same replicates.
        derivative = np.exp((z0**2 - z**2) / 2) * (1 + inflation**2)
        derivative = np.where(np.isfinite(derivative), derivative, 0)
        covariance = np.minimum(corrected, below) - corrected * below
        variance = (derivative**2 * below * (1 - below) - 2 * derivative * covariance) / count
        fell_back = ~np.isfinite(z0) | np.isnan(acceleration)
        level, variance = np.where(fell_back, level, corrected), np.where(fell_back, 0, variance)
        return _around(level, variance, count, fell_back)

    return record(levels, 2, DESCRIPTION_SIZE, groups * DESCRIPTION_SIZE)


def _normal_quantile(probability: Any) -> Any:
    """`ndtri` for a traced function, but NaN at 0 and 1.

    Abramowitz and Stegun's 26.2.23 has three digits, and each of Halley's steps triples them.
    """
    tail = np.minimum(probability, 1 - probability)
    t = np.sqrt(-2 * np.log(tail))
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    ) - t
    for _ in range(2):
        step = (ndtr(z) - tail) * math.sqrt(2 * math.pi) * np.exp(z * z / 2)
        z = z - step / (1 + z * step / 2)
    return np.where(probability > 0.5, -z, z)
