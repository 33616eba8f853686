"""A solved mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.settings import config
from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.association import score_markers
from gpustat.mixed._inference.solution import FACTOR_LIMITS, Solution
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results import markers
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.scan import Scan
from gpustat.mixed._results.summaries import Matrices, Uncertainty

_METHODS = "auto", "exact", "sampled"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Estimates):
    """A solution at one set of variances. What needs a factorisation is computed on request.

    Attributes:
        method: "BLUP" or "Posterior mode" at given variances; "REML", "stochastic REML" or "ML".
        iterations: Of conjugate gradients at given variances, and otherwise of the likelihood.
    """

    converged: bool
    _solution: Solution
    _sampling: Uncertainty
    _monte_carlo: Uncertainty

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """`estimate` and `se`. The `se` is NaN if factorising would take more than seconds."""
        return self._estimates.to_frame().assign(se=self._solution.fixed_errors())

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, with lme4's constant; restricted unless the method is "ML".

        It is NaN if the model is too large to factorise.
        """
        return self._solution.loglik()

    @property
    def n_parameters(self) -> int:
        """The number of fixed effects and variance components that were estimated."""
        return int(self._solution.equations.ranks.sum()) + len(self._sampling.changes)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def variance_se(self) -> dict[str, pd.DataFrame]:
        """Standard errors from the average information; NaN if held or on a boundary."""
        return self._errors_of_variances(self._sampling)

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The standard deviation of stochastic REML's variances about exact REML's."""
        return self._errors_of_variances(self._monte_carlo)

    def pev(
        self,
        term: str,
        *,
        method: str = "auto",
        n_resamples: int = 128,
        rng: Any = 0,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Prediction error variances, which include the uncertainty of the fixed effects.

        Args:
            method: "exact", "sampled" from simulated data, or "auto", which is exact where a
                factorisation is within reach. The frame's `attrs["method"]` says which it was.
        """
        selected, solution = self._equations.term(term), self._solution
        method = choice(method, "method", _METHODS)
        samples = whole_number(n_resamples, "n_resamples", 8, 10**6)
        with config(device=device):
            factored = solution.factor_for(method)
            is_quick = factored and factored.pev_flops(selected) <= FACTOR_LIMITS[1]
            if factored and (method == "exact" or is_quick):
                method, values = "exact", solution.exact_pev(selected, factored)
            else:
                key = seed_and_key(rng)[1]
                method, values = "sampled", solution.sampled_pev(selected, samples, key)
        frame = pd.DataFrame(values, selected.levels, selected.effects, copy=True)
        frame.attrs["method"] = method
        return frame

    def marker_effects(self, term: str | None = None) -> pd.DataFrame:
        """The effect of one more copy of each marker's counted allele.

        The default `term` is the first genomic one.
        """
        return markers.marker_effects(self._solution, self._equations.related_term(term))

    def predict_genotypes(
        self,
        genotypes: Genotypes,
        term: str | None = None,
        *,
        min_overlap: float = markers.MIN_OVERLAP,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Breeding values of other animals, from their markers, which are matched by name.

        Args:
            min_overlap: The least share of the fit's markers at which each animal must have a call.
        """
        selected = self._equations.related_term(term)
        return markers.predict(self._solution, selected, genotypes, device, min_overlap)

    def scan(
        self,
        genotypes: Genotypes | None = None,
        term: str | None = None,
        *,
        method: str = "auto",
        n_resamples: int | None = None,
        rng: Any = None,
        device: str | None = None,
    ) -> Scan:
        """Test each marker as one more fixed effect, at this fit's variances.

        Args:
            genotypes: By default the term's own.
            term: The one whose ids are the genotypes'; by default the first with a relation.
            method: As in `pev`, for the standard errors.
            n_resamples: Data sets to simulate for the threshold: by default 999, or 199 if sampled.
                With 0 there is no threshold.
        """
        if self.thresholds is not None or len(self._equations.records.traits) > 1:
            raise InputError("a scan takes the fit of a linear model for one trait")
        selected, method = self._equations.related_term(term), choice(method, "method", _METHODS)
        count = n_resamples and whole_number(n_resamples, "n_resamples", 8, 10**6)
        seed, (trait,) = seed_and_key(rng)[0], self._equations.records.traits
        with config(device=device):
            tests = score_markers(self._solution, selected, genotypes, method, count, seed)
        return Scan(trait=trait, seed=seed, **tests._asdict())

    def variance_table(self) -> pd.DataFrame:
        """Each variance and covariance, with its errors where it was estimated."""
        columns = {}
        if self._sampling.changes:
            columns["se"] = self.variance_se
        if self.seed is not None:
            columns["monte_carlo_error"] = self.monte_carlo_error
        return self._table_of_variances(columns)

    def __repr__(self) -> str:
        number = "{:.6g}".format
        lines = [
            f"{self._heading()} ({self.device})",
            self.variance_table().to_string(float_format=number),
        ]
        if self.boundary:
            lines.append(f"On a boundary: {', '.join(self.boundary)}")
        if self.thresholds is not None:
            lines += ["Thresholds:", self.thresholds.to_string(float_format=number)]
        if len(self._estimates):
            lines += ["Fixed effects:", self._estimates.to_string(max_rows=10, float_format=number)]
        return "\n".join(lines)

    def _heading(self) -> str:
        ending = f"{'' if self.converged else 'NOT '}converged after {self.iterations} iterations"
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.method} of {self.formula}\n{self.records:,} records, {ending}{seed}"

    @cached_property
    def _estimates(self) -> pd.Series:
        index = self._solution.equations.fixed_index()
        return pd.Series(np.concatenate(self._solution.fixed()), index, name="estimate")

    @property
    def _equations(self) -> Equations:
        return self._solution.equations

    def _estimate_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return function(self._matrices)

    def _error_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return self._sampling.errors(function, self._matrices)

    @property
    def _matrices(self) -> Matrices:
        return {name: frame.to_numpy() for name, frame in self.variances.items()}

    def _errors_of_variances(self, uncertainty: Uncertainty) -> dict[str, pd.DataFrame]:
        return {
            name: self._like(name, uncertainty.errors(itemgetter(name), self._matrices))
            for name in self.variances
        }
