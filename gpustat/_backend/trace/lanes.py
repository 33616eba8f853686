"""A program as LLVM IR on SIMD lanes, of which Numba has to type nothing."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpustat._backend import elementary
from gpustat._backend.linking import address_of
from gpustat._backend.simd.stacks import Slots, Stack
from gpustat._backend.simd.target import BYTES
from gpustat._backend.simd.vector import I32, Vec, broadcast, call, llvm, primitive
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
_ON_VECTORS = {"exp": elementary.any_exp, "log": elementary.any_log}
_PERIODIC = {"sin": elementary.sin, "cos": elementary.cos}
SWEEP_LANES = BYTES // 4  # Two registers, so that one's latency hides behind the other's work.


def _number(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def _emit(context: Any, builder: Any, operation: str, *operands: Any) -> Any:
    if operation in _ON_VECTORS:
        return _call_inline(context, builder, _ON_VECTORS[operation], *operands)
    if operation in _PERIODIC:
        return _periodic(context, builder, operation, *operands)
    return _emit_with_libm(builder, operation, *operands)


def _emit_with_libm(builder: Any, operation: str, *operands: Any) -> Any:
    """The interpreter holds every operation, used or not, so it takes the shortest code."""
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
    return _lane_by_lane(builder, operation, *operands)


def _call_inline(context: Any, builder: Any, helper: Any, x: Any) -> Any:
    function, vec = types.Dispatcher(helper), Vec(types.float64, x.type.count)
    signature = function.get_call_type(context.typing_context, (vec,), {})
    return context.get_function(function, signature)(builder, [x])


def _periodic(context: Any, builder: Any, operation: str, x: Any) -> Any:
    """Only a huge angle goes to libm, and it does not change the lanes beside it."""
    value = _call_inline(context, builder, _PERIODIC[operation], x)
    limit = _number(x.type, elementary.MAX_ANGLE)
    is_huge = builder.fcmp_ordered(">", llvm("fabs")(builder, x), limit)
    mask, result = (
        builder.bitcast(is_huge, ir.IntType(x.type.count)),
        cgutils.alloca_once(builder, x.type),
    )
    builder.store(value, result)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, mask)):
        builder.store(builder.select(is_huge, _lane_by_lane(builder, operation, x), value), result)
    return builder.load(result)


def _lane_by_lane(builder: Any, operation: str, *operands: Any) -> Any:
    vector = operands[0].type
    result = ir.Constant(vector, None)
    for lane in map(I32, range(vector.count)):
        scalars = (builder.extract_element(operand, lane) for operand in operands)
        value = call(builder, LIBRARY[operation], vector.element, *scalars)
        # Told that it is pure, LLVM calls it once for equal lanes, and moves it out of loops.
        set.update(value.callee.attributes, ("readnone", "nounwind", "willreturn", "speculatable"))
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
                values.append(_emit(context, builder, operation, *(values[k] for k in fields)))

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
                        values[0]
                        if operation == "store"
                        else _emit_with_libm(builder, operation, *values)
                    )
                builder.store(value, slots.address(builder, target))
                builder.branch(done)
            builder.position_at_end(done)

    return types.none(code, memory), lower


@cache
def sweep_address(text: str, shared: int = -1) -> int:
    """Compile a loop that runs a program on many points, for a general kernel to `call_at`.

    Its argument is a tuple of integers: the count, and then for each of three inputs and for the
    output an address and a stride. Entry k of point i is the float64 at `k * stride + i`, but the
    input `shared` has one point. The count is rounded up to a multiple of `SWEEP_LANES`.
    """

    def sweep(arguments: Any) -> int:
        _sweep(text, shared, arguments)
        return 0

    return address_of(sweep, (0,) * 9)


@primitive
def _sweep(_: Any, text: Any, shared: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        count, *arrays = cgutils.unpack_tuple(builder, args[2])
        vec, word = Vec(types.float64, SWEEP_LANES), cgutils.intp_t
        vector, lines = context.get_value_type(vec), list(steps(text.literal_value))

        def address(array: int, entry: int, point: Any, pointee: Any) -> Any:
            data = builder.inttoptr(arrays[2 * array], vector.element.as_pointer())
            offset = builder.add(builder.mul(arrays[2 * array + 1], word(entry)), point)
            return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())

        values: dict[int, Any] = {}
        for line, (operation, *fields) in enumerate(lines):
            if operation == "load" and fields[0] == shared.literal_value:
                scalar = builder.load(address(fields[0], fields[1], word(0), vector.element))
                values[line] = broadcast(context, builder, scalar, types.float64, vec)
        with cgutils.for_range_slice(builder, word(0), count, word(SWEEP_LANES)) as (point, _):
            for line, (operation, *fields) in enumerate(lines):
                if operation == "store":
                    target = address(fields[0], fields[1], point, vector)
                    builder.store(values[fields[2]], target, align=8)
                elif operation == "number":
                    values[line] = _number(vector, *fields)
                elif operation != "load":
                    values[line] = _emit(context, builder, operation, *(values[k] for k in fields))
                elif line not in values:
                    source = address(fields[0], fields[1], point, vector)
                    values[line] = builder.load(source, align=8)

    if isinstance(text, types.StringLiteral) and isinstance(shared, types.IntegerLiteral):
        return types.none(text, shared, arguments), lower
