"""Permutation tests of many features at once, with Westfall and Young's (1993) adjustments."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._core.checks import choice, fraction
from gpustat._core.types import Axes, Data, DeviceChoice, ResultArray, Seed
from gpustat.resample._inference.features.comparison import SIDES, compare
from gpustat.resample._inference.features.counting import count_maxima
from gpustat.resample._inference.pvalues import pvalue_of_count
from gpustat.resample._procedures.permutation import describe_arrangements
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import ResamplingResult
from gpustat.resample._samples.types import Labels
from gpustat.resample._schemes.options import Scheme

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MaxTResult(ResamplingResult):
    """A test of each feature, as `max_t` returns it.

    Attributes
    ----------
    statistic : ndarray
        Each feature's t or F.
    pvalue : ndarray
        Its permutation p-value, not adjusted for the other features.
    pvalue_stepdown, pvalue_singlestep : ndarray
        Westfall and Young's adjusted p-values, which control the family-wise error rate. The
        step-down one is never the larger.
    pvalue_fdr : ndarray
        Benjamini and Hochberg's adjustment of `pvalue`, or of the pooled p-values.
    null_distribution : ndarray
        Each arrangement's largest absolute t or F, or in a one-sided test its most extreme t.
    exact : bool
        Whether every arrangement of the data was used once, in place of a random sample of them.
    alternative : str
        The alternative hypothesis.
    n_resamples : int
        The number of arrangements that were used.
    seed : int
        Passing it as `rng` repeats the run.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import resample
    >>> values = np.random.default_rng(1).normal(size=(12, 3)) + [0, 3, 0]
    >>> result = resample.max_t(values)
    >>> (result.pvalue_stepdown < 0.01).tolist()
    [False, True, False]
    """

    statistic: ResultArray
    pvalue: ResultArray
    pvalue_stepdown: ResultArray
    pvalue_singlestep: ResultArray
    pvalue_fdr: ResultArray
    null_distribution: ResultArray
    exact: bool
    alternative: str
    n_resamples: int
    seed: int

    def threshold(self, alpha: float = 0.05) -> float:
        """Return the value that a statistic must exceed to be significant among all features.

        Parameters
        ----------
        alpha : float
            The family-wise error rate.

        Returns
        -------
        float
            A statistic beyond this has a single-step p-value of at most `alpha`. It is infinite if
            there are too few arrangements for that.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import resample
        >>> values = np.random.default_rng(1).normal(size=(12, 3)) + [0, 3, 0]
        >>> result = resample.max_t(values)
        >>> round(result.threshold(0.05), 1)
        2.8
        """
        sign, observed = SIDES[self.alternative] or 1, int(not self.exact)
        allowed = (
            int(fraction(alpha, "alpha") * (self.n_resamples + observed) * (1 + 1e-12)) - observed
        )
        maxima = np.sort(sign * to_host(self.null_distribution))
        return float(sign * (maxima[-1 - allowed] if allowed >= 0 else np.inf))

    def to_frame(self) -> "pd.DataFrame":
        """Return the tests as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each feature, with its statistic, its four p-values and its status.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import resample
        >>> values = np.random.default_rng(1).normal(size=(12, 3)) + [0, 3, 0]
        >>> result = resample.max_t(values)
        >>> print(result.to_frame()["pvalue_stepdown"].idxmin())
        1
        """
        names = "statistic", "pvalue", "pvalue_stepdown", "pvalue_singlestep", "pvalue_fdr"
        return self._frame(**{name: getattr(self, name) for name in names})

    def plot(self, alpha: float = 0.05, ax: "Axes | None" = None) -> Axes:
        """Draw the null distribution, with the strongest feature and the threshold.

        Parameters
        ----------
        alpha : float
            The family-wise error rate.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, it makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import resample
        >>> values = np.random.default_rng(1).normal(size=(12, 3)) + [0, 3, 0]
        >>> result = resample.max_t(values)
        >>> axes = result.plot()
        """
        observed = self._extremity(to_host(self.statistic))
        top = np.nanmax(observed) * (SIDES[self.alternative] or 1)
        threshold = self.threshold(alpha)
        marks = {
            f"observed {top:.4g}": top,
            f"{100 * alpha:g}% threshold {threshold:.4g}": threshold,
        }
        return histogram(self.null_distribution, f"most extreme {self.name}", marks, ax)

    def _extremity(self, t: Floats) -> Floats:
        return t * side if (side := SIDES[self.alternative]) else np.abs(t)

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame().iloc[np.argsort(-self._extremity(to_host(self.statistic)))[:10]]

    def _heading(self) -> str:
        return (
            f"Max-T test of {self.name} in {len(self.status):,} features, {self.alternative}: "
            f"{describe_arrangements(self)}; {(to_host(self.pvalue_stepdown) <= 0.05).sum():,} "
            f"significant at 5% by step-down, threshold {self.threshold():.4g}"
        )


def max_t(
    values: Data,
    groups: Labels | None = None,
    covariates: Data | None = None,
    *,
    n_resamples: float = 9999,
    alternative: str = "two-sided",
    scheme: Scheme | None = None,
    fdr: str = "separate",
    nan_policy: str = "raise",
    rng: Seed = None,
    device: DeviceChoice = None,
) -> MaxTResult:
    """Test every feature, and adjust for their number by the largest t or F of each permutation.

    Parameters
    ----------
    values : array or DataFrame
        Samples x features, of any real type. It is read in blocks, so it may be a memmap.
    groups : array, optional
        Two labels, for Welch's t of the later in sorted order less the earlier; three or more
        names or categories, for F; numbers, for the t of a slope; or None, to test for a mean of 0
        by flipping signs.
    covariates : array or DataFrame, optional
        Samples x covariates. The statistic is then a regression's, and residuals are permuted.
    n_resamples : int or numpy.inf
        As in `permutation_test`.
    alternative : {"two-sided", "less", "greater"}
        "two-sided" goes by the absolute value of t.
    scheme : Strata or Clusters, optional
        Strata to permute within, or clusters that move as one.
    fdr : {"separate", "pooled"}
        Whether the false discovery rate compares each feature with its own permuted statistics, or
        with those of all features. Pooling needs far fewer resamples, but each takes longer.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the features that have NaN.
    rng, device
        As in `bootstrap`.

    Returns
    -------
    MaxTResult
        Each feature's statistic, and its p-values before and after adjustment.

    Notes
    -----
    Clusters of unequal size can always flip their signs. They can also swap their groups or
    predictor, if each cluster has only one value of it and there are no covariates; two groups are
    then compared by the pooled t. Otherwise a cluster is exchanged only with others of its size,
    and the result says so.

    References
    ----------
    Westfall, P. H. and Young, S. S. (1993). Resampling-Based Multiple Testing. Wiley.

    Freedman, D. and Lane, D. (1983). A nonstochastic interpretation of reported significance
    levels. Journal of Business and Economic Statistics 1, 292-298.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import resample
    >>> values = np.random.default_rng(1).normal(size=(30, 200))
    >>> values[:10, 7] += 4
    >>> result = resample.max_t(values, np.repeat(["a", "b", "c"], 10), rng=1)
    >>> result.name, np.flatnonzero(result.pvalue_stepdown < 0.01).tolist()
    ('F', [7])
    """
    is_pooled = choice(fdr, "fdr", ("separate", "pooled")) == "pooled"
    options = n_resamples, alternative, scheme, nan_policy, rng, device
    with compare(values, groups, covariates, *options, is_grid=False) as comparison:
        target, (count, exact) = comparison.device, comparison.designs.arrangements.extent
        order = np.argsort(comparison.thresholds)
        ascending, thresholds = comparison.usable[order], comparison.thresholds[order]
        reached, pooled, maxima = count_maxima(comparison, ascending, thresholds, is_pooled)
        null = comparison.contrast.statistic_of(maxima) * (SIDES[comparison.alternative] or 1)

    def by_feature(pvalues: Floats) -> Array:
        everywhere = np.full(len(comparison.statistic), np.nan)
        everywhere[ascending] = pvalues
        return target.deliver(everywhere)

    unadjusted = pvalue_of_count(reached[:, 0], count, exact)
    stepdown = np.maximum.accumulate(reached[::-1, 1])[::-1]
    singlestep = count - np.sort(maxima).searchsorted(thresholds)
    for_fdr = _pooled_pvalues(pooled, thresholds, count, exact) if is_pooled else unadjusted
    return MaxTResult(
        statistic=target.deliver(comparison.statistic),
        pvalue=by_feature(unadjusted),
        pvalue_stepdown=by_feature(pvalue_of_count(stepdown, count, exact)),
        pvalue_singlestep=by_feature(pvalue_of_count(singlestep, count, exact)),
        pvalue_fdr=by_feature(_benjamini_hochberg(for_fdr)),
        null_distribution=target.deliver(null),
        **comparison.result_fields(),
    )


def _pooled_pvalues(pooled: Integers, thresholds: Floats, count: int, exact: bool) -> Floats:
    """The share of all features' permuted scores that reach each of the sorted thresholds.

    The observed arrangement counts among random ones, as it does for a single feature.
    """
    features, reaching = len(thresholds), np.cumsum(pooled[:0:-1])[::-1]
    if exact:
        return reaching / (count * features)
    observed = features - thresholds.searchsorted(thresholds)
    return (reaching + observed) / ((count + 1) * features)


def _benjamini_hochberg(pvalues: Floats) -> Floats:
    order, adjusted = np.argsort(pvalues)[::-1], np.empty_like(pvalues)
    adjusted[order] = np.minimum.accumulate(
        pvalues[order] * len(order) / np.arange(len(order), 0, -1)
    )
    return adjusted
