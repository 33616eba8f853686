"""Design matrices, for the records of one trait and later for new data."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import formulaic
import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.mixed._design.columns import plain
from gpustat.mixed._design.factors import (
    Columns,
    Expression,
    Factor,
    read_formula,
    unwrapped,
    with_labels,
)
from gpustat.mixed._design.ids import means_unknown
from gpustat.mixed._design.missing import MissingCodes

WIDE = 50  # Levels of a factor. Formulaic spends 0.1 ms on each column, so wider ones bypass it.
MAX_DOSES = 10  # Fractions that, beside a word such as "control", may be the levels of a factor.


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    columns = frame.columns.tolist()
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"give the name of a column, not a {type(name).__name__}")
        if columns.count(name) != 1:
            hint = "; write the constant as np.pi" * (name == "pi")
            raise InputError(
                f"the data must have one column {name!r}, but have {columns[:30]}{hint}"
            )


def refuse_rows(frame: pd.DataFrame, bad: Any, what: str, hint: str = "") -> None:
    if (bad := np.asarray(bad)).any():
        raise InputError(
            f"{what} in {bad.sum():,} record(s), first in {frame.index.name or 'row'} "
            f"{frame.index[bad.argmax()]}; correct or drop them{hint}"
        )


class _Columns(NamedTuple):
    """Sparse columns: their entries, one column after another, and how many each has."""

    values: Floats
    rows: Integers
    lengths: Integers


_Term: TypeAlias = tuple[str, list[str], _Columns]  # Its key, and its columns with their names.


class Design:
    """A formula's columns, with their `labels` and the slice of each of its `terms`.

    Attributes:
        variables: The columns of the data that it reads.
    """

    labels: list[str]
    terms: list[slice]

    def __init__(self, formula: str, missing: MissingCodes) -> None:
        self._text, self._missing = formula, missing
        self._formula, factors = read_formula(formula)
        used = {factor.expr for term in self._formula for factor in term.factors}
        self._factors = {key: factor for key, factor in factors.items() if key in used}
        self.variables = sorted(set().union(*(f.variables for f in self._factors.values())))
        self._is_learnt = False
        self._spec: Any = None
        self._wide: dict[str, pd.Index] = {}  # The levels, by placeholder.
        self._ranges: dict[str, tuple[float, float]] = {}  # Of the columns that are covariates.
        self._categorical: set[str] = set()  # The columns that are factors by their type.

    def matrix(self, frame: pd.DataFrame) -> sparse.csc_array:
        """The design of these rows. The first call fixes the levels and transforms' constants."""
        columns = self._complete_columns(frame)
        if self._is_learnt:
            self._conform_columns(columns)
        else:
            self._learn_columns(columns)
        values, codes = {}, {}
        for key, factor in self._factors.items():
            if (levels := self._wide.get(key)) is None:
                values[key] = _evaluate(factor, columns, frame)
                continue
            codes[key] = levels.get_indexer(columns[str(factor.level_column)])
            lacking = f"{factor.level_column} has a level that the model lacks"
            refuse_rows(frame, codes[key] < 0, lacking)
            # Formulaic sees two levels, which is enough to choose the coding.
            values[key] = pd.Series(pd.Categorical.from_codes(np.minimum(codes[key], 1), [0, 1]))

        blocks, self.labels, self.terms = [], [], []
        terms = _products(self._formula, values, len(frame)) or self._encode(values, len(frame))
        for key, names, block in terms:
            labels = [with_labels(name, self._factors) for name in names]
            if key in codes:
                dropped, levels, name = 2 - len(names), self._wide[key], self._factors[key].label
                block = _indicators(codes[key] - dropped, len(levels) - dropped)
                labels = [f"{name}[{'T.' * dropped}{level}]" for level in levels[dropped:]]
            if not (is_finite := np.isfinite(block.values)).all():
                columns_of = np.repeat(np.arange(len(labels)), block.lengths)
                column = columns_of[is_finite.argmin()]
                rows = block.rows[~is_finite & (columns_of == column)]
                is_bad = np.isin(np.arange(len(frame)), rows)
                refuse_rows(frame, is_bad, f"{labels[column]} is not finite")
            blocks.append(block)
            self.terms.append(slice(len(self.labels), len(self.labels) + len(labels)))
            self.labels += labels
        if len(set(self.labels)) < len(self.labels):
            label = Counter(self.labels).most_common(1)[0][0]
            raise InputError(f"two effects would be called {label!r}; write its column as I(...)")
        self._is_learnt = True
        return _side_by_side(blocks, len(frame))

    def _complete_columns(self, frame: pd.DataFrame) -> Columns:
        require_columns(frame, self.variables)
        columns = Columns(len(frame))
        hint = "" if self._is_learnt else ", or pass drop_incomplete=True"
        for name in self.variables:
            column = plain(frame[name])
            refuse_rows(frame, pd.isna(column.array), f"{name} is missing", hint)
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.remove_unused_categories()
            columns.put(name, column)
        return columns

    def _learn_columns(self, columns: Columns) -> None:
        factors = self._factors.values()
        for name in sorted(set().union(*(f.variables for f in factors if not f.is_categorical))):
            if (column := columns[name]).dtype.kind in "iuf":
                self._missing.check_required(values := column.to_numpy(), name)
                self._ranges[name] = values.min(), values.max()
            elif column.dtype.kind == "O":
                if any(f.level_column == name and not f.is_categorical for f in factors):
                    _refuse_numbers_among_text(column)
                self._categorical.add(name)
        mentions = Counter(factor.expr for term in self._formula for factor in term.factors)
        for key in map(str, self._formula):
            factor = self._factors.get(key)
            if not (factor and factor.level_column and mentions[key] == 1):
                continue
            if factor.is_categorical or factor.level_column in self._categorical:
                levels = columns[factor.level_column].astype("category").cat.categories
                self._wide |= {key: levels} if len(levels) > WIDE else {}

    def _conform_columns(self, columns: Columns) -> None:
        """Make each column of new data a covariate or a factor, as it was in the fit."""
        for name, fitted in self._ranges.items():
            if columns[name].dtype.kind == "O":
                columns[name] = plain(columns[name].astype(object))
            if columns[name].dtype.kind not in "biuf":
                raise InputError(f"{name} held numbers in the fit, so it must here too")
            self._missing.check_required(columns[name].to_numpy(), name, fitted)
        for name in self._categorical:
            if columns[name].dtype.kind != "O":
                columns[name] = columns[name].astype("category")

    def _encode(self, values: dict[str, Any], rows: int) -> list[_Term]:
        mismatch, empty = formulaic.errors.DataMismatchWarning, pd.DataFrame(index=range(rows))
        try:
            with warnings.catch_warnings(action="error", category=mismatch):
                built = (self._formula if self._spec is None else self._spec).get_model_matrix(
                    empty, context=values, output="sparse", na_action="ignore"
                )
        except mismatch as error:
            levels = "".join(re.findall(r"\{.*\}", str(error)))
            raise InputError(f"the data have levels that the model lacks: {levels}") from None
        except (
            formulaic.errors.FormulaicError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            message = with_labels(str(error), self._factors)
            raise InputError(f"cannot evaluate {self._text!r}: {message}") from None
        self._spec = built.model_spec
        matrix, terms = sparse.csc_array(built.__wrapped__, dtype=np.float64), []
        for term, indices in self._spec.term_indices.items():
            starts = matrix.indptr[indices[0] : indices[-1] + 2] if indices else matrix.indptr[:1]
            entries = slice(starts[0], starts[-1])
            block = _Columns(matrix.data[entries], matrix.indices[entries], np.diff(starts))
            terms.append((str(term), [self._spec.column_names[j] for j in indices], block))
        return terms


def _products(formula: Any, values: dict[str, Any], rows: int) -> list[_Term]:
    """The terms if all are products of covariates, which need no coding; and otherwise none."""
    if not all(type(value) is pd.Series and value.dtype == float for value in values.values()):
        return []
    terms = []
    for term in formula:
        keys = [factor.expr for factor in term.factors if factor.expr != "1"]
        if not all(key in values and len(values[key]) == rows for key in keys):
            return []
        with np.errstate(all="ignore"):
            product = math.prod((values[key].to_numpy() for key in keys), start=np.ones(rows))
        block = _Columns(product, np.arange(rows), np.array([rows]))
        terms.append((str(term), [":".join(keys) or "Intercept"], block))
    return terms


def _indicators(codes: Integers, count: int) -> _Columns:
    """A column for each code from 0."""
    rows = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    return _Columns(np.ones(len(rows)), rows, np.bincount(codes[rows], minlength=count))


def _side_by_side(blocks: list[_Columns], rows: int) -> sparse.csc_array:
    empty = _Columns(np.empty(0), np.empty(0, int), np.zeros(1, int))
    values, indices, lengths = map(np.concatenate, zip(empty, *blocks, strict=True))
    index = sparse.get_index_dtype(maxval=max(rows, len(lengths), len(values)))
    entries = values, indices.astype(index), np.cumsum(lengths).astype(index)
    matrix = sparse.csc_array(entries, (rows, len(lengths) - 1))
    matrix.eliminate_zeros()
    return matrix


def _evaluate(factor: Factor, columns: Columns, frame: pd.DataFrame) -> Any:
    value = factor(columns)
    if isinstance(raw := unwrapped(value), pd.Series):
        if raw.dtype.kind in "mMc" and not factor.is_categorical:
            kind = "complex numbers" if raw.dtype.kind == "c" else "times"
            raise InputError(
                f"{factor.label} holds {kind}; write C({factor.source}), or turn them into real "
                "numbers"
            )
        if isinstance(factor, Expression) and (factor.is_categorical or raw.dtype.kind == "O"):
            refuse_rows(frame, raw.isna(), f"{factor.label} is missing")
    return value


def _refuse_numbers_among_text(column: pd.Series) -> None:
    """A covariate with a stray word in it would otherwise get a level for each of its values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    texts = pd.Series(column.unique()).astype(str)
    numbers = pd.to_numeric(texts, errors="coerce")
    words = texts[numbers.isna()]
    # Beside doses, "none" is one more.
    are_gaps = all(means_unknown(word) and word.lower() != "none" for word in words)
    if 0 < len(words) < len(texts) - 1 and (are_gaps or (numbers % 1 > 0).sum() > MAX_DOSES):
        raise InputError(
            f"{column.name} holds both numbers and text, such as {words.iloc[0]!r}; for a "
            f"covariate see pandas.to_numeric, and for a factor write C({column.name})"
        )
