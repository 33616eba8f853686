"""Lets kernels read Python's strings where they lie, so that none has to be joined or encoded."""

from typing import Any

import numpy as np
from numba.core import cgutils, types

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import kernel
from gpustat._backend.simd.vector import primitive


def locate(texts: list[Any]) -> tuple[Integers, Integers]:
    """The address and size of each string's UTF-8, up to the first item that has none.

    An address holds as long as its string lives, so the list must be the caller's own.
    """
    addresses, sizes = np.empty(len(texts), np.int64), np.empty(len(texts), np.int64)
    count = _locate(id(texts), addresses, sizes)
    return addresses[:count], sizes[:count]


@primitive
def copy_text(_: Any, address: Any, array: Any, start: Any, stop: Any) -> Any:
    """Fill `array[start:stop]`, which holds bytes, from an address."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = builder.gep(context.make_array(array)(context, builder, args[1]).data, [args[2]])
        source = builder.inttoptr(args[0], cgutils.voidptr_t)
        cgutils.raw_memcpy(builder, target, source, builder.sub(args[3], args[2]), 1)

    return types.none(types.intp, array, types.intp, types.intp), lower


@primitive
def _read_list(_: Any, texts: Any, addresses: Any, sizes: Any) -> Any:
    """It holds the GIL for the whole loop, as Python's C functions require."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python, word = context.get_python_api(builder), cgutils.intp_t
        outputs = [context.make_array(sizes)(context, builder, array) for array in args[1:]]
        count = cgutils.alloca_once_value(builder, outputs[0].nitems)
        items, state = builder.inttoptr(args[0], python.pyobj), python.gil_ensure()
        with cgutils.for_range(builder, outputs[0].nitems) as loop:
            item = python.list_getitem(items, loop.index)
            is_text, address, size = python.string_as_string_and_size(item)
            with cgutils.if_unlikely(builder, builder.not_(is_text)):
                python.err_clear()
                builder.store(loop.index, count)
                loop.do_break()
            for output, value in zip(outputs, (builder.ptrtoint(address, word), size), strict=True):
                builder.store(value, builder.gep(output.data, [loop.index]))
        python.gil_release(state)
        return builder.load(count)

    return types.intp(texts, addresses, sizes), lower


@kernel
def _locate(texts: int, addresses: Integers, sizes: Integers) -> int:
    return _read_list(texts, addresses, sizes)
