"""Forward and Viterbi through a profile HMM, a target to a warp."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.hmm_plan import RESCALE, HmmPlan

THREADS = 128
MAX_TARGETS = 2**15  # In one launch: enough to fill any GPU.


def hmm_odds(plan: HmmPlan, order: Integers, device: Device) -> Floats:
    targets, results = plan.targets, np.empty((len(order), 2))
    span = blocks_for(len(plan.moves), WARP)  # The consecutive nodes that each lane owns.

    def by_lane(of_nodes: Floats) -> Floats:
        padded = np.pad(of_nodes, ((0, span * WARP - len(of_nodes)), (0, 0)))
        return padded.reshape(WARP, span, -1).T

    model = *device.put_all([by_lane(plan.emissions), by_lane(plan.moves)]), span, RESCALE
    kernel = Kernel("align/hmm.cu", "hmm_odds", (code_type(targets), plan.is_viterbi))

    def work(chunk: Chunk, numbers: Array, out: Array) -> None:
        states = device.xp.empty(chunk.size * 3 * span * WARP)
        kernel.launch(
            blocks_for(chunk.size, THREADS // WARP),
            THREADS,
            *(*upload(targets, device), numbers, chunk.size, *model, states, out),
        )

    batch.run(
        work,
        len(order),
        device,
        cost=10 * len(plan.moves) * targets.lengths[order].astype(float),
        label="profile HMM",
        inputs=[OnDevice(order)],
        outputs=[OnDevice(results)],
        scratch=24 * span * WARP,
        max_size=MAX_TARGETS,
    )
    return results
