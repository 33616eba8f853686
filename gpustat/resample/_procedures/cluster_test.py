"""Permutation tests on series, images and graphs: cluster mass, and TFCE."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._core.checks import fraction, proportion
from gpustat._core.types import Data, DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.resample._inference.features.adjacency import adjacency_of
from gpustat.resample._inference.features.clustering import (
    MASS_COST,
    TFCE_COST,
    Enhancement,
    cluster_maxima,
    components,
)
from gpustat.resample._inference.features.comparison import SIDES, Comparison, compare
from gpustat.resample._inference.pvalues import pvalue_of_count
from gpustat.resample._kernels.features.arguments import MAX_SCORE
from gpustat.resample._procedures.cluster_result import ClusterResult
from gpustat.resample._samples.types import Labels
from gpustat.resample._schemes.options import Scheme

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

_TIE = 1 - 1e-10  # Sums that differ only by the order of their terms are ties.
_MIN_STEP = 0.005  # A finer one would run out of levels at ordinary statistics.


def cluster_test(
    values: Data,
    groups: Labels | None = None,
    adjacency: "Data | sparse.sparray | sparse.spmatrix | str | None" = None,
    threshold: float | None = None,
    *,
    covariates: Data | None = None,
    n_resamples: float = 999,
    alternative: str = "two-sided",
    scheme: Scheme | None = None,
    step: float = 0.1,
    extent_power: float = 0.5,
    height_power: float = 2.0,
    alpha: float = 0.05,
    nan_policy: str = "raise",
    rng: Seed = None,
    device: DeviceChoice = None,
) -> ClusterResult:
    """Find where a series, image or graph has an effect, controlling the family-wise error.

    Parameters
    ----------
    values : array or DataFrame
        Of the shape ``(samples, *grid)``, or ``(samples, features)`` with an `adjacency`.
    groups : array, optional
        Two labels, for Welch's t of the later in sorted order less the earlier; three or more
        names or categories, for F; numbers, for the t of a slope; or None, for a mean of 0.
    adjacency : sparse matrix, array, DataFrame or {"faces", "corners"}, optional
        By default, cells of the grid are neighbours if they share a face. In a matrix, any entry
        other than 0 joins two features. It may cover the last axes only, such as the sensors of
        (samples, times, sensors).
    threshold : float, optional
        Neighbours whose absolute t or F exceeds it form a cluster, which is judged by the sum of
        those statistics. Without it, each feature is judged by threshold-free cluster enhancement.
    covariates, n_resamples, alternative, scheme
        As in `max_t`.
    step, extent_power, height_power : float
        TFCE sums ``size ** extent_power * height ** height_power * step`` over the heights `step`,
        2 `step` and so on below a feature's statistic, where size is that of its cluster there.
        Heights stop at 16,383 steps.
    alpha : float
        With TFCE, `clusters` lists the connected sets of features whose p is at most this.
    nan_policy, rng, device
        As in `max_t`.

    Returns
    -------
    ClusterResult
        The `statistic` and the corrected `pvalue` of each feature, and a table of `clusters`.

    References
    ----------
    Maris, E. and Oostenveld, R. (2007). Nonparametric statistical testing of EEG- and MEG-data.
    Journal of Neuroscience Methods 164, 177-190.

    Smith, S. M. and Nichols, T. E. (2009). Threshold-free cluster enhancement. NeuroImage 44,
    83-98.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import resample
    >>> curves = np.random.default_rng(1).normal(size=(20, 100))
    >>> curves[:, 40:50] += 2
    >>> result = resample.cluster_test(curves, threshold=3, rng=1)
    >>> result.clusters.loc[1, ["first", "last", "pvalue"]].tolist()
    [40.0, 49.0, 0.001]
    """
    if groups is None and _is_list_of_groups(values):
        raise InputError(
            "values is a list of arrays, which would each be one sample; "
            "to compare groups, pass numpy.concatenate(values) and a label for each sample"
        )
    alpha = fraction(alpha, "alpha")
    rule = _rule(threshold, alternative, step, extent_power, height_power)
    options = n_resamples, alternative, scheme, nan_policy, rng, device
    cost = TFCE_COST if threshold is None else MASS_COST
    with compare(values, groups, covariates, *options, is_grid=True, extra_cost=cost) as comparison:
        usable, (count, exact) = comparison.usable, comparison.designs.arrangements.extent
        links = adjacency_of(adjacency, comparison.shape, comparison.labels)
        links = links if len(usable) == links.shape[0] else links[usable][:, usable]
        scores, maxima = cluster_maxima(comparison, links, rule)
    signs, ordered = np.sign(comparison.statistic[usable]), np.sort(maxima)

    def pvalues_of(bars: Array) -> Floats:
        return pvalue_of_count(count - ordered.searchsorted(_TIE * bars), count, exact)

    if threshold is None:
        pvalues = pvalues_of(scores)
        found = components(links, signs * (pvalues <= alpha))
    else:
        found = components(links, signs * (scores > 0))
        # A permutation has to reach the mass that is left once rounding is allowed for.
        heights = comparison.contrast.statistic_of(np.minimum(comparison.thresholds, MAX_SCORE))
        pvalues = pvalues_of(np.bincount(found + 1, heights * (found >= 0))[found + 1])
    table, cluster = _table(comparison, found, scores, pvalues, adjacency)

    def by_feature(part: Array, elsewhere: float) -> Array:
        everywhere = np.full(len(comparison.status), elsewhere, part.dtype)
        everywhere[usable] = part
        return comparison.device.deliver(everywhere.reshape(comparison.shape))

    return ClusterResult(
        statistic=comparison.device.deliver(comparison.statistic.reshape(comparison.shape)),
        score=by_feature(signs * scores + 0.0, np.nan),
        pvalue=by_feature(pvalues, np.nan),
        cluster=by_feature(cluster, 0),
        clusters=table,
        null_distribution=comparison.device.deliver(maxima),
        threshold=None if isinstance(rule, Enhancement) else rule,
        alpha=alpha,
        **comparison.result_fields(),
    )


def _is_list_of_groups(values: Any) -> bool:
    """MNE takes an array for each group. As samples, so few could never reach p = 0.05."""
    is_short = isinstance(values, list | tuple) and 2 <= len(values) <= 4
    return is_short and all(getattr(array, "ndim", 0) > 1 for array in values)


def _rule(
    threshold: Any, alternative: Any, step: Any, extent_power: Any, height_power: Any
) -> float | Enhancement:
    if threshold is None:
        if not (isinstance(step, numbers.Real) and _MIN_STEP <= float(step) < math.inf):
            raise InputError(f"step must be a number of at least {_MIN_STEP}, not {step!r}")
        extent_power = proportion(extent_power, "extent_power", 10)
        return Enhancement(float(step), extent_power, proportion(height_power, "height_power", 10))
    is_less = SIDES.get(str(alternative).lower()) == -1  # Either sign then means the lower tail.
    is_number = isinstance(threshold, numbers.Real) and math.isfinite(threshold)
    if is_number and (is_less or threshold >= 0):
        return abs(float(threshold))
    raise InputError(
        f"threshold must be the |t| or F that forms clusters, or None for TFCE, not {threshold!r}"
    )


def _table(
    comparison: Comparison, found: Integers, scores: Floats, pvalues: Floats, adjacency: Any
) -> tuple["pd.DataFrame", Integers]:
    """A row for each cluster, the strongest first; and each usable feature's number in it, or 0."""
    import pandas as pd

    members = np.flatnonzero(found >= 0)
    statistic = comparison.statistic[comparison.usable[members]]
    order = np.lexsort((-abs(statistic), found[members]))  # Each cluster's peak comes first.
    members, statistic = members[order], statistic[order]
    sizes = np.bincount(found[members])
    starts, features = np.cumsum(sizes) - sizes, comparison.usable[members]

    def places(flat: Integers) -> Any:
        if len(comparison.shape) == 1:
            return flat if comparison.labels is None else comparison.labels[flat]
        axes = (axis.tolist() for axis in np.unravel_index(flat, comparison.shape))
        return np.fromiter(zip(*axes, strict=True), object)

    columns = {
        "size": sizes,
        "mass": np.add.reduceat(statistic, starts),
        "pvalue": np.minimum.reduceat(pvalues[members], starts),
        "peak": places(features[starts]),
        "peak_statistic": statistic[starts],
    }
    if adjacency is None or isinstance(adjacency, str):  # The corners of the box around it.
        cells = np.array(np.unravel_index(features, comparison.shape))
        for name, extreme in ("first", np.minimum), ("last", np.maximum):
            corners = tuple(extreme.reduceat(cells, starts, axis=1))
            columns[name] = places(np.ravel_multi_index(corners, comparison.shape))
    ranking = np.argsort(-np.maximum.reduceat(scores[members], starts), kind="stable")
    table = pd.DataFrame(columns).iloc[ranking]
    table.index = pd.RangeIndex(1, len(table) + 1, name="cluster")
    return table, np.append(np.argsort(ranking) + 1, 0)[found]
