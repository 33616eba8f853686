"""Tests of many features on a GPU: the twins of the functions in `cpu`."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, gpu_of
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.resample._kernels.features.arguments import (
    MAX_LEVELS,
    MAX_SCORE,
    MIN_DIVISOR,
    Clustering,
    Counts,
    Regression,
    Score,
)

THREADS, MAX_CLUSTER_THREADS = 128, 512
PRODUCT_BYTES = 2**29  # cuBLAS is fastest on large pieces.
MAX_HELD, BATCH = 4, 32  # The factors that `step_down` loads ahead, and how many values in all.
FEATURES_PER_THREAD = 8  # Of a cluster test, until a block has its most threads.

_LIMITS = ("MIN_DIVISOR", repr(MIN_DIVISOR)), ("MAX_SCORE", repr(MAX_SCORE))
STANDARDISE = Kernel("resample/standardising.cu", "standardise")
POOL = Kernel("resample/maxima.cu", "pool_scores", macros=_LIMITS)
CLUSTERS = Kernel(
    "resample/clusters.cu", "cluster_scores", macros=(*_LIMITS, ("MAX_LEVELS", MAX_LEVELS))
)


def step_down_kernel(factors: int, side: int) -> Kernel:
    held = min(factors, MAX_HELD)
    return Kernel("resample/maxima.cu", "step_down", (held, side, BATCH // held), _LIMITS)


def standardise(
    values: Array, columns: Array | None, regression: Regression, summary: Array | None
) -> Array:
    xp, (samples, width) = gpu.cupy(), values.shape
    count = width if columns is None else len(columns)
    features = xp.empty((count, regression.powers, samples))
    residuals = None if summary is None else xp.empty((count, samples))
    args = values, samples, width, columns, count, len(regression.design), *regression
    blocks = blocks_for(count, THREADS // WARP)
    STANDARDISE.launch(blocks, THREADS, *args, features, residuals, summary)
    return features


def step_down(features: Array, designs: Array, score: Score, maxima: Array, counts: Counts) -> None:
    xp, (permutations, columns, samples) = gpu.cupy(), designs.shape
    factors = features.shape[1] * columns
    by_column = (designs.swapaxes(0, 1) if columns > 1 else designs).reshape(-1, samples)
    capacity = min(PRODUCT_BYTES, Device(gpu_of(features)).budget() // 2)
    at_once = min(max(capacity // (8 * factors * permutations), 1), len(features))
    buffer, kernel = (
        xp.empty((at_once, factors, permutations)),
        step_down_kernel(factors, score.side),
    )
    for start in range(0, len(features), at_once):
        piece = slice(start, start + at_once)
        rows, products = features[piece].reshape(-1, samples), buffer[: len(features) - start]
        xp.matmul(rows, by_column.T, out=products.reshape(len(rows), -1))
        args = products, *products.shape, *score
        tallied = counts.thresholds[piece], maxima, counts.reached[piece]
        kernel.launch(blocks_for(permutations, THREADS), THREADS, *args[:-1], *tallied)
        if counts.pooled is not None:
            blocks = blocks_for(len(products) * permutations, THREADS)
            pooled = counts.all_thresholds, len(counts.all_thresholds), counts.pooled
            POOL.launch(blocks, THREADS, *args, *pooled)


def cluster_scores(
    features: Array, designs: Array, clustering: Clustering, maxima: Array, keep: bool
) -> Array | None:
    xp, (powers, count, samples), permutations = gpu.cupy(), features.shape, len(designs)
    products = xp.matmul(designs.reshape(-1, samples), features.reshape(-1, samples).T)
    totals, weights = xp.empty((permutations, count)), xp.empty((permutations, count), np.uint64)
    integers = xp.empty((permutations, 3, count), np.int32)
    threads = min(WARP * blocks_for(count, WARP * FEATURES_PER_THREAD), MAX_CLUSTER_THREADS)
    args = products, count, powers * designs.shape[1], *clustering.score, *clustering[1:]
    CLUSTERS.launch(permutations, threads, *args, integers, weights, totals, maxima)
    return totals if keep else None
