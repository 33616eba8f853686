"""A binary or ordered trait: P(y <= k) = Phi(t_k - eta), for a liability of residual variance 1."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError, warn
from gpustat.mixed._design.formula import Formula
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families.extremes import example_of, factor_levels, in_extreme_levels
from gpustat.mixed._equations.families.family import Family

MAX_CATEGORIES = 30


class Threshold(Family):
    """The trait's values in order, each record's code among them, and cut points to `start` from.

    Where the fixed effects include a constant, the first cut point is held. Solvers keep it at its
    start and eta about 0, and results are then moved so that it is 0.
    """

    name, links, has_residuals = "threshold", ("probit",), False
    lacks = (
        *("reml", "ml", "reml_many", "ml_many", "blup_many", "blup's start"),
        *("with_response", "simulate", "scan_many", "cross_validate"),
    )
    instead = (
        "a threshold model has gibbs, which estimates the variances, and blup, which takes them "
        "as given"
    )

    def __init__(self, records: Records, link: str | None = None) -> None:
        super().__init__(records, link)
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
        self.columns = len(self.start)

    @classmethod
    def read(cls, data: Any, traits: list[str], missing: Any, options: dict[str, Any]) -> Records:
        if len(traits) > 1 or any(value is not None for value in options.values()):
            raise InputError("a threshold model takes one trait, and no weights or residual_by")
        return Records(data, traits, missing, "ordered")

    @classmethod
    def leave_out(cls, records: Records, formula: Formula) -> None:
        if formula.offsets:
            raise InputError("a threshold model takes no offset; see family='binomial'")
        cls(records)  # Refuses an unsuitable trait before any of it is dropped.
        _drop_extreme_levels(records, formula.fixed)

    def first_free(self, equations: Equations) -> int:
        """1 if the first cut point is held, and otherwise 0."""
        ones = np.ones((len(self.codes), 1))
        return int(abs(equations.response([ones]).residuals).max() < 1e-9)

    def response(self, equations: Equations) -> Response:
        """A response of 0, with the fixed effects that move the first cut point to 0."""
        shift = self.first_free(equations) * self.start[0]
        constant = equations.response([np.full((len(self.codes), 1), -shift)])
        return Response(0 * constant.residuals, constant.least_squares)

    def labelled(self, cuts: Floats) -> pd.Series:
        names = [
            f"{below}|{above}" for below, above in zip(self.labels, self.labels[1:], strict=False)
        ]
        return pd.Series(cuts, names, name="threshold")

    def _residual_refusal(self) -> str:
        return (
            "a threshold model's residual variance is 1; leave it out, and divide the other "
            "variances by the one that you had"
        )


def _drop_extreme_levels(records: Records, fixed_formula: str) -> None:
    """Leave out each fixed level whose records are all in the lowest or the highest category."""
    design = Design(fixed_formula, records.missing)
    is_extreme = in_extreme_levels(
        factor_levels(design.matrix(records.frame), design.terms),
        records.y[:, 0],
        lambda y: (y.min(initial=np.inf), y.max(initial=-np.inf)),
    )
    if is_extreme.all():
        raise InputError(
            f"the fixed factors tell the categories of {records.traits[0]} apart perfectly, so "
            "their effects are infinite; make them random, or merge levels"
        )
    if is_extreme.any():
        warn(
            f"{example_of(records.frame, design.variables, is_extreme)} were left out: all "
            "records of their fixed level are in the lowest or the highest category, so its "
            "effect is infinite; to keep them, make that factor random"
        )
        records.keep(~is_extreme)
