"""The terms and factors of a fixed formula, apart from how its contrasts code them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._design.factors import unwrapped, with_labels
from gpustat.mixed._design.matrix import Design


class Term(NamedTuple):
    """A term's factors, and its `columns` in the design. The intercept has no factors."""

    name: str
    factors: tuple[str, ...]
    columns: slice


def terms_of(design: Design) -> list[Term]:
    return [
        Term(
            with_labels(str(term), design._factors),
            tuple(factor.expr for factor in term.factors if factor.expr in design._factors),
            columns,
        )
        for term, columns in zip(design._formula, design.terms, strict=True)
    ]


class Factors:
    """The values of a design's factors in the records.

    Attributes:
        columns: The columns of the data that the factors read.
        variables: The names of each factor's columns.
        codes: For each factor with levels, every record's level.
        covariates: For each other factor, a row of numbers for every record.
    """

    def __init__(self, design: Design, frame: pd.DataFrame) -> None:
        self.terms, self.columns = terms_of(design), design._complete_columns(frame)
        self.variables = {key: factor.variables for key, factor in design._factors.items()}
        self._sources = {key: factor.source for key, factor in design._factors.items()}
        self.codes: dict[str, Integers] = {}
        self.covariates: dict[str, Floats] = {}
        for key, factor in design._factors.items():
            values = self.columns.get(factor.label)
            values = unwrapped(factor(self.columns)) if values is None else values
            kind = getattr(getattr(values, "dtype", None), "kind", "f")
            if factor.is_categorical or kind in "OU" or (kind == "b" and self._has_margins(key)):
                self.codes[key] = pd.factorize(pd.Series(values), sort=True)[0]
            else:
                self.covariates[key] = pd.DataFrame(values).to_numpy(float)

    def uncoded(self, term: Term) -> sparse.csc_array:
        """The term with columns for every cell that has records, as SAS builds its designs.

        The cells that treatment contrasts would keep come first.
        """
        count = len(self.columns.index)
        values, cells, first_levels = (
            np.ones((count, 1)),
            np.zeros(count, int),
            np.zeros(count, int),
        )
        for key in term.factors[::-1]:
            if key in self.covariates:
                values = (values[:, :, None] * self.covariates[key][:, None]).reshape(count, -1)
            else:
                codes = self.codes[key]
                cells = pd.factorize(cells * (codes.max() + 1) + codes, sort=True)[0]
                first_levels += codes == 0
        cells, distinct = pd.factorize(first_levels * count + cells, sort=True)
        width = values.shape[1]
        if len(distinct) == 1 and term.factors and not self.terms[0].factors:
            values = values - values.mean(axis=0)  # With an intercept this only helps rounding.
        columns = cells[:, None] * width + np.arange(width)
        entries = values.ravel(), columns.ravel(), np.arange(count + 1) * width
        return sparse.csr_array(entries, (count, len(distinct) * width)).tocsc()

    def formula(self, terms: list[Term]) -> str:
        """A formula with only these terms."""
        products = (":".join(self._sources[key] for key in term.factors) or "1" for term in terms)
        return " + ".join(["0", *products])

    def contains(self, outer: Term, inner: Term) -> bool:
        """Whether `outer` is `inner` crossed with further factors that have levels."""
        added = set(outer.factors) - set(inner.factors)
        return set(inner.factors) < set(outer.factors) and added <= self.codes.keys()

    def _has_margins(self, key: str) -> bool:
        """Whether each term is in the formula without this factor too.

        A condition then spans the same columns as a factor of two levels.
        """
        terms = [set(term.factors) for term in self.terms]
        return all(term - {key} in terms for term in terms)
