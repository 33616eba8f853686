"""Small arrays of vectors in a kernel's own frame, and unrolled products with them.

A stack's shape is part of its type, so `len` is a constant, also in the helpers that it is passed
to. Where every index is a constant, it lives in registers.

A *pattern* is a constant string that tells what is known of a matrix when a kernel is compiled:
a character an entry and a space between rows, with "0" for 0, "+" for 1, "-" for -1, else "?".
"""

import math
import operator
from typing import Any

from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from gpustat._backend.simd.vector import Emit, Vec, llvm, primitive

MOST_UNROLLED = 600  # Terms of a product. Beyond this its rows stay a loop, to compile quickly.


class Stack(types.Type):  # type: ignore[misc]
    def __init__(self, vec: Vec, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.vec, self.shape, self.strides = vec, shape, strides
        super().__init__(f"Stack[{vec}, {shape}, {strides}]")

    def item(self, index: Any) -> Any:
        """The type of `self[index]`: a vector, or a row that shares this stack's memory."""
        depth = len(index) if isinstance(index, types.BaseTuple) else 1
        if depth == len(self.shape):
            return self.vec
        return Stack(self.vec, self.shape[depth:], self.strides[depth:])


@register_model(Stack)
class _StackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, stack: Stack) -> None:
        super().__init__(manager, stack, manager.lookup(stack.vec).get_value_type().as_pointer())


@primitive
def stack(_: Any, like: Any, *sizes: Any) -> Any:
    """Uninitialised vectors of the type of `like`. They must not outlive the calling function."""
    if not all(isinstance(size, types.IntegerLiteral) for size in sizes):
        return None
    shape = tuple(size.literal_value for size in sizes)
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, args[0].type, size=max(math.prod(shape), 1))

    return Stack(like, shape, strides)(like, types.StarArgTuple.from_types(sizes)), lower


@primitive
def transpose(_: Any, matrix: Any) -> Any:
    """A view whose rows are the columns of `matrix`."""
    flipped = Stack(matrix.vec, matrix.shape[::-1], matrix.strides[::-1])
    return flipped(matrix), lambda context, builder, signature, args: args[0]


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (slots, index_type), pointer = signature.args[:2], args[0]
    indices = [(args[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    for typed_index, size, stride in zip(indices, slots.shape, slots.strides, strict=False):
        index = context.cast(builder, *typed_index, types.intp)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, index.type(size))
        pointer = _slot(builder, pointer, index, stride)
    return pointer


@type_callable(len)
def _type_len(_: Any) -> Emit:
    return lambda slots: types.intp if isinstance(slots, Stack) else None


@type_callable(operator.getitem)
def _type_get(_: Any) -> Emit:
    return lambda slots, index: slots.item(index) if isinstance(slots, Stack) else None


@type_callable(operator.setitem)
def _type_set(_: Any) -> Emit:
    return lambda slots, index, x: (
        types.none if isinstance(slots, Stack) and slots.item(index) == x else None
    )


@lower_builtin(len, Stack)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].shape[0])


@lower_builtin(operator.getitem, Stack, types.Any)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = _address(context, builder, signature, args)
    return builder.load(pointer) if isinstance(signature.return_type, Vec) else pointer


@lower_builtin(operator.setitem, Stack, types.Any, Vec)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store(args[2], _address(context, builder, signature, args))


def _slot(builder: Any, pointer: Any, index: Any, stride: int) -> Any:
    position = cgutils.intp_t(index) if isinstance(index, int) else index
    return builder.gep(pointer, [builder.mul(position, cgutils.intp_t(stride))], inbounds=True)


def _unrolled_dot(builder: Any, pattern: str, row: Any, stride: int, x: list[Any]) -> Any:
    """Long rows are summed in two chains, so that the additions overlap."""
    terms = [(j, entry) for j, entry in enumerate(pattern) if entry != "0"]
    sums = []
    for chain in (terms[::2], terms[1::2]) if len(terms) > 4 else (terms,):
        total = x[0].type([-0.0] * x[0].type.count)  # LLVM drops an addition of -0, but not of +0.
        for j, entry in chain:
            if entry == "?":
                coefficient = builder.load(_slot(builder, row, j, stride))
                total = llvm("fmuladd")(builder, coefficient, x[j], total)
            else:
                total = (builder.fadd if entry == "+" else builder.fsub)(total, x[j])
        sums.append(total)
    return builder.fadd(*sums) if len(sums) == 2 else sums[0]


def _load_all(builder: Any, x: Stack, pointer: Any) -> list[Any]:
    return [builder.load(_slot(builder, pointer, j, x.strides[0])) for j in range(x.shape[0])]


@primitive
def dot(_: Any, pattern: Any, row: Any, x: Any) -> Any:
    """row . x, for a row that fits the pattern."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _load_all(builder, x, args[2])
        return _unrolled_dot(builder, pattern.literal_value, args[1], row.strides[0], values)

    if isinstance(pattern, types.StringLiteral):
        return x.vec(pattern, row, x), lower


@primitive
def matvec(_: Any, pattern: Any, matrix: Any, x: Any) -> Any:
    """Replace x by matrix @ x, for a square matrix that fits the pattern."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = _load_all(builder, x, args[2])

        def emit_row(i: Any, entries: str) -> None:
            row = _slot(builder, args[1], i, matrix.strides[0])
            total = _unrolled_dot(builder, entries, row, matrix.strides[1], values)
            builder.store(total, _slot(builder, args[2], i, x.strides[0]))

        rows = pattern.literal_value.split()
        if len("".join(rows).replace("0", "")) <= MOST_UNROLLED:
            for i, entries in enumerate(rows):
                emit_row(i, entries)
        else:
            with cgutils.for_range(builder, cgutils.intp_t(len(rows))) as loop:
                emit_row(loop.index, "?" * len(rows))

    if isinstance(pattern, types.StringLiteral):
        return types.none(pattern, matrix, x), lower
