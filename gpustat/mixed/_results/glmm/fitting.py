"""From the records of a GLMM or a threshold model to fits, and what is reported about them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import Device, use
from gpustat._core.streams import seed_and_key
from gpustat._errors import ConvergenceWarning, DataWarning, InputError, warn
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families import Counted, Family, NegativeBinomial, Threshold
from gpustat.mixed._equations.families.extremes import example_of
from gpustat.mixed._equations.variances import complete_variances
from gpustat.mixed._inference import glmm, reml
from gpustat.mixed._inference.glmm import Ending
from gpustat.mixed._inference.glmm.laplace import State
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fitting import MAX_ITER, TOL, Fitter
from gpustat.mixed._results.glmm.fit import FamilyLink, GeneralizedFit
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.iterative import WIDTH
from gpustat.mixed._solvers.plan import factorisation_effort, is_cheap_to_factorise, within_reach

ROUGH, PRECISE = 0.3, 1e-5  # Of PIRLS, at the start of a search and within PQL.
OVERDISPERSED, MIN_EVIDENCE = 1.5, 4  # The dispersion, and its standard errors above 1.
QUICKER_THAN_ITERATING = 60_000, 1e9  # The most unknowns and flops of such a factorisation.
RUNAWAY = 3  # A variance, as a multiple of the latent residual one.
_NO_MODE = (
    "the posterior mode was not reached; if fixed effects tell some categories apart perfectly "
    "there is none, and otherwise raise max_iter or tol"
)


def fitter_for(family: Family, formula: str, equations: Equations, response: Response) -> Fitter:
    if isinstance(family, Counted):
        return GeneralizedFitter(formula, equations, response, family)
    if isinstance(family, Threshold):
        return ThresholdFitter(formula, equations, response, family)
    return Fitter(formula, equations, response)


@dataclass(frozen=True)
class ThresholdFitter(Fitter):
    family: Threshold

    def blups(
        self, variances: Any, tol: float, max_iter: int, start: Fit | None, device: Device
    ) -> list[Fit]:
        """The joint mode of the effects and cut points."""
        scaled, matrices = complete_variances(self.equations, self.family.with_residual(variances))
        solver = glmm.Iterating(self.equations, scaled, device, tol, max_iter)
        origin = self.response.least_squares[:, 0]
        solution, cuts, ending = glmm.threshold_mode(self.family, origin, solver)
        if ending is not Ending.CONVERGED:
            warn(_NO_MODE, ConvergenceWarning)
        fields: dict[str, Any] = {"thresholds": cuts, "categories": self.family.labels}
        fields |= {"converged": ending is Ending.CONVERGED, "iterations": solver.iterations}
        return [self._fit("Posterior mode", solution, matrices, device, **fields)]


@dataclass(frozen=True)
class GeneralizedFitter(Fitter):
    """The `response` is the family's first linear predictor."""

    family: Counted

    def blups(
        self, variances: Any, tol: float, max_iter: int, start: Fit | None, device: Device
    ) -> list[Fit]:
        """The joint mode of the fixed and random effects."""
        equations, response, guess = self.equations, self.response, None
        family, variances = self._varied().with_theta_of(variances, "variances")
        scaled, matrices = complete_variances(equations, family.with_residual(variances))
        if start is not None:
            guess = self._unknowns_of(start, scaled) * equations.is_unknown[:, None]
            response = response._replace(
                residuals=equations.design @ equations.expanded(guess, device)
            )
        solver = glmm.Iterating(equations, scaled, device, tol, max_iter, guess)
        finder = glmm.ModeFinder(family, response, solver)
        ending, solution = finder.find(scaled), finder.solution()
        fields: dict[str, Any] = {"converged": ending is Ending.CONVERGED}
        fit = self._fit(
            "Posterior mode", solution, matrices, device, iterations=solver.iterations, **fields
        )
        return [_reported(_generalized(fit, finder.separated(ending)))]

    def ml(
        self,
        nodes: int,
        method: str,
        fixed: Any,
        start: Any,
        max_iter: int,
        rng: Any,
        device: str | None,
    ) -> Fit:
        equations, is_chosen = self.equations, method == "auto" and nodes == 1
        if nodes > 1 and method in ("pql", "stochastic"):
            raise InputError(f"method={method!r} has no quadrature; leave out nodes")
        if is_chosen:
            is_cheap = is_cheap_to_factorise(equations, FACTOR_LIMITS[0], device)
            if not (is_cheap and glmm.is_within_reach(equations)):
                method = "pql" if is_cheap else "stochastic"
                _warn_of_quasi("the model is too large for Laplace's approximation", method)
        is_iterated = method == "stochastic"
        effort = solve_effort(equations, WIDTH) if is_iterated else factorisation_effort(equations)
        with use(device, effort=effort) as chosen:
            if method in ("auto", "laplace"):
                if fit := self.laplace(nodes, fixed, start, max_iter, chosen, is_chosen):
                    return _reported(fit)
                _warn_of_quasi(
                    "with about one binary record for each level of a related term, Laplace's "
                    "approximation runs off to a huge variance",
                    "pql",
                )
            seed = seed_and_key(rng)[0] if is_iterated else None
            return _reported(self._quasi(fixed, start, max_iter, seed, chosen))

    def laplace(
        self,
        nodes: int,
        fixed: Any,
        start: Any,
        max_iter: int,
        device: Device,
        may_give_up: bool = False,
    ) -> GeneralizedFit | None:
        """The maximum of the likelihood, with no warning. None means that it gave up."""
        equations = self.equations
        if not glmm.is_within_reach(equations):
            raise InputError(
                f"{equations.ranks[0]:,} fixed effects are too many for Laplace's approximation "
                "with these records; make the largest factor random, or use ml(method='pql')"
            )
        family, parameters = self._parameters(fixed, start, None)
        estimates_theta = isinstance(family, NegativeBinomial) and family.theta is None
        if estimates_theta:
            family = family.with_theta_of(start, None)[0]
        solver = glmm.Factorising(equations, parameters.start, device, ROUGH)
        finder = glmm.ModeFinder(family, self.response, solver)
        model = equations, family, finder.origin, parameters, estimates_theta, device
        limits = self._runaway_limits(parameters) if may_give_up else {}

        def runs_off(state: State) -> bool:
            matrices = state.solver.variances.matrices
            return any(matrices[name].max() > limit for name, limit in limits.items())

        with blas_threads():
            likelihood = glmm.likelihood_by(nodes, *model)
            finder.find(parameters.start, has_mode=True)
            first = solver.effects()[likelihood.fixed, 0]
            del solver.factored
            search = glmm.Search(likelihood, first, finder.eta)
            if not search.run(max_iter, runs_off):
                return None
            return self._at_maximum(search, finder, parameters, nodes)

    def _at_maximum(
        self, search: glmm.Search, finder: glmm.ModeFinder, parameters: reml.Parameters, nodes: int
    ) -> GeneralizedFit:
        state, covariance, boundary, is_identified = glmm.conclude(search)
        likelihood, first = search.likelihood, len(search.likelihood.fixed)
        variances, span = state.solver.variances, slice(first, first + parameters.count)
        solution = glmm.LaplaceSolution(
            **finder.fields(state.family, variances, likelihood.unknowns(state), state.eta),
            maximum=float(state.loglik),
            nodes=nodes,
            estimates_theta="theta" in likelihood.cones,
            covariance=covariance[:first, :first],
        )
        # Where a whole level is separated, all other estimates have reached their limits.
        is_separated = search.moving | finder.is_extreme
        converged = search.ending is not Ending.SHORT and (is_separated == finder.is_extreme).all()
        errors = covariance[span, span], np.zeros((parameters.count,) * 2)
        estimate = reml.Estimate(variances, *errors, boundary, True, search.iterations)
        fit = self._with_solution(
            "ML", parameters, estimate, solution, state.solver.factored.device
        )
        fields: dict[str, Any] = {"nodes": nodes, "converged": bool(converged)}
        if solution.estimates_theta and (theta := state.family.theta):
            fields["theta_se"] = float(theta**2 * covariance[-1, -1] ** 0.5)
        fields["_is_identified"] = is_identified
        return _generalized(fit, is_separated, **fields)

    def _quasi(
        self, fixed: Any, start: Any, max_iter: int, seed: int | None, device: Device
    ) -> GeneralizedFit:
        """PQL, which is stochastic if it has a seed."""
        equations, y = self.equations, self.response.residuals
        family, parameters = self._parameters(fixed, start, "fixed= to be fitted by PQL")
        solver: glmm.Solver
        linear: reml.Exact | reml.Stochastic
        with blas_threads():
            if seed is None and within_reach(equations, *QUICKER_THAN_ITERATING):
                solver = glmm.Factorising(equations, parameters.start, device, PRECISE)
            else:
                solver = glmm.Iterating(equations, parameters.start, device, TOL, MAX_ITER)
            if seed is None:
                linear = reml.Exact(equations, y, parameters, True, device)
            else:
                weights = equations.records.weights
                linear = reml.Stochastic(equations, y, parameters, seed, device, weights)
            finder = glmm.ModeFinder(family, self.response, solver)
            estimate = reml.maximize(glmm.Quasi(finder, linear), parameters, max_iter)
            del linear
            ending, solution = finder.find(estimate.variances), finder.solution()
        used = solver.factored.device if isinstance(solver, glmm.Factorising) else device
        method = "PQL" if seed is None else "stochastic PQL"
        fit = self._with_solution(method, parameters, estimate, solution, used, seed=seed)
        converged = estimate.converged and ending is Ending.CONVERGED
        return _generalized(fit, finder.separated(ending), converged=converged)

    def _with_solution(
        self,
        method: str,
        parameters: reml.Parameters,
        estimate: reml.Estimate,
        solution: glmm.ModeSolution,
        device: Device,
        **fields: Any,
    ) -> Fit:
        linear = solution.y, solution.unknowns[:, None], device
        quiet = estimate._replace(converged=True)  # `_reported` tells of any other ending.
        fit = self._estimated(method, parameters, quiet, *linear, **fields)
        return replace(fit, _solution=solution)

    def _parameters(
        self, fixed: Any, start: Any, needs_theta: str | None
    ) -> tuple[Counted, reml.Parameters]:
        family, fixed = self._varied().with_theta_of({} if fixed is None else fixed, needs_theta)
        start = family.with_theta_of(start, None)[1]
        return family, reml.Parameters(self.equations, None, family.with_residual(fixed), start)

    def _varied(self) -> Counted:
        if self.family.is_constant:
            outcome = "only successes" if self.family.observed[0] else "only zeros"
            raise InputError(
                f"{self.equations.records.traits[0]} has {outcome}, so its mean is at the end of "
                "its range and nothing can be estimated"
            )
        return self.family

    def _runaway_limits(self, parameters: reml.Parameters) -> dict[str, float]:
        """For each term with a relation, most of whose recorded levels have one binary record."""
        limits = {}
        for term in self.equations.terms if self.family.is_binary else ():
            if term.spec.relation and term.name in parameters.directions:
                levels = np.unique(term.incidence.indices // term.k)
                if 2 * len(levels) > len(self.equations.records):
                    typical = term.relation.typical_variance(levels)
                    limits[term.name] = RUNAWAY * self.family.latent_variance() / typical
        return limits


def _warn_of_quasi(reason: str, method: str) -> None:
    warn(
        f"{reason}, so it is fitted by penalised quasi-likelihood, which has no log-likelihood and "
        "underestimates the variances of binary records and small counts; to ask for that, pass "
        f"method={method!r}"
    )


def _generalized(fit: Fit, is_separated: np.ndarray, **fields: Any) -> GeneralizedFit:
    """A fit of the working model as that of its family."""
    assert isinstance(fit._solution, glmm.ModeSolution)
    family, rows = fit._solution.family, fit._equations.records.frame.index
    fields |= {"family": family.name, "link": family.link, "theta": family.theta}
    fields["variances"] = {name: m for name, m in fit.variances.items() if name != "residual"}
    fields |= {"separated": rows[is_separated], "_link": FamilyLink(family)}
    return GeneralizedFit(**vars(fit) | fields)


def _reported(fit: GeneralizedFit) -> GeneralizedFit:
    """Warn of separation, of a search that failed, and of overdispersion."""
    equations = fit._equations
    if len(fit.separated):
        frame, columns = equations.records.frame, equations.fixed[0].design.variables
        records = example_of(frame, columns, frame.index.isin(fit.separated))
        warn(
            f"complete separation: the fixed effects predict {records} perfectly, so some of them "
            "are infinite, and their estimates and Wald tests mean nothing; merge levels, make the "
            "factor random, or compare fits by likelihood_ratio_test",
            DataWarning if fit.converged else ConvergenceWarning,
        )
    elif not fit.converged:
        warn(
            f"{fit.method} stopped short after {fit.iterations} iterations; raise max_iter",
            ConvergenceWarning,
        )
    elif not fit._is_identified:
        warn("the data do not determine all variances; drop a term or hold it fixed")
    if fit.theta is None and fit.method != "Posterior mode" and _is_overdispersed(fit):
        other = "use family='negative_binomial', or " * (fit.family == "poisson")
        warn(
            f"overdispersion: the records vary {fit.dispersion:.3g} times as much as a "
            f"{fit.family} model allows, so standard errors are too small; {other}add a random "
            "term with a level for each record"
        )
    return fit


def _is_overdispersed(fit: GeneralizedFit) -> bool:
    """A squared Pearson residual has a variance of about 2, plus 1 over the expected events."""
    if not fit.dispersion > OVERDISPERSED:
        return False
    family, means = fit._family, fit._solution.mean
    events: Floats = (family.variances(means) * (family.weights * family.trials) ** 2).clip(1e-2)
    return bool((fit.dispersion - 1) * fit.records > MIN_EVIDENCE * np.sqrt((2 + 1 / events).sum()))
