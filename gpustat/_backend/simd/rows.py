"""Arithmetic on the rows of stacks.

With vectors of one lane, the loops here are made of scalars, which LLVM then packs along the row.

A *pattern* is a constant string that tells what is known of a matrix when a kernel is compiled:
a character an entry and a space between rows, with "0" for 0, "+" for 1, "-" for -1, else "?".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpustat._backend.simd.stacks import Slots
from gpustat._backend.simd.vector import I32, Emit, call, llvm, primitive

MAX_UNROLLED = 200  # Terms of a product. Beyond this its rows stay a loop, to compile quickly.


def _lane_type(vector: Any) -> Any:
    return vector.element if vector.count == 1 else vector


def _slots(builder: Any, kinds: Any, values: Any) -> list[Slots]:
    return [Slots.of(builder, *typed) for typed in zip(kinds, values, strict=True)]


@contextmanager
def _along(builder: Any, *slots: Slots) -> Iterator[list[Any]]:
    """A loop over the first row's length, which gives a pointer into each row."""
    pointer = _lane_type(slots[0].data.type.pointee).as_pointer()
    with cgutils.for_range(builder, slots[0].shape[0]) as loop:
        yield [builder.bitcast(row.address(builder, loop.index), pointer) for row in slots]


def _entrywise(emit: Emit) -> Emit:
    """The primitive (y, a, x) that sets y[j] = emit(y[j], a * x[j]) for all of y."""

    def entrywise(_: Any, y: Any, a: Any, x: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            factor = args[1] if a.count > 1 else builder.extract_element(args[1], I32(0))
            with _along(builder, *_slots(builder, (y, x), args[::2])) as (target, source):
                term = builder.fmul(factor, builder.load(source), flags=["contract"])
                builder.store(emit(builder, builder.load(target), term), target)

        if y.vec == a == x.vec:
            return types.none(y, a, x), lower

    return primitive(entrywise)


def _magnitude(builder: Any, x: Any) -> Any:
    if isinstance(x.type, ir.VectorType):
        return llvm("fabs")(builder, x)
    return call(builder, f"llvm.fabs.{x.type.intrinsic_name}", x.type, x)


add_scaled = _entrywise(lambda builder, y, term: builder.fadd(y, term, flags=["contract"]))
add_magnitude = _entrywise(lambda builder, y, term: builder.fadd(y, _magnitude(builder, term)))


@primitive
def assign(_: Any, y: Any, x: Any) -> Any:
    """y[j] = x[j] for all of y, or y[j] = x if that is a number."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if isinstance(x, types.Number):
            with _along(builder, Slots.of(builder, y, args[0])) as (target,):
                lane = target.type.pointee
                value = x.literal_value
                builder.store(lane(value if y.vec.count == 1 else [value] * lane.count), target)
        else:
            with _along(builder, *_slots(builder, (y, x), args)) as (target, source):
                builder.store(builder.load(source), target)

    if not isinstance(x, types.Number) or isinstance(x, types.IntegerLiteral):
        return types.none(y, x), lower


def _looped_dot(builder: Any, x: Slots, y: Slots) -> Any:
    vector = x.data.type.pointee
    total = cgutils.alloca_once_value(builder, ir.Constant(_lane_type(vector), None))
    flags = ["contract", "reassoc"] if vector.count == 1 else ["contract"]
    with _along(builder, x, y) as entries:
        term = builder.fmul(*map(builder.load, entries), flags=flags)
        builder.store(builder.fadd(builder.load(total), term, flags=flags), total)
    return builder.bitcast(builder.load(total), vector)


def _inner(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _looped_dot(builder, *_slots(builder, signature.args[-2:], args[-2:]))


@primitive
def inner(_: Any, x: Any, y: Any) -> Any:
    """x . y, over the length of x."""
    return x.vec(x, y), _inner


@primitive
def quadratic(_: Any, matrix: Any, x: Any) -> Any:
    """x' matrix x, from the lower triangle of a symmetric matrix."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, vector = _slots(builder, signature.args, args)
        total = cgutils.alloca_once_value(builder, ir.Constant(vector.data.type.pointee, None))

        def add_row(i: Any) -> None:
            row, entry = rows.row(builder, i), builder.load(vector.address(builder, i))
            below = _looped_dot(builder, vector._replace(shape=[i]), row)
            diagonal = builder.load(row.address(builder, i))
            weight = llvm("fmuladd")(builder, diagonal, entry, builder.fadd(below, below))
            builder.store(llvm("fmuladd")(builder, weight, entry, builder.load(total)), total)

        if x.shape[0] is None or x.shape[0] ** 2 > 2 * MAX_UNROLLED:
            with cgutils.for_range(builder, vector.shape[0]) as loop:
                add_row(loop.index)
        else:
            for i in range(x.shape[0]):
                add_row(cgutils.intp_t(i))
        return builder.load(total)

    return x.vec(matrix, x), lower


def _unrolled_dot(builder: Any, pattern: str, row: Slots, x: list[Any]) -> Any:
    """Long rows are summed in two chains, so that the additions overlap."""
    terms = [(j, entry) for j, entry in enumerate(pattern) if entry != "0"]
    sums = []
    for chain in (terms[::2], terms[1::2]) if len(terms) > 4 else (terms,):
        total = x[0].type([-0.0] * x[0].type.count)  # LLVM drops an addition of -0, but not of +0.
        for j, entry in chain:
            if entry == "?":
                coefficient = builder.load(row.address(builder, j))
                total = llvm("fmuladd")(builder, coefficient, x[j], total)
            else:
                total = (builder.fadd if entry == "+" else builder.fsub)(total, x[j])
        sums.append(total)
    return builder.fadd(*sums) if len(sums) == 2 else sums[0]


def _unpack(builder: Any, signature: Any, args: Any) -> tuple[Slots, Slots, list[Any]]:
    """The two stacks that follow a pattern, and all the values of the second."""
    first, x = _slots(builder, signature.args[1:], args[1:])
    return (
        first,
        x,
        [builder.load(x.address(builder, j)) for j in range(signature.args[2].shape[0])],
    )


@primitive
def dot(_: Any, pattern: Any, row: Any, x: Any) -> Any:
    """row . x, for a row that fits the pattern, or any row if that is None."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        coefficients, _, values = _unpack(builder, signature, args)
        return _unrolled_dot(builder, pattern.literal_value, coefficients, values)

    if isinstance(pattern, types.StringLiteral | types.NoneType):
        return x.vec(pattern, row, x), _inner if pattern == types.none else lower


@primitive
def matvec(_: Any, pattern: Any, matrix: Any, x: Any) -> Any:
    """Replace x by matrix @ x, for a square matrix that fits the pattern."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        coefficients, target, values = _unpack(builder, signature, args)

        def emit_row(i: Any, entries: str) -> None:
            total = _unrolled_dot(builder, entries, coefficients.row(builder, i), values)
            builder.store(total, target.address(builder, i))

        rows = pattern.literal_value.split()
        if len("".join(rows).replace("0", "")) <= MAX_UNROLLED:
            for i, entries in enumerate(rows):
                emit_row(i, entries)
        else:
            with cgutils.for_range(builder, cgutils.intp_t(len(rows))) as loop:
                emit_row(loop.index, "?" * len(rows))

    if isinstance(pattern, types.StringLiteral):
        return types.none(pattern, matrix, x), lower
