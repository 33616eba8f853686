"""Edit distances by bit vectors, a team of lanes to a pair."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Array
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import AlignmentPlan, PairList

THREADS, WORD = 128, 64
SMALL_TEAM, LARGE_TEAM = 4, 32
MAX_BLOCKS = 2048  # Enough to fill any GPU. Teams then take further pairs, and reuse their edges.
MIN_BUSY_PAIRS = 2**13  # With fewer, small teams would leave much of a GPU idle.
LONG_QUERY, MIN_LONG_PAIRS = 2**15, 64
CELL_COST = 0.01


def is_suitable(pairs: PairList) -> bool:
    """A few long pairs finish sooner cell by cell, since that gives each of them many warps."""
    return pairs.max_rows <= LONG_QUERY or pairs.size >= MIN_LONG_PAIRS


def score(plan: AlignmentPlan, pairs: PairList, records: NDArray[Any], device: Device) -> None:
    is_short = pairs.max_rows <= SMALL_TEAM * WORD
    team = SMALL_TEAM if is_short or pairs.size >= MIN_BUSY_PAIRS else LARGE_TEAM
    kinds = [side.astype(np.int32) for side in (plan.query_kinds, plan.target_kinds)]
    symbols = max(side.max() for side in kinds) + 3  # Two negative kinds stand for unknown letters.
    planes = 5 if symbols <= 2**5 else 13 if symbols <= 2**13 else 32
    template = code_type(plan.queries), code_type(plan.targets), team, planes
    edge_length = (pairs.max_columns + 1) * (pairs.max_rows > team * WORD)
    block_bytes = max(THREADS // team * 2 * edge_length, 1)
    device.require(block_bytes, "the longest target", "align it as the query")
    max_blocks = min(MAX_BLOCKS, max(device.budget() // (2 * block_bytes), 1))
    queries, targets = upload(plan.queries, device), upload(plan.targets, device)
    query_kinds, target_kinds = device.put_all(kinds)

    def work(chunk: Chunk, query_numbers: Array, target_numbers: Array, scores: Array) -> None:
        blocks = min(blocks_for(chunk.size, THREADS // team), max_blocks)
        Kernel("align/edits.cu", "edit_distances", template).launch(
            blocks,
            THREADS,
            *(*queries, query_numbers, query_kinds, *targets, target_numbers, target_kinds),
            *(chunk.size, plan.rules.mode, plan.rules.gap_extend),
            *(device.xp.empty(blocks * block_bytes, np.uint8), edge_length, scores),
        )

    batch.run(
        work,
        pairs.size,
        device,
        cost=CELL_COST * pairs.cells / pairs.size,
        label="edit distance",
        inputs=[OnDevice(pairs.queries), OnDevice(pairs.targets)],
        outputs=[OnDevice(records["score"])],
    )
