"""A mixed model: built once from a formula and data, then solved at any variances."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, use
from gpustat._core.checks import finite_array, fraction, only, whole_number
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations import Equations
from gpustat.mixed._fit import Fit
from gpustat.mixed._fixed import FixedEffects
from gpustat.mixed._formula import parse
from gpustat.mixed._random import RandomTerm
from gpustat.mixed._records import Records

# Standard errors are computed if their solves visit no more entries than this: a few seconds.
MOST_WORK_FOR_ERRORS = 3e9


class Model:
    """A linear mixed model for one trait.

    Args:
        formula: Such as "milk ~ C(lact) + log(dim) + (1 | A(id)) + (1 | herd)". The fixed part is
            formulaic's, and the random terms read as in lme4.
        data: A DataFrame. Rows in which the trait is NaN are left out.
        relations: The `Pedigree` for each NAME in a term `(... | NAME(column))`.
        weights: A column's name or an array. A record's residual variance is divided by it.
        family: Must be "gaussian".

    Attributes:
        terms: The random terms' names, which are their text to the right of the bar.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        relations: Mapping[str, Any] | None = None,
        weights: Any = None,
        family: str = "gaussian",
    ) -> None:
        only("gaussian", family, "family")
        if not isinstance(formula, str):
            raise InputError("this version fits one trait, so formula must be one text")
        if not isinstance(relations, Mapping | None):
            raise InputError("relations must be a dict, such as {'A': pedigree}")
        parsed = parse(formula)
        records = Records(data, parsed.response, weights)
        self.formula, self.records, self._trait = formula, len(records), parsed.response
        self._terms = [RandomTerm(spec, records, relations or {}) for spec in parsed.random]
        self.terms = tuple(term.name for term in self._terms)
        fixed = FixedEffects(records.design(parsed.fixed), records.weights)
        self._labels = pd.Index(fixed.labels)
        self._equations = Equations(fixed, self._terms, records.y, records.weights)

    @property
    def n_equations(self) -> int:
        return len(self._labels) + sum(term.size for term in self._terms)

    def __repr__(self) -> str:
        return f"Model({self.formula!r}, {self.records:,} records, {self.n_equations:,} equations)"

    def blup(
        self,
        variances: Mapping[str, Any],
        *,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        device: str | None = None,
    ) -> Fit:
        """Fixed effects and predicted random effects, by preconditioned conjugate gradients.

        Args:
            variances: For each term and "residual", a number; a k x k matrix for k effects.
            tol: The relative residual at which to stop, not squared.
        """
        tol, max_iter = fraction(tol, "tol"), whole_number(max_iter, "max_iter", 1, 10**9)
        covariances, residual = self._check_variances(variances)
        ratios = {name: covariance / residual for name, covariance in covariances.items()}
        with use(device) as place:
            fixed, random, outcome = self._equations.solve(ratios, tol, max_iter, place)
        if not outcome.converged:
            mend = "raise max_iter" if outcome.iterations >= max_iter else "rounding allows no less"
            warn(
                f"conjugate gradients stopped after {outcome.iterations} iterations at a relative "
                f"residual of {outcome.residual:.1e}, above tol={tol:g}; {mend}",
                ConvergenceWarning,
            )
        frames = {
            t.name: pd.DataFrame(covariances[t.name], t.effects, t.effects) for t in self._terms
        }
        frames["residual"] = pd.DataFrame(residual, [self._trait], [self._trait])
        return Fit(
            formula=self.formula,
            records=self.records,
            variances=frames,
            random={term.name: term.frame(random[term.name]) for term in self._terms},
            aliased=tuple(self._labels[self._equations.fixed.is_aliased]),
            converged=outcome.converged,
            iterations=outcome.iterations,
            residual_norm=outcome.residual,
            device=place.name,
            _estimates=pd.Series(fixed, self._labels),
            _standard_errors=partial(self._standard_errors, ratios, residual, outcome.iterations),
        )

    def _standard_errors(
        self, ratios: dict[str, Floats], residual: float, iterations: int
    ) -> Floats:
        """On the CPU, since a fit may be read on a machine other than the one that made it."""
        per_iteration = self._equations.entries + 30_000
        if len(self._labels) * max(iterations, 10) * per_iteration > MOST_WORK_FOR_ERRORS:
            return np.full(len(self._labels), np.nan)
        return np.sqrt(
            residual * self._equations.fixed_variances(ratios, 10 * iterations + 500, CPU)
        )

    def _check_variances(self, variances: Mapping[str, Any]) -> tuple[dict[str, Floats], float]:
        def key(name: Any) -> str:
            return str(name).replace(" ", "")

        wanted = [*self.terms, "residual"]
        if not isinstance(variances, Mapping) or sorted(map(key, variances)) != sorted(
            map(key, wanted)
        ):
            found = list(variances) if isinstance(variances, Mapping) else variances
            raise InputError(f"variances must be a dict with the keys {wanted}, not {found!r}")
        given = {key(name): value for name, value in variances.items()}
        residual = finite_array(given["residual"], "variances['residual']")
        if residual.size != 1 or residual.item() <= 0:
            raise InputError(f"variances['residual'] must be one number above 0, not {residual}")
        return {t.name: t.covariance(given[key(t.name)]) for t in self._terms}, residual.item()
