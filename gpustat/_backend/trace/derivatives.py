"""Exact derivatives of a program, by carrying a tangent through each of its steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpustat._backend.trace.program import Program, steps
from gpustat._backend.trace.symbols import RULES, Symbol, Symbols, where

_DIGAMMA_SHIFT = 10  # From here on, the asymptotic series has all the digits.
_DIGAMMA_SERIES = 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12


def _digamma(x: Any) -> Any:
    """Reflected to the right of 1/2, and then shifted by digamma(x + 1) = digamma(x) + 1 / x."""
    reflected = where(x < 0.5, 1 - x, x)
    shifted, series = reflected + _DIGAMMA_SHIFT, 0.0
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) / (shifted * shifted)
    value = np.log(shifted) - 0.5 / shifted - series
    value -= sum(1 / (reflected + k) for k in range(_DIGAMMA_SHIFT))
    return where(x < 0.5, value - math.pi / np.tan(math.pi * x), value)


# For each operand, the partial derivative as a function of the result and the operands.
_PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda *_: 1.0, lambda *_: 1.0),
    "subtract": (lambda *_: 1.0, lambda *_: -1.0),
    "multiply": (lambda z, x, y: y, lambda z, x, y: x),
    "divide": (lambda z, x, y: RULES["reciprocal"](y), lambda z, x, y: -z / y),
    "power": (lambda z, x, y: y * x ** (y - 1), lambda z, x, y: RULES["xlogy"](z, x)),
    "hypot": (lambda z, x, y: x / z, lambda z, x, y: y / z),
    "arctan2": (lambda z, x, y: y / (x * x + y * y), lambda z, x, y: -x / (x * x + y * y)),
    "negative": (lambda *_: -1.0,),
    "absolute": (lambda z, x: where(x < 0, -1.0, 1.0),),
    "sqrt": (lambda z, x: 0.5 / z,),
    "exp": (lambda z, x: z,),
    "expm1": (lambda z, x: np.exp(x),),
    "log": (lambda z, x: 1 / x,),
    "log1p": (lambda z, x: 1 / (1 + x),),
    "erf": (lambda z, x: 2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "erfc": (lambda z, x: -2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "sin": (lambda z, x: np.cos(x),),
    "cos": (lambda z, x: -np.sin(x),),
    "tan": (lambda z, x: 1 + z * z,),
    "sinh": (lambda z, x: np.cosh(x),),
    "cosh": (lambda z, x: np.sinh(x),),
    "tanh": (lambda z, x: 1 - z * z,),
    "arcsin": (lambda z, x: 1 / np.sqrt(1 - x * x),),
    "arccos": (lambda z, x: -1 / np.sqrt(1 - x * x),),
    "arctan": (lambda z, x: 1 / (1 + x * x),),
    "arcsinh": (lambda z, x: 1 / np.sqrt(x * x + 1),),
    "arccosh": (lambda z, x: 1 / np.sqrt(x * x - 1),),
    "arctanh": (lambda z, x: 1 / (1 - x * x),),
    "gammaln": (lambda z, x: _digamma(x),),
    **dict.fromkeys(("floor", "ceil", "less", "less_equal", "equal"), ()),
}
# These have a value where they have no derivative, which does no harm if the operand stands still.
_WITH_CUSPS = {"sqrt", "power", "hypot", "arctan2", "arcsin", "arccos", "arccosh"}


def directional_derivative(
    program: Program, inputs: Sequence[Any], directions: Sequence[Any]
) -> tuple[Any, Any]:
    """The first output and its Jacobian times a direction, inside a function that is being traced.

    `directions` has an array for each of the first inputs, and the other inputs stand still.
    """
    arrays = [np.asarray(x, object).ravel() for x in inputs]
    moves = [np.asarray(x, object).ravel() for x in directions]
    output, derivative = (np.empty(program.outputs[0], object) for _ in range(2))
    values: list[Any] = []
    tangents: list[Any] = []
    for operation, *fields in steps(program.text):
        if operation == "store":
            if fields[0] == len(inputs):
                output.flat[fields[1]] = values[fields[2]]
                derivative.flat[fields[1]] = tangents[fields[2]]
        elif operation == "load":
            values.append(arrays[fields[0]][fields[1]])
            tangents.append(moves[fields[0]][fields[1]] if fields[0] < len(moves) else 0.0)
        elif operation == "number":
            values.append(fields[0])
            tangents.append(0.0)
        else:
            operands = [values[k] for k in fields]
            values.append((where if operation == "where" else RULES[operation])(*operands))
            changes = [tangents[k] for k in fields]
            tangents.append(_tangent(operation, values[-1], operands, changes))
    return output.view(Symbols), derivative.view(Symbols)


def _tangent(operation: str, result: Any, operands: list[Any], changes: list[Any]) -> Any:
    if operation == "where":
        return where(operands[0], *changes[1:])
    # NumPy's floats, unlike Python's, allow a division by zero.
    known = [x if isinstance(x, Symbol) else np.float64(x) for x in (result, *operands)]
    total = 0.0
    for partial, change in zip(_PARTIALS[operation], changes, strict=False):
        if isinstance(change, Symbol) or change != 0:
            with np.errstate(all="ignore"):
                term = change * partial(*known)
            total += where(change == 0, 0.0, term) if operation in _WITH_CUSPS else term
    return total


def dependencies(program: Program) -> list[list[int]]:
    """For each entry of the first output, the entries of the first input that it is made from."""
    sources: list[frozenset[int]] = []
    entries = []
    for operation, *fields in steps(program.text):
        if operation == "store":
            if fields[0] == len(program.inputs):
                entries.append(sorted(sources[fields[2]]))
        elif operation in ("load", "number"):
            sources.append(frozenset(fields[1:] if fields[0] == 0 else ()))
        else:
            sources.append(frozenset().union(*(sources[k] for k in fields)))
    return entries
