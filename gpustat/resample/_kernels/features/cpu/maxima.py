"""Westfall and Young's counts: a matrix product in pieces, each reduced while it is in cache."""

import threading

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat._backend.simd import gather, load, select, splat, store, vmax
from gpustat.resample._kernels.cpu.tiles import groups_for
from gpustat.resample._kernels.features.arguments import Counts, Score
from gpustat.resample._kernels.features.cpu.scores import LANES, PRODUCT_COST, scores_at

FEATURES_AT_ONCE = 512
PERMUTATIONS_AT_ONCE = 256  # Enough for the matrix product to run at its full speed.


def step_down(
    features: Floats, designs: Floats, score: Score, maxima: Floats, counts: Counts
) -> None:
    """Add some permutations to the counts of a block of features.

    Args:
        features: From `standardise`, in the order of their thresholds.
        designs: (permutations, columns, samples).
        maxima: Each permutation's highest score in the earlier features. It is brought up to date.
    """
    lock = threading.Lock()

    def work(_: Chunk, designs: Floats, maxima: Floats) -> None:
        pooled = None if counts.pooled is None else np.zeros_like(counts.pooled)
        added = counts._replace(reached=np.empty_like(counts.reached), pooled=pooled)
        _count(features, designs, score, maxima, added)
        with lock:
            counts.reached[...] += added.reached
            if counts.pooled is not None:
                counts.pooled[...] += pooled

    batch.run(
        work,
        len(maxima),
        CPU,
        cost=PRODUCT_COST * features.size * designs.shape[1],
        label=None,
        inputs=[designs],
        outputs=[maxima],
        grain=PERMUTATIONS_AT_ONCE,
        max_size=PERMUTATIONS_AT_ONCE,
    )


def _count(features: Floats, designs: Floats, score: Score, maxima: Floats, counts: Counts) -> None:
    permutations, columns, samples = designs.shape
    padded, factors = groups_for(permutations, LANES) * LANES, features.shape[1] * columns
    # Padding lanes hold NaN, which reaches no threshold.
    by_column, running = np.full((columns, padded, samples), np.nan), np.full(padded, np.nan)
    by_column[:, :permutations], running[:permutations] = designs.swapaxes(0, 1), maxima
    buffer = np.empty((FEATURES_AT_ONCE, factors, padded))
    for start in range(0, len(features), FEATURES_AT_ONCE):
        piece = slice(start, start + FEATURES_AT_ONCE)
        rows, products = features[piece].reshape(-1, samples), buffer[: len(features) - start]
        np.matmul(rows, by_column.reshape(-1, samples).T, out=products.reshape(len(rows), -1))
        _step_down(products, score, counts.thresholds[piece], running, counts.reached[piece])
        if counts.pooled is not None:
            _pool(products, score, counts.all_thresholds, counts.pooled)
    maxima[:] = running[:permutations]


@kernel
def _step_down(
    products: Floats, score: Score, thresholds: Floats, maxima: Floats, reached: Integers
) -> None:
    _, factors, permutations = products.shape
    by_lane = np.empty(2 * LANES, np.int64)
    for feature, threshold in enumerate(thresholds):
        unadjusted = stepdown = splat(0, LANES)
        row = feature * factors * permutations
        for first in range(0, permutations, LANES):
            value = scores_at(products, row + first, permutations, factors, score)
            highest = vmax(value, load(maxima, first, LANES))
            store(maxima, first, highest)
            unadjusted = select(value >= threshold, unadjusted + 1, unadjusted)
            stepdown = select(highest >= threshold, stepdown + 1, stepdown)
        store(by_lane, 0, unadjusted)
        store(by_lane, LANES, stepdown)
        reached[feature, 0] = reached[feature, 1] = 0
        for lane in range(2 * LANES):
            reached[feature, lane // LANES] += by_lane[lane]


_SEARCHES = 4 * LANES  # Binary searches side by side, which hide each other's latency.


@kernel
def _pool(products: Floats, score: Score, thresholds: Floats, pooled: Integers) -> None:
    features, factors, permutations = products.shape
    scores, ranks = np.full(permutations + _SEARCHES, np.nan), np.empty(_SEARCHES, np.int64)
    for feature in range(features):
        row = feature * factors * permutations
        for first in range(0, permutations, LANES):
            store(scores, first, scores_at(products, row + first, permutations, factors, score))
        for first in range(0, permutations, _SEARCHES):
            value, low, span = load(scores, first, _SEARCHES), splat(0, _SEARCHES), len(thresholds)
            while span > 1:
                half = span // 2
                low = select(value >= gather(thresholds, half, low), low + half, low)
                span -= half
            store(ranks, 0, select(value >= gather(thresholds, 0, low), low + 1, low))
            for rank in ranks:
                pooled[rank] += np.uint64(1)
