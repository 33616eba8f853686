"""Small arrays of vectors.

A size that is a constant is part of a stack's type, so `len` is a constant too, also in the helpers
that it is passed to. Where every index is a constant, the stack lives in registers.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from gpustat._backend.simd.vector import Emit, Vec, primitive

Sizes = tuple[int | None, ...]  # None is known only when the kernel runs.
_LINE = 64
_MAX_CARVED = 32


class Stack(types.Type):  # type: ignore[misc]
    def __init__(self, vec: Vec, shape: Sizes, strides: Sizes) -> None:
        self.vec, self.shape, self.strides = vec, shape, strides
        super().__init__(f"Stack[{vec}, {shape}, {strides}]")

    def item(self, index: Any) -> Any:
        """The type of `self[index]`: a vector, or a row that shares this stack's memory."""
        depth = len(index) if isinstance(index, types.BaseTuple) else 1
        if depth == len(self.shape):
            return self.vec
        return Stack(self.vec, self.shape[depth:], self.strides[depth:])


@register_model(Stack)
class _StackModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, stack: Stack) -> None:
        unknown = (stack.shape + stack.strides).count(None)
        sizes = [(f"size_{i}", types.intp) for i in range(unknown)]
        super().__init__(manager, stack, [("data", types.CPointer(stack.vec)), *sizes])


class Slots(NamedTuple):
    """A stack in LLVM values."""

    data: Any
    shape: list[Any]
    strides: list[Any]

    @classmethod
    def of(cls, builder: Any, kind: Stack, value: Any) -> "Slots":
        fields = (builder.extract_value(value, i) for i in range(len(value.type)))
        data, axes = next(fields), len(kind.shape)
        sizes = [
            next(fields) if n is None else cgutils.intp_t(n) for n in kind.shape + kind.strides
        ]
        return cls(data, sizes[:axes], sizes[axes:])

    def value(self, builder: Any, kind: Stack) -> Any:
        sizes = zip(self.shape + self.strides, kind.shape + kind.strides, strict=True)
        return cgutils.pack_struct(builder, [self.data, *(v for v, n in sizes if n is None)])

    def address(self, builder: Any, index: Any) -> Any:
        position = cgutils.intp_t(index) if isinstance(index, int) else index
        return builder.gep(self.data, [builder.mul(position, self.strides[0])], inbounds=True)

    def row(self, builder: Any, index: Any) -> "Slots":
        return Slots(self.address(builder, index), self.shape[1:], self.strides[1:])


def _dense(like: Vec, sizes: tuple[Any, ...]) -> Stack:
    """The type of a vector or a matrix whose rows follow each other."""
    shape = tuple(getattr(size, "literal_value", None) for size in sizes)
    strides: Sizes = (1,)
    for size in reversed(shape[1:]):
        strides = (None if size is None or strides[0] is None else size * strides[0], *strides)
    return Stack(like, shape, strides)


def _in_frame(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.return_type
    count = max(kind.shape[0] * kind.strides[0], 1)
    data = cgutils.alloca_once(builder, context.get_value_type(kind.vec), size=count)
    return cgutils.pack_struct(builder, [data])


@primitive
def stack(_: Any, like: Any, *sizes: Any) -> Any:
    """Uninitialised vectors of the type of `like`. They must not outlive the calling function."""
    if all(isinstance(size, types.IntegerLiteral) for size in sizes):
        return _dense(like, sizes)(like, types.StarArgTuple.from_types(sizes)), _in_frame


def arena(size: int) -> NDArray[np.int64]:
    """Memory for `carve` to take `size` bytes. The first element counts the bytes taken."""
    memory = np.empty(size // 8 + _MAX_CARVED * _LINE // 8, np.int64)
    memory[0] = 8
    return memory


@primitive
def carve(_: Any, memory: Any, like: Any, *sizes: Any) -> Any:
    """A `stack` if the sizes are constants. Otherwise its memory is taken from an `arena`."""
    kind = _dense(like, sizes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape, strides = cgutils.unpack_tuple(builder, args[2]), [cgutils.intp_t(1)]
        for size in reversed(shape):
            strides.insert(0, builder.mul(size, strides[0]))
        array, word = context.make_array(memory)(context, builder, args[0]), cgutils.intp_t
        base = builder.ptrtoint(array.data, word)
        free = builder.add(builder.add(base, builder.load(array.data)), word(_LINE - 1))
        start = builder.and_(free, word(-_LINE))
        size = builder.mul(strides[0], word(like.count * like.dtype.bitwidth // 8))
        taken = builder.sub(builder.add(start, size), base)
        is_full = builder.icmp_signed(">", taken, builder.mul(array.nitems, word(8)))
        with cgutils.if_unlikely(builder, is_full):
            context.call_conv.return_user_exc(builder, MemoryError, ("the arena is too small",))
        builder.store(taken, array.data)
        data = builder.inttoptr(start, args[1].type.as_pointer())
        return Slots(data, shape, strides[1:]).value(builder, kind)

    signature = kind(memory, like, types.StarArgTuple.from_types(sizes))
    return signature, lower if None in kind.shape else _in_frame


@primitive
def constant_or(_: Any, constant: Any, size: Any) -> Any:
    """`constant`, which stays one, or `size` if it is None. So one source serves both ways."""
    if isinstance(constant, types.NoneType):
        return types.intp(constant, types.intp), lambda context, builder, _, args: args[1]
    if isinstance(constant, types.IntegerLiteral):
        return constant(constant, size), lambda *_: cgutils.intp_t(constant.literal_value)


@primitive
def transpose(_: Any, matrix: Any) -> Any:
    """A view whose rows are the columns of `matrix`."""
    kind = Stack(matrix.vec, matrix.shape[::-1], matrix.strides[::-1])

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, shape, strides = Slots.of(builder, matrix, args[0])
        return Slots(data, shape[::-1], strides[::-1]).value(builder, kind)

    return kind(matrix), lower


@primitive
def part(_: Any, whole: Any, start: Any, stop: Any) -> Any:
    """The view `whole[start:stop]`."""
    kind = Stack(whole.vec, (None, *whole.shape[1:]), whole.strides)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slots = Slots.of(builder, whole, args[0])
        if context.enable_boundscheck:
            cgutils.do_boundscheck(
                context, builder, args[2], builder.add(slots.shape[0], args[2].type(1))
            )
        shape = [builder.sub(args[2], args[1]), *slots.shape[1:]]
        return Slots(slots.address(builder, args[1]), shape, slots.strides).value(builder, kind)

    return kind(whole, types.intp, types.intp), lower


def _indexed(context: Any, builder: Any, signature: Any, args: Any) -> Slots:
    kind, index_type = signature.args[:2]
    slots, indices = Slots.of(builder, kind, args[0]), [(args[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    for typed_index in indices:
        index = context.cast(builder, *typed_index, types.intp)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, slots.shape[0])
        slots = slots.row(builder, index)
    return slots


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
    return Slots.of(builder, signature.args[0], args[0]).shape[0]


@lower_builtin(operator.getitem, Stack, types.Any)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    slots, kind = _indexed(context, builder, signature, args), signature.return_type
    return builder.load(slots.data) if isinstance(kind, Vec) else slots.value(builder, kind)


@lower_builtin(operator.setitem, Stack, types.Any, Vec)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store(args[2], _indexed(context, builder, signature, args).data)
