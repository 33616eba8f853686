"""What a program is made of. Every value is a double, and a truth value is 0 or 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

# By the name of the ufunc: the function of C's math library that does the same.
LIBRARY = {
    **{name: name for name in ("exp", "expm1", "log", "log1p", "hypot", "erf", "erfc")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "power": "pow",
    "gammaln": "lgamma",
}
# Likewise, for those that have an instruction.
INSTRUCTIONS = {"absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}
ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
OPERATIONS = (*ARITHMETIC, *COMPARISONS, "negative", "where", *INSTRUCTIONS, *LIBRARY)
OPCODES = ("number", "store", *OPERATIONS)


def operand_count(operation: str) -> int:
    is_binary = operation in (*ARITHMETIC, *COMPARISONS, "hypot", "arctan2", "power")
    return 3 if operation == "where" else 1 + is_binary


def in_numpy(operation: str) -> Callable[..., Any]:
    if hasattr(np, operation):
        return getattr(np, operation)
    from scipy import special

    return getattr(special, operation)


def in_c(operation: str, *operands: str) -> str:
    if sign := (ARITHMETIC | COMPARISONS).get(operation):
        return f" {sign} ".join(operands)
    if operation == "negative":
        return f"-{operands[0]}"
    if operation == "where":
        return "{} != 0.0 ? {} : {}".format(*operands)
    return f"{(INSTRUCTIONS | LIBRARY)[operation]}({', '.join(operands)})"
