"""Stacks to and from a tape: an array that is written forwards, and read backwards.

Each primitive takes the tape, the element at its `top` and a stack, and returns the new top.
"""

from typing import Any

from numba.core import cgutils, types

from gpustat._backend.simd.stacks import Slots
from gpustat._backend.simd.vector import Emit, primitive

_WORD = cgutils.intp_t


def _transfer(pushes: bool, lower_only: bool) -> Emit:
    def transfer(_: Any, tape: Any, top: Any, whole: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            slots = Slots.of(builder, whole, args[2])
            rows = slots.shape[0]
            vectors = (
                _triangle(builder, rows) if lower_only else builder.mul(rows, slots.strides[0])
            )
            count = builder.mul(vectors, _WORD(whole.vec.count))
            new_top = (builder.add if pushes else builder.sub)(args[1], count)
            array = context.make_array(tape)(context, builder, args[0])
            if context.enable_boundscheck:
                cgutils.do_boundscheck(
                    context, builder, new_top, builder.add(array.nitems, _WORD(1))
                )
            record = builder.gep(array.data, [args[1] if pushes else new_top])
            if lower_only:
                _copy_lower(builder, builder.bitcast(record, slots.data.type), slots, pushes)
            else:
                ends = (record, slots.data) if pushes else (slots.data, record)
                cgutils.raw_memcpy(builder, *ends, count, tape.dtype.bitwidth // 8)
            return new_top

        if tape.dtype == whole.vec.dtype:
            return types.intp(tape, types.intp, whole), lower

    return primitive(transfer)


def _triangle(builder: Any, rows: Any) -> Any:
    return builder.lshr(builder.mul(rows, builder.add(rows, _WORD(1))), _WORD(1))


def _copy_lower(builder: Any, packed: Any, matrix: Slots, pushes: bool) -> None:
    with cgutils.for_range(builder, matrix.shape[0]) as rows:
        i, first = rows.index, _triangle(builder, rows.index)
        with cgutils.for_range(builder, builder.add(i, _WORD(1))) as columns:
            j = columns.index
            stored = builder.gep(packed, [builder.add(first, j)])
            below, above = (matrix.row(builder, a).address(builder, b) for a, b in ((i, j), (j, i)))
            if pushes:
                builder.store(builder.load(below), stored, align=1)
            else:
                value = builder.load(stored, align=1)
                builder.store(value, below)
                builder.store(value, above)


push, pop = _transfer(True, lower_only=False), _transfer(False, lower_only=False)
push_lower, pop_symmetric = _transfer(True, lower_only=True), _transfer(False, lower_only=True)
