"""The local scores of a list of pairs that stays on the GPU, a warp to a pair."""

from gpustat._backend import batch
from gpustat._backend.arrays import Array
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.cuda.wavefront import CELL_COST, ROWS
from gpustat.align._kernels.plan import UNSCORED, AlignmentPlan

MAX_CELLS = 2**22  # One warp would work on a larger pair long after the others had finished.
MAX_WARPS = 2**12  # Enough to fill any GPU. Each then takes further pairs.


def score_survivors(plan: AlignmentPlan, queries: Array, targets: Array, device: Device) -> Array:
    scores = device.xp.full(len(queries), UNSCORED)
    rows, columns = plan.queries.lengths, plan.targets.lengths
    # Only a pair of several strips has an edge, which has two words for each column.
    edge_words = 2 * (min(int(columns.max()), MAX_CELLS // (WARP * ROWS)) + 1)
    max_warps = min(MAX_WARPS, device.budget() // (8 * edge_words))
    if not (max_warps and plan.fits(32, rows.max(), columns.max())):
        return scores
    texts = *upload(plan.queries, device), *upload(plan.targets, device)
    scoring = device.put(plan.table), plan.table.shape[1], *plan.rules[1:]
    types = code_type(plan.queries), code_type(plan.targets)

    def work(chunk: Chunk, *pairs_and_scores: Array) -> None:
        warps = min(chunk.size, max_warps)
        edges = device.xp.empty(warps * edge_words, "int32")
        Kernel("align/wavefront.cu", "score_survivors", types).launch(
            warps,
            WARP,
            *(*texts, *scoring, MAX_CELLS, edges, edge_words, chunk.size, *pairs_and_scores),
        )

    batch.run(
        work,
        len(queries),
        device,
        cost=CELL_COST * min(rows.mean() * columns.mean(), MAX_CELLS),
        label="alignment",
        inputs=[OnDevice(queries), OnDevice(targets)],
        outputs=[OnDevice(scores)],
    )
    return scores
