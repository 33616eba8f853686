"""Quantiles of resamples of single observations, found without sorting any resample.

In general each observation's draws are counted. But a resample's quantile nearly always lies within
a few times the root of the size from the sample's. So for a sample of medium size it is faster to
note a byte for each draw, its rank's offset from there, and to search those bytes by bisection.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import pointer
from gpustat._backend.simd import (
    aligned,
    any_lane,
    convert,
    gather,
    is_set,
    load,
    scatter,
    select,
    splat,
    store,
    view,
    vmin,
)
from gpustat.resample._kernels.arguments import Draws, Sorted, Target, draws_per_word
from gpustat.resample._kernels.cpu.draws import BlockDraws, block_draws, draw_of, next_block, picked
from gpustat.resample._kernels.cpu.formulas import lanes_from
from gpustat.resample._kernels.cpu.tiles import WIDE

MEDIUM_SIZES = range(200, 4000)  # A byte can count the runs of these.
_RUN = 16  # Rows of bytes that are taken at once. So many counts overflow with a chance of 1e-200.
_RUN_BYTES = _RUN * WIDE
_LEAST, _MOST = -128, 127  # The offsets that stand for all those beyond them too.


def sort(values: Floats) -> Sorted:
    return Sorted(np.sort(values), np.argsort(values).astype(np.uint32))


def drawn_quantiles(
    data: Sorted, rank: int, weight: float, draws: Draws, chunk: Chunk, target: Target
) -> None:
    """In each resample, the value at the share `weight` of the way from `rank` to the next."""
    size = data.values.shape[1]
    blocks = block_draws(size, size, draws_per_word(size))
    offsets = np.empty(size * (size in MEDIUM_SIZES), np.int8)
    cells, run = aligned((size + -size % _RUN) * WIDE, np.int8), aligned(_RUN_BYTES, np.int8)
    _drawn_quantiles(blocks, data, rank, weight, draws, chunk, offsets, cells, run, target)


@inline
def _counted_positions(counts: Any, order: Any, rank: int, next_rank: int) -> tuple[Any, Any]:
    """Where two ranks of each lane's resample lie in the sorted data."""
    position, seen = 0, splat(np.int32(0), WIDE)
    while position + _RUN <= len(order):
        run = splat(np.int8(0), WIDE)
        for i in range(_RUN):
            run += load(counts, order[np.uint64(position + i)] * WIDE, WIDE)
        further = seen + _widened(run)
        if any_lane(further > rank):
            break
        position, seen = position + _RUN, further
    low = high = (seen & 0) + position
    while any_lane(seen <= next_rank):
        seen += _widened(load(counts, order[np.uint64(position)] * WIDE, WIDE))
        low, high = select(seen <= rank, low + 1, low), select(seen <= next_rank, high + 1, high)
        position += 1
    return low, high


@inline
def _widened(counts: Any) -> Any:
    return convert(view(counts, np.uint8), np.int32)


@inline
def _in_every_row(offset: Any, run: Any) -> Any:
    for row in range(_RUN):
        store(run, row * WIDE, convert(offset, np.int8))
    return load(run, 0, _RUN_BYTES)


@inline
def _bisected_offsets(cells: Any, run: Any, rank: int, next_rank: int) -> tuple[Any, Any]:
    """The offsets of two ranks of each lane's resample."""
    low = splat(np.int32(_LEAST), WIDE)
    at_most_low = (low & 0) + len(cells)
    for bit in range(7, -1, -1):
        trial = low + (1 << bit)
        bounds, counts = _in_every_row(trial, run), splat(np.int8(0), _RUN_BYTES)
        for first in range(0, len(cells), _RUN_BYTES):
            counts = select(load(cells, first, _RUN_BYTES) < bounds, counts + 1, counts)
        store(run, 0, counts)
        below = low & 0
        for row in range(_RUN):
            below += _widened(load(run, row * WIDE, WIDE))
        low, at_most_low = (
            select(below > rank, low, trial),
            select(below > rank, below, at_most_low),
        )

    bounds, least = _in_every_row(low, run), splat(np.int8(_MOST), _RUN_BYTES)
    for first in range(0, len(cells), _RUN_BYTES):
        offsets = load(cells, first, _RUN_BYTES)
        least = vmin(least, select(offsets > bounds, offsets, _MOST))
    store(run, 0, least)
    following = load(run, 0, WIDE)
    for row in range(1, _RUN):
        following = vmin(following, load(run, row * WIDE, WIDE))
    return low, select(at_most_low > next_rank, low, convert(following, np.int32))


@kernel
def _drawn_quantiles(
    blocks: BlockDraws,
    data: Sorted,
    rank: int,
    weight: float,
    draws: Draws,
    chunk: Chunk,
    offsets: Integers,
    cells: Integers,
    run: Integers,
    target: Target,
) -> None:
    blocks, data, cells, run = borrowed((blocks, data, cells, run))
    (data_sets, size), next_rank = data.values.shape, rank + (weight > 0)
    flat, byte = pointer(cells, 0), splat(np.int8(0), WIDE)
    for data_set in range(data_sets):
        stream, order = draws.stream + data_set * draws.stream_step, data.positions[data_set]
        for position in range(len(offsets)):
            offsets[order[position]] = min(max(position - rank, _LEAST), _MOST)
        first, by_offsets = chunk.start, len(offsets) > 0
        while first < chunk.stop:
            replicate, filled = lanes_from(first, chunk.stop), 0
            cells[size * WIDE * by_offsets :] = _MOST * by_offsets
            for block in range(blocks.end + 1):
                if block & 1023 == 0 and is_set(chunk.cancelled):
                    return
                drawn, slots = next_block(blocks, block, replicate, stream, draws.key)
                if by_offsets:
                    for slot in range(slots):
                        store(cells, filled, picked(pointer(offsets, 0), 1, drawn, slot, byte))
                        filled += WIDE
                else:
                    for slot in range(slots):
                        for lane in range(WIDE):
                            flat[draw_of(drawn, slot, lane) * WIDE + lane] += 1
            if by_offsets:
                low, high = _bisected_offsets(cells, run, rank, next_rank)
                if any_lane((low == _LEAST) | (high == _MOST)):
                    by_offsets = False  # Draw these again, and count them.
                    continue
                low, high = low + rank, high + rank
            else:
                low, high = _counted_positions(cells, order, rank, next_rank)
            lower = gather(data.values, data_set * size, low)
            quantile = lower + weight * (gather(data.values, data_set * size, high) - lower)
            offset = data_set * target.values.shape[1] - target.first
            scatter(target.values, offset, replicate, quantile)
            first, by_offsets = first + WIDE, len(offsets) > 0
