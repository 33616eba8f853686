"""A small NumPy function, written once, that also runs on SIMD lanes and in CUDA kernels.

`record` calls the function on symbols, and returns its arithmetic as a straight-line `Program`.
A Numba kernel runs it by `evaluate(program.text, ...)`, and a CUDA kernel by `program.cuda(...)`.
"""

from gpustat._backend.trace.lanes import evaluate
from gpustat._backend.trace.program import Program, record
from gpustat._backend.trace.symbols import TraceError, is_traced

__all__ = ["Program", "TraceError", "evaluate", "is_traced", "record"]
