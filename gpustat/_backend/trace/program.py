"""The record of a traced function, and its translations to NumPy and to C++."""

import itertools
import linecache
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.trace.operations import OPCODES, in_c, in_numpy
from gpustat._backend.trace.symbols import NO_INDEX, RULES, Symbol, Symbols, TraceError, where

Shape = tuple[int, ...]
MAX_STEPS = 50_000  # A longer program would take minutes to compile.
_LIBRARIES = "gpustat", "numpy", "scipy"


@dataclass(frozen=True)
class Program:
    """Straight-line arithmetic on some arrays: the inputs, and then the outputs.

    Attributes:
        text: A line for each step. That is `load ARRAY ENTRY`, `number VALUE`, an operation and
            its operands, or `store ARRAY ENTRY OPERAND`. An operand is the number of an earlier
            line, and entries are counted in C order.
        inputs, outputs: The arrays' shapes.
    """

    text: str
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]

    def __call__(self, *inputs: Any) -> list[Floats]:
        """The outputs, in NumPy. Axes ahead of the inputs' own broadcast, and lead the outputs'."""
        arrays = [
            np.asarray(x, float).reshape(*np.shape(x)[: np.ndim(x) - len(shape)], math.prod(shape))
            for x, shape in zip(inputs, self.inputs, strict=True)
        ]
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        arrays += [np.empty((*batch, math.prod(shape))) for shape in self.outputs]
        values: list[Any] = []
        with np.errstate(all="ignore"):
            for operation, *fields in steps(self.text):
                if operation == "store":
                    arrays[fields[0]][..., fields[1]] = values[fields[2]]
                elif operation == "load":
                    values.append(arrays[fields[0]][..., fields[1]])
                elif operation == "number":
                    values.append(fields[0])
                else:
                    values.append(1.0 * in_numpy(operation)(*(values[k] for k in fields)))
        outputs = zip(arrays[len(inputs) :], self.outputs, strict=True)
        return [array.reshape(batch + shape) for array, shape in outputs]

    def replay(self, *inputs: Any) -> list[Any]:
        """The outputs as symbols, so that a function that is being traced can use this program."""
        arrays = [np.asarray(x, object).ravel() for x in inputs]
        outputs = [np.empty(shape, object) for shape in self.outputs]
        values: list[Any] = []
        for operation, *fields in steps(self.text):
            if operation == "store":
                outputs[fields[0] - len(inputs)].flat[fields[1]] = values[fields[2]]
            elif operation == "load":
                values.append(arrays[fields[0]][fields[1]])
            elif operation == "number":
                values.append(fields[0])
            else:
                rule = where if operation == "where" else RULES[operation]
                values.append(rule(*(values[k] for k in fields)))
        return [output.view(Symbols) for output in outputs]

    def is_affine_in(self, array: int) -> bool:
        """Whether every output is a constant plus multiples of this input's entries."""
        degrees: list[int] = []
        for operation, *fields in steps(self.text):
            if operation in ("load", "number"):
                degrees.append(int(operation == "load" and fields[0] == array))
            elif operation != "store":
                used = [degrees[k] for k in fields]
                is_linear = operation in ("add", "subtract", "negative") or (
                    (operation == "divide" and not used[1])
                    or (operation == "multiply" and not all(used))
                    or (operation == "where" and not used[0])
                )
                if any(used) and not is_linear:
                    return False
                degrees.append(max(used))
        return True

    def known(self) -> list[Floats]:
        """The outputs where they are constants, and NaN where they depend on the inputs."""
        outputs = [np.full(shape, np.nan) for shape in self.outputs]
        lines = list(steps(self.text))
        for operation, *fields in lines:
            if operation == "store" and lines[fields[2]][0] == "number":
                outputs[fields[0] - len(self.inputs)].flat[fields[1]] = lines[fields[2]][1]
        return outputs

    @cached_property
    def code(self) -> Integers:
        """For `interpret`: rows of an opcode, its target and up to three operands.

        Those are positions in a memory that holds the inputs, the outputs, and then a value for
        each line. A number's operand is its bits.
        """
        starts = [0, *itertools.accumulate(map(math.prod, self.inputs + self.outputs))]
        positions, rows = [], []
        for line, (operation, *fields) in enumerate(steps(self.text)):
            is_entry = operation in ("load", "store")
            positions.append(starts[fields[0]] + fields[1] if is_entry else starts[-1] + line)
            if operation == "number":
                operands = [np.float64(*fields).view(np.int64)]
            elif operation == "load":
                continue
            else:
                operands = [positions[k] for k in fields[2 * is_entry :]]
            rows.append([OPCODES.index(operation), positions[-1], *operands, 0, 0][:5])
        return np.array(rows, np.int64)

    @cached_property
    def memory_size(self) -> int:
        """The vectors that `interpret` needs."""
        return max(sum(map(math.prod, self.inputs + self.outputs)), int(self.code[:, 1].max()) + 1)

    def cuda(self, *names: str) -> str:
        """A block of C++ on one line, for a macro, in which the arrays have these names.

        An array is indexed by one number, in C order, and a scalar is not indexed.
        """
        shapes, statements = self.inputs + self.outputs, []

        def entry(array: int, index: int) -> str:
            return f"{names[array]}[{index}]" if shapes[array] else names[array]

        for line, (operation, *fields) in enumerate(steps(self.text)):
            if operation == "store":
                statements.append(f"{entry(*fields[:2])} = _{fields[2]};")
                continue
            if operation == "load":
                value = entry(*fields)
            elif operation == "number":
                value = _c_number(*fields)
            else:
                value = in_c(operation, *(f"_{k}" for k in fields))
            statements.append(f"const double _{line} = {value};")
        return f"{{ {' '.join(statements)} }}"


def _c_number(value: float) -> str:
    bits = np.float64(value).view(np.int64)
    return repr(value) if math.isfinite(value) else f"__longlong_as_double({bits}LL)"


def steps(text: str) -> Iterator[tuple[Any, ...]]:
    for line in text.splitlines():
        operation, *fields = line.split()
        yield operation, *map(float if operation == "number" else int, fields)


def record(function: Callable[..., Any], *shapes: int | Shape) -> Program:
    """Trace `function`, which takes an array of each shape, or a number for the shape ().

    It returns a number, an array or nested lists. A tuple is several such outputs.

    Raises:
        TraceError: If it fails on symbols, for whatever reason.
    """
    inputs = [_symbols(array, shape) for array, shape in enumerate(shapes)]
    try:
        result = function(*(symbols[()] for symbols in inputs))
        outputs = [np.array(x, object) for x in (result if type(result) is tuple else [result])]
        text = _text(outputs, len(inputs))
    except Exception as error:
        # NumPy reports an array that refuses a symbol as a ValueError, with our error as its cause.
        cause = error.__cause__ if isinstance(error.__cause__, TraceError) else error
        reason = str(cause) if isinstance(cause, TraceError) else f"{type(cause).__name__}: {cause}"
        if isinstance(cause, IndexError) and "integer" in reason:  # NumPy's own refusal.
            reason += f"; {NO_INDEX}"
        name = getattr(function, "__name__", "the function")
        raise TraceError(f"{name} cannot be traced: {reason}{_user_line(error)}") from cause
    return Program(text, tuple(x.shape for x in inputs), tuple(x.shape for x in outputs))


def _user_line(error: Exception) -> str:
    """The innermost line of the traceback that is not a library's."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            file = frame.f_code.co_filename
            source = linecache.getline(file, number, frame.f_globals).strip()
            return f"\n  {file}, line {number}{f': {source}' * bool(source)}"
    return ""


def _symbols(array: int, shape: int | Shape) -> Any:
    symbols = np.empty(shape, object)
    symbols.flat[:] = [Symbol(f"load {array} {entry}") for entry in range(symbols.size)]
    return symbols.view(Symbols)


def _text(outputs: list[Any], first_output: int) -> str:
    """Only the steps that an output needs, and equal steps once. All the stores come last."""
    needed: dict[int, Symbol] = {}
    pending = [entry for output in outputs for entry in output.flat]
    while pending:
        if isinstance(value := pending.pop(), Symbol) and value.serial not in needed:
            needed[value.serial] = value
            pending += value.operands
    if len(needed) > MAX_STEPS:
        raise TraceError(f"a traced function may take {MAX_STEPS} steps, not {len(needed)}")
    lines: dict[str, int] = {}
    line_of_serial: dict[int, int] = {}

    def line_of(value: Any) -> int:
        if isinstance(value, Symbol):
            return line_of_serial[value.serial]
        return lines.setdefault(f"number {float(value)!r}", len(lines))

    for serial, symbol in sorted(needed.items()):
        step = " ".join([symbol.operation, *(str(line_of(x)) for x in symbol.operands)])
        line_of_serial[serial] = lines.setdefault(step, len(lines))
    stores = [
        f"store {array} {entry} {line_of(value)}"
        for array, output in enumerate(outputs, first_output)
        for entry, value in enumerate(output.flat)
    ]
    return "\n".join([*lines, *stores])
