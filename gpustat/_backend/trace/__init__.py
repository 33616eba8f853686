"""A small NumPy function, written once, that also runs on SIMD lanes and in CUDA kernels.

`record` calls the function on symbols, and returns its arithmetic as a straight-line `Program`.
A Numba kernel compiles it in by `evaluate`, takes it as data and runs it by `interpret`, or calls
it on whole arrays at its `sweep_address`. A CUDA kernel gets `program.cuda(...)` as a macro.
"""

from gpustat._backend.trace.lanes import SWEEP_LANES, evaluate, interpret, sweep_address
from gpustat._backend.trace.program import Program, record
from gpustat._backend.trace.symbols import TraceError, is_traced

__all__ = [
    "SWEEP_LANES",
    "Program",
    "TraceError",
    "evaluate",
    "interpret",
    "is_traced",
    "record",
    "sweep_address",
]
