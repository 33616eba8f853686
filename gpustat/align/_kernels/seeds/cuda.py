"""Seeds on a GPU, a thread to each letter of the targets."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import upload
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._kernels.seeds.words import TILE, Thresholds, Words

THREADS = 256


def find(
    plan: AlignmentPlan, words: Words, thresholds: Thresholds, limit: int, device: Device
) -> tuple[int, Integers]:
    letters, cells = len(plan.targets._codes), device.xp.empty(limit, np.int64)
    texts = *upload(plan.queries, device), *upload(plan.targets, device), len(plan.targets)
    *tables, count = device.put_all(
        [*words[:-1], *thresholds[:2], plan.table, np.zeros(1, np.uint64)]
    )
    settings = plan.table.shape[1], words.shift, thresholds.highest, thresholds.drop

    def work(chunk: Chunk) -> None:
        start, stop = chunk.start * TILE, min(chunk.stop * TILE, letters)
        Kernel("align/seeds.cu", "find_seeds").launch(
            blocks_for(stop - start, THREADS),
            THREADS,
            *(*texts, *tables, *settings, start, stop, cells, limit, count),
        )

    batch.run(work, blocks_for(letters, TILE), device, cost=words.tile_cost, label="seeds")
    total = int(to_host(count)[0])
    return total, to_host(cells[: total if total <= limit else 0])
