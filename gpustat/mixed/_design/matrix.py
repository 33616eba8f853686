"""Design matrices, for the records of one trait and later for new data."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._errors import InputError
from gpustat.mixed._design.columns import plain
from gpustat.mixed._design.factors import Expression, Factor, read_formula, unwrapped, with_labels
from gpustat.mixed._design.ids import means_unknown
from gpustat.mixed._design.missing import MissingCodes

WIDE = 50  # Levels of a factor. Formulaic spends 0.1 ms on each column, so wider ones bypass it.
MAX_DOSES = 10  # Fractions that, beside a word such as "control", may be the levels of a factor.


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    columns = list(frame.columns)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"give the name of a column, not a {type(name).__name__}")
        if columns.count(name) != 1:
            raise InputError(f"the data must have one column {name!r}, but have {columns[:30]}")


def refuse_rows(frame: pd.DataFrame, bad: Any, what: str) -> None:
    if (bad := np.asarray(bad)).any():
        raise InputError(
            f"{what} in {bad.sum():,} record(s), first in {frame.index.name or 'row'} "
            f"{frame.index[bad.argmax()]}; correct or drop them"
        )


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
        self._spec: Any = None
        self._wide: dict[str, pd.Index] = {}  # The levels, by placeholder.
        self._ranges: dict[str, tuple[float, float]] = {}  # Of the columns that are covariates.
        self._categorical: set[str] = set()  # The columns that are factors by their type.

    def matrix(self, frame: pd.DataFrame) -> sparse.csc_array:
        """The design of these rows. The first call fixes the levels and transforms' constants."""
        columns = self._complete_columns(frame)
        if self._spec is None:
            self._learn_columns(columns)
        else:
            self._conform_columns(columns)
        values, codes = {}, {}
        for key, factor in self._factors.items():
            if (levels := self._wide.get(key)) is None:
                values[key] = _evaluate(factor, columns, frame)
                continue
            codes[key] = levels.get_indexer(columns[factor.level_column])
            lacking = f"{factor.level_column} has a level that the model lacks"
            refuse_rows(frame, codes[key] < 0, lacking)
            # Formulaic sees two levels, which is enough to choose the coding.
            values[key] = pd.Series(pd.Categorical.from_codes(np.minimum(codes[key], 1), [0, 1]))
        narrow = self._encode(values, len(frame))

        blocks, self.labels, self.terms = [narrow[:, :0]], [], []
        for term, indices in self._spec.term_indices.items():
            block = narrow[:, indices]
            labels = [with_labels(self._spec.column_names[j], self._factors) for j in indices]
            if (key := str(term)) in codes:
                dropped, levels, name = 2 - len(indices), self._wide[key], self._factors[key].label
                entries = np.ones(len(frame)), (np.arange(len(frame)), codes[key])
                block = sparse.csc_array(entries, (len(frame), len(levels)))[:, dropped:]
                labels = [f"{name}[{'T.' * dropped}{level}]" for level in levels[dropped:]]
            if not np.isfinite(block.data).all():
                column = (
                    np.searchsorted(block.indptr, np.isfinite(block.data).argmin(), "right") - 1
                )
                is_finite = np.isfinite(block[:, [column]].toarray().ravel())
                refuse_rows(frame, ~is_finite, f"{labels[column]} is not finite")
            blocks.append(block)
            self.terms.append(slice(len(self.labels), len(self.labels) + len(labels)))
            self.labels += labels
        if len(set(self.labels)) < len(self.labels):
            label = Counter(self.labels).most_common(1)[0][0]
            raise InputError(f"two effects would be called {label!r}; write its column as I(...)")
        matrix = sparse.hstack(blocks, "csc")
        matrix.eliminate_zeros()
        return matrix

    def _complete_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        require_columns(frame, self.variables)
        columns = frame[self.variables].reset_index(drop=True)
        for name in self.variables:
            column = plain(columns[name])
            refuse_rows(frame, column.isna(), f"{name} is missing")
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.remove_unused_categories()
            columns[name] = column
        return columns

    def _learn_columns(self, columns: pd.DataFrame) -> None:
        factors = self._factors.values()
        for name in sorted(set().union(*(f.variables for f in factors if not f.is_categorical))):
            if (column := columns[name]).dtype.kind in "iuf":
                self._missing.check_required(column.to_numpy(), name)
                self._ranges[name] = column.min(), column.max()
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

    def _conform_columns(self, columns: pd.DataFrame) -> None:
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

    def _encode(self, values: dict[str, Any], rows: int) -> sparse.csc_array:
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
        return sparse.csc_array(built.__wrapped__, dtype=np.float64)


def _evaluate(factor: Factor, columns: pd.DataFrame, frame: pd.DataFrame) -> Any:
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
