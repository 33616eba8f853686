"""Quantiles of resamples of single observations, from counts that stay in the cache."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    any_lane,
    convert,
    gather,
    iota,
    is_set,
    load,
    select,
    splat,
    store,
)
from gpustat.resample._kernels.arguments import Draws, Sorted, Target, draws_per_word
from gpustat.resample._kernels.cpu.draws import draw_uniform
from gpustat.resample._kernels.cpu.formulas import store_some
from gpustat.resample._kernels.cpu.tiles import BUFFER, LANES

_RUN = 16  # Counts that are added as bytes. The chance that they overflow is below 1e-200.


def sort(values: Floats) -> Sorted:
    return Sorted(np.sort(values), np.argsort(values).astype(np.uint32))


def drawn_quantiles(
    data: Sorted, rank: int, weight: float, draws: Draws, chunk: Chunk, target: Target
) -> None:
    """In each resample, the value at the share `weight` of the way from `rank` to the next."""
    size = data.values.shape[1]
    scratch = np.empty(size * LANES, np.uint8), np.empty(LANES)
    _drawn_quantiles(data, rank, weight, draws_per_word(size), draws, chunk, *scratch, target)


@inline
def _positions(counts: Any, order: Any, rank: int, next_rank: int) -> tuple[Any, Any]:
    """Where two ranks of each lane's resample lie in the sorted data."""
    position, seen = 0, splat(np.int32(0), LANES)
    while position + _RUN <= len(order):
        run = splat(np.uint8(0), LANES)
        for i in range(_RUN):
            run += load(counts, order[np.uint64(position + i)] * LANES, LANES)
        further = seen + convert(run, np.int32)
        if any_lane(further > rank):
            break
        position, seen = position + _RUN, further
    low = high = (seen & 0) + position
    while any_lane(seen <= next_rank):
        seen += convert(load(counts, order[np.uint64(position)] * LANES, LANES), np.int32)
        low, high = select(seen <= rank, low + 1, low), select(seen <= next_rank, high + 1, high)
        position += 1
    return low, high


@kernel
def _drawn_quantiles(
    data: Sorted,
    rank: int,
    weight: float,
    per_word: int,
    draws: Draws,
    chunk: Chunk,
    counts: Integers,
    lanes: Floats,
    target: Target,
) -> None:
    (data_sets, size), picks = data.values.shape, np.empty(BUFFER * LANES, np.uint64)
    for data_set in range(data_sets):
        stream = draws.stream + data_set * draws.stream_step
        for first in range(chunk.start, chunk.stop, LANES):
            replicate = iota(LANES) + first
            counts[:] = 0
            for done in range(0, size, BUFFER):
                if is_set(chunk.cancelled):
                    return
                count = min(BUFFER, size - done)
                draw_uniform(picks, done, count, size, per_word, replicate, stream, draws.key)
                for j in range(count):
                    store(picks, j * LANES, load(picks, j * LANES, LANES) * LANES + iota(LANES))
                for j in range(count * LANES):
                    counts[picks[j]] += 1
            below, above = _positions(counts, data.index[data_set], rank, rank + (weight > 0))
            low = gather(data.values, data_set * size, below)
            quantile = low + weight * (gather(data.values, data_set * size, above) - low)
            offset = data_set * target.values.shape[1] + first - target.first
            store_some(target.values, offset, quantile, chunk.stop - first, lanes)
