"""The joint mode of a GLMM's fixed and random effects, and the solutions of GLMMs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.device import CPU, Device
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families import Counted
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.glmm.pirls import (
    FUTILE,
    Ending,
    Factorising,
    Iterating,
    Solver,
    WorkingCounts,
    pirls,
)
from gpustat.mixed._inference.glmm.solution import WeightedSolution, with_weights
from gpustat.mixed._inference.reml.exact import SINGULAR
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite
from gpustat.mixed._kernels.families.arguments import MIN_WEIGHT

TOL, MAX_ITER = 1e-8, 10_000  # Of conjugate gradients, where the user gives none.


@dataclass(eq=False, kw_only=True)
class ModeSolution(WeightedSolution):
    """That of a GLMM, whose linear predictor `eta` includes the offset."""

    family: Counted
    eta: Floats

    @property
    def mean(self) -> Floats:
        return self.family.function.mean(self.eta)

    def refitted(self, equations: Equations, device: Device) -> "ModeSolution":
        """The joint mode of other equations for these records, at the same variances."""
        response = equations.response([self.eta - equations.records.offsets[:, 0]])
        solver = Iterating(equations, self.variances, device, TOL, MAX_ITER)
        finder = ModeFinder(self.family, response, solver)
        if finder.find(self.variances) is Ending.SHORT:
            warn("the mode of the effects was not reached again", ConvergenceWarning)
        return finder.solution()


@dataclass(eq=False, kw_only=True)
class LaplaceSolution(ModeSolution):
    """At a maximum of the likelihood, whose Hessian gives the fixed effects' `covariance`.

    That has a row for each fixed effect and genetic group that is not aliased.
    """

    maximum: float
    nodes: int
    estimates_theta: bool
    covariance: Floats = field(repr=False)

    def loglik(self) -> float:
        return self.maximum

    def fixed_covariance(self) -> Floats:
        """That of the user's coefficients."""
        fixed = self.equations.fixed[0]
        rows = fixed.uncentring.toarray()[:, ~fixed.is_aliased]
        covariance = rows @ self.covariance[: rows.shape[1], : rows.shape[1]] @ rows.T
        covariance[fixed.is_aliased] = covariance[:, fixed.is_aliased] = np.nan
        return covariance

    def fixed_errors(self) -> Floats:
        return np.sqrt(self.fixed_covariance().diagonal())

    @cached_property
    def added_covariance(self) -> tuple[Floats, Floats]:
        """How all effects move with the fixed ones, and what the covariance of those lacks."""
        fixed = np.flatnonzero(self.equations.is_fixed & self.equations.is_unknown)
        units = np.zeros((self.equations.size, len(fixed)))
        if not self.factored:
            return units, self.covariance
        units[fixed, np.arange(len(fixed))] = 1
        shared = self.factored.estimators(units)[0]
        regression: Any = np.linalg.solve(shared[fixed], shared.T).T
        return regression, self.covariance - shared[fixed]


class ModeFinder:
    """Each search starts where the last one ended.

    Args:
        response: The first linear predictor. Its least-squares fit becomes part of the offset, so
            that the solvers' tolerance does not depend on the mean.

    Attributes:
        is_extreme: Marks the records whose fixed level has an infinite effect.
        origin: The linear predictor at unknowns of 0.
    """

    def __init__(self, family: Counted, response: Response, solver: Solver) -> None:
        equations = self.equations = solver.equations
        self.family, self.solver = family, solver
        self._least_squares = response.least_squares[:, 0]
        self.origin = (
            equations.fixed[0].matrix @ self._least_squares + equations.records.offsets[:, 0]
        )
        self.is_extreme = family.in_extreme_levels(equations)
        self._moderated = family.moderated(self.is_extreme)
        device = CPU if isinstance(solver, Factorising) else solver.device
        counts = self._moderated.counts(self.origin)
        self._working = WorkingCounts(counts, response.residuals[:, 0], device)

    @property
    def eta(self) -> Floats:
        return self.origin + to_host(self._working.eta)

    def find(self, variances: Variances, has_mode: bool = False) -> Ending:
        self.solver.variances = variances
        try:
            return pirls(self._working, self.solver, has_mode)
        except NotPositiveDefinite:
            raise InputError(SINGULAR) from None

    def separated(self, ending: Ending) -> np.ndarray:
        """Marks the records that the fixed effects predict perfectly."""
        if ending is not Ending.SEPARATED:
            return self.is_extreme
        return self.is_extreme | (to_host(self._working.weights) < FUTILE)

    def working_model(self, family: Counted, eta: Floats) -> tuple[Floats, Floats]:
        """The expected weights, and the column of the working response less the `origin`."""
        weights = family.expected_weights(eta).clip(MIN_WEIGHT)
        return weights, (eta - self.origin + family.derivatives(eta)[1] / weights)[:, None]

    def solution(self) -> ModeSolution:
        unknowns, variances = self.solver.effects()[:, 0], self.solver.variances
        return ModeSolution(**self.fields(self.family, variances, unknowns, self.eta))

    def fields(
        self, family: Counted, variances: Variances, unknowns: Floats, eta: Floats
    ) -> dict[str, Any]:
        """Those of a `ModeSolution`."""
        weights, y = self.working_model(family, eta)
        return {
            "equations": with_weights(self.equations, weights),
            "variances": variances,
            "y": y,
            "least_squares": self._least_squares,
            "unknowns": unknowns,
            "restricted": False,
            "family": family,
            "eta": eta,
        }
