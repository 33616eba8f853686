"""The rows of the data that a model uses, and formulaic's matrices for them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._core.checks import real_array
from gpustat._errors import InputError


class Design(NamedTuple):
    matrix: sparse.csc_array
    labels: list[str]
    terms: list[slice]


class Records:
    """The rows that have a value of the trait: `y`, their `weights`, and the other columns."""

    def __init__(self, data: Any, response: str, weights: Any) -> None:
        if not isinstance(data, pd.DataFrame | Mapping):
            raise InputError(
                f"data must be a DataFrame or a dict of columns, not {type(data).__name__}"
            )
        try:
            self.frame = pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"data is not a table: {error}") from None
        traits = self._variables(f"0 + {response}")
        for trait in traits:
            if self.frame[trait].dtype.kind not in "biuf":
                raise InputError(
                    f"the trait {trait!r} must hold numbers, with NaN where it is missing, but "
                    f"holds {self.frame[trait].dtype}; see pandas.to_numeric"
                )
        recorded = self.frame[traits].notna().all(axis=1).to_numpy()
        if not recorded.any():
            raise InputError(f"no row of the data has a value of {response}")
        self.weights = self._weights(weights, recorded)
        self.frame = self.frame[recorded]
        values = self.design(f"0 + {response}").matrix
        if values.shape[1] != 1:
            raise InputError(f"this version fits one trait, but {response!r} is {values.shape[1]}")
        self.y: Floats = values.toarray().ravel()

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> pd.Series:
        self._require_columns([name])
        return self.frame[name]

    def refuse_rows(self, bad: Any, what: str) -> None:
        if (bad := np.asarray(bad)).any():
            raise InputError(
                f"{what} in {bad.sum():,} record(s), first in row "
                f"{self.frame.index[bad.argmax()]}; mend or drop those rows"
            )

    def design(self, formula: str) -> Design:
        used = self.frame[self._variables(formula)].reset_index(drop=True)
        for name, column in used.items():
            self.refuse_rows(column.isna(), f"{name} is missing")
            if isinstance(column.dtype, pd.CategoricalDtype):
                used[name] = column.cat.remove_unused_categories()
            elif column.dtype.kind in "iuf":  # Nullable columns, now known to be complete.
                used[name] = np.asarray(column)
        try:
            with np.errstate(all="ignore"):
                built = formulaic.Formula(formula).get_model_matrix(
                    used, output="sparse", na_action="ignore"
                )
        except (formulaic.errors.FormulaicError, TypeError, ValueError) as error:
            raise InputError(f"cannot evaluate {formula!r}: {error}") from None
        spec, matrix = built.model_spec, sparse.csc_array(built.__wrapped__, dtype=np.float64)
        if not np.isfinite(matrix.data).all():
            column = np.searchsorted(matrix.indptr, np.isfinite(matrix.data).argmin(), "right") - 1
            values = matrix[:, [column]].toarray().ravel()
            self.refuse_rows(~np.isfinite(values), f"{spec.column_names[column]} is not finite")
        matrix.eliminate_zeros()
        terms = [slice(own[0], own[-1] + 1) for own in spec.term_indices.values() if own]
        return Design(matrix, list(spec.column_names), terms)

    def _variables(self, formula: str) -> list[str]:
        try:
            names = sorted(map(str, formulaic.Formula(formula).required_variables))
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise InputError(f"cannot read {formula!r}: {str(error).splitlines()[0]}") from None
        self._require_columns(names)
        return names

    def _require_columns(self, names: Iterable[str]) -> None:
        columns = list(self.frame.columns)
        for name in names:
            if columns.count(name) != 1:
                raise InputError(
                    f"the data must have one column {name!r}, but the columns are {columns[:30]}"
                )

    def _weights(self, weights: Any, recorded: Any) -> Floats:
        if weights is None:
            return np.ones(recorded.sum())
        values = real_array(
            self.column(weights) if isinstance(weights, str) else weights, "weights"
        )
        if values.shape != recorded.shape:
            raise InputError(f"weights must be a column's name or {len(recorded)} numbers")
        self.refuse_rows(
            recorded & ~(np.isfinite(values) & (values > 0)), "the weight is not above 0"
        )
        return values[recorded]
