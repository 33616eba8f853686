"""Confidence intervals from bootstrap replicates. Each row of the arrays is one data set."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gpustat._backend.arrays import Floats, Integers

FEWEST_BEYOND = 3  # An endpoint with fewer replicates beyond it is mostly noise.

TROUBLES = {
    "undefined": "the statistic is not finite, so the interval is NaN",
    "constant": "all replicates are equal, so the interval has no width",
    "percentile": "all replicates lie on one side of the estimate, so BCa fell back to percentiles",
    "partial": "the statistic is not finite in some replicates, which were left out",
    "extreme": "an endpoint rests on the last few replicates; raise n_resamples",
}


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


class Inference(NamedTuple):
    ends: Floats
    standard_error: Floats
    bias: Floats
    status: Integers


def acceleration(jackknives: list[Floats]) -> Floats:
    """Efron and Tibshirani's (15.36), over independent samples; 0 if no observation matters."""
    influences = []
    for values in jackknives:
        size = values.shape[-1]
        deviations = values - values[..., :1]  # Equal values then cancel exactly.
        influences.append((size - 1) / size * (deviations.mean(-1, keepdims=True) - deviations))
    influence = np.concatenate(influences, axis=-1)
    influence /= np.abs(influence).max(axis=-1, keepdims=True)
    squares = influence * influence
    return np.nan_to_num((squares * influence).sum(-1) / (6 * squares.sum(-1) ** 1.5))


def infer(
    estimate: Floats, replicates: Floats, levels: Floats, method: str, acceleration: Floats
) -> Inference:
    """The interval between the two probability `levels`, and the moments of the replicates."""
    finite = np.isfinite(replicates)
    count = finite.sum(axis=1)
    ordered = np.sort(replicates if finite.all() else np.where(finite, replicates, np.nan))
    deviations = replicates - estimate[:, None]
    deviations[~finite] = np.nan
    bias = deviations.sum(axis=1, where=finite) / count
    error = np.sqrt(((deviations - bias[:, None]) ** 2).sum(axis=1, where=finite) / (count - 1))

    wanted = np.tile(1 - levels if method == "basic" else levels, (len(estimate), 1))
    one_sided = np.zeros(len(estimate), bool)
    if method == "bca":
        # Ties count half, and a replicate that differs only by rounding is a tie.
        tie = (1e-10 * error + 4 * np.spacing(np.abs(estimate)))[:, None]
        below = ((deviations < -tie).sum(axis=1) + (deviations <= tie).sum(axis=1)) / (2 * count)
        one_sided = (below == 0) | (below == 1)
        corrected = _bca_levels(levels, ndtri(below)[:, None], acceleration[:, None])
        wanted = np.where(one_sided[:, None], wanted, corrected)
    ends = _quantiles(ordered, count, np.nan_to_num(wanted))
    if method == "basic":
        ends = 2 * estimate[:, None] - ends
    is_open = (levels == 0) | (levels == 1)
    ends = np.where(is_open, [-np.inf, np.inf], ends)

    beyond = np.minimum(wanted, 1 - wanted)[:, ~is_open].min(axis=1) * count
    undefined = ~np.isfinite(estimate) | (count < 2)
    constant = ordered[:, 0] == ordered[np.arange(len(count)), count - 1]
    troubles = [undefined, constant, one_sided, ~finite.all(axis=1), beyond < FEWEST_BEYOND]
    ends[undefined] = error[undefined] = bias[undefined] = np.nan
    return Inference(ends, error, bias, np.select(troubles, range(1, len(TROUBLES) + 1)))


def _bca_levels(levels: Floats, median_bias: Floats, acceleration: Floats) -> Floats:
    z = median_bias + ndtri(levels)
    # Past the pole of the correction, the endpoint stays at the end of the distribution.
    return ndtr(median_bias + z / np.maximum(1 - acceleration * z, 0))


def _quantiles(ordered: Floats, count: Integers, levels: Floats) -> Floats:
    """Linear interpolation among the first `count` values of each row."""
    last = np.maximum(count - 1, 0)[:, None]
    rank, weight = np.divmod(levels * last, 1)
    low = np.take_along_axis(ordered, rank.astype(np.intp), axis=1)
    high = np.take_along_axis(ordered, np.minimum(rank + 1, last).astype(np.intp), axis=1)
    return low + weight * (high - low)
