"""t and F tests, with the degrees of freedom of Satterthwaite or of Kenward and Roger."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gpustat._backend.arrays import Floats
from gpustat.mixed._design.fixed import invert_independent
from gpustat.mixed._inference.effects.errors import KENWARD_ROGER, Moments

NORMAL_DF = 1e10  # From here on t is normal to all digits that matter.
MIN_DF = 0.1  # Fewer mean that the data say nothing about the variance of an estimate.


class FTest(NamedTuple):
    num_df: float
    den_df: float
    statistic: float
    pvalue: float


def degrees_of_freedom(moments: Moments) -> Floats:
    """2 variance^2 / Var(variance), from diagonals. For one contrast both methods have this."""
    with np.errstate(divide="ignore", invalid="ignore"):
        df = 2 / ((moments.changes / moments.covariance) ** 2).sum(axis=0)
    return np.where(df < MIN_DF, np.nan, df)


def t_pvalues(statistics: Floats, df: Floats) -> Floats:
    normal = special.ndtr(-abs(statistics))
    return 2 * np.where(
        df > NORMAL_DF, normal, special.stdtr(df.clip(0, NORMAL_DF), -abs(statistics))
    )


def t_critical(tail: float, df: Floats) -> Floats:
    """The value that |t| exceeds with this probability."""
    student = special.stdtrit(df.clip(0, NORMAL_DF), tail / 2)
    return -np.where(df > NORMAL_DF, special.ndtri(tail / 2), student)


def f_test(estimates: Floats, moments: Moments, method: str) -> FTest:
    """Test that all estimates have a mean of 0. Those that follow from others do not count."""
    if not np.isfinite(moments.covariance).all():
        return FTest(len(estimates), np.nan, np.nan, np.nan)
    kept, precision = invert_independent(moments.covariance, 100 * moments.covariance.diagonal())
    if not (count := int(kept.sum())):
        return FTest(0, np.nan, np.nan, np.nan)
    estimates, moments = estimates[kept], moments.map(lambda matrix: matrix[np.ix_(kept, kept)])
    statistic = estimates @ np.linalg.solve(moments.adjusted, estimates) / count
    if not moments.changes.any():
        df = np.inf
    elif method == KENWARD_ROGER:
        df, scale = _kenward_roger(precision @ moments.changes)
        statistic *= scale
    else:
        df = _satterthwaite(moments)
    if df > NORMAL_DF:
        return FTest(count, df, statistic, special.chdtrc(count, count * statistic))
    return FTest(count, df, statistic, special.fdtrc(count, df, statistic))


def _satterthwaite(moments: Moments) -> float:
    """Split F into independent t's, and match its mean (Fai and Cornelius 1996)."""
    axes = np.linalg.eigh(moments.covariance)[1]
    df = degrees_of_freedom(moments.map(lambda matrix: (axes * (matrix @ axes)).sum(axis=0)))
    return min(2.0, df.mean()) if df.min() <= 2 else 2 + 1 / np.mean(1 / (df - 2))


def _kenward_roger(changes: Floats) -> tuple[float, float]:
    """The degrees of freedom and the scale of F, from the relative changes of the covariance.

    The names are those of Kenward and Roger (1997), section 4.
    """
    q = changes.shape[-1]
    a1, a2 = (np.trace(changes, axis1=1, axis2=2) ** 2).sum(), (changes * changes.mT).sum()
    if a1 > (1 - 1e-9) * q * a2:  # F is exact. The general formula can then be 0 / 0.
        return (2 * q / a2, 1.0) if 2 * q / a2 >= MIN_DF else (np.nan, np.nan)
    b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    rho = ((1 - a2 / q) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b) / q
    df = 4 + (q + 2) / (q * rho - 1)
    scale = df * (1 - a2 / q) / (df - 2)
    return (df, scale) if df >= MIN_DF and scale > 0 else (np.nan, np.nan)
