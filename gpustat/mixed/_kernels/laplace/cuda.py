"""Laplace's approximation on a GPU, a point to a thread."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat.mixed._kernels.families.cuda import MACROS
from gpustat.mixed._kernels.laplace.tables import Layout, Structure, Trials

THREADS, WORKSPACE_BYTES = 64, 2**29
EVALUATE = Kernel("mixed/laplace.cu", "evaluate_laplace", (), MACROS)


def evaluate(model: Structure, layout: Layout, trials: Trials, out: Array) -> None:
    max_blocks = max(WORKSPACE_BYTES // (8 * layout.size * THREADS), 1)
    blocks = min(blocks_for(len(out), THREADS), max_blocks)
    workspace = gpu.cupy().empty(blocks * THREADS * layout.size)
    sizes = *model.design.shape, len(model.links), len(model.targets), len(trials.modes), len(out)
    EVALUATE.launch(blocks, THREADS, sizes, tuple(layout), *model, *trials, workspace, out)
