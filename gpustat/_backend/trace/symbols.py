"""Numbers that remember how they were computed, and arrays of them."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gpustat._backend.trace.operations import OPERATIONS, in_numpy
from gpustat._errors import InputError

NO_INDEX = (
    "a traced value cannot be an index or a count; choose with np.where, and give a model the "
    "values that change with time as its inputs"
)
_MAX_MULTIPLIED_POWER = 8
_serials = itertools.count()


class TraceError(InputError):
    """A function does something that straight-line arithmetic cannot."""


class _NumPyProtocols:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("dtype", None)
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        if ufunc is not np.matmul:
            if ufunc.__name__ not in RULES:
                raise TraceError(
                    f"{ufunc.__name__} is not supported; write it with arithmetic, np.where and "
                    "NumPy's elementary functions"
                )
            identity = {"identity": ufunc.identity} if ufunc.nin == 2 else {}
            ufunc = np.frompyfunc(RULES[ufunc.__name__], ufunc.nin, 1, **identity)
        return _wrapped(getattr(ufunc, method)(*map(_plain, inputs), **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return _wrapped(np.frompyfunc(where, 3, 1)(*map(_plain, args)))
        if function is np.select:
            return _select(*args, **options)
        return _wrapped(function._implementation(*args, **options))


class Symbol(_NumPyProtocols):
    """The result of `operation` on `operands`, which are symbols or floats."""

    shape, ndim, size = (), 0, 1

    def __init__(self, operation: str, *operands: Any) -> None:
        self.operation, self.operands, self.serial = operation, operands, next(_serials)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "a traced function cannot branch on a value; use np.where, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "a traced value cannot become a plain number; use NumPy's functions in place of "
            "math's (and scipy.special.gammaln), and build arrays with np.array or np.stack in "
            "place of filling them"
        )

    def __index__(self) -> NoReturn:
        raise TraceError(NO_INDEX)

    __int__ = __index__


class Symbols(_NumPyProtocols, np.ndarray):
    """An array of symbols and floats, whose comparisons and functions stay symbolic."""


def is_traced(value: Any) -> bool:
    """Whether this is a symbol, or an array that holds one."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(entry, Symbol) for entry in value.flat)
    return isinstance(value, Symbol)


def _plain(value: Any) -> Any:
    return np.asarray(value, object)


def _wrapped(value: Any) -> Any:
    is_symbolic = isinstance(value, np.ndarray) and value.dtype == object
    return value.view(Symbols) if is_symbolic else value


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Symbol) and value == number


def _simplified(operation: str, x: Any, y: Any) -> Any:
    """What a known operand settles, or None. A product with 0 is 0, as it is for finite values."""
    if operation in ("add", "multiply") and not isinstance(x, Symbol):
        x, y = y, x
    if operation in ("add", "subtract") and _is(y, 0):
        return x
    if operation in ("multiply", "divide") and (_is(y, 1) or _is(y, -1)):
        return x if y == 1 else -x
    if (operation == "multiply" and _is(y, 0)) or (operation == "divide" and _is(x, 0)):
        return 0.0
    if operation == "subtract" and _is(x, 0):
        return -y
    if operation == "power" and not isinstance(y, Symbol):
        if y % 1 == 0 and abs(y) <= _MAX_MULTIPLIED_POWER:
            product = math.prod([x] * int(abs(y)), start=1.0)
            return product if y >= 0 else 1 / product
        return apply("sqrt", x) if y == 0.5 else None
    return None


def apply(operation: str, *operands: Any) -> Any:
    if any(isinstance(x, complex) for x in operands):
        raise TraceError("complex numbers cannot be traced")
    operands = tuple(x if isinstance(x, Symbol) else float(x) for x in operands)
    if not any(isinstance(x, Symbol) for x in operands):
        with np.errstate(all="ignore"):
            return float(in_numpy(operation)(*operands))
    simple = _simplified(operation, *operands) if len(operands) == 2 else None
    return Symbol(operation, *operands) if simple is None else simple


def where(condition: Any, x: Any, y: Any) -> Any:
    if not isinstance(condition, Symbol):
        return x if condition else y
    is_either = x is y or (not isinstance(y, Symbol) and _is(x, y))
    return x if is_either else apply("where", condition, x, y)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _maximum(x: Any, y: Any) -> Any:
    return where(x > y, x, where(x == x, y, x))


def _minimum(x: Any, y: Any) -> Any:
    return where(x < y, x, where(x == x, y, x))


def _logaddexp(x: Any, y: Any) -> Any:
    return _maximum(x, y) + np.log1p(np.exp(where(x == y, 0.0, -abs(x - y))))


# By the name of the ufunc, what it does to symbols and floats.
RULES: dict[str, Callable[..., Any]] = {name: partial(apply, name) for name in OPERATIONS}
RULES |= {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: apply("divide", 1, x),
    "float_power": RULES["power"],
    "floor_divide": lambda x, y: np.floor(x / y),
    "remainder": lambda x, y: x - y * np.floor(x / y),
    "greater": lambda x, y: apply("less", y, x),
    "greater_equal": lambda x, y: apply("less_equal", y, x),
    "not_equal": lambda x, y: where(x == y, 0.0, 1.0),
    "logical_not": lambda x: where(x, 0.0, 1.0),
    "logical_and": lambda x, y: where(x, y != 0, 0.0),
    "logical_or": lambda x, y: where(x, 1.0, y != 0),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "sign": lambda x: where(x > 0, 1.0, where(x < 0, -1.0, x)),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda x, y: where(x > y, x, where(y == y, y, x)),
    "fmin": lambda x, y: where(x < y, x, where(y == y, y, x)),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "exp2": lambda x: apply("power", 2, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "loggamma": lambda x: where(x < 0, math.nan, apply("gammaln", x)),
    "xlogy": lambda x, y: where(x == 0, 0.0, x * np.log(y)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "ndtr": lambda x: apply("erfc", -x / math.sqrt(2)) / 2,
}
RULES |= {f"bitwise_{name}": RULES[f"logical_{name}"] for name in ("and", "or")}
RULES["invert"] = RULES["logical_not"]


def _method(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if is_reflected else operands
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return in_numpy(name)(*operands)
        return RULES[name](*operands)

    return method


_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_BINARY |= {"pow": "power", "floordiv": "floor_divide", "mod": "remainder"}
_BINARY |= {"and": "logical_and", "or": "logical_or"}
_OTHERS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OTHERS |= {"eq": "equal", "ne": "not_equal", "invert": "logical_not"}
_OTHERS |= {"neg": "negative", "pos": "positive", "abs": "absolute"}
for _operator, _name in (_BINARY | _OTHERS).items():
    setattr(Symbol, f"__{_operator}__", _method(_name))
for _operator, _name in _BINARY.items():
    setattr(Symbol, f"__r{_operator}__", _method(_name, is_reflected=True))
for _name in RULES:  # On an ordinary array of objects, np.exp calls each entry's `exp`.
    setattr(Symbol, _name, _method(_name))
