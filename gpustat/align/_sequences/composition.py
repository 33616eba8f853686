"""How the composition of two sequences changes the worth of a score (Schäffer et al. 2001)."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads

MIN_RATIO = 0.5
_TOLERANCE = 1e-12
_MAX_ENTRIES = 2**20  # Of the arrays for one batch of pairs.


def ungapped_lambda(scores: Integers, chances: Floats) -> float:
    """The positive root of E[exp(lambda * score)] = 1, or 0 if there is none."""
    scores, chances = scores[chances > 0], chances[chances > 0] / chances.sum()
    if scores.max(initial=0) == 0 or scores @ chances >= 0:
        return 0.0
    values, which = np.unique(scores, return_inverse=True)
    weights = np.bincount(which, chances).astype(float)
    above = -np.log(weights[-1]) / values[-1]  # The highest score alone sums to 1 here.
    return float(_root(values, weights[None], 0.0, above)[0])


def lambda_ratios(
    scores: Integers, query_counts: Integers, target_counts: Integers, usual_lambda: float
) -> Floats:
    """For each pair, the lambda of its own letters over the usual one, held between 0.5 and 1.

    Args:
        scores: By query letter, then target letter.
        query_counts: For each pair, how often its query has each letter. So is `target_counts`.
    """
    values, ratios = np.unique(scores), np.empty(len(query_counts))
    batch = max(_MAX_ENTRIES // max(len(values), *scores.shape), 1)
    for part in (slice(k, k + batch) for k in range(0, len(ratios), batch)):
        # Sums of whole numbers are exact, so a pair's ratio does not depend on its batch.
        own, other = query_counts[part].astype(float), target_counts[part]
        with blas_threads():
            weights = np.column_stack([(own @ (scores == v) * other).sum(axis=1) for v in values])
        found = _root(values, weights, MIN_RATIO * usual_lambda, usual_lambda)
        ratios[part] = found / usual_lambda
    return ratios


def _root(values: Integers, weights: Floats, low: float, high: float) -> Floats:
    """For each row of weights, the root of sum(weights * expm1(x * values)), held within bounds.

    The logarithm of the mean of exp(x * values) is convex, so Newton's method falls to the root.
    """
    roots, totals = np.full(len(weights), high), weights.sum(axis=1)
    moving = np.flatnonzero(totals)
    while len(moving):
        terms = weights[moving] * np.exp(roots[moving, None] * values)
        sums, slopes = terms.sum(axis=1), (terms * values).sum(axis=1)
        is_above = sums > totals[moving] * (1 + _TOLERANCE)
        moving, sums, slopes = moving[is_above], sums[is_above], slopes[is_above]
        fallen = roots[moving] - np.log(sums / totals[moving]) * sums / slopes
        roots[moving] = np.maximum(fallen, low)
        moving = moving[fallen > low]
    return roots
