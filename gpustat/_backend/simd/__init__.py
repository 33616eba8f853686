"""Fixed-width SIMD values for Numba kernels, lowered to LLVM vector IR.

Python's arithmetic, bit and comparison operators work lane by lane. Integers wrap in the lane
type, and a scalar operand is converted to it. Sizes must be compile-time constants.
"""

from gpustat._backend.simd.lanes import (
    add_sat,
    any_lane,
    convert,
    fma,
    iota,
    select,
    shift_up,
    splat,
    sqrt,
    sub_sat,
    vabs,
    view,
    vmax,
    vmin,
)
from gpustat._backend.simd.memory import (
    aligned,
    gather,
    is_set,
    load,
    lookup32,
    prefetch,
    scatter,
    store,
)
from gpustat._backend.simd.rows import (
    add_magnitude,
    add_scaled,
    assign,
    dot,
    inner,
    matvec,
    quadratic,
)
from gpustat._backend.simd.stacks import arena, carve, constant_or, part, stack, transpose
from gpustat._backend.simd.tapes import pop, pop_symmetric, push, push_lower
from gpustat._backend.simd.target import BYTES, ISA, unroll_sparingly

__all__ = [
    "BYTES",
    "ISA",
    "add_magnitude",
    "add_sat",
    "add_scaled",
    "aligned",
    "any_lane",
    "arena",
    "assign",
    "carve",
    "constant_or",
    "convert",
    "dot",
    "fma",
    "gather",
    "inner",
    "iota",
    "is_set",
    "load",
    "lookup32",
    "matvec",
    "part",
    "pop",
    "pop_symmetric",
    "prefetch",
    "push",
    "push_lower",
    "quadratic",
    "scatter",
    "select",
    "shift_up",
    "splat",
    "sqrt",
    "stack",
    "store",
    "sub_sat",
    "transpose",
    "unroll_sparingly",
    "vabs",
    "view",
    "vmax",
    "vmin",
]
