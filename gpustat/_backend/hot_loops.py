"""Removes costs that Numba and LLVM would add to a kernel's hot loops."""

from typing import Any

from llvmlite import ir
from numba.core import types

from gpustat._backend.simd.vector import primitive


def _without_owner(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    for position, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        part = _without_owner(context, builder, member, builder.extract_value(value, position))
        value = builder.insert_value(value, part, position)
    return value


@primitive
def borrowed(_: Any, arguments: Any) -> Any:
    """An argument of the kernel, or a tuple of them, with arrays that only the caller keeps alive.

    Numba counts references with atomic instructions, and cannot remove them around a helper that
    branches. Never pass an array that the kernel itself made, since it would be freed.
    """
    return arguments(arguments), lambda context, builder, _, args: _without_owner(
        context, builder, arguments, args[0]
    )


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
