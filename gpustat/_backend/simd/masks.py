"""A mask as the bits of an integer, so that a loop can visit only the lanes that are set."""

from typing import Any

from llvmlite import ir
from numba.core import types

from gpustat._backend.simd.vector import primitive


@primitive
def lane_bits(_: Any, mask: Any) -> Any:
    """A uint64 whose bit i is lane i of the mask."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), lower


@primitive
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set in a uint64."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), lower
