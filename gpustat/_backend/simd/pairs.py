"""The multiplication of 16-bit lanes that adds neighbours' products, which is one instruction."""

from typing import Any

from llvmlite import ir
from numba.core import types

from gpustat._backend.simd.target import BYTES, ISA
from gpustat._backend.simd.vector import I32, Vec, call, primitive, shuffle

_X86 = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


@primitive
def multiply_pairs(_: Any, x: Any, y: Any) -> Any:
    """x[0::2] * y[0::2] + x[1::2] * y[1::2] in int32, for two registers of int16."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if ISA not in ("neon", "generic"):
            return call(builder, f"llvm.x86.{_X86[BYTES]}", ir.VectorType(I32, BYTES // 4), *args)
        products = builder.mul(*(builder.sext(arg, ir.VectorType(I32, x.count)) for arg in args))
        return builder.add(*(shuffle(builder, products, range(k, x.count, 2)) for k in (0, 1)))

    if x == y == Vec(types.int16, BYTES // 2):
        return Vec(types.int32, BYTES // 4)(x, y), lower
