"""Targets laid side by side, a lane to each."""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import kernel
from gpustat._backend.simd import BYTES, aligned
from gpustat.align._sequences.packed import Sequences

COLUMNS = 8 if BYTES == 64 else 4  # Swept together, as many as the registers hold.
STRIPED_SLOWDOWN = 4  # What a cell costs in the striped kernel, against a full block.
TOLERATED_PADDING = 0.02

HANDOVER = np.dtype([(name, np.int64) for name in ("row", "lane", "target", "start")])


class Blocks(NamedTuple):
    """Targets by falling length, BYTES to a block. A row has one letter of each lane.

    The longest targets are left out if most of their block would be padding.

    Attributes:
        starts: The first row of each block.
        members: The target with which each lane ends, which begins in the row `offsets`.
        handovers: By row, the targets that end there and leave their lane to another.
    """

    letters: Integers
    starts: Integers
    members: Integers
    offsets: Integers
    handovers: NDArray[Any]


def pack(targets: Sequences, padding: int, shares_lanes: bool) -> Blocks:
    """With `shares_lanes`, a lane that would end early first takes other targets."""
    order = targets._longest_first()
    sizes = -(-targets.lengths[order] // COLUMNS) * COLUMNS
    totals = np.append(np.cumsum(sizes[::-1])[::-1], np.zeros(BYTES, np.int64))
    available = totals[: len(sizes)] - (0 if shares_lanes else totals[BYTES:])
    first = int(np.append(STRIPED_SLOWDOWN * available >= BYTES * sizes, True).argmax())
    order, sizes = order[first:], sizes[first:]

    is_last, offsets = np.ones(len(order), bool), np.zeros(len(order), np.int64)
    handovers = _share_lanes(order, sizes, is_last, offsets) if shares_lanes else []
    starts = np.append(0, np.cumsum(sizes[is_last][::BYTES]))
    offsets = offsets[is_last] + starts[np.arange(np.count_nonzero(is_last)) // BYTES]
    letters = aligned(starts[-1] * BYTES, targets._codes.dtype).reshape(-1, BYTES)
    letters[:] = padding
    blocks = Blocks(letters, starts, order[is_last], offsets, np.array(sorted(handovers), HANDOVER))
    if len(letters):
        _interleave(targets._codes, targets._starts, blocks)
    return blocks


def _share_lanes(
    order: Integers, sizes: Integers, is_last: NDArray[np.bool_], offsets: Integers
) -> list[tuple[Any, int, Any, Any]]:
    """Fill the first blocks, whose sizes differ most, each time with the longest target that fits.

    Returns the handovers. A target that ends its lane gets its offset from the block's first row.
    """
    waiting, block_start, handovers = list(range(len(sizes)))[::-1], 0, []
    while len(waiting) > BYTES:
        hosts = [waiting.pop() for _ in range(BYTES)]
        height = sizes[hosts[0]]
        if sizes[hosts].mean() >= (1 - TOLERATED_PADDING) * height:
            break
        for lane, host in enumerate(hosts):
            capacity = height - sizes[host]
            while fitting := bisect_right(waiting, capacity - offsets[host], key=sizes.item):
                filler, start = waiting.pop(fitting - 1), block_start + offsets[host]
                handovers.append((start + sizes[filler], lane, order[filler], start))
                is_last[filler], offsets[host] = False, offsets[host] + sizes[filler]
        block_start += height
    return handovers


@kernel
def _interleave(codes: Integers, starts: Integers, blocks: Blocks) -> None:
    def copy_to_lane(target: int, row: int, lane: int) -> None:
        for j, code in enumerate(codes[starts[target] : starts[target + 1]]):
            blocks.letters[row + j, lane] = code

    for rank, target in enumerate(blocks.members):
        copy_to_lane(target, blocks.offsets[rank], rank % BYTES)
    for filler in blocks.handovers:
        copy_to_lane(filler.target, filler.start, filler.lane)
