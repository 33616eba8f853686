"""The factors of a formula: columns, and Python expressions of columns such as `log(yield)`.

Formulaic expands the terms and codes the factors, but sees each factor only as a placeholder. The
expressions are evaluated here, so that a column may have any name, arithmetic is in float64, and
what the fit derived from whole columns is used again for new data.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial, reduce
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from gpustat._backend.arrays import Floats
from gpustat._core.checks import whole_number
from gpustat._errors import InputError

PROBED_ROWS = 64  # Evaluated apart from the others, to learn whether a factor reads other rows.


class Columns(dict[str, pd.Series]):
    """Series that share one `index`. A DataFrame would cost more to make and to read."""

    def __init__(self, rows: int) -> None:
        self.index = pd.RangeIndex(rows)

    def put(self, name: str, column: pd.Series, rows: Any = slice(None)) -> None:
        self[name] = pd.Series(column.array[rows], self.index, column.dtype, name, copy=False)


@stateful_transform
def legendre(
    x: Any, order: int, low: float | None = None, high: float | None = None, _state: Any = None
) -> dict[int, Floats]:
    """Normalised Legendre polynomials 0 to `order`, with `low` to `high` mapped onto [-1, 1]."""
    x, order = np.asarray(x, np.float64), whole_number(order, "the order of legendre", 0, 20)
    low = _state.setdefault("low", x.min() if low is None else low)
    high = _state.setdefault("high", x.max() if high is None else high)
    values = np.polynomial.legendre.legvander(2 * (x - low) / (high - low) - 1, order)
    return {degree: (degree + 0.5) ** 0.5 * values[:, degree] for degree in range(order + 1)}


_FUNCTIONS = TRANSFORMS | {
    "legendre": legendre,
    "exp10": partial(np.power, 10.0),  # Formulaic's is x to the 10th.
    "factor": TRANSFORMS["C"],
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos", "floor")},
}

_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""`(?P<ticked>[^`]+)` | \bQ\(\s*(["'])(?P<quoted>.+?)\2\s*\) | "[^"]*" | '[^']*'
    | \b(?:np|contr)\.[\w.]+ | (?:\.astype\(\s*|\.|\b(?=\d))[\w.]+
    | (?P<object>{_NAME})(?=\.\w+\s*\() | \w+\s*(?:\(|=(?!=)) | (?P<name>{_NAME}) | [&|^]""",
    re.VERBOSE,
)
# As in R, ^ is a power, and & and | bind less tightly than comparisons.
_AS_IN_R = {"^": "**", "&": " and ", "|": " or "}
_CONSTANTS = {"True", "False", "None"}
_OPERATORS = {"and", "or", "not", "in", "is", "if", "else"}
_CONTRASTS = {"Treatment", "Sum", "Poly", "Helmert", "Diff"}


class Factor:
    """A column. `source` is the factor as a formula spells it, and `label` as results do.

    Attributes:
        variables: The columns that it reads.
        is_categorical: Whether the formula makes it a factor with levels, whatever its type.
        level_column: The column whose values are its levels in the default coding, if it has any.
    """

    def __init__(self, name: str) -> None:
        self.label, self.source = name, name if name.isidentifier() else f"`{name}`"
        self.variables, self.is_categorical = {name}, False
        self.level_column: str | None = name

    def __call__(self, columns: Columns) -> Any:
        column = columns[self.label]
        return column if column.dtype == np.float64 else _cast(column, "biuf", np.float64)


class Expression(Factor):
    """Python code with R's `^`, `&` and `|`. The first call settles its constants."""

    def __init__(self, code: str) -> None:
        try:
            tree, aliases = _parse(code, _CONSTANTS)
        except SyntaxError:  # Then `or`, `in` and the like are operators here, and not columns.
            tree, aliases = _parse(code, _CONSTANTS | _OPERATORS)
        function = ast.unparse(tree.func) if isinstance(tree, ast.Call) else ""
        self.is_categorical = function in ("C", "factor", "hashed")
        if self.is_categorical:
            _restore_contrasts(tree, aliases)
        text = ast.unparse(_Elementwise().visit(tree))
        tree = ast.parse(text, mode="eval").body
        self.label = re.sub(r"\b_column\d+\b", lambda alias: aliases[alias[0]][1], text)
        self.source = self.label if function.isidentifier() else f"{{{self.label}}}"
        self._columns = {alias: name for alias, (name, _) in aliases.items()}
        self.variables = set(self._columns.values())
        is_coded = function in ("C", "factor")
        self.level_column = self._columns.get(text[len(function) + 1 : -1]) if is_coded else None
        self._root, self._fitted = _Step(tree, exact=self.is_categorical), pd.DataFrame()

    def __call__(self, given: Columns) -> Any:
        columns = pd.DataFrame({name: given[name] for name in sorted(self.variables)}, given.index)
        if self._fitted.empty:
            self._fitted = columns
        elif not (columns.equals(self._fitted) or self._is_row_by_row):
            raise InputError(
                f"a row's {self.label} depends on the other rows, so it would not mean for these "
                "data what it meant in the fit; compute it as a column of the data"
            )
        return self._evaluate(columns)

    def _evaluate(self, columns: pd.DataFrame) -> Any:
        scope = {
            alias: _cast(columns[name], "f", np.float64) for alias, name in self._columns.items()
        }
        try:
            with np.errstate(all="ignore"):
                return self._root.evaluate(_FUNCTIONS | scope, len(columns))
        except Exception as error:  # The code is the user's, and may raise anything.
            raise InputError(f"cannot evaluate {self.label}: {error}") from None

    @cached_property
    def _is_row_by_row(self) -> bool:
        """Whether a row's value depends on that row alone, given the fit's constants.

        It does not for ranks, running sums or means within groups.
        """
        count = len(self._fitted)
        rows = np.linspace(count - 1, 0, min(PROBED_ROWS, count // 2 + 1), dtype=int)
        whole, part = (
            pd.DataFrame(unwrapped(value))
            for value in map(
                self._evaluate, (self._fitted, self._fitted.iloc[rows].reset_index(drop=True))
            )
        )
        among, apart = whole.iloc[rows].to_numpy(), part.to_numpy()
        if among.dtype.kind == apart.dtype.kind == "f":
            return np.allclose(among, apart, 0, 1e-9 * np.abs(among).max())
        return np.array_equal(among, apart)


def _parse(code: str, reserved: set[str]) -> tuple[ast.expr, dict[str, tuple[str, str]]]:
    """The code with an alias for each mention of a column, and that column's name and spelling."""
    aliases: dict[str, tuple[str, str]] = {}

    def replace(token: re.Match[str]) -> str:
        if not token.lastgroup or token[0] in reserved:
            return _AS_IN_R.get(token[0], token[0])
        name, alias = token[token.lastgroup], f"_column{len(aliases)}"
        aliases[alias] = name, f"Q({name!r})" if token.lastgroup == "quoted" else token[0]
        return f" {alias} "

    return ast.parse(_TOKEN.sub(replace, code).strip(), mode="eval").body, aliases


def _restore_contrasts(call: Any, aliases: dict[str, tuple[str, str]]) -> None:
    """In `C(x, Sum)`, Sum is a coding and not a column."""
    for node in (*call.args[1:], *(option.value for option in call.keywords)):
        if isinstance(node, ast.Name) and aliases.get(node.id, ("", ""))[1] in _CONTRASTS:
            node.id = aliases.pop(node.id)[0]


class _Elementwise(ast.NodeTransformer):
    """Turns `and` and `or` into `&` and `|`, with parentheses that R and Python read alike."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        operands: Iterable[ast.expr] = map(self.visit, node.values)
        return reduce(lambda left, right: ast.BinOp(left, operator, right), operands)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        node.left, *node.comparators = (
            ast.Name(f"({ast.unparse(self.visit(side))})")
            if isinstance(side, ast.BoolOp)
            else self.visit(side)
            for side in (node.left, *node.comparators)
        )
        return node


class _Step(ast.NodeTransformer):
    """One operation of an expression, as code over its operands `_0`, `_1` and so on.

    If `exact`, integers stay integers, as they must where they name levels or are bits.
    """

    def __init__(self, node: ast.expr, exact: bool) -> None:
        operator = getattr(node, "op", None)
        is_logic = isinstance(operator, ast.BitAnd | ast.BitOr | ast.Invert | ast.Not)
        self._is_joining = isinstance(operator, ast.BitAnd | ast.BitOr)
        self._is_arithmetic = operator is not None and not is_logic
        self._exact, self._exact_operands = exact, is_logic or exact
        self._operands: dict[str, _Step] = {}
        self._code = ast.unparse(self.generic_visit(node))
        self._state: dict[str, Any] = {}  # Of a transform such as `scale`.
        self._constant: Any = None
        self._is_first = True

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Slice | ast.Starred | ast.Tuple):
            return self.generic_visit(node)
        name = f"_{len(self._operands)}"
        self._operands[name] = _Step(node, self._exact_operands)
        return ast.Name(name)

    def evaluate(self, scope: Mapping[str, Any], rows: int) -> Any:
        if self._constant is not None:
            return self._constant
        operands = {name: step.evaluate(scope, rows) for name, step in self._operands.items()}
        if self._is_arithmetic or isinstance(operands.get("_0"), np.ufunc):
            # NumPy takes True + True for True, and exp(True) in half precision.
            number = np.int64 if self._exact else np.float64
            operands = {name: _cast(value, "b", number) for name, value in operands.items()}
        if self._is_joining and int not in map(type, operands.values()):  # Else it masks bits.
            operands = {name: _as_condition(value) for name, value in operands.items()}
        value = stateful_eval(self._code, operands or scope, None, self._state, None)
        if self._is_first and _is_aggregate(unwrapped(value), rows):
            self._constant = value
        self._is_first = False
        return value if self._exact else _cast(value, "iu", np.float64)


def unwrapped(value: Any) -> Any:
    """A transform's values without the proxy in which formulaic notes how to code them."""
    return value.__wrapped__ if isinstance(value, formulaic.FactorValues) else value


def _cast(value: Any, kinds: str, dtype: type) -> Any:
    is_column = type(value) in (pd.Series, np.ndarray) and value.dtype.kind in kinds
    return value.astype(dtype) if is_column else value


def _as_condition(value: Any) -> Any:
    if not np.isin(value, (0, 1)).all():
        raise InputError("& and | join conditions, or columns of 0 and 1; write one such as x > 0")
    return _cast(value, "iuf", bool)


def _is_aggregate(value: Any, rows: int) -> bool:
    """Whether a value, such as a mean or a table of quantiles, lacks an entry for each row."""
    shape = getattr(value, "shape", None)
    return pd.api.types.is_scalar(value) or (isinstance(shape, tuple) and rows not in shape)


@lru_cache(256)
def _terms_of(placeholders: str) -> Any:
    """Formulaic's parser takes longer than the rest of a small model's design."""
    return formulaic.Formula(placeholders)


def read_formula(text: str) -> tuple[Any, dict[str, Factor]]:
    """Formulaic's terms, and the factor that each placeholder in them stands for."""
    words, factors = [], dict[str, tuple[str, Factor]]()
    try:
        for token in tokenize(text):
            if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
                factor = (Factor if token.kind is Token.Kind.NAME else Expression)(token.token)
                key, _ = factors.setdefault(factor.source, (f"\0{len(factors)}\0", factor))
                words.append(f"`{key}`")
            else:
                words.append("%in%" if token.token == "in" else token.token)
        terms = _terms_of(" ".join(words))
    except (formulaic.errors.FormulaicError, AttributeError, SyntaxError) as error:
        message = with_labels(str(error).splitlines()[0], dict(factors.values()))
        raise InputError(f"cannot read {text!r}: {message}") from None
    return terms, dict(factors.values())


def read_trait(text: str) -> Factor:
    """A column, or arithmetic on columns, which as in R needs no `I()` to the left of the ~."""
    if text.isidentifier():
        return Factor(text)
    is_one_factor = re.fullmatch(r"`[^`]+`|[\w.]+|\{.*\}", text)
    factors = read_formula(text if is_one_factor else f"{{{text}}}")[1]
    if len(factors) != 1:
        raise InputError(f"the trait {text!r} must be a column, or arithmetic on columns")
    return next(iter(factors.values()))


def with_labels(text: str, factors: Mapping[str, Factor]) -> str:
    """The text with each placeholder replaced by its factor's label."""
    return re.sub("\0\\d+\0", lambda key: factors[key[0]].label, text)
