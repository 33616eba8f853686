"""The terms of a formula, and the subspace that each one adds to a model."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._core.checks import real_array
from gpustat._errors import InputError

_ALIASED = 1e-8  # A column is aliased if the earlier ones leave less than this share of its length.
_CONSTANT = 1e-14  # It is constant if centring leaves less than this share.


class Formula(NamedTuple):
    """The factors of each term, by the term's name, and the columns of data that they read."""

    terms: dict[str, tuple[str, ...]]
    variables: list[str]


class Factor(NamedTuple):
    """Either codes for `levels`, or numbers as (samples, columns) with `levels` None."""

    values: Any
    levels: Any = None

    def take(self, rows: Integers) -> "Factor":
        if self.levels is None:
            return Factor(self.values[rows])
        used, codes = np.unique(self.values[rows], return_inverse=True)
        return Factor(codes, self.levels[used])

    def columns(self, rows: Integers) -> Floats:
        if self.levels is None:
            return self.values[rows]
        return np.equal.outer(self.values[rows], np.arange(len(self.levels))).astype(float)


def parse(text: str, columns: Iterable[Any]) -> Formula:
    """What precedes a ~ is ignored."""
    names = [name for name in columns if isinstance(name, str)]
    if text not in names:
        text = text.split("~", 1)[-1].strip()
    if text in names:
        return Formula({text: (text,)}, [text])
    terms, variables = _terms_of(_translated(text, names)), []
    for factor in chain(*terms.values()):
        if not (used := [factor] if factor in names else _mentioned(factor, names)):
            raise InputError(
                f"the formula names {factor!r}, but the data's columns are {names[:30]}"
            )
        variables += used
    return Formula(terms, list(dict.fromkeys(variables)))


def _translated(text: str, names: list[str]) -> str:
    """From R's spelling to formulaic's, with backticks around names such as `soil type`.

    Python would take ^ for an exclusive or, and formulaic would take body-site for a subtraction.
    """
    spellings = {"^": "**", ".": f"(`{'` + `'.join(names)}`)"}
    for name in _mentioned(text, names):
        words = re.findall(r"[^\W\d][\w.]*", name)
        if not set(words) <= set(names):
            spellings[name] = f"`{name}`"
    longest_first = map(re.escape, sorted(spellings, key=len, reverse=True))
    whole = "|".join(w if w == r"\^" else _whole(w) for w in longest_first)
    text = text.replace("as.factor(", "factor(")
    return re.sub(rf"""`.*?`|".*?"|'.*?'|{whole}""", lambda m: spellings.get(m[0], m[0]), text)


def _whole(pattern: str) -> str:
    """It matches only where it is not part of a longer name, nor that of a function."""
    return rf"(?<![\w.]){pattern}(?![\w(])"


def _mentioned(expression: str, names: Iterable[str]) -> list[str]:
    """The columns that an expression reads."""
    return [
        name
        for name in names
        if name and name in expression and re.search(_whole(re.escape(name)), expression)
    ]


@lru_cache(64)
def _terms_of(text: str) -> dict[str, tuple[str, ...]]:
    import formulaic

    try:
        parsed: Any = formulaic.Formula(text)
        factors = [tuple(factor.expr for factor in term.factors) for term in parsed if term.degree]
    except (formulaic.errors.FormulaicError, AttributeError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{text!r} is not a formula such as 'a + b + a:b': {reason}") from None
    if not factors:
        raise InputError(f"the formula {text!r} has no term to test")
    return {":".join(term): term for term in factors}


def as_groups(labels: Any, name: str) -> Factor:
    """Sorted levels, or those of a pandas Categorical in their order. None may be missing."""
    import pandas as pd

    codes, levels = pd.factorize(labels, sort=True)
    if codes.min() < 0:
        raise InputError(f"the label at {codes.argmin()} in {name} is missing")
    return Factor(codes, np.asarray(levels))


def as_column(values: Any, name: str, samples: int) -> Any:
    """An array of NumPy or pandas, with one value for each sample."""
    import pandas as pd

    if isinstance(
        values, list | tuple | range | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    ):
        series = pd.Series(values).infer_objects()
        values = series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    else:
        values = to_host(values)
    if values.shape != (samples,):
        raise InputError(
            f"{name} needs one value for each of the {samples:,} samples, but has the shape "
            f"{values.shape}"
        )
    return values


def evaluate(expression: str, columns: Mapping[str, Any]) -> Factor:
    """Text, categories and booleans are groups. Numbers and dates are covariates, as in R."""
    values = columns[expression] if expression in columns else _computed(expression, columns)
    if isinstance(values, Factor):
        return values
    if values.dtype.kind not in "iufmM":
        return as_groups(values, expression)
    numbers = real_array(
        values.astype("int64") if values.dtype.kind in "mM" else values, expression
    )
    if not (is_finite := np.isfinite(numbers := numbers.reshape(len(numbers), -1))).all():
        raise InputError(f"{expression} is not finite in row {is_finite.all(axis=1).argmin()}")
    return Factor(numbers)


def _computed(expression: str, columns: Mapping[str, Any]) -> Any:
    import formulaic
    import pandas as pd
    from formulaic.transforms import TRANSFORMS

    # R's `factor` is formulaic's `C`, whose own exp10(x) is x to the 10th.
    functions = {"factor": TRANSFORMS["C"], "sqrt": np.sqrt, "exp10": lambda x: 10.0**x}
    frame = pd.DataFrame({name: columns[name] for name in _mentioned(expression, columns)})
    code = expression
    for name in filter(lambda name: "." in name, frame):  # Python would see an attribute.
        code = re.sub(rf"(?<![\w.`'\"]){re.escape(name)}(?![\w.])", f"`{name}`", code)
    try:
        with np.errstate(all="ignore"):
            matrix = formulaic.model_matrix(
                f"0 + {{{code}}}", frame, context=functions, na_action="ignore"
            )
    except (formulaic.errors.FormulaicError, ValueError) as error:
        raise InputError(f"{expression} cannot be computed: {error}") from None
    [(kind, state)] = matrix.model_spec.encoder_state.values()
    if kind.value != "categorical":
        return matrix.to_numpy(float)
    codes, levels = matrix.to_numpy().argmax(axis=1), np.asarray(state["categories"])
    if levels.dtype.kind == "f" and (levels == levels.clip(-(2**53), 2**53).round()).all():
        levels = levels.astype(np.int64)  # A file's 1 is read as 1.0, but labels the group 1.
    return Factor(codes, levels).take(np.arange(len(codes)))


@dataclass(frozen=True)
class Design:
    """Terms on cells, each of which holds the samples that agree in every factor.

    Attributes:
        cells: The cell of each sample.
    """

    terms: dict[str, tuple[str, ...]]
    factors: dict[str, Factor]
    cells: Integers

    @classmethod
    def of(cls, terms: dict[str, tuple[str, ...]], factors: dict[str, Factor]) -> Self:
        columns = [
            column if factor.levels is not None else np.unique(column, return_inverse=True)[1]
            for factor in factors.values()
            for column in factor.values.reshape(len(factor.values), -1).T
        ]
        cells = reduce(lambda a, b: np.unique(a * len(b) + b, return_inverse=True)[1], columns)
        return cls(terms, factors, cells)

    def take(self, rows: Integers) -> Self:
        return self.of(self.terms, {name: f.take(rows) for name, f in self.factors.items()})

    def bases(self, is_marginal: bool) -> tuple[dict[str, Floats], Floats]:
        """For each tested term and then the whole model, a basis as (cells, degrees of freedom).

        The columns are orthonormal over the samples, and orthogonal to the intercept. A term's
        span what it adds to the earlier terms, or with `is_marginal` to all the others. A term
        that is part of an interaction has no marginal test.
        """
        sizes = np.bincount(self.cells)
        members, roots = np.empty_like(sizes), np.sqrt(sizes)[:, None]
        members[self.cells] = np.arange(len(self.cells))
        intercept = roots / np.sqrt(len(self.cells))
        first, *others = self.factors.values()
        if not others and first.levels is not None and len(self.terms) == 1:
            CPU.require(40 * len(sizes) ** 2, "the term's columns", "give it fewer levels")
            # Reflecting the first axis onto the intercept gives the others as its complement.
            normal = intercept + np.eye(len(sizes), 1)
            basis = (np.eye(len(sizes)) - normal * normal.T / normal[0])[:, 1:] / roots
            return dict.fromkeys(self.terms, basis), basis
        columns = {name: roots * self._columns(name, members) for name in self.terms}

        def in_sequence(names: Iterable[str]) -> dict[str, Floats]:
            earlier, added = intercept, {}
            for name in names:
                added[name] = _added_basis(earlier, columns[name])
                earlier = np.hstack([earlier, added[name]])
            return {name: basis / roots for name, basis in added.items()}

        bases = in_sequence(self.terms)
        model = np.hstack(list(bases.values()))
        if is_marginal:
            bases = {
                name: in_sequence(sorted(self.terms, key=name.__eq__))[name]
                for name, factors in self.terms.items()
                if not any(set(factors) < set(other) for other in self.terms.values())
            }
        return bases, model

    def _columns(self, term: str, rows: Integers) -> Floats:
        """The products of the factors' columns, without those of empty combinations of levels."""
        product = np.ones((len(rows), 1))
        for factor in (self.factors[name] for name in self.terms[term]):
            width = factor.values.shape[1] if factor.levels is None else len(factor.levels)
            size = 40 * product.size * width
            CPU.require(size, f"the columns of {term}", "give its factors fewer levels")
            product = (product[:, :, None] * factor.columns(rows)[:, None]).reshape(len(rows), -1)
            product = product[:, product.any(axis=0)]
        return product / np.abs(product).max(axis=0)


def _added_basis(earlier: Floats, columns: Floats) -> Floats:
    """An orthonormal basis of what `columns` add to `earlier`, which starts with the intercept."""
    centred = columns - earlier[:, :1] @ (earlier[:, :1].T @ columns)
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > _CONSTANT * np.linalg.norm(columns, axis=0)
    rest = centred[:, varies] / lengths[varies]
    for _ in range(2):  # The second pass removes the rounding of the first.
        rest = rest - earlier @ (earlier.T @ rest)
    vectors, singular_values, _ = np.linalg.svd(rest, full_matrices=False)
    return vectors[:, singular_values > _ALIASED]
