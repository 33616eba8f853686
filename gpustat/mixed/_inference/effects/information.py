"""How the variance parameters move the records' covariance V, and how well they are known."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from gpustat._backend.arrays import Floats
from gpustat._backend.device import use
from gpustat._errors import InputError
from gpustat.mixed._equations.autoregression import Autoregression
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.covariances import covariance_times
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.shapes import loading_directions, with_loadings
from gpustat.mixed._inference.solution import FACTOR_LIMITS, Solution
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.plan import factorise, within_reach

# The score cancels at a variance of 0, so it is taken at FLOOR at least, in units of the least
# variance that the data could show. Differences of the score step STEP to either side.
FLOOR, STEP = 1e-4, 5e-5
MAX_HESSIAN_FLOPS = 4e11  # Of all its factorisations. Beyond, the average information serves.
MAX_HESSIAN_SHAPES = 40  # So it does for more loadings and correlations than this.
MAX_DENSE_ENTRIES = 2e7  # Of all dV P, which give the expected information where V is not linear.
FLAT = 1e-6  # An eigenvalue of the information, scaled to a unit diagonal.


class Direction(ABC):
    """One variance parameter. A step of 1 changes V by about its own size."""

    @abstractmethod
    def times(self, columns: Floats) -> Floats:
        """dV @ columns, for standardised observations."""

    @abstractmethod
    def moved(self, variances: Variances, step: float) -> Variances: ...

    @abstractmethod
    def score(self, scores: "Scores") -> float:
        """The derivative of the log-likelihood."""


class Scores(dict[Component, Floats]):
    """For each component that is asked for, the matrix S with d loglik = sum(dG * S)."""

    def __init__(self, factored: Factored, y: Floats) -> None:
        self.factored, self.projected = factored, factored.projected(y)

    def __missing__(self, component: Component) -> Floats:
        correlated, projected = self.factored.variances.autoregression, self.projected
        if correlated and isinstance(component, Residual):
            quadratics = projected[component.members].T @ self._in_field[component.members]
        else:
            quadratics = component.quadratics(projected, self.factored.device)[0]
        return self.setdefault(component, (quadratics - self.factored.traces(component)) / 2)

    @cached_property
    def by_loadings(self) -> dict[str, Floats]:
        factored = self.factored
        return {
            term.name: term.quadratics(self.projected, factored.device)[0] @ loadings
            - factored.loading_traces(term)
            for term in factored.equations.terms
            if (loadings := factored.variances.loadings.get(term.name)) is not None
        }

    @cached_property
    def by_correlations(self) -> Floats:
        variances, traces = self.factored.variances, self.factored.correlation_traces()
        assert variances.autoregression
        residuals, parameters = (
            variances.of_classes(self.factored.equations),
            np.arange(len(traces)),
        )
        changes = variances.autoregression.changes_times(self.projected, parameters, residuals)
        return (changes[:, :, 0] @ self.projected[:, 0] - traces) / 2

    @cached_property
    def _in_field(self) -> Floats:
        assert self.factored.variances.autoregression
        return self.factored.variances.autoregression.times(self.projected)


@dataclass(frozen=True, eq=False)
class Linear(Direction):
    """A `change` of one component's matrix G."""

    component: Component
    change: Floats
    correlated: Autoregression | None = None

    def times(self, columns: Floats) -> Floats:
        design = self.component.design
        if self.correlated and isinstance(self.component, Residual):
            return self.change * self.correlated.times(design @ (design.T @ columns))
        return design @ covariance_times(self.component, self.change, design.T @ columns)

    def moved(self, variances: Variances, step: float) -> Variances:
        name, matrices = self.component.name, variances.matrices
        return replace(variances, matrices=matrices | {name: matrices[name] + step * self.change})

    def score(self, scores: Scores) -> float:
        return float((self.change * scores[self.component]).sum())


@dataclass(frozen=True, eq=False)
class Loading(Direction):
    """One entry of a factor-analytic term's loadings, by its `position` among them."""

    term: RandomTerm
    position: int
    at: Variances

    def times(self, columns: Floats) -> Floats:
        change = loading_directions(self.at.loadings[self.term.name])[self.position]
        return Linear(self.term, change).times(columns)

    def moved(self, variances: Variances, step: float) -> Variances:
        loadings = variances.loadings[self.term.name].copy()
        loadings.flat[self.position] += step
        return with_loadings(variances, self.term.name, loadings)

    def score(self, scores: Scores) -> float:
        return float(scores.by_loadings[self.term.name].flat[self.position])


@dataclass(frozen=True, eq=False)
class Correlation(Direction):
    """The atanh of one of the free correlations of AR1 residuals, which have these variances."""

    position: int
    at: Autoregression
    residuals: Floats

    def times(self, columns: Floats) -> Floats:
        return self.at.changes_times(columns, np.array([self.position]), self.residuals)[0]

    def moved(self, variances: Variances, step: float) -> Variances:
        steps = step * (np.arange(self.at.is_free.sum()) == self.position)
        return replace(variances, autoregression=self.at.moved(steps))

    def score(self, scores: Scores) -> float:
        return float(scores.by_correlations[self.position])


def _shape_directions(equations: Equations, variances: Variances) -> list[Direction]:
    """All loadings, and the free correlations that are not on a boundary."""
    directions: list[Direction] = [
        Loading(equations.term(name), position, variances)
        for name, loadings in variances.loadings.items()
        for position in range(loadings.size)
    ]
    if correlated := variances.autoregression:
        inside = np.flatnonzero(~correlated.is_on_boundary[correlated.is_free]).tolist()
        directions += [
            Correlation(at, correlated, variances.of_classes(equations)) for at in inside
        ]
    return directions


class _Block:
    """A component's parameters along the axes of its G, which is axes @ diag(eigenvalues) @ axes.T.

    Attributes:
        changes: An orthonormal basis of the free changes, relative to the eigenvalues plus 1.
        is_null: The axes that have no variance.
    """

    def __init__(
        self, component: Component, matrix: Floats, free: Floats, units: Floats, is_singular: bool
    ) -> None:
        self.component, roots = component, np.sqrt(units)
        eigenvalues, axes = np.linalg.eigh(matrix / np.outer(roots, roots))
        self.is_null = is_singular & (eigenvalues <= max(FLOOR, eigenvalues[0]))
        self.eigenvalues, self.axes = eigenvalues.clip(FLOOR), roots[:, None] * axes
        sizes, inverse = np.sqrt(self.eigenvalues + 1), axes.T / roots
        relative = (inverse @ free @ inverse.T / np.outer(sizes, sizes)).reshape(len(free), -1)
        relative = relative[relative.any(axis=1)]
        basis = linalg.orth(relative.T / np.linalg.norm(relative, axis=1), 1e-13).T
        changes = basis.reshape(-1, *matrix.shape) * np.outer(sizes, sizes)
        self.changes = (changes + changes.mT) / 2
        self.matrix = self.axes * self.eigenvalues @ self.axes.T
        self.directions = [Linear(component, self.axes @ c @ self.axes.T) for c in self.changes]

    def tangents(self) -> Floats:
        """In columns, the combinations of the parameters that keep the rank of G."""
        within_null = self.changes[:, self.is_null][:, :, self.is_null]
        if not within_null.any():
            return np.eye(len(self.changes))
        return linalg.null_space(within_null.reshape(len(self.changes), -1).T, 1e-8)

    def curvature(self, scores: Scores) -> Floats:
        """What the matrices of this rank add to the information, since they form a curved set."""
        null = self.axes[:, self.is_null]
        turning = self.changes[:, self.is_null][:, :, ~self.is_null]
        turning = turning / np.sqrt(self.eigenvalues[~self.is_null])
        score = null.T @ scores[self.component] @ null
        return -2 * np.einsum("iar,ab,jbr->ij", turning, score, turning)


class Information:
    """The covariance of the estimated variances, along `directions`.

    Args:
        changes: For each parameter, its component and the change of that one's matrix in the
            user's units.
        boundary: The components whose estimate is singular.
    """

    def __init__(
        self,
        solution: Solution,
        factored: Factored,
        changes: list[tuple[str, Floats]],
        boundary: tuple[str, ...],
    ) -> None:
        self._solution, self._factored, self._blocks = solution, factored, []
        variances = solution.variances
        for component in solution.equations.components:
            if free := [change for name, change in changes if name == component.name]:
                matrix, is_singular = variances.specific(component.name), component.name in boundary
                free = free[: component.k] if component.name in variances.loadings else free
                in_solver_units = variances.to_solver_units(component, np.array(free))
                units = self._least_variances(component, boundary)
                self._blocks.append(_Block(component, matrix, in_solver_units, units, is_singular))
        lifted = {
            b.component.name: b.matrix + variances.common(b.component.name) for b in self._blocks
        }
        self._inside = replace(variances, matrices=variances.matrices | lifted)
        linear = (d for block in self._blocks for d in block.directions)
        shapes = _shape_directions(solution.equations, variances)
        self.directions = [
            *(replace(d, correlated=variances.autoregression) for d in linear),
            *shapes,
        ]
        self._of_shapes = np.eye(len(shapes))
        flops = MAX_HESSIAN_FLOPS / (2 * len(self.directions))
        self._is_exact = len(shapes) <= MAX_HESSIAN_SHAPES and within_reach(
            solution.equations, FACTOR_LIMITS[0], flops
        )

    @cached_property
    def observed_root(self) -> Floats:
        """F with F F' the inverse of the observed information, among matrices of the fit's ranks.

        This is lmerTest's, whose parameters are Cholesky factors.
        """
        information = self._observed
        if self._is_exact and any(0 < block.is_null.mean() < 1 for block in self._blocks):
            scores = self._scores(self._inside)
            information = information + linalg.block_diag(
                *(block.curvature(scores) for block in self._blocks), 0 * self._of_shapes
            )
        tangents = linalg.block_diag(*(block.tangents() for block in self._blocks), self._of_shapes)
        return tangents @ _root_of_inverse(tangents.T @ information @ tangents)

    @cached_property
    def expected_root(self) -> Floats:
        """The same for the expected information, which as in pbkrtest ignores any boundary."""
        if not len(self._of_shapes):  # Then V is linear in the parameters.
            return _root_of_inverse(2 * self._average - self._observed)
        size = self._solution.y.size
        if len(self.directions) * size**2 > MAX_DENSE_ENTRIES:
            return _root_of_inverse(self._average)
        projector = self._factored.projected(np.eye(size))
        products = np.array([direction.times(projector) for direction in self.directions])
        return _root_of_inverse(np.tensordot(products, products, ((1, 2), (2, 1))) / 2)

    @cached_property
    def _average(self) -> Floats:
        """The mean of the observed and the expected information."""
        projected = self._factored.projected(self._solution.y)
        variates = np.hstack([direction.times(projected) for direction in self.directions])
        return variates.T @ self._factored.projected(variates) / 2

    @cached_property
    def _observed(self) -> Floats:
        if not self._is_exact:
            return self._average

        def gradient(direction: Direction, step: float) -> Floats:
            scores = self._scores(direction.moved(self._inside, step))
            return np.array([other.score(scores) for other in self.directions])

        with use(self._factored.device.name):
            differences = [gradient(d, -STEP) - gradient(d, STEP) for d in self.directions]
        return (differences + np.transpose(differences)) / (4 * STEP)

    def _scores(self, variances: Variances) -> Scores:
        solution, device = self._solution, self._factored.device
        factored = factorise(solution.equations, variances, solution.restricted, device)
        return Scores(factored, solution.y)

    def _least_variances(self, component: Component, boundary: tuple[str, ...]) -> Floats:
        """For each effect, about the variance below which V hardly changes."""
        equations, matrices = self._solution.equations, self._solution.variances.matrices
        typical = np.nanmean(component.relation.variances)  # Genetic groups have none.
        if isinstance(component, Residual):
            if component.name in boundary:
                return np.full(component.k, 0.1 / typical)  # A standardised trait's variance is 1.
            return 1e-6 * matrices[component.name].diagonal()
        precisions = sum(
            c.relation.precisions.sum()
            / matrices[c.name]
            .diagonal()
            .clip(0.1 * (c.name in boundary) / c.relation.variances.mean())
            for c in equations.classes
        )
        levels = min(len(component.relation), len(equations.records))
        return levels / typical / np.asarray(precisions)[component.traits]


def _root_of_inverse(information: Floats) -> Floats:
    """F with F F' the inverse. A direction without information gets a huge variance.

    A test that depends on it, as that of a factor which is random too, then has no df.
    """
    if not np.isfinite(information).all():
        raise InputError(
            "the variances are too extreme to give degrees of freedom, as when the model fits the "
            "records exactly; simplify it, or use df='wald'"
        )
    scales = np.sqrt(abs(information.diagonal()).clip(1e-3))
    eigenvalues, axes = np.linalg.eigh(information / np.outer(scales, scales))
    return axes / np.sqrt(abs(eigenvalues).clip(FLAT)) / scales[:, None]
