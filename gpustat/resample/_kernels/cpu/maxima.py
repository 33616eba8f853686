"""Westfall and Young's counts: a matrix product in pieces, each reduced while it is in cache."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel
from gpustat._backend.simd import BYTES, load, select, splat, store, vabs, vmax
from gpustat.resample._kernels.arguments import SMALLEST_DIVISOR, Score
from gpustat.resample._kernels.cpu.tiles import groups_for

LANES = BYTES // 8
FEATURES_AT_ONCE = 512


def step_down(
    factors: list[tuple[Floats, Floats]], score: Score, bars: Floats, maxima: Floats
) -> Integers:
    """How many permutations reach each feature's bar: by its own score, and by the running maximum.

    Args:
        factors: For each product, (features, samples) and (permutations, samples).
        maxima: Each permutation's highest score in the earlier features. It is brought up to date.
    """
    permutations = len(maxima)
    padded = groups_for(permutations, LANES) * LANES
    # A spare lane's NaN reaches no bar.
    products = np.full((len(factors), FEATURES_AT_ONCE, padded), np.nan)
    running, counts = np.full(padded, np.nan), np.empty((2, len(bars)), np.int64)
    running[:permutations] = maxima
    for start in range(0, len(bars), FEATURES_AT_ONCE):
        piece = slice(start, start + FEATURES_AT_ONCE)
        for product, (features, design) in zip(products, factors, strict=True):
            np.matmul(features[piece], design.T, out=product[: len(bars[piece]), :permutations])
        _step_down(products, score, bars[piece], running, start, counts)
    maxima[:] = running[:permutations]
    return counts


@kernel
def _step_down(
    products: Floats, score: Score, bars: Floats, maxima: Floats, start: int, counts: Integers
) -> None:
    factors, features, permutations = products.shape
    by_lane = np.empty(2 * LANES, np.int64)
    for feature, bar in enumerate(bars):
        own = stepped = splat(0, LANES)
        for first in range(0, permutations, LANES):
            effect = load(products, feature * permutations + first, LANES)
            value = effect * (vabs(effect) * score.side if score.side else effect)
            if factors > 1:
                divisor = splat(score.offset, LANES)
                for factor in range(1, factors):
                    other = load(
                        products, (factor * features + feature) * permutations + first, LANES
                    )
                    divisor += other * (score.slope + score.curve * other)
                value /= vmax(divisor, SMALLEST_DIVISOR)
            highest = vmax(value, load(maxima, first, LANES))
            store(maxima, first, highest)
            own = select(value >= bar, own + 1, own)
            stepped = select(highest >= bar, stepped + 1, stepped)
        store(by_lane, 0, own)
        store(by_lane, LANES, stepped)
        counts[0, start + feature] = counts[1, start + feature] = 0
        for lane in range(2 * LANES):
            counts[lane // LANES, start + feature] += by_lane[lane]
