"""Whole registers of any lane type, and operations across their lanes.

A kernel that uses these in place of a constant count serves every type of array.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpustat._backend.simd.memory import _address
from gpustat._backend.simd.target import BYTES, ISA
from gpustat._backend.simd.vector import I32, Vec, call, common, lanewise, llvm, primitive, shuffle

_FLUSH_TO_ZERO = 0x8040  # The bits of x86's MXCSR for subnormal results and operands.


def _register_address(context: Any, builder: Any, signature: Any, args: Any, vec: Vec) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    flat = types.none(signature.args[0], types.intp)
    offset = builder.mul(index, index.type(vec.count))
    return _address(context, builder, flat, (args[0], offset), context.get_value_type(vec))


@primitive
def get(_: Any, array: Any, index: Any) -> Any:
    """Register number `index` of a C-contiguous array."""
    vec = Vec(array.dtype, 8 * BYTES // array.dtype.bitwidth)
    return vec(array, index), lambda context, builder, signature, args: builder.load(
        _register_address(context, builder, signature, args, vec), align=1
    )


@primitive
def put(_: Any, array: Any, index: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _register_address(context, builder, signature, args, x), align=1)

    if array.mutable and array.dtype == x.dtype:
        return types.none(array, index, x), lower


@primitive
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """A vector of the same type as `like`, from a flat element offset."""
    if array.dtype == like.dtype:
        return like(array, offset, like), lambda context, builder, signature, args: builder.load(
            _address(context, builder, signature, args, args[2].type), align=1
        )


@primitive
def filled(_: Any, like: Any, x: Any) -> Any:
    """The scalar x in every lane of a vector of the same type as `like`."""
    return like(like, x), lanewise(like, lambda builder, _, lanes: lanes)


@primitive
def lane_count(_: Any, x: Any) -> Any:
    return types.intp(x), lambda context, *_: context.get_constant(types.intp, x.count)


@primitive
def lane_at(_: Any, x: Any, index: Any) -> Any:
    return x.dtype(x, index), lambda context, builder, _, args: builder.extract_element(*args)


@primitive
def reverse(_: Any, x: Any) -> Any:
    return x(x), lanewise(x, lambda builder, lanes: shuffle(builder, lanes, range(x.count)[::-1]))


def _fold(x: Vec, combine: Any) -> Any:
    """Combine halves until one lane is left. The count must be a power of two."""

    def emit(builder: Any, lanes: Any) -> Any:
        while half := lanes.type.count // 2:
            low, high = (shuffle(builder, lanes, range(k, k + half)) for k in (0, half))
            lanes = combine(builder, low, high)
        return builder.extract_element(lanes, I32(0))

    return x.dtype(x), lanewise(x, emit)


@primitive
def lane_sum(_: Any, x: Any) -> Any:
    return _fold(x, ir.IRBuilder.fadd if x.kind == "f" else ir.IRBuilder.add)


@primitive
def lane_max(_: Any, x: Any) -> Any:
    if x.kind == "f":
        return _fold(x, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
    name = f"llvm.vector.reduce.{x.kind}max.v{x.count}i{x.dtype.bitwidth}"
    return x.dtype(x), lanewise(
        x, lambda builder, lanes: call(builder, name, lanes.type.element, lanes)
    )


@primitive
def times(_: Any, x: Any, y: Any) -> Any:
    """The product of probabilities. Integers hold logarithms, so they add, with saturation."""
    if vec := common(x, y):
        return vec(x, y), lanewise(vec, ir.IRBuilder.fmul if vec.kind == "f" else llvm("sadd.sat"))


@primitive
def times_plus(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x y + z of probabilities. For integer logarithms, the larger term stands for the sum."""

    def tropical(builder: Any, x: Any, y: Any, z: Any) -> Any:
        return llvm("smax")(builder, llvm("sadd.sat")(builder, x, y), z)

    if vec := common(x, y, z):
        return vec(x, y, z), lanewise(vec, llvm("fmuladd") if vec.kind == "f" else tropical)


def _exchange_mode(builder: Any, change: Any) -> Any:
    if ISA in ("neon", "generic"):  # ARM is not slowed by subnormal numbers.
        return I32(0)
    slot = cgutils.alloca_once(builder, I32)
    pointer = builder.bitcast(slot, cgutils.voidptr_t)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), pointer)
    builder.store(change(old := builder.load(slot)), slot)
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), pointer)
    return old


@primitive
def flush_subnormals(_: Any) -> Any:
    """Treat subnormal numbers, which are slow on x86, as 0. It returns what `restore` takes."""
    return types.int32(), lambda context, builder, *_: _exchange_mode(
        builder, lambda old: builder.or_(old, I32(_FLUSH_TO_ZERO))
    )


@primitive
def restore(_: Any, mode: Any) -> Any:
    return types.int32(types.int32), lambda context, builder, _, args: _exchange_mode(
        builder, lambda _: args[0]
    )
