"""The update of PIRLS on a GPU: one launch, and one wait for its change."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, to_host
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat.mixed._kernels.families.arguments import (
    FULL_MOVE,
    MAX_EXPONENT,
    MIN_WEIGHT,
    Change,
    Counts,
)

THREADS, MAX_BLOCKS = 256, 1056
_CONSTANTS = {"MIN_WEIGHT": MIN_WEIGHT, "FULL_MOVE": FULL_MOVE, "MAX_EXPONENT": MAX_EXPONENT}
MACROS = tuple((name, repr(value)) for name, value in _CONSTANTS.items())
ADVANCE = Kernel("mixed/pirls.cu", "advance_pirls", (), MACROS)


def advance(
    counts: Counts, projected: Array, eta: Array, weights: Array, response: Array
) -> Change:
    blocks = min(blocks_for(len(eta), THREADS), MAX_BLOCKS)
    changes = gpu.cupy().empty((blocks, 2))
    ADVANCE.launch(blocks, THREADS, len(eta), *counts, projected, eta, weights, response, changes)
    return Change(0, 0) if projected is None else Change(*to_host(changes).max(axis=0))
