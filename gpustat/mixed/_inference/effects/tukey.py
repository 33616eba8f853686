"""The studentised range, for whole arrays. SciPy's takes milliseconds for each value."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from gpustat._backend.arrays import Floats

NODES, VALUES_AT_ONCE = 256, 4096
MAX_RANGE = 53.0  # The range of normal values exceeds this with a probability near 1e-300.
MAX_DF = 1e8  # Beyond, the density's constant would lose more than is gained.
MAX_ROOTS = 24  # Critical values for more degrees of freedom than these are interpolated.


def exceedance(ranges: Floats, means: int, df: Floats) -> Floats:
    """The probability that the studentised range of so many means exceeds each of the `ranges`."""
    starts = range(0, len(ranges), VALUES_AT_ONCE)
    parts = [slice(start, start + VALUES_AT_ONCE) for start in starts]
    return np.concatenate([[], *(_exceedance(ranges[part], df[part], means) for part in parts)])


def critical(tail: float, means: int, df: Floats) -> Floats:
    """The range that is exceeded with this probability, for each of the degrees of freedom."""
    from scipy.interpolate import CubicSpline
    from scipy.optimize.elementwise import find_root

    def excess(ranges: Floats, df: Floats) -> Floats:
        return np.log(_exceedance(ranges, df, means) / tail)

    def roots(df: Floats) -> Floats:
        # It lies between those of one pair and of Bonferroni's bound for all pairs.
        low, high = (-(2**0.5) * special.stdtrit(df, tail / n) for n in (2, means * (means - 1)))
        bracket = 0.99 * low, 1.01 * high
        return find_root(excess, bracket, args=(df,), tolerances={"xrtol": 1e-8}).x

    inverses, positions = np.unique((1 / df.clip(0, MAX_DF)).round(10), return_inverse=True)
    if len(inverses) <= MAX_ROOTS:
        return roots(1 / inverses)[positions]
    nodes = np.linspace(inverses[0] ** 0.5, inverses[-1] ** 0.5, MAX_ROOTS) ** 2
    return np.exp(CubicSpline(nodes, np.log(roots(1 / nodes)))(inverses))[positions]


def _exceedance(ranges: Floats, df: Floats, means: int) -> Floats:
    """Integrate over the logarithm of s, where df s^2 is chi-square, by the trapezoidal rule."""
    half = df.clip(0, MAX_DF) / 2
    low = np.log(special.gammaincinv(half, 1e-13)) / 2 - np.log(np.hypot(half**0.5, ranges / 2))
    high = np.log(special.gammainccinv(half, 1e-13) / half) / 2
    logs = np.linspace(low, high, NODES)
    density = half * (2 * logs - np.expm1(2 * logs) + np.log(half) - 1) - special.gammaln(half)
    tails = _log_range_exceedance(means)(np.minimum(ranges * np.exp(logs), MAX_RANGE))
    return (2 * np.exp(density + tails).sum(axis=0) * (high - low) / (NODES - 1)).clip(1e-300, 1)


@lru_cache(16)
def _log_range_exceedance(means: int) -> Any:
    """As a spline, log P(range > w) for so many standard normal values.

    It integrates, over their maximum z, the chance that some other lies below z - w.
    """
    from scipy.interpolate import CubicSpline

    ranges = np.sinh(np.linspace(0, np.arcsinh(MAX_RANGE / 4), 240)) * 4
    step = 0.125
    z = ranges / 2 + np.arange(-8, 9, step)[:, None]
    below = special.log_ndtr(z)
    share = np.exp(special.log_ndtr(z - ranges) - below).clip(1e-308, 1 - 1e-16)
    logs = (means - 1) * below - z**2 / 2 + np.log(-np.expm1((means - 1) * np.log1p(-share)))
    constant = np.log(means * step / np.sqrt(2 * np.pi))
    return CubicSpline(ranges, special.logsumexp(logs, axis=0) + constant)
