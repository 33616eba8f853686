"""A binary or ordered trait: P(y <= k) = Phi(t_k - eta), for a liability of residual variance 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError, warn
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.equations import Equations, Response

MAX_CATEGORIES = 30


class Categories:
    """The trait's values in order, each record's code among them, and cut points to `start` from.

    Where the fixed effects include a constant, the first cut point is held. Solvers keep it at its
    start and eta about 0, and results are then moved so that it is 0.
    """

    def __init__(self, records: Records) -> None:
        values, self.codes, counts = np.unique(
            records.y[:, 0], return_inverse=True, return_counts=True
        )
        if not 2 <= len(values) <= MAX_CATEGORIES:
            raise InputError(
                f"a threshold trait needs 2 to {MAX_CATEGORIES} categories, but "
                f"{records.traits[0]} has {len(values):,}"
            )
        if records.categories is not None:
            self.labels = tuple(records.categories[values.astype(int)])
        else:
            self.labels = tuple(int(v) if v.is_integer() else v for v in values.tolist())
        self.start = ndtri(np.cumsum(counts)[:-1] / len(self.codes))

    def first_free(self, equations: Equations) -> int:
        """1 if the first cut point is held, and otherwise 0."""
        ones = np.ones((len(self.codes), 1))
        return int(abs(equations.response([ones]).residuals).max() < 1e-9)

    def origin(self, equations: Equations) -> Response:
        """A response of 0, with the fixed effects that move the first cut point to 0."""
        shift = self.first_free(equations) * self.start[0]
        constant = equations.response([np.full((len(self.codes), 1), -shift)])
        return Response(0 * constant.residuals, constant.least_squares)

    def labelled(self, cuts: Floats) -> pd.Series:
        names = [
            f"{below}|{above}" for below, above in zip(self.labels, self.labels[1:], strict=False)
        ]
        return pd.Series(cuts, names, name="threshold")

    @staticmethod
    def with_residual(variances: Any) -> Any:
        """The user's variances, in which the residual one may be left out."""
        if not isinstance(variances, Mapping):
            return variances
        if np.ravel(variances.get("residual", 1)).tolist() != [1]:
            raise InputError(
                "a threshold model's residual variance is 1; leave it out, and divide the other "
                "variances by the one that you had"
            )
        return {**variances, "residual": 1}


def drop_extreme_levels(records: Records, fixed_formula: str) -> None:
    """Leave out each fixed level whose records are all in the lowest or the highest category.

    Its effect is infinite, and in that limit its records say nothing of anything else.
    """
    design, y = Design(fixed_formula, records.missing), records.y[:, 0]
    matrix, factors = design.matrix(records.frame), []
    for term in design.terms:
        entries = matrix[:, term].tocoo()
        if (entries.data == 1).all() and np.bincount(entries.row, minlength=1).max() <= 1:
            levels = np.zeros(len(y), np.int64)  # 0 is the level without a column.
            levels[entries.row] = entries.col + 1
            factors.append(levels)
    is_usable, count = np.ones(len(y), bool), 0
    while count != (count := int(is_usable.sum())):
        for levels in factors:
            for end in (y[is_usable].min(initial=np.inf), y[is_usable].max(initial=-np.inf)):
                is_usable &= np.bincount(levels, is_usable & (y != end))[levels] > 0
    if not is_usable.any():
        raise InputError(
            f"the fixed factors tell the categories of {records.traits[0]} apart perfectly, so "
            "their effects are infinite; make them random, or merge levels"
        )
    if not is_usable.all():
        first = records.frame[design.variables].iloc[[is_usable.argmin()]]
        example = ", ".join(f"{name}={column.iloc[0]}" for name, column in first.items())
        warn(
            f"{np.count_nonzero(~is_usable):,} record(s), such as one with {example}, were left "
            "out: all records of their fixed level are in the lowest or the highest category, so "
            "its effect is infinite; to keep them, make that factor random"
        )
        records.keep(is_usable)
