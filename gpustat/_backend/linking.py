"""Lets kernels call one that is compiled only once, by its address, and pass it bare pointers."""

from collections.abc import Callable
from typing import Any

from numba.core import types

from gpustat._backend import jit
from gpustat._backend.jit import waiting
from gpustat._backend.simd.vector import primitive

_linked: dict[Any, tuple[int, Any]] = {}  # Each address, and the owner of the machine code there.


def address_of(function: Callable[[Any], int], argument: Any) -> int:
    """Compile a function of one argument of this type, for `call_at`."""
    kinds = jit._kind((argument,))
    return link(function, kinds, lambda: (function, (jit.type_of(argument),)))


def link(function: Any, kinds: Any, describe: Callable[[], tuple[Any, tuple[Any, ...]]]) -> int:
    """The address of a function's code for these kinds of arguments.

    `describe` gives what to compile, which may wrap the function, and its signature.
    """
    if (function, kinds) not in _linked:
        entry, signature = describe()
        dispatcher = jit._specialise(entry, kinds)
        with waiting.explained(jit._family(function), jit._is_cached(dispatcher)):
            dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        _linked.setdefault((function, kinds), (address, dispatcher))
    return _linked[function, kinds][0]


@primitive
def call_at(_: Any, address: Any, argument: Any) -> Any:
    """The int64 that the function at this address returns."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        callee = convention.get_function_type(types.int64, [argument]).as_pointer()
        status, result = convention.call_function(
            builder, builder.inttoptr(args[0], callee), types.int64, [argument], args[1:]
        )
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return result

    return types.int64(address, argument), lower


@primitive
def pointer(_: Any, memory: Any, offset: Any) -> Any:
    """To an element of a C-contiguous array, or further on from a pointer.

    Indexing it counts no references and allows no negative indices, unlike indexing an array.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = args[0]
        if isinstance(memory, types.Array):
            data = context.make_array(memory)(context, builder, data).data
        return builder.gep(data, [context.cast(builder, args[1], offset, types.intp)])

    return types.CPointer(memory.dtype)(memory, offset), lower


@primitive
def keep_loops_plain(_: Any) -> Any:
    """In this kernel, neither unroll nor vectorise loops. Short ones run and compile faster."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.none(), lower
