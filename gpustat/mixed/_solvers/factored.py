"""What either kind of factorisation gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat.mixed._equations.components import Component, RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances


@dataclass(eq=False)
class Factored(ABC):
    """A model at given variances. Making one raises NotPositiveDefinite if it is singular.

    ML's determinant and traces are those of inverse(V). If `restricted`, they are those of P.
    `weights`, one for each record, replace the model's own. With `random_only`, the fixed effects
    are known to be 0, so that P is inverse(V).
    """

    equations: Equations
    variances: Variances
    restricted: bool
    device: Device
    weights: Floats | None = None
    random_only: bool = False

    @abstractmethod
    def projected(self, y: Floats) -> Floats:
        """P y, for columns of standardised observations."""

    @abstractmethod
    def unknowns(self, y: Floats) -> Floats:
        """The solution for one column."""

    @abstractmethod
    def log_determinant(self) -> float:
        """log det V, and if restricted, plus log det X' inverse(V) X."""

    @abstractmethod
    def traces(self, component: Component) -> Floats:
        """The matrix T with trace(P dV) = sum(dG * T)."""

    def loading_traces(self, term: RandomTerm) -> Floats:
        """T @ loadings. Of a factor-analytic term's T, `traces` may give only the diagonal."""
        return self.traces(term) @ self.variances.loadings[term.name]

    def correlation_traces(self) -> Floats:
        """trace(P dV) for each free correlation of AR1 residuals."""
        return np.empty(0)

    @abstractmethod
    def fitted_variances(self) -> Floats:
        """For one trait, the error variance of each record's fitted value."""

    @abstractmethod
    def fixed_variances(self, contrasts: sparse.csr_array) -> Floats:
        """The variance of each linear combination of the standardised fixed effects, one a row."""

    def selected_variances(self, contrasts: sparse.csr_array) -> Floats:
        """The error variance of each combination of the design's columns that needs no solve.

        The others are NaN.
        """
        return np.full(contrasts.shape[0], np.nan)

    @abstractmethod
    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """x = inverse(C) @ contrasts, and inverse(R) W x, which estimates them from the records.

        The rows of `contrasts` and x are the columns of `equations.design`.
        """

    @abstractmethod
    def pev(self, term: RandomTerm) -> Floats:
        """The prediction error variance of each level's effects, in the user's units."""

    def pev_flops(self, term: RandomTerm) -> float:
        """The flops of `pev`, or 0 if they are no more than the factorisation's."""
        return 0

    def loglik(self, y: Floats, projected: Floats) -> float:
        """The log-likelihood, with the same constant as lme4."""
        equations = self.equations
        freedom = equations.records.observed.sum(axis=0) - self.restricted * equations.ranks
        constant = freedom @ np.log(2 * np.pi * self.variances.scales**2)
        return float(-(constant + self.log_determinant() + (y * projected).sum()) / 2)

    def _predictions(self, term: RandomTerm, projected: Floats) -> Floats:
        return term.predictions(projected, self.variances.matrices[term.name][None], self.device)
