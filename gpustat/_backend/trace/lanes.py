"""A program as LLVM IR on SIMD lanes, of which Numba has to type nothing."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpustat._backend.simd.stacks import Slots, Stack
from gpustat._backend.simd.vector import I32, call, llvm, primitive
from gpustat._backend.trace.operations import ARITHMETIC, COMPARISONS, INSTRUCTIONS, LIBRARY
from gpustat._backend.trace.program import steps

_METHODS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


def _number(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def emit(builder: Any, operation: str, *operands: Any) -> Any:
    vector = operands[0].type
    if operation in ARITHMETIC:
        return getattr(builder, _METHODS[ARITHMETIC[operation]])(*operands)
    if operation in COMPARISONS:
        return builder.uitofp(builder.fcmp_ordered(COMPARISONS[operation], *operands), vector)
    if operation in INSTRUCTIONS:
        return llvm(INSTRUCTIONS[operation])(builder, *operands)
    if operation == "negative":
        return builder.fneg(*operands)
    if operation == "where":
        is_true = builder.fcmp_unordered("!=", operands[0], _number(vector, 0.0))
        return builder.select(is_true, *operands[1:])
    result = ir.Constant(vector, None)
    for lane in map(I32, range(vector.count)):
        scalars = (builder.extract_element(operand, lane) for operand in operands)
        value = call(builder, LIBRARY[operation], vector.element, *scalars)
        result = builder.insert_element(result, value, lane)
    return result


@primitive
def evaluate(_: Any, text: Any, *arrays: Any) -> Any:
    """Run a program, whose text is a constant, on its inputs and into its outputs.

    Each is a stack of float64 whose rows follow each other, and a scalar input may be a vector.
    All inputs are read first, so an output may overwrite one.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        given, values = cgutils.unpack_tuple(builder, args[1]), []
        vector = context.get_value_type(arrays[-1].vec)

        def address(array: int, entry: int) -> Any:
            slots = Slots.of(builder, arrays[array], given[array])
            return builder.gep(slots.data, [builder.mul(cgutils.intp_t(entry), slots.strides[-1])])

        for operation, *fields in steps(text.literal_value):
            if operation == "store":
                builder.store(values[fields[2]], address(*fields[:2]))
            elif operation == "load":
                is_stack = isinstance(arrays[fields[0]], Stack)
                values.append(builder.load(address(*fields)) if is_stack else given[fields[0]])
            elif operation == "number":
                values.append(_number(vector, *fields))
            else:
                values.append(emit(builder, operation, *(values[k] for k in fields)))

    if isinstance(text, types.StringLiteral):
        return types.none(text, types.StarArgTuple.from_types(arrays)), lower
