"""Forward and Backward of a pair HMM: one anchor against a sequence in each lane.

The model reads the same in both directions, so Backward is Forward from the other corner. A row
holds, for each column, the weight of the paths that can go on down in each kind of gap, and then
that of all paths to its cell.
"""

import threading
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.hot_loops import borrowed, keep_loop_rolled
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    any_lane,
    convert,
    fma,
    load,
    lookup32,
    select,
    splat,
    stack,
    view,
    vmax,
    vmin,
)
from gpustat._backend.simd.registers import flush_subnormals, get, lane_at, put, restore
from gpustat.align._kernels.multiple.layout import (
    CEILING,
    CODES,
    COLUMN_BITS,
    GAPS,
    LEAST_ODDS,
    LINK_COST,
    LINKS,
    MIN_POSTERIOR,
    ODDS_SHIFT,
    WHOLE,
    Family,
    PairHMM,
)

LANES = BYTES // 4
_STATES = GAPS + 1
_ROUNDING = 2.0**23  # Added to a float, it leaves the nearest integer in the low bits.


def link(
    family: Family,
    lengths: Integers,
    anchors: Integers,
    model: PairHMM,
    links: Array,
    device: Device,
) -> None:
    widths = np.maximum.reduceat(lengths, np.arange(0, len(lengths), LANES))
    height, width = lengths[anchors].max(), widths[-1]
    offsets = np.cumsum(lengths[anchors]) - lengths[anchors]
    sizes = 2 * width, _STATES * width, height * width, height
    local = threading.local()  # Fresh pages for each chunk would cost as much as its work.

    def work(chunk: Chunk) -> None:
        if not hasattr(local, "scratch"):
            floats = (aligned(LANES * size, np.float32) for size in sizes)
            local.scratch = np.empty(LANES * width, np.uint8), *floats
        tasks = chunk.start, chunk.stop
        _link(family, anchors, offsets, model, tasks, local.scratch, links)

    cost = LINK_COST * LANES * np.outer(widths, lengths[anchors]).ravel()
    batch.run(work, len(cost), device, cost=cost, label="posteriors", scratch=BYTES * sum(sizes))


@inline
def insert(best: Any, links: Any) -> None:
    """Keep the largest links of each lane, in falling order."""
    for rank in range(LINKS):
        best[rank], links = vmax(best[rank], links), vmin(best[rank], links)


@inline
def _interleave(family: Any, first: int, width: int, model: Any, codes: Any, ends: Any) -> None:
    """The codes of the lanes' sequences, and the weights of starting and ending at each column."""
    for lane in range(LANES):
        sequence = min(first + lane, len(family.starts) - 2)
        start = family.starts[sequence]
        length = family.starts[sequence + 1] - start
        for j in range(width):
            keep_loop_rolled()
            at, is_inside = j * LANES + lane, j < length
            codes[at] = family.codes[start + j] if is_inside else CODES - 1
            ends[at] = model.overhangs[j] if is_inside else 0
            ends[width * LANES + at] = model.overhangs[length - 1 - j] if is_inside else 0


@inline
def _odds(model: Any, letter: int, codes: Any) -> Any:
    packed = convert(lookup32(model.odds, letter * CODES, codes), np.int32)
    return view((packed << ODDS_SHIFT) + LEAST_ODDS, np.float32)


@kernel
def _link(
    family: Family,
    anchors: Integers,
    offsets: Integers,
    model: PairHMM,
    tasks: tuple[int, int],
    scratch: Any,
    links: Array,
) -> None:
    family, model, (codes, ends, row, forward, scales) = borrowed((family, model, scratch))
    mode, zero = flush_subnormals(), splat(np.float32(0), LANES)
    opens, extends, left = stack(zero, GAPS), stack(zero, GAPS), stack(zero, GAPS)
    for gap in range(GAPS):
        opens[gap], extends[gap] = zero + model.gaps[gap, 0], zero + model.gaps[gap, 1]
    best, count = stack(view(zero, np.int32), LINKS), len(family.starts) - 1
    for task in range(tasks[0], tasks[1]):
        first, anchor = task // len(anchors) * LANES, task % len(anchors)
        stop, start = min(first + LANES, count), family.starts[anchors[anchor]]
        height = family.starts[anchors[anchor] + 1] - start
        width = family.starts[stop] - family.starts[stop - 1]
        if anchor == 0 or task == tasks[0]:
            _interleave(family, first, width, model, codes, ends)
        # This turns the product of the two passes' scaled cells into a probability.
        normaliser = convert(zero, np.float64)
        for is_backward in range(2):
            for j in range(_STATES * width):
                put(row, j, zero)
            step = 1 - 2 * is_backward
            unit, scale, total = zero + CEILING, zero + 1, zero
            for done in range(height):
                i = height - 1 - done if is_backward else done
                letter, begin = offsets[anchor] + i, unit * model.overhangs[done]
                diagonal = peak = ending = zero
                for gap in range(GAPS):
                    left[gap] = zero
                factor = convert(vmin(normaliser, 1e38), np.float32)
                for rank in range(LINKS):
                    best[rank] = view(zero, np.int32)
                j = is_backward * (width - 1)
                for _ in range(width):
                    before = fma(begin, get(ends, is_backward * width + j), diagonal)
                    match = before * _odds(model, letter, load(codes, j * LANES, LANES))
                    diagonal, cell = get(row, _STATES * j + GAPS) * scale, match
                    for gap in range(GAPS):
                        up = get(row, _STATES * j + gap) * scale
                        cell = fma(opens[gap], up + left[gap], cell)
                        put(row, _STATES * j + gap, fma(extends[gap], up, match))
                        left[gap] = fma(extends[gap], left[gap], match)
                    put(row, _STATES * j + GAPS, cell)
                    peak = vmax(peak, match)
                    if is_backward:
                        posterior = get(forward, i * width + j) * match * factor
                        is_kept = posterior > MIN_POSTERIOR
                        if any_lane(is_kept):
                            share = view(fma(vmin(posterior, 1), WHOLE, _ROUNDING), np.int32)
                            insert(best, select(is_kept, share << COLUMN_BITS | j + 1, 0))
                    else:
                        put(forward, i * width + j, before)
                        ending = fma(match, get(ends, width + j), ending)
                    j += step
                if not is_backward:
                    put(scales, i, scale)
                    total = fma(total, scale, ending * model.overhangs[height - 1 - i])
                scale = CEILING / vmax(peak, CEILING)
                unit *= scale
                if is_backward:
                    normaliser *= convert(get(scales, i) / scale, np.float64)
                    for lane in range(stop - first):
                        keep_loop_rolled()
                        for rank in range(LINKS):
                            links[first + lane, rank, letter] = lane_at(best[rank], lane)
            total += unit / scale * model.unaligned[anchor]
            normaliser = 1 / (convert(total, np.float64) * CEILING)
    restore(mode)
