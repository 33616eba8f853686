"""A program as LLVM IR on SIMD lanes, of which Numba has to type nothing."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpustat._backend.simd.stacks import Slots, Stack
from gpustat._backend.simd.vector import I32, broadcast, call, llvm, primitive
from gpustat._backend.trace.operations import (
    ARITHMETIC,
    COMPARISONS,
    INSTRUCTIONS,
    LIBRARY,
    OPCODES,
    operand_count,
)
from gpustat._backend.trace.program import steps

_METHODS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


def _number(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def _emit(builder: Any, operation: str, *operands: Any) -> Any:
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
        values: list[Any] = []
        given = cgutils.unpack_tuple(builder, args[1])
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
                values.append(_emit(builder, operation, *(values[k] for k in fields)))

    if isinstance(text, types.StringLiteral):
        return types.none(text, types.StarArgTuple.from_types(arrays)), lower


@primitive
def interpret(_: Any, code: Any, memory: Any) -> Any:
    """Run a program's `code` on a stack of its `memory_size`, which starts with the inputs.

    It takes a few nanoseconds a step, and one kernel then serves every program.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows = context.make_array(code)(context, builder, args[0])
        slots, word = Slots.of(builder, memory, args[1]), cgutils.intp_t
        with cgutils.for_range(builder, builder.extract_value(rows.shape, 0)) as loop:
            row = builder.gep(rows.data, [builder.mul(loop.index, word(5))])
            opcode, target, *operands = (
                builder.load(builder.gep(row, [word(k)])) for k in range(5)
            )
            done = builder.append_basic_block()
            switch = builder.switch(opcode, done)
            for number, operation in enumerate(OPCODES):
                switch.add_case(word(number), case := builder.append_basic_block())
                builder.position_at_end(case)
                if operation == "number":
                    scalar = builder.bitcast(operands[0], ir.DoubleType())
                    value = broadcast(context, builder, scalar, types.float64, memory.vec)
                else:
                    used = operands[: operand_count(operation)]
                    values = [builder.load(slots.address(builder, k)) for k in used]
                    value = (
                        values[0] if operation == "store" else _emit(builder, operation, *values)
                    )
                builder.store(value, slots.address(builder, target))
                builder.branch(done)
            builder.position_at_end(done)

    return types.none(code, memory), lower
