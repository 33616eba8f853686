"""Resampling on a GPU: the twins of the functions in `_cpu`."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.resample._plans import SUBSET_STREAM, Draws, Subsets

THREADS = 256
CACHED_TERMS = 4096  # The most float64 values that a block keeps in shared memory.
SMALL_SAMPLE = 256  # Below this, a warp's lanes would have too few draws each to share a resample.
ROUNDS = 8  # Resamples for each team in a block, which repay its loading of the terms.


def resample_sums(terms: Array, draws: Draws, chunk: Chunk) -> Array:
    data_sets, width, size = terms.shape
    sums = gpu.cupy().empty((data_sets, width, chunk.size))
    team, cached = 1 if size < SMALL_SAMPLE else WARP, width * size <= CACHED_TERMS
    per_block = THREADS // team * (ROUNDS if cached and team > 1 else 1)
    Kernel("resample/bootstrap.cu", "resample_sums", (width, team, CACHED_TERMS * cached)).launch(
        data_sets * blocks_for(chunk.size, per_block),
        THREADS,
        *(terms, size, *draws, chunk.start, chunk.size, per_block, sums),
    )
    return sums


def order_statistics(ordered: Array, ranks: Array, rank: int, draws: Draws, chunk: Chunk) -> Array:
    data_sets, size = ordered.shape
    pairs = gpu.cupy().empty((data_sets, 2, chunk.size))
    Kernel("resample/bootstrap.cu", "order_statistics", (THREADS // WARP,)).launch(
        blocks_for(data_sets * chunk.size, THREADS // WARP),
        THREADS,
        *(ordered, ranks, data_sets, size, rank, *draws, chunk.start, chunk.size, pairs),
    )
    return pairs


def resample_indices(data_sets: int, size: int, draws: Draws, chunk: Chunk) -> Array:
    indices = gpu.cupy().empty((data_sets, chunk.size, size), np.int32)
    Kernel("resample/bootstrap.cu", "resample_indices").launch(
        blocks_for(data_sets * chunk.size * blocks_for(size, 4), THREADS),
        THREADS,
        *(data_sets, size, *draws, chunk.start, chunk.size, indices),
    )
    return indices


def subset_sums(terms: Array, subsets: Subsets, chunk: Chunk) -> Array:
    data_sets, width, size = terms.shape
    sums = gpu.cupy().empty((data_sets, width, chunk.size))
    Kernel("resample/subsets.cu", "subset_sums", (width,)).launch(
        blocks_for(data_sets * chunk.size, THREADS),
        THREADS,
        *(terms, data_sets, size, *subsets, SUBSET_STREAM, chunk.start, chunk.size, sums),
    )
    return sums


def subset_members(size: int, subsets: Subsets, chunk: Chunk) -> Array:
    members = gpu.cupy().empty((size, chunk.size), bool)
    Kernel("resample/subsets.cu", "subset_members").launch(
        blocks_for(chunk.size, THREADS),
        THREADS,
        *(size, *subsets, SUBSET_STREAM, chunk.start, chunk.size, members),
    )
    return members.T
