"""Design matrices, for the records of one trait and later for new data."""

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
    """`bad` marks the records, and may have a row for each of many responses."""
    if (bad := np.asarray(bad)).any():
        bad = bad.reshape(-1, len(frame)).any(axis=0)
        raise InputError(
            f"{what} in {bad.sum():,} record(s), first in {frame.index.name or 'row'} "
            f"{frame.index[bad.argmax()]}; correct or drop them{hint}"
        )


class _Columns(NamedTuple):
    """Sparse columns: their entries, one column after another, and how many each has."""

    values: Floats
    rows: Integers
    lengths: Integers


_Term: TypeAlias = tuple[list[str], _Columns]  # Its columns, with their labels.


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
        self._levels: dict[str, pd.Index] = {}  # Of the factors with treatment contrasts.
        self._has_margins = False  # Whether all of those lose their first level in every term.
        self._ranges: dict[str, tuple[float, float]] = {}  # Of the columns that are covariates.
        self._categorical: set[str] = set()  # The columns that are factors by their type.

    def matrix(self, frame: pd.DataFrame) -> sparse.csc_array:
        """The design of these rows. The first call fixes the levels and transforms' constants."""
        columns = self._complete_columns(frame)
        if self._is_learnt:
            self._conform_columns(columns)
        else:
            self._learn_columns(columns)
        others = {key: factor for key, factor in self._factors.items() if key not in self._levels}
        values = {key: _evaluate(factor, columns, frame) for key, factor in others.items()}
        if self._has_margins and all(_is_covariate(value, len(frame)) for value in values.values()):
            codes = {key: self._codes(key, columns) for key in self._levels}
            terms = [self._product(term, values, codes, len(frame)) for term in self._formula]
        else:
            terms = self._coded_by_formulaic(values, columns, frame)

        blocks, self.labels, self.terms = [], [], []
        for labels, block in terms:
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
        for key, factor in self._factors.items():
            source = factor.level_column
            if source and (factor.is_categorical or source in self._categorical):
                self._levels[key] = pd.Categorical(columns[source].array).categories
        terms = [frozenset(_keys_of(term)) for term in self._formula]
        margins = {term - {key} for term in terms for key in term & self._levels.keys()}
        self._has_margins = margins <= set(terms) and set().union(*terms) <= self._factors.keys()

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

    def _codes(self, key: str, columns: Columns) -> Integers:
        """Each row's position among a factor's levels."""
        levels, column = self._levels[key], columns[str(self._factors[key].level_column)]
        if (levels.dtype.kind == "b") != (column.dtype.kind == "b"):  # True is the same level as 1.
            codes = column.astype(object).map({level: i for i, level in enumerate(levels)}.get)
            codes = codes.fillna(-1).to_numpy(int)
        else:
            codes = levels.get_indexer(column)
        if (codes < 0).any():
            lacking = ", ".join(map(repr, column[codes < 0].unique()[:10].tolist()))
            raise InputError(f"{column.name} has levels that the model lacks: {{{lacking}}}")
        return codes

    def _product(
        self, term: Any, values: dict[str, Any], codes: dict[str, Integers], rows: int
    ) -> _Term:
        """A term as formulaic would code it, which takes formulaic longer than a small fit."""
        product, cells, names = np.ones(rows), np.zeros(rows, int), [list[str]()]
        for key in _keys_of(term):
            own = [label := self._factors[key].label]
            if key in codes:
                own = [f"{label}[T.{level}]" for level in self._levels[key][1:]]
                is_coded = (cells >= 0) & (codes[key] > 0)
                cells = np.where(is_coded, cells + len(names) * (codes[key] - 1), -1)
            else:
                with np.errstate(all="ignore"):
                    product = product * values[key].to_numpy()
            names = [[*earlier, name] for name in own for earlier in names]
        block = _indicators(cells, len(names))
        labels = [":".join(parts) or "Intercept" for parts in names]
        return labels, block._replace(values=product[block.rows])

    def _coded_by_formulaic(
        self, values: dict[str, Any], columns: Columns, frame: pd.DataFrame
    ) -> list[_Term]:
        """Of a wide factor that has only a main effect it sees two levels, to choose the coding."""
        mentions, wide = Counter(key for term in self._formula for key in _keys_of(term)), {}
        for key, levels in self._levels.items():
            if len(levels) > WIDE and mentions[key] == 1 and key in map(str, self._formula):
                wide[key] = self._codes(key, columns)
                values[key] = pd.Series(pd.Categorical.from_codes(wide[key].clip(max=1), [0, 1]))
            else:
                values[key] = _evaluate(self._factors[key], columns, frame)
        terms = []
        for key, (names, block) in self._encode(values, len(frame)).items():
            labels = [with_labels(name, self._factors) for name in names]
            if key in wide:
                dropped, levels, name = 2 - len(names), self._levels[key], self._factors[key].label
                block = _indicators(wide[key] - dropped, len(levels) - dropped)
                labels = [f"{name}[{'T.' * dropped}{level}]" for level in levels[dropped:]]
            terms.append((labels, block))
        return terms

    def _encode(self, values: dict[str, Any], rows: int) -> dict[str, _Term]:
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
        matrix, terms = sparse.csc_array(built.__wrapped__, dtype=np.float64), {}
        for term, indices in self._spec.term_indices.items():
            starts = matrix.indptr[indices[0] : indices[-1] + 2] if indices else matrix.indptr[:1]
            entries = slice(starts[0], starts[-1])
            block = _Columns(matrix.data[entries], matrix.indices[entries], np.diff(starts))
            terms[str(term)] = [self._spec.column_names[j] for j in indices], block
        return terms


def _keys_of(term: Any) -> list[str]:
    return [factor.expr for factor in term.factors if factor.expr != "1"]


def _is_covariate(value: Any, rows: int) -> bool:
    return type(value) is pd.Series and value.dtype == float and len(value) == rows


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
    texts = np.array(list(map(str, column.unique().tolist())), object)
    numbers = pd.to_numeric(texts, errors="coerce")
    words = texts[np.isnan(numbers)]
    # Beside doses, "none" is one more.
    are_gaps = (means_unknown(word) and word.lower() != "none" for word in words)
    if 0 < len(words) < len(texts) - 1 and (
        all(are_gaps) or (abs(np.modf(numbers)[0]) > 0).sum() > MAX_DOSES
    ):
        raise InputError(
            f"{column.name} holds both numbers and text, such as {words[0]!r}; for a "
            f"covariate see pandas.to_numeric, and for a factor write C({column.name})"
        )
