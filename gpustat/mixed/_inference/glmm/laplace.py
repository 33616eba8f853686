"""Laplace's approximation to a GLMM's likelihood, and its exact gradient.

At the mode of the random effects u it is sum(l) - u' inverse(G) u / 2 - log det(I + G Z'WZ) / 2,
where W has the observed weights -l''. The determinant moves with each record's linear predictor, by
-h W' / 2 for h = diag(Z inverse(C) Z'), and one more solve carries that through the mode.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device
from gpustat.mixed._equations.covariances import covariance_times
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.families import Counted, NegativeBinomial
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.glmm.pirls import Ending, Factorising, WorkingCounts, pirls
from gpustat.mixed._inference.reml import Parameters
from gpustat.mixed._inference.reml.cone import Constraint
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite

TOLERANCE = 1e-7  # Of PIRLS. The gradient's error is of this order, and the value's of its square.
MAX_FLOPS = 1e11  # Of the products of the fixed effects' dense columns, in one iteration.
FIRST_THETA, MAX_FIRST_THETA = 2.0, 100.0


class State(NamedTuple):
    """The likelihood at a `point`: the fixed effects, the variances' parameters, and any 1 / theta.

    Attributes:
        eta: The linear predictor at the mode of the random effects.
        solver: It holds the working model there.
        related: K Z' P z for each term that is estimated.
    """

    point: Floats
    family: Counted
    eta: Floats
    solver: Factorising
    related: list[Floats]
    loglik: float
    score: Floats


class Penalty(NamedTuple):
    """((function - centre) / width)^2 / 2, where the function gives its value and its gradient."""

    function: Callable[[Floats], tuple[float, Floats]]
    centre: float
    width: float

    def at(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = self.function(point)
        return (value - self.centre) / self.width, gradient / self.width


def is_within_reach(equations: Equations) -> bool:
    """Whether the fixed effects are few enough to be parameters of the search."""
    entries = float(len(equations.records)) * (effects := int(equations.ranks[0]))
    return entries * effects <= MAX_FLOPS and 64 * entries <= CPU.budget()


class Laplace:
    """The likelihood of a family's records, whose linear predictor is `origin` at a point of 0.

    If it `estimates_theta`, any that the family has is the start.

    Attributes:
        penalty: It may be set, and is then taken off the likelihood.
        fixed: The unknowns that are fixed effects or genetic groups, and not aliased.
        cones: By name, each matrix that must stay positive semidefinite, at a point of 0.
        count: The length of a point.
    """

    def __init__(
        self,
        equations: Equations,
        family: Counted,
        origin: Floats,
        parameters: Parameters,
        estimates_theta: bool,
        device: Device,
    ) -> None:
        self._equations, self._family, self._origin = equations, family, origin
        self._parameters, self._device = parameters, device
        self.fixed = np.flatnonzero(equations.is_fixed & equations.is_unknown)
        first, self.cones = len(self.fixed), {}
        for name, span in parameters.spans.items():
            entries = slice(first + span.start, first + span.stop)
            matrix = parameters.start.matrices[name]
            self.cones[name] = Constraint(matrix, parameters.directions[name], entries)
        self.count = first + parameters.count
        self._has_theta = estimates_theta
        self.penalty: Penalty | None = None
        if estimates_theta:
            theta = min(family.theta or FIRST_THETA, MAX_FIRST_THETA)
            span, self.count = slice(self.count, self.count + 1), self.count + 1
            self.cones["theta"] = Constraint(np.eye(1) / theta, np.ones((1, 1, 1)), span)
        self._transposed = [component.design.T for component in parameters.components]
        self._inherited = self._inherited_from_groups()
        self._design = equations.design[:, self.fixed[self.fixed < equations.fixed_size]].toarray()
        if self._inherited.size:
            of_groups = equations.design @ equations.expanded(self._inherited, device)
            self._design = np.hstack([self._design, of_groups])

    def matrices(self, point: Floats) -> dict[str, Floats]:
        return {
            name: start + (directions.T @ point[span]).T
            for name, (start, directions, span) in self.cones.items()
        }

    def at(
        self, point: Floats, guess: Floats, matrices: dict[str, Floats] | None = None
    ) -> State | None:
        """The state, from a `guess` of eta; or None if the mode cannot be found there.

        With `matrices`, which replace the point's and may be singular, it has no score.
        """
        family, variances = self._model(matrices or self.matrices(point))
        fixed = self._origin + self._design @ point[: len(self.fixed)]
        working = WorkingCounts(family.counts(fixed), guess - fixed, CPU)
        solver = Factorising(self._equations, variances, self._device, TOLERANCE, random_only=True)
        try:
            if pirls(working, solver, has_mode=True) is not Ending.CONVERGED:
                return None
        except NotPositiveDefinite:
            return None
        state = State(point, family, fixed + working.eta, solver, [], family.constants(), point[:0])
        state = self._integrated(state, working.eta, with_score=not matrices)
        if not self.penalty:
            return state
        excess, gradient = self.penalty.at(point)
        return state._replace(
            loglik=state.loglik - excess**2 / 2, score=state.score - excess * gradient
        )

    def conditional_loglik(self, state: State, eta: Floats) -> float:
        """That of the records alone, at another linear predictor."""
        return float(state.family.derivatives(eta)[0].sum() + state.family.constants())

    def linearised(self, state: State) -> tuple[Floats, Floats]:
        """An approximate information, and how eta moves with each parameter.

        The information is a linear model's: exact for its fixed effects, and for its variances the
        average information of Gilmour et al. (1995). 1 / theta counts as a variance of each record.
        """
        dual, weights, first = state.solver.projected, state.solver.weights, len(self.fixed)
        columns = [self._design, *self._variates(state)]
        if isinstance(state.family, NegativeBinomial) and self._has_theta:
            columns += _theta_variates(state.family, state.eta, dual[:, 0], weights)
        variates = np.hstack(columns)
        projected = state.solver.factored.projected(variates)
        information = variates[:, : self.count].T @ projected[:, : self.count]
        information += np.diag(1e-12 * information.diagonal() + 1e-300)
        shared = information[:first, first:]
        explained = shared.T @ np.linalg.solve(information[:first, :first], shared)
        information[first:, first:] = (information[first:, first:] + explained) / 2
        if self.penalty:
            gradient = self.penalty.at(state.point)[1]
            information += np.outer(gradient, gradient)
        moves = projected / weights[:, None]
        if self._has_theta:
            moves[:, -2] = moves[:, -1] - variates[:, -1]
        return (information + information.T) / 2, moves[:, : self.count]

    def unknowns(self, state: State) -> Floats:
        unknowns, groups = state.solver.effects()[:, 0], self._inherited.shape[1]
        fixed = state.point[: len(self.fixed)]
        unknowns += self._inherited @ fixed[len(fixed) - groups :]
        unknowns[self.fixed] = fixed
        return unknowns

    def _model(self, matrices: dict[str, Floats]) -> tuple[Counted, Variances]:
        family, matrices, start = self._family, dict(matrices), self._parameters.start
        if isinstance(family, NegativeBinomial) and self._has_theta:
            dispersion = matrices.pop("theta").item()
            family = family.with_theta(1 / dispersion if dispersion > 0 else np.inf)
        return family, Variances(start.scales, start.matrices | matrices)

    def _integrated(self, state: State, random: Floats, with_score: bool) -> State:
        """Complete a state whose `loglik` is so far the constant. `random` is Z u."""
        factored, weights, dual = (
            state.solver.factored,
            state.solver.weights,
            state.solver.projected,
        )
        logliks, _, at_mode, slopes = state.family.derivatives(state.eta)
        leverages = factored.fitted_variances()
        # The factor is of the weights before the last step of PIRLS.
        determinant = factored.log_determinant() + np.log(weights).sum()
        determinant += leverages @ (at_mode - weights)
        loglik = state.loglik + logliks.sum() - (random @ dual[:, 0] + determinant) / 2
        if not with_score:
            return state._replace(loglik=loglik)
        pull = -leverages * slopes / 2
        carried = factored.projected((pull / weights)[:, None])
        related, scores = self._related(dual), [self._design.T @ (dual + carried)[:, 0]]
        for component, transposed, effects in zip(
            self._parameters.components, self._transposed, related, strict=True
        ):
            sums = (transposed @ (dual / 2 + carried)).reshape(effects.shape)
            gradient = sums.T @ effects - factored.traces(component) / 2
            scores.append((self.cones[component.name].directions * gradient).sum(axis=(1, 2)))
        shifts = (pull - carried[:, 0]) / weights
        scores.append(self._theta_score(state, state.eta, 1.0, leverages, shifts))
        return state._replace(related=related, loglik=loglik, score=np.concatenate(scores))

    def _theta_score(
        self, state: State, nodes: Floats, shares: Floats | float, leverages: Floats, shifts: Floats
    ) -> Floats:
        """1 / theta acts on the records' likelihood at the `nodes`, their weights, and the mode."""
        if not (isinstance(state.family, NegativeBinomial) and self._has_theta):
            return np.empty(0)
        at_mode = state.family.by_dispersion(state.eta)
        of_loglik = at_mode[0] if nodes is state.eta else state.family.by_dispersion(nodes)[0]
        indirect = shifts @ at_mode[1] - leverages @ at_mode[2] / 2
        return np.array([(shares * of_loglik).sum() + indirect])

    def _related(self, dual: Floats) -> list[Floats]:
        return [
            covariance_times(c, np.eye(c.k), transposed @ dual, self._device).reshape(-1, c.k)
            for c, transposed in zip(self._parameters.components, self._transposed, strict=True)
        ]

    def _variates(self, state: State) -> list[Floats]:
        """dV P z for each parameter of the variances."""
        variates = []
        for component, related in zip(self._parameters.components, state.related, strict=True):
            directions = self.cones[component.name].directions
            effects = related @ directions.T.reshape(component.k, -1)
            variates.append(component.design @ effects.reshape(-1, len(directions)))
        return variates

    def _inherited_from_groups(self) -> Floats:
        """A column of unknowns for each genetic group: what its descendants have from it."""
        equations = self._equations
        groups = self.fixed[self.fixed >= equations.fixed_size]
        columns = np.zeros((equations.size, len(groups)))
        columns[groups, np.arange(len(groups))] = 1
        for term in (term for term in equations.terms if len(term.relation.groups) and len(groups)):
            block = columns[equations.unknowns[term.name]]
            by_level = block.reshape(len(term.relation), -1)
            block[...] = term.relation.inherit(by_level).reshape(block.shape)
        return columns


def _theta_variates(
    family: NegativeBinomial, eta: Floats, dual: Floats, weights: Floats
) -> list[Floats]:
    """The column that gives the information on 1 / theta, and the one that gives its move of eta.

    The first is that of a variance of each record, scaled to the records' own curvature.
    """
    assert family.theta
    score, pull, _ = family.by_dispersion(eta)
    step, variate = 1e-3 * (1 / family.theta + 1 / family.observed.max()), dual / family.weights
    further = family.with_theta(1 / (1 / family.theta + step)).by_dispersion(eta)[0]
    curvature, linear = (score - further).sum() / step, weights @ variate**2 / 2
    if curvature > 0 and linear > 0:
        variate = variate * np.sqrt(curvature / linear)
    return [variate[:, None], -(pull / weights)[:, None]]
