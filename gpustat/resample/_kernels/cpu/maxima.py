"""Westfall and Young's counts: a matrix product in pieces, each reduced while it is in cache."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel
from gpustat._backend.simd import BYTES, load, select, splat, store, vabs, vmax
from gpustat.resample._kernels.arguments import MIN_DIVISOR, Score
from gpustat.resample._kernels.cpu.tiles import groups_for

LANES = BYTES // 8
FEATURES_AT_ONCE = 512


def step_down(
    factors: list[tuple[Floats, Floats]], score: Score, thresholds: Floats, maxima: Floats
) -> Integers:
    """Count the permutations whose score, and whose running maximum, reach each threshold.

    Args:
        factors: For each product, (features, samples) and (permutations, samples).
        maxima: Each permutation's highest score in the earlier features. It is brought up to date.
    """
    permutations = len(maxima)
    padded = groups_for(permutations, LANES) * LANES
    # Padding lanes hold NaN, which reaches no threshold.
    products = np.full((len(factors), FEATURES_AT_ONCE, padded), np.nan)
    running, counts = np.full(padded, np.nan), np.empty((2, len(thresholds)), np.int64)
    running[:permutations] = maxima
    for start in range(0, len(thresholds), FEATURES_AT_ONCE):
        piece = slice(start, start + FEATURES_AT_ONCE)
        for product, (features, design) in zip(products, factors, strict=True):
            np.matmul(
                features[piece], design.T, out=product[: len(thresholds[piece]), :permutations]
            )
        _step_down(products, score, thresholds[piece], running, start, counts)
    maxima[:] = running[:permutations]
    return counts


@kernel
def _step_down(
    products: Floats, score: Score, thresholds: Floats, maxima: Floats, start: int, counts: Integers
) -> None:
    factors, features, permutations = products.shape
    by_lane = np.empty(2 * LANES, np.int64)
    for feature, threshold in enumerate(thresholds):
        unadjusted = stepdown = splat(0, LANES)
        for first in range(0, permutations, LANES):
            effect = load(products, feature * permutations + first, LANES)
            value = effect * (vabs(effect) * score.side if score.side else effect)
            if factors > 1:
                divisor = splat(score.offset, LANES)
                for factor in range(1, factors):
                    other = load(
                        products, (factor * features + feature) * permutations + first, LANES
                    )
                    divisor += other * (score.linear + score.quadratic * other)
                value /= vmax(divisor, MIN_DIVISOR)
            highest = vmax(value, load(maxima, first, LANES))
            store(maxima, first, highest)
            unadjusted = select(value >= threshold, unadjusted + 1, unadjusted)
            stepdown = select(highest >= threshold, stepdown + 1, stepdown)
        store(by_lane, 0, unadjusted)
        store(by_lane, LANES, stepdown)
        counts[0, start + feature] = counts[1, start + feature] = 0
        for lane in range(2 * LANES):
            counts[lane // LANES, start + feature] += by_lane[lane]
