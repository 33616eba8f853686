"""The rows of the data that a model uses: those with a value of some trait."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import real_array
from gpustat._core.labels import labels_of, match_labels
from gpustat._errors import InputError
from gpustat.mixed._design.columns import as_frame, plain, require_one_order, series_labels
from gpustat.mixed._design.factors import Columns, Factor, read_trait
from gpustat.mixed._design.matrix import refuse_rows, require_columns
from gpustat.mixed._design.missing import MissingCodes
from gpustat.mixed._design.offsets import Offset

Kind = Literal["measured", "ordered", "counted", "binary"]


class Records:
    """The traits, weights and data of the rows that have a value of some trait.

    `y` and `observed` are (records, traits), and `y` is 0 where a trait is missing.

    Args:
        kind: An "ordered" trait may be an ordered Categorical, and a "binary" one any two labels,
            which count as their codes. For these and for a "counted" trait, 0 is an ordinary value.

    Attributes:
        categories: Those of such a trait, and otherwise None.
        trials: Each record's successes plus failures, if the trait was given as those.
        drops_incomplete: Whether a row that lacks a covariate is passed over, and not refused.
        offset_terms, offsets: Each trait's offset, and its values like `y`.
    """

    def __init__(self, data: Any, traits: list[str], missing: Any, kind: Kind = "measured") -> None:
        frame, self.traits = as_frame(data), traits
        self._is_counted = kind in ("counted", "binary")
        self.missing = MissingCodes(missing, self._is_counted)
        is_labelled = isinstance(data, pd.DataFrame) or series_labels(data)
        self._labels = frame.index if is_labelled else None
        self.categories: pd.Index | None = None
        y = np.column_stack([self._trait(frame, read_trait(trait), kind) for trait in traits])
        self._is_record: Any = ~np.isnan(y).all(axis=1)
        self.frame, self.observed = frame[self._is_record], ~np.isnan(y[self._is_record])
        self.y = np.nan_to_num(y[self._is_record])
        self.weights = np.ones(len(self))
        self.trials: Floats | None = None
        self.drops_incomplete = False

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def rows(self) -> int:
        """The number of rows of the data, records or not."""
        return len(self._is_record)

    def weigh(self, data: Any, weights: Any) -> None:
        """Take the user's weights, if there are any. In a GLMM, 0 leaves a record out."""
        if weights is None:
            return
        if isinstance(data, Mapping):
            require_one_order(data, weights, "weights")
        values = to_host(real_array(self.column(weights, "weights"), "weights"))
        if self._is_counted and values.any() and not values.all():
            self.keep(values != 0)
            values = values[values != 0]
        refuse_rows(self.frame, ~(np.isfinite(values) & (values > 0)), "the weight is not above 0")
        self.missing.check_required(values, "the weight")
        self.weights = values.copy()  # Solvers cache what they make of it, so it is not the user's.

    def keep(self, mask: Any) -> None:
        """Leave out the other records."""
        self._is_record[self._is_record] = mask
        self.frame, self.observed = self.frame[mask], self.observed[mask]
        self.y, self.weights = self.y[mask], self.weights[mask]
        self.trials = None if self.trials is None else self.trials[mask]

    def join_as_trials(self) -> None:
        """Make the first of two traits the successes, and their sum the trials, if it has any."""
        self.trials, self.traits = self.y.sum(axis=1), self.traits[:1]
        self.y, self.observed = self.y[:, :1], self.observed[:, :1]
        self.keep(self.trials > 0)
        if not len(self):
            raise InputError(f"no row of the data has any trials of {self.traits[0]}")

    def add_offsets(self, formulas: list[tuple[str, ...]]) -> None:
        """Evaluate each trait's offsets, once no more records are left out."""
        self.offset_terms = [Offset(of_trait, self.missing) for of_trait in formulas]
        self.offsets = np.zeros(self.y.shape)
        for trait, offset in enumerate(self.offset_terms):
            if formulas[trait]:
                self.offsets[self.observed[:, trait], trait] = offset(self.of_trait(trait))

    def of_trait(self, trait: int) -> pd.DataFrame:
        observed = self.observed[:, trait]
        return self.frame if observed.all() else self.frame[observed]

    def is_missing(self, column: pd.Series) -> np.ndarray:
        """Where a covariate, a group or a weight has no value."""
        column = plain(column)
        is_missing = np.asarray(column.isna())
        if column.dtype.kind in "iuf":
            return is_missing | self.missing.is_gap(column.to_numpy())
        return is_missing

    def column(self, value: Any, name: str) -> pd.Series:
        """A value for each record, from the name of a column or from values beside the data."""
        if isinstance(value, str):
            require_columns(self.frame, [value])
            return self.frame[value]
        if np.ndim(value) != 1:
            raise InputError(f"{name} must be a column's name, or have a value for each row")
        if labels_of(value) is None:
            value = as_frame({name: to_host(value) if hasattr(value, "device") else value})[name]
            return self.by_position(value, name)
        return self.by_label(value, name)

    def of_records(self, y: Any) -> Floats:
        """The traits' values, from those of the rows of the data or of the records among them."""
        if isinstance(y, pd.Series | pd.DataFrame):
            y = self._trait_columns(pd.DataFrame(y))
        if labels_of(y) is not None:
            y = self.by_label(y, "y")
        values = self.by_position(np.atleast_1d(to_host(real_array(self.as_numbers(y), "y"))), "y")
        values = values[:, None] if values.ndim == 1 else values
        if values.shape != self.y.shape:
            raise InputError(f"y must have the records' shape {self.y.shape}, not {values.shape}")
        return values

    def as_numbers(self, y: Any) -> Any:
        """A frame of responses, with codes in place of the trait's labels if it has those."""
        is_text = isinstance(y, pd.DataFrame) and all(dtype.kind == "O" for dtype in y.dtypes)
        if self.categories is None or not is_text:
            return y
        codes = y.apply(self.categories.get_indexer)
        return codes.where(y.notna()) if ((codes >= 0) | y.isna()).all(axis=None) else y

    def other_response(self, y: Any) -> Floats:
        """`of_records`, checked, and with 0 where the model has no value."""
        values = self.of_records(y)
        unusable = self.observed & ~np.isfinite(values)
        refuse_rows(self.frame, unusable.any(axis=1), "y is not finite where the model has a value")
        for column, observed in zip(values.T, self.observed.T, strict=True):
            self.missing.check_required(column[observed], "y")
        return np.where(self.observed, values, 0)

    def by_label(self, value: Any, name: str) -> Any:
        """The records' rows of a Series or frame."""
        if self._labels is None or value.index.equals(self._labels):
            return self.by_position(value, name)
        return match_labels(value, self.frame.index, name, "data")

    def by_position(self, values: Any, name: str) -> Any:
        """The records' values, from those of all rows of the data or of the records alone."""
        if len(values) not in (self.rows, len(self)):
            raise InputError(
                f"{name} must have a value for each of the {self.rows:,} rows of the "
                f"data, not {len(values):,}"
            )
        return values if len(values) == len(self) else values[self._is_record]

    def _trait_columns(self, y: pd.DataFrame) -> pd.DataFrame:
        for names in self.traits, [trait.strip("`") for trait in self.traits]:
            if set(names) <= set(y.columns):
                return y[names]
        if len(self.traits) > 1 and list(y.columns) != list(range(y.shape[1])):
            raise InputError(
                f"y must have the columns {self.traits}, not {list(y.columns)[:30]}; rename them, "
                "or pass y.to_numpy() to match them by position"
            )
        if len(y.columns) == 1 and y.columns[0] in read_trait(self.traits[0]).variables:
            raise InputError(
                f"y is labelled {y.columns[0]!r}, but the trait is {self.traits[0]}; pass the "
                f"values of {self.traits[0]}, under that name or as an array"
            )
        return y

    def _trait(self, frame: pd.DataFrame, trait: Factor, kind: Kind) -> Floats:
        """The trait's value in each row, or NaN where it is missing."""
        names = sorted(trait.variables)
        require_columns(frame, names)
        columns, recorded = {}, np.ones(len(frame), bool)
        kinds = "biufO" if kind == "binary" else "biuf"  # Text may be in `answer == "yes"`.
        for name in names:
            column = columns[name] = plain(frame[name])
            if kind == "binary" and name == trait.label and column.dtype.kind == "O":
                column = _two_labels(column)
            is_coded = kind in ("ordered", "binary") and getattr(column.dtype, "ordered", False)
            if is_coded and name == trait.label:
                self.categories, columns[name] = column.cat.categories, column.cat.codes
                column = plain(column.astype(object))
            elif column.dtype.kind not in kinds and column.notna().any():
                raise _not_numbers(frame[name], kind == "ordered")
            recorded &= ~pd.isna(column.array)
            if column.dtype.kind in "biuf":
                recorded &= ~self.missing.is_declared(column.to_numpy())
                self.missing.check_trait(column.to_numpy()[recorded], name)
        if not recorded.any():
            raise InputError(f"no row of the data has a value of {trait.label}")
        of_records = Columns(int(recorded.sum()))
        for name, column in columns.items():
            of_records.put(name, column, recorded)
        values = real_array(trait(of_records), trait.label)
        if values.size != recorded.sum():
            raise InputError(f"the trait {trait.label} must have one number for each record")
        y = np.full(len(frame), np.nan)
        y[recorded] = values.ravel()
        if kind == "binary" and "/" in trait.label and not np.isnan(y).all():
            recorded &= ~np.isnan(y)  # A proportion of no trials is 0 / 0.
        refuse_rows(frame, recorded & ~np.isfinite(y), f"{trait.label} is not finite")
        return y


def _two_labels(column: pd.Series) -> pd.Series:
    """Ordered so that, as in R, the second label is a success."""
    coded = column.astype("category")
    if len(coded.cat.categories) > 2:
        coded = coded.cat.remove_unused_categories()
    labels = coded.cat.categories
    if pd.api.types.is_bool_dtype(labels) or labels.isin([0, 1]).all():
        return coded.astype(float)
    if len(labels) != 2:
        raise InputError(
            f"a binomial trait of text needs two values, but {column.name!r} has "
            f"{labels[:5].tolist()}; write one such as I({column.name} == {labels[-1]!r})"
        )
    return coded.cat.as_ordered()


def _not_numbers(column: pd.Series, ordered: bool) -> InputError:
    if ordered:
        return InputError(
            f"the categories of {column.name!r} have no order; give numbers, or a "
            "pandas.Categorical with ordered=True"
        )
    return InputError(
        f"the trait {column.name!r} must hold numbers, with NaN where it is missing, but holds "
        f"{column.dtype}; see pandas.to_numeric"
    )
