"""The gapless filter on a GPU, two targets to a warp."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda import memory
from gpustat.align._kernels.gapless.layout import CELL_COST, Thresholds, lay_out
from gpustat.align._sequences.packed import Sequences

THREADS = 256  # As in the kernel.


def passes(
    queries: Sequences, targets: Sequences, table: Integers, thresholds: Thresholds, device: Device
) -> Array:
    def pair_up() -> tuple[list[Array], int]:
        sizes = (targets.lengths[(order := targets._longest_first())[::2]] + 1) // 2 * 2
        return device.put_all([order, np.cumsum(sizes) - sizes]), int(sizes.sum())

    (order, edge_starts), edge_count = targets._resident.get(device, "pairs of targets", pair_up)
    letters, edges = memory.upload(targets, device), device.xp.empty(2 * edge_count, np.uint32)
    passed = device.xp.zeros((len(queries), len(targets)), bool)

    def work(chunk: Chunk) -> None:
        some = queries._part(chunk.start, chunk.stop)
        lanes = lay_out(some, thresholds.queries[chunk.rows], len(table) - 1, WARP)
        *arrays, scores, of_targets = device.put_all([*lanes, table, thresholds.targets])
        Kernel("align/gapless.cu", "gapless_filter", (), memory.MACROS).launch(
            blocks_for(len(edge_starts) * WARP, THREADS),
            THREADS,
            *(*arrays, len(lanes.codes), scores, *letters, order, len(order), of_targets),
            *(edge_starts, edges, len(targets), passed[chunk.rows]),
        )

    cost = CELL_COST * len(targets._codes) * queries.lengths.astype(float)
    batch.run(work, len(queries), device, cost=cost, label="prefilter")
    return passed
