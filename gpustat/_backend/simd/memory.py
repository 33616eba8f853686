"""Vectors to and from C-contiguous arrays, at flat element offsets.

Offsets are checked only under NUMBA_BOUNDSCHECK=1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import NDArray

from gpustat._backend.simd.target import BYTES, ISA
from gpustat._backend.simd.vector import I32, Vec, call, primitive, shuffle

_CACHE_LINE = 64


def aligned(size: int, dtype: Any) -> NDArray[Any]:
    """An empty array in which no vector straddles two cache lines."""
    raw = np.empty(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start - _CACHE_LINE].view(dtype)


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


def _address(
    context: Any, builder: Any, signature: Any, args: Any, pointee: Any, further: Any = None
) -> Any:
    """A pointer to `pointee` at element args[1], plus `further`, of the array args[0]."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    if further is not None:
        offset = builder.add(offset, builder.zext(further, offset.type))
    if context.enable_boundscheck:
        last = builder.add(offset, offset.type(getattr(pointee, "count", 1) - 1))
        for element in (offset, last):
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


@primitive
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    if _is_flat(array) and isinstance(count, types.IntegerLiteral):
        return Vec(array.dtype, count.literal_value)(array, offset, count), lower


@primitive
def store(_: Any, array: Any, offset: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    if _is_flat(array) and array.mutable and array.dtype == x.dtype:
        return types.none(array, offset, x), lower


@primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line of an element. One past the end of the array does no harm."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(data, [context.cast(builder, args[1], offset, types.intp)])
        reading, second_level, as_data = I32(0), I32(2), I32(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, reading, second_level, as_data)

    if _is_flat(array):
        return types.none(array, offset), lower


def _gather(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Scalar loads, which beat the hardware gather."""
    result = ir.Constant(context.get_value_type(signature.return_type), None)
    for lane in map(I32, range(result.type.count)):
        index = builder.extract_element(args[2], lane)
        address = _address(context, builder, signature, args, result.type.element, index)
        result = builder.insert_element(result, builder.load(address), lane)
    return result


@primitive
def gather(_: Any, array: Any, offset: Any, index: Any) -> Any:
    """array.flat[offset + index], for lanes of indices that are not negative."""
    if _is_flat(array) and index.kind != "f":
        return Vec(array.dtype, index.count)(array, offset, index), _gather


@primitive
def scatter(_: Any, array: Any, offset: Any, index: Any, x: Any) -> Any:
    """array.flat[offset + index] = x."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane in map(I32, range(x.count)):
            position, value = (builder.extract_element(vector, lane) for vector in args[2:])
            builder.store(value, _address(context, builder, signature, args, value.type, position))

    if _is_flat(array) and array.mutable and array.dtype == x.dtype and index.count == x.count:
        return types.none(array, offset, index, x), lower


def _lookup_in_register(builder: Any, table: Any, index: Any) -> Any:
    vector = index.type
    if ISA == "avx512vbmi":
        doubled = shuffle(builder, table, [i % 32 for i in range(64)])
        return call(builder, "llvm.x86.avx512.permvar.qi.512", vector, doubled, index)
    halves = [shuffle(builder, table, [start + i % 16 for i in range(BYTES)]) for start in (0, 16)]
    if ISA == "neon":
        return call(builder, "llvm.aarch64.neon.tbl2.v16i8", vector, *halves, index)
    name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[BYTES]
    low, high = (call(builder, f"llvm.x86.{name}", vector, half, index) for half in halves)
    return builder.select(builder.icmp_signed(">", index, vector([15] * BYTES)), high, low)


@primitive
def lookup32(_: Any, table: Any, offset: Any, index: Any) -> Any:
    """table.flat[offset + index] for a byte table and up to one register of bytes below 32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = ir.VectorType(ir.IntType(8), 32)
        entries = builder.load(_address(context, builder, signature, args, row), align=1)
        padded = shuffle(builder, args[2], [i % index.count for i in range(BYTES)])
        return shuffle(builder, _lookup_in_register(builder, entries, padded), range(index.count))

    if _is_flat(table) and table.dtype.bitwidth == index.dtype.bitwidth == 8:
        signature = Vec(table.dtype, index.count)(table, offset, index)
        return signature, _gather if ISA == "generic" or index.count > BYTES else lower


@primitive
def is_set(_: Any, flag: Any) -> Any:
    """Whether flag[0] is not zero. The load is atomic, so it stays inside the loop that polls."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(flag)(context, builder, args[0]).data
        return cgutils.is_not_null(builder, builder.load_atomic(data, "monotonic", align=1))

    return types.boolean(flag), lower
