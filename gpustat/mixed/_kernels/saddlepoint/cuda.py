"""The twin of `cpu` on a GPU, with a block for each tail."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for

MAX_WARPS = 8


def solve(columns: Array, means: Array, trials: Array, deviates: Array) -> Array:
    out = gpu.cupy().empty((len(columns), 2, 2))
    threads = WARP * min(blocks_for(len(means), 8 * WARP), MAX_WARPS)
    args = columns, len(means), means, trials, deviates, out
    Kernel("mixed/saddlepoint.cu", "solve_saddlepoints").launch(2 * len(columns), threads, *args)
    return out
