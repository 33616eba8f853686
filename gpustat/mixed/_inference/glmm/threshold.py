"""The joint mode of a threshold model's effects and cut points (Gianola and Foulley 1983).

The cut points border the working model's equations, and are eliminated by solving for one more
column each.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.families import Threshold
from gpustat.mixed._inference.glmm.pirls import Ending, Solver, Working, pirls
from gpustat.mixed._inference.glmm.solution import WeightedSolution, with_weights
from gpustat.mixed._kernels.families.arguments import FULL_MOVE, MIN_WEIGHT, Change
from gpustat.mixed._solvers.factored import Factored


class _Derivatives(NamedTuple):
    """The derivatives of each record's log-likelihood, in eta and the cut points.

    The second derivatives are negated, and those within the cut points are summed.
    """

    eta_gradient: Floats
    cut_gradient: Floats
    weights: Floats
    border: Floats
    corner: Floats


@dataclass(eq=False)
class _ThresholdSolution(WeightedSolution):
    """The solution of the last Newton step's weighted linear model.

    The uncertainty of the cut points adds L L' to its error variances, for L = `cut_loadings`.
    """

    cut_loadings: Floats = field(kw_only=True)

    @cached_property
    def added_covariance(self) -> tuple[Floats, Floats]:
        loadings = self.equations.expanded(self.cut_loadings, CPU)
        return loadings, np.eye(loadings.shape[1])

    def fixed_errors(self) -> Floats:
        cut_loadings = (
            self.equations.fixed[0].uncentring @ self.cut_loadings[self.equations.fixed_unknowns[0]]
        )
        return np.sqrt(super().fixed_errors() ** 2 + (cut_loadings**2).sum(axis=1))

    def exact_pev(self, term: RandomTerm, factored: Factored) -> Floats:
        return super().exact_pev(term, factored) + self._added(term)

    def sampled_pev(self, term: RandomTerm, samples: int, seed: int) -> Floats:
        return super().sampled_pev(term, samples, seed) + self._added(term)

    def _added(self, term: RandomTerm) -> Any:
        columns = self.cut_loadings[self.equations.unknowns[term.name]].T
        return sum(term.by_level(column) ** 2 for column in columns)


class _WorkingCategories(Working):
    """The response's first column is for the present cut points, and the others are their changes.

    Attributes:
        mix: The combination of those columns that made the last step.
    """

    def __init__(self, family: Threshold, first_free: int) -> None:
        self._codes, self._free = family.codes, slice(first_free, len(family.start))
        self.eta, self.cuts = np.zeros(len(family.codes)), family.start
        self.renew(_derivatives(self._codes, self.eta, self.cuts))

    def renew(self, derivatives: _Derivatives) -> None:
        self._derivatives, self.weights = derivatives, derivatives.weights.clip(MIN_WEIGHT)
        columns = [self.weights * self.eta + derivatives.eta_gradient, -self._border]
        self.response = np.column_stack(columns) / self.weights[:, None]

    def information(self, projected: Array) -> tuple[Floats, Floats]:
        """The fit of each column, and the information that the effects leave on the cut points."""
        fitted = self.response - to_host(projected) / self.weights[:, None]
        corner = self._derivatives.corner[self._free, self._free]
        return fitted, corner + self._border.T @ fitted[:, 1:]

    def advance(self, projected: Array) -> Change:
        fitted, information = self.information(projected)
        gradient = self._derivatives.cut_gradient[self._free]
        try:
            step = np.linalg.solve(
                information, gradient - self._border.T @ (fitted[:, 0] - self.eta)
            )
        except np.linalg.LinAlgError:
            raise InputError(
                "the effects leave the cut points undetermined; add an intercept"
            ) from None
        self.mix, cut_moves = np.append(1, step), np.pad(step, (self._free.start, 0))
        moves, of_cuts = fitted @ self.mix - self.eta, abs(step).max(initial=0)
        # No category may lose more than half of its width.
        share = 1 / max(1, *(-2 * np.diff(cut_moves) / np.diff(self.cuts)), of_cuts / FULL_MOVE)
        limits = np.log1p(abs(moves)).clip(FULL_MOVE)
        self.eta = self.eta + (share * moves).clip(-limits, limits)
        self.cuts = self.cuts + share * cut_moves
        weighted = abs(moves) * np.sqrt(self.weights)
        self.renew(_derivatives(self._codes, self.eta, self.cuts))
        return Change(max(abs(moves).max(), of_cuts), max(weighted.max(), of_cuts))

    @property
    def _border(self) -> Floats:
        return self._derivatives.border[:, self._free]


def threshold_mode(
    family: Threshold, origin: Floats, solver: Solver
) -> tuple[WeightedSolution, pd.Series, Ending]:
    """The solution and the cut points. `origin` has the fixed effects that move the first to 0."""
    equations, first_free = solver.equations, family.first_free(solver.equations)
    working = _WorkingCategories(family, first_free)
    ending = pirls(working, solver)
    unknowns, loadings = solver.effects() @ working.mix, np.empty((equations.size, 0))
    working.renew(_expected(working.eta, working.cuts))
    if len(working.mix) > 1:
        variances, axes = np.linalg.eigh(working.information(solver.project(working, 0))[1])
        loadings = solver.effects()[:, 1:] @ axes / np.sqrt(variances.clip(MIN_WEIGHT))
    model = with_weights(equations, working.weights), solver.variances, working.eta[:, None]
    solution = _ThresholdSolution(*model, origin, unknowns, cut_loadings=loadings)
    return solution, family.labelled(working.cuts - first_free * family.start[0]), ending


def _bounds(codes: Integers, eta: Floats, cuts: Floats) -> tuple[Floats, Floats]:
    """The interval in which each record's residual must lie, given its category."""
    cuts = np.concatenate([[-np.inf], cuts, [np.inf]])
    return cuts[codes] - eta, cuts[codes + 1] - eta


def _log_between(low: Floats, high: Floats) -> Floats:
    """log(Phi(high) - Phi(low)), from the nearer tail."""
    near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    return near + np.log(-np.expm1(far - near))


def _derivatives(
    codes: Integers, eta: Floats, cuts: Floats, by_probability: bool = False
) -> _Derivatives:
    """The derivatives. If `by_probability`, each record is weighted by that of its category."""
    low, high = _bounds(codes, eta, cuts)
    loglik, count, rows = _log_between(low, high), len(cuts) + 2, np.arange(len(codes))
    below, above = (np.exp(-(z**2) / 2 - loglik) / np.sqrt(2 * np.pi) for z in (low, high))
    share = np.exp(loglik) if by_probability else 1
    at_low = share * below * (below - np.nan_to_num(low, neginf=0))
    at_high = share * above * (above + np.nan_to_num(high, posinf=0))
    between = -share * below * above
    border = np.zeros((len(codes), count))
    border[rows, codes], border[rows, codes + 1] = -at_low - between, -at_high - between

    def by_cut(of_low: Floats, of_high: Floats) -> Any:
        return np.bincount(codes, of_low, count) + np.bincount(codes + 1, of_high, count)

    off_diagonal = np.diag(np.bincount(codes, between, count - 1), 1)
    corner = np.diag(by_cut(at_low, at_high)) + off_diagonal + off_diagonal.T
    eta_gradient, cut_gradient = share * (below - above), by_cut(-share * below, share * above)
    weights = -border.sum(axis=1)
    return _Derivatives(
        eta_gradient, cut_gradient[1:-1], weights, border[:, 1:-1], corner[1:-1, 1:-1]
    )


def _expected(eta: Floats, cuts: Floats) -> _Derivatives:
    """The expectation over the categories, whose second derivatives are Fisher's information."""
    total = _derivatives(np.zeros(len(eta), np.int64), eta, cuts, by_probability=True)
    for category in range(1, len(cuts) + 1):
        part = _derivatives(np.full(len(eta), category), eta, cuts, by_probability=True)
        total = _Derivatives._make(map(np.add, total, part))
    return total
