"""Operators and functions on vectors in registers."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, type_callable

from gpustat._backend.simd.vector import (
    Emit,
    Vec,
    broadcast,
    call,
    common,
    constants,
    lanewise,
    llvm,
    primitive,
    shuffle,
)

_Build = ir.IRBuilder
# Keyed by the kinds of lane served: signed, unsigned (masks too), floating.
_ARITHMETIC: dict[str, dict[str, Emit]] = {
    "add": {"su": _Build.add, "f": _Build.fadd},
    "sub": {"su": _Build.sub, "f": _Build.fsub},
    "mul": {"su": _Build.mul, "f": _Build.fmul},
    "truediv": {"f": _Build.fdiv},
    "and": {"su": _Build.and_},
    "or": {"su": _Build.or_},
    "xor": {"su": _Build.xor},
    "lshift": {"su": _Build.shl},
    "rshift": {"s": _Build.ashr, "u": _Build.lshr},
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _register(function: Any, by_kinds: dict[str, Emit], gives_mask: bool = False) -> None:
    emitters = {kind: emit for kinds, emit in by_kinds.items() for kind in kinds}

    def typer(x: Any, y: Any) -> Vec | None:
        vec = common(x, y)
        if vec is None or vec.kind not in emitters:
            return None
        return Vec(types.boolean, vec.count) if gives_mask else vec

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vec = next(operand for operand in signature.args if isinstance(operand, Vec))
        return lanewise(vec, emitters[vec.kind])(context, builder, signature, args)

    type_callable(function)(lambda _: typer)
    for pair in ((Vec, Vec), (Vec, types.Number), (types.Number, Vec)):
        lower_builtin(function, *pair)(lower)


def _comparison(symbol: str) -> dict[str, Emit]:
    floating = _Build.fcmp_unordered if symbol == "!=" else _Build.fcmp_ordered
    return {
        "s": lambda builder, x, y: builder.icmp_signed(symbol, x, y),
        "u": lambda builder, x, y: builder.icmp_unsigned(symbol, x, y),
        "f": lambda builder, x, y: floating(builder, symbol, x, y),
    }


for _name, _emitters in _ARITHMETIC.items():
    _register(getattr(operator, f"__{_name}__"), _emitters)
    _register(getattr(operator, f"__i{_name}__"), _emitters)
for _name, _symbol in _COMPARISONS.items():
    _register(getattr(operator, _name), _comparison(_symbol), gives_mask=True)


@type_callable(operator.invert)
def _type_invert(_: Any) -> Emit:
    return lambda x: x if isinstance(x, Vec) and x.kind != "f" else None


@lower_builtin(operator.invert, Vec)
def _invert(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.not_(args[0])


@type_callable(operator.neg)
def _type_negate(_: Any) -> Emit:
    return lambda x: x if isinstance(x, Vec) and x.kind == "f" else None


@lower_builtin(operator.neg, Vec)
def _negate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fneg(args[0])


def _pairwise(**by_kind: Emit) -> Emit:
    def pairwise(_: Any, x: Any, y: Any) -> Any:
        if (vec := common(x, y)) and vec.kind in by_kind:
            return vec(x, y), lanewise(vec, by_kind[vec.kind])

    return primitive(pairwise)


def _first_if(symbol: str) -> Emit:
    """One instruction on x86, where `maxnum` takes three. With a NaN, the second operand wins."""
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(symbol, x, y), x, y)


vmax = _pairwise(s=llvm("smax"), u=llvm("umax"), f=_first_if(">"))
vmin = _pairwise(s=llvm("smin"), u=llvm("umin"), f=_first_if("<"))
add_sat = _pairwise(s=llvm("sadd.sat"), u=llvm("uadd.sat"))
sub_sat = _pairwise(s=llvm("ssub.sat"), u=llvm("usub.sat"))


@primitive
def vabs(_: Any, x: Any) -> Any:
    if (vec := common(x)) and vec.kind == "f":
        return vec(x), lanewise(vec, llvm("fabs"))


@primitive
def sqrt(_: Any, x: Any) -> Any:
    if (vec := common(x)) and vec.kind == "f":
        return vec(x), lanewise(vec, llvm("sqrt"))


@primitive
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z, fused where the CPU can."""
    if (vec := common(x, y, z)) and vec.kind == "f":
        return vec(x, y, z), lanewise(vec, llvm("fmuladd"))


@primitive
def select(_: Any, mask: Any, x: Any, y: Any) -> Any:
    """x where the mask is set, else y."""
    if (vec := common(x, y)) and mask == Vec(types.boolean, vec.count):
        return vec(mask, x, y), lanewise(vec, _Build.select)


@primitive
def any_lane(_: Any, mask: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.or.v{mask.count}i1", ir.IntType(1), lanes)

    return types.boolean(mask), lanewise(mask, emit)


@primitive
def splat(_: Any, x: Any, count: Any) -> Any:
    """`count` copies of the scalar x."""
    if isinstance(count, types.IntegerLiteral):
        vec = Vec(types.unliteral(x), count.literal_value)
        return vec(x, count), lambda context, builder, _, args: broadcast(
            context, builder, args[0], x, vec
        )


@primitive
def iota(_: Any, count: Any) -> Any:
    """The uint64 lanes 0, 1, ..., count - 1."""
    if isinstance(count, types.IntegerLiteral):
        vec = Vec(types.uint64, count.literal_value)
        return vec(count), lambda *_: constants(range(vec.count), ir.IntType(64))


@primitive
def shift_up(_: Any, x: Any, by: Any, filler: Any) -> Any:
    """Move each lane `by` places up, and put the scalar `filler` in the places left empty."""
    if isinstance(by, types.IntegerLiteral):
        places = min(by.literal_value, x.count)
        lanes = range(x.count - places, 2 * x.count - places)
        return x(x, by, filler), lanewise(
            x, lambda builder, value, _, low: shuffle(builder, low, lanes, value)
        )


@primitive
def convert(_: Any, x: Any, dtype: Any) -> Any:
    """Change the width of lanes, or make floats of integers. `dtype` may be an array's."""
    vec = Vec(dtype.dtype, x.count)
    if x.kind == "f":
        method = "fpext" if vec.dtype.bitwidth > x.dtype.bitwidth else "fptrunc"
    elif vec.kind == "f":
        method = "sitofp" if x.kind == "s" else "uitofp"
    elif vec.dtype.bitwidth > x.dtype.bitwidth:
        method = "sext" if x.kind == "s" else "zext"
    else:
        method = "trunc"
    return vec(x, dtype), lambda context, builder, _, args: getattr(builder, method)(
        args[0], context.get_value_type(vec)
    )


@primitive
def view(_: Any, x: Any, dtype: Any) -> Any:
    """Reinterpret the bits of a vector."""
    vec = Vec(dtype.dtype, x.count * x.dtype.bitwidth // dtype.dtype.bitwidth)
    return vec(x, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(vec)
    )
