"""From a model's equations and one set of responses to fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, Device
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances, complete_variances
from gpustat.mixed._inference import reml
from gpustat.mixed._inference.solution import Solution, term_frame
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite
from gpustat.mixed._results import markers
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.summaries import Matrices, Uncertainty
from gpustat.mixed._solvers.iterative import Iterative, Outcome
from gpustat.mixed._solvers.plan import factorise

TOL, MAX_ITER = 1e-8, 10_000  # The defaults for conjugate gradients.
_CERTAIN = Uncertainty([], np.empty((0, 0)))  # Of variances that were given.


@dataclass(frozen=True)
class Fitter:
    formula: str
    equations: Equations
    response: Response

    def blups(
        self, variances: Any, tol: float, max_iter: int, start: Fit | None, device: Device
    ) -> list[Fit]:
        """A fit for each column of the response."""
        scaled, matrices = complete_variances(self.equations, variances)
        y = scaled.standardise(self.response.residuals)
        if self.equations.field:
            return self._factorised_blups(scaled, matrices, y, device)
        guess = None if start is None else self._unknowns_of(start, scaled)
        x, outcomes = Iterative(System(self.equations, scaled), device).solve(
            y, tol, max_iter, guess
        )
        _warn_if_short(outcomes, tol, max_iter)
        fits = []
        for j, (converged, iterations, _) in enumerate(outcomes):
            least_squares = self.response.least_squares[:, j]
            solution = Solution(self.equations, scaled, y[:, [j]], least_squares, x[:, j])
            ending: dict[str, Any] = {"converged": converged, "iterations": iterations}
            fits.append(self._fit("BLUP", solution, matrices, device, **ending))
        return fits

    def exact(self, method: str, fixed: Any, start: Any, max_iter: int, device: Device) -> Fit:
        """The fit by a factorisation, for the method "REML" or "ML"."""
        parameters = reml.Parameters(self.equations, self.response, fixed, start)
        y, restricted = parameters.start.standardise(self.response.residuals), method == "REML"
        with blas_threads():
            likelihood = reml.Exact(self.equations, y, parameters, restricted, device)
            estimate = reml.maximize(likelihood, parameters, max_iter)
            factored = likelihood.factored_at(estimate.variances)
        x, used = factored.unknowns(y), factored.device
        fit = self._estimated(method, parameters, estimate, y, x, used)
        fit._solution.factored = factored
        return fit

    def stochastic(self, fixed: Any, start: Any, max_iter: int, seed: int, device: Device) -> Fit:
        parameters = reml.Parameters(self.equations, self.response, fixed, start)
        if parameters.shapes.terms:
            raise InputError("a factor-analytic covariance needs method='exact'")
        y = parameters.start.standardise(self.response.residuals)
        with blas_threads():
            likelihood = reml.Stochastic(self.equations, y, parameters, seed, device)
            estimate = reml.maximize(likelihood, parameters, max_iter)
        x, outcomes = likelihood.solve(estimate.variances, TOL, MAX_ITER)
        _warn_if_short(outcomes, TOL, MAX_ITER)
        return self._estimated("stochastic REML", parameters, estimate, y, x, device, seed=seed)

    def _factorised_blups(
        self, scaled: Variances, matrices: Matrices, y: Floats, device: Device
    ) -> list[Fit]:
        """AR1 residuals link the records, which conjugate gradients do not allow for."""
        try:
            factored, fits = factorise(self.equations, scaled, True, device), []
        except NotPositiveDefinite:
            raise InputError(reml.SINGULAR) from None
        for column, least_squares in zip(
            y.T[:, :, None], self.response.least_squares.T, strict=True
        ):
            x = factored.unknowns(column)[:, 0]
            solution = Solution(self.equations, scaled, column, least_squares, x)
            solution.factored = factored
            fits.append(self._fit("BLUP", solution, matrices, CPU, converged=True, iterations=0))
        return fits

    def _estimated(
        self,
        method: str,
        parameters: reml.Parameters,
        estimate: reml.Estimate,
        y: Floats,
        x: Floats,
        device: Device,
        **fields: Any,
    ) -> Fit:
        scaled, covariance, noise, boundary, converged, iterations = estimate
        if not converged:
            warn(f"{method} stopped short after {iterations} iterations", ConvergenceWarning)
        matrices, changes = {}, []
        for component in self.equations.components:
            held = parameters.held[component.name]
            estimated = scaled.to_user_units(component, scaled.matrices[component.name])
            matrices[component.name] = np.where(np.isnan(held), estimated, held)
            for direction in parameters.directions.get(component.name, ()):
                changes.append(
                    (component.name, scaled.to_user_units(component, direction) * np.isnan(held))
                )
        for term in parameters.shapes.terms:
            directions = reml.loading_directions(scaled.loadings[term.name])
            changes += [(term.name, change) for change in scaled.to_user_units(term, directions)]
        of_matrices = np.s_[: len(changes), : len(changes)]
        fields["_of_correlations"] = covariance.diagonal()[len(changes) :]
        least_squares = self.response.least_squares[:, 0]
        solution = Solution(self.equations, scaled, y, least_squares, x[:, 0], method != "ML")
        errors = (Uncertainty(changes, each[of_matrices]) for each in (covariance, noise))
        fields |= {"converged": converged, "iterations": iterations, "boundary": boundary}
        return self._fit(method, solution, matrices, device, *errors, **fields)

    def _fit(
        self,
        method: str,
        solution: Solution,
        matrices: Matrices,
        device: Device,
        sampling: Uncertainty = _CERTAIN,
        monte_carlo: Uncertainty = _CERTAIN,
        **fields: Any,
    ) -> Fit:
        equations, variances, random = self.equations, {}, {}
        for component in equations.components:
            variances[component.name] = pd.DataFrame(
                matrices[component.name].copy(), component.effects, component.effects
            )
        for term in equations.terms:
            unknowns = solution.unknowns[equations.unknowns[term.name]]
            random[term.name] = term_frame(term, solution.variances, unknowns, device)
        return Fit(
            formula=self.formula,
            method=method,
            device=device.name,
            records=len(equations.records),
            variances=variances,
            random=random,
            aliased=tuple(equations.aliased),
            _solution=solution,
            _sampling=sampling,
            _monte_carlo=monte_carlo,
            **fields,
        )

    def _unknowns_of(self, fit: Fit, scaled: Variances) -> Floats:
        """Another fit's solution, as far as this model has its effects."""
        if not isinstance(fit, Fit):
            raise InputError(f"start must be an earlier fit, not {type(fit).__name__}")
        equations, x = self.equations, np.zeros(self.equations.size)
        for term in equations.terms:
            if term.name not in fit.random or term.relation.expansion is not None:
                continue
            if term.relation.is_implicit:
                effects = markers.carried_over(fit._solution, fit._equations.term(term.name), term)
            else:
                effects = fit.random[term.name].reindex(index=term.levels, columns=term.effects)
            standardised = np.linalg.solve(scaled.basis(term), np.nan_to_num(effects).T)
            x[equations.unknowns[term.name]] = standardised.T.ravel()
        estimates = fit._estimates.reindex(equations.fixed_index()).to_numpy()
        for trait, trait_effects in enumerate(equations.fixed):
            values, estimates = np.split(estimates, [len(trait_effects.labels)])
            centred = 2 * values - trait_effects.uncentring @ values  # Undoes the uncentring.
            unknowns = equations.fixed_unknowns[trait]
            beyond = centred - self.response.least_squares[unknowns, 0]
            x[unknowns] = np.nan_to_num(beyond) / scaled.scales[trait]
        return x[:, None]


def _warn_if_short(outcomes: list[Outcome], tol: float, max_iter: int) -> None:
    if short := [outcome for outcome in outcomes if not outcome.converged]:
        worst = max(short, key=lambda outcome: outcome.residual)
        hint = "raise max_iter" if worst.iterations >= max_iter else "rounding allows no less"
        which = f"for {len(short)} of {len(outcomes)} responses, " * (len(outcomes) > 1)
        warn(
            f"{which}conjugate gradients stopped after {worst.iterations} iterations at a relative "
            f"residual of {worst.residual:.1e}, above tol={tol:g}; {hint}",
            ConvergenceWarning,
        )
