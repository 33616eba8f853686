"""A small NumPy function, written once, that also runs on SIMD lanes and in CUDA kernels.

`record` calls the function on symbols, and returns its arithmetic as a straight-line `Program`.
A Numba kernel compiles it in by `evaluate`, or takes it as data and runs it by `interpret`. A CUDA
kernel gets `program.cuda(...)` as a macro.
"""

from gpustat._backend.trace.lanes import evaluate, interpret
from gpustat._backend.trace.program import Program, record
from gpustat._backend.trace.symbols import TraceError, is_traced

__all__ = ["Program", "TraceError", "evaluate", "interpret", "is_traced", "record"]
