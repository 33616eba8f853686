"""Multiple alignment on a GPU: a warp to each pair HMM, and a block to each join."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.multiple.layout import (
    GAPS,
    LEAD,
    LINK_COST,
    WIDTH,
    Family,
    Groups,
    PairHMM,
    Scores,
    join_cells,
    join_cost,
)

LINK = Kernel("align/multiple_posteriors.cu", "link_anchors")
COMPARE = Kernel("align/multiple_signatures.cu", "compare_signatures")
JOIN = Kernel("align/multiple_joins.cu", "join_groups")

_LINK_THREADS, _TILE, _MAX_JOIN_THREADS = 128, 16, 512  # As in the kernels.
_MAX_WARPS = 8192  # They fill the largest card, and each then takes further pairs.


def link(
    family: Family,
    lengths: Integers,
    anchors: Integers,
    model: PairHMM,
    links: Array,
    device: Device,
) -> None:
    heights = lengths[anchors]
    size = int((heights.max() + GAPS + 1) * (lengths[-1] + 1))  # The floats of one warp.
    device.require(4 * size, "aligning two of the sequences", "pass shorter ones")
    warps = min(len(lengths) * len(anchors), _MAX_WARPS, max(device.budget() // (8 * size), 1))
    scratch = device.xp.empty(warps * size, np.float32)
    listed = device.put_all([anchors, np.cumsum(heights) - heights])

    def work(chunk: Chunk) -> None:
        LINK.launch(
            blocks_for(warps * WARP, _LINK_THREADS),
            _LINK_THREADS,
            *(*family, *listed, len(anchors), *model, chunk.start, chunk.stop),
            *(warps, scratch, size, links, links.shape[2]),
        )

    cost = LINK_COST * np.outer(lengths, heights).ravel()
    batch.run(work, len(cost), device, cost=cost, label="posteriors")


def compare(signatures: Array, rows: Integers, columns: Integers, device: Device) -> Array:
    distances = device.xp.empty((len(rows), len(columns)), np.float32)
    COMPARE.launch(
        (blocks_for(len(rows), _TILE), blocks_for(len(columns), _TILE)),
        (_TILE, _TILE),
        *(signatures.view(np.uint32), signatures.shape[1] // 4, *device.put_all([rows, columns])),
        *(len(rows), len(columns), distances),
    )
    return distances


def join(
    family: Family, groups: Groups, sides: Integers, scores: Scores, device: Device
) -> Integers:
    widths, codes = np.empty(len(sides), np.int64), len(scores.odds)
    heights, strides = sides[:, :, WIDTH].T + 1
    # The integers of each join, as the kernel carves them.
    sizes = (codes + 3) * heights + (2 * codes + 9) * strides + join_cells(sides)

    def work(chunk: Chunk, filled: Array) -> None:
        some, offsets = sides[chunk.rows], np.append(0, np.cumsum(sizes[chunk.rows]))
        band = int(np.minimum(some[:, 1, WIDTH], some[:, :, LEAD].sum(axis=1)).max()) + 1
        JOIN.launch(
            len(some),
            min(blocks_for(band, WARP) * WARP, _MAX_JOIN_THREADS),
            *(*family, *groups, groups.links.shape[2], *device.put_all([some, offsets])),
            *(codes, *scores, device.xp.empty(offsets[-1], np.int32), filled),
        )

    batch.run(
        work,
        len(sides),
        device,
        cost=join_cost(sides, groups),
        label=None,
        outputs=[batch.OnDevice(widths)],
        scratch=4.0 * sizes.max(),
    )
    return widths
