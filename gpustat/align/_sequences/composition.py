"""How the composition of two sequences changes the scale of their scores (Schäffer et al. 2001)."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads

MIN_RATIO = 0.5
_TOLERANCE = 1e-12
_MAX_ENTRIES = 2**20  # Of the arrays for one batch of pairs.


def ungapped_lambda(scores: Integers, probabilities: Floats) -> float:
    """The positive root of E[exp(lambda * score)] = 1, or 0 if there is none."""
    scores, probabilities = (
        scores[probabilities > 0],
        probabilities[probabilities > 0] / probabilities.sum(),
    )
    if scores.max(initial=0) == 0 or scores @ probabilities >= 0:
        return 0.0
    values, which = np.unique(scores, return_inverse=True)
    weights = np.bincount(which, probabilities).astype(float)
    upper_bound = -np.log(weights[-1]) / values[-1]  # The highest score alone sums to 1 here.
    return float(_root(values, weights[None], 0.0, upper_bound)[0])


def lambda_ratios(
    scores: Integers, query_counts: Integers, target_counts: Integers, background_lambda: float
) -> Floats:
    """For each pair, its composition's lambda over the background's, held between 0.5 and 1.

    Args:
        scores: By query letter, then target letter.
        query_counts: For each pair, how often its query has each letter. So is `target_counts`.
    """
    values, ratios = np.unique(scores), np.empty(len(query_counts))
    size = max(_MAX_ENTRIES // max(len(values), *scores.shape), 1)
    for part in (slice(k, k + size) for k in range(0, len(ratios), size)):
        # Sums of whole numbers are exact, so a pair's ratio does not depend on its batch.
        query, target = query_counts[part].astype(float), target_counts[part]
        with blas_threads():
            weights = np.column_stack(
                [(query @ (scores == v) * target).sum(axis=1) for v in values]
            )
        roots = _root(values, weights, MIN_RATIO * background_lambda, background_lambda)
        ratios[part] = roots / background_lambda
    return ratios


def _root(values: Integers, weights: Floats, low: float, high: float) -> Floats:
    """For each row of weights, the root of sum(weights * expm1(x * values)), held within bounds.

    The logarithm of the mean of exp(x * values) is convex, so Newton's method converges from above.
    """
    roots, totals = np.full(len(weights), high), weights.sum(axis=1)
    active = np.flatnonzero(totals)
    while len(active):
        terms = weights[active] * np.exp(roots[active, None] * values)
        sums, derivatives = terms.sum(axis=1), (terms * values).sum(axis=1)
        is_above = sums > totals[active] * (1 + _TOLERANCE)
        active, sums, derivatives = active[is_above], sums[is_above], derivatives[is_above]
        updated = roots[active] - np.log(sums / totals[active]) * sums / derivatives
        roots[active] = np.maximum(updated, low)
        active = active[updated > low]
    return roots
