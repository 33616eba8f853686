"""Forward and Viterbi through a profile HMM, a target to a warp."""

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.hmm_plan import RESCALE, HmmJob

THREADS = 128
MAX_TARGETS = 2**15  # In one launch: enough to fill any GPU.


def hmm_odds(job: HmmJob, order: Integers, device: Device) -> Floats:
    """For each of these targets, longest first: its odds, and how often they were rescaled."""
    targets, results = job.targets, np.empty((len(order), 2))
    span = blocks_for(len(job.moves), WARP)  # The consecutive nodes that each lane owns.

    def by_lane(of_nodes: Floats) -> Array:
        padded = np.pad(of_nodes, ((0, span * WARP - len(of_nodes)), (0, 0)))
        return device.put(padded.reshape(WARP, span, -1).T)

    model = by_lane(job.emissions), by_lane(job.moves), span, RESCALE
    kernel = Kernel("align/hmm.cu", "hmm_odds", (code_type(targets), job.takes_best))

    def work(chunk: Chunk) -> None:
        states, found = (
            device.xp.empty(chunk.size * 3 * span * WARP),
            device.xp.empty(2 * chunk.size),
        )
        side = *upload(targets, device), device.put(order[chunk.rows]), chunk.size
        kernel.launch(
            blocks_for(chunk.size, THREADS // WARP), THREADS, *side, *model, states, found
        )
        results[chunk.rows] = found.get().reshape(-1, 2)

    cost, scratch = 10 * len(job.moves) * targets.lengths[order].astype(float), 24 * span * WARP
    chunks.run(
        work, len(order), device, cost=cost, label="profile HMM", scratch=scratch, most=MAX_TARGETS
    )
    return results
