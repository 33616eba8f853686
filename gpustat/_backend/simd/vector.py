"""The vector type, and the pieces of LLVM IR that the primitives are built from."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

Emit = Callable[..., Any]
I32 = ir.IntType(32)


class Vec(types.Type):  # type: ignore[misc]
    """`count` lanes of `dtype`. LLVM splits a vector that is wider than a register."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        signed = getattr(dtype, "signed", False)
        self.kind = "f" if isinstance(dtype, types.Float) else "s" if signed else "u"
        super().__init__(f"Vec[{dtype}x{count}]")


@register_model(Vec)
class _VecModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vec: Vec) -> None:
        lane = manager.lookup(vec.dtype).get_value_type()
        super().__init__(manager, vec, ir.VectorType(lane, vec.count))


def primitive(typer: Emit) -> Emit:
    """`typer` takes Numba types and returns a signature and its code, or None to refuse them."""
    return intrinsic(prefer_literal=True)(typer)


def constants(values: Iterable[int], lane: Any = I32) -> Any:
    lanes = list(values)
    return ir.Constant(ir.VectorType(lane, len(lanes)), lanes)


def shuffle(builder: Any, value: Any, lanes: Iterable[int], second: Any = None) -> Any:
    return builder.shuffle_vector(value, value if second is None else second, constants(lanes))


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def llvm(name: str) -> Emit:
    """The LLVM intrinsic of that name, for vectors of one type."""

    def emit(builder: Any, *args: Any) -> Any:
        vector = args[0].type
        overload = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return call(builder, overload, vector, *args)

    return emit


def broadcast(context: Any, builder: Any, value: Any, value_type: Any, vec: Vec) -> Any:
    if isinstance(value_type, Vec):
        return value
    blank = ir.Constant(context.get_value_type(vec), None)
    first = builder.insert_element(
        blank, context.cast(builder, value, value_type, vec.dtype), I32(0)
    )
    return shuffle(builder, first, [0] * vec.count)


def common(*operands: Any) -> Vec | None:
    """The single vector type among operands that are otherwise scalars."""
    vectors = {operand for operand in operands if not isinstance(operand, types.Number)}
    vec = vectors.pop() if len(vectors) == 1 else None
    return vec if isinstance(vec, Vec) else None


def lanewise(vec: Vec, emit: Emit) -> Emit:
    """Code that broadcasts the scalar operands to `vec`, and then calls `emit`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, *operand, vec) for operand in operands))

    return lower
