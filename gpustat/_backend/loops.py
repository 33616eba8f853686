"""A hint for loops that turn only a few times."""

from typing import Any

from llvmlite import ir
from numba.core import types

from gpustat._backend.simd.vector import primitive


@primitive
def keep_loop_rolled(_: Any) -> Any:
    """Call it in a loop's body, and that loop is neither unrolled nor vectorised. It emits no code.

    Unlike `keep_loops_plain` it holds in an inlined function, and spares the other loops.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        # llvmlite checks for the attributes that it knows, and this is not one.
        set.add(builder.call(nothing, [], attrs=("nounwind",)).attributes, "noduplicate")

    return types.none(), lower
