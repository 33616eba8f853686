"""The joint mode of a threshold model's effects and cut points (Gianola and Foulley 1983).

Each Newton step solves a weighted linear model. The cut points border its equations, and are
eliminated by solving for one more column each.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._backend.resident import Resident
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.categories import Categories
from gpustat.mixed._equations.components import RandomTerm, residuals
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.iterative import Iterative

MAX_STEPS, USUAL_STEPS = 30, 12
MIN_WEIGHT = 1e-12


class _Point(NamedTuple):
    """The effects x, the linear predictor eta, and the cut points.

    The prior's precision times x is W' dual, so its quadratic form in x is eta' dual.
    """

    x: Floats
    eta: Floats
    dual: Floats
    cuts: Floats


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
class _ModeSolution(Solution):
    """The solution of the last Newton step's weighted linear model.

    The uncertainty of the cut points adds L L' to its error variances, for L = `cut_loadings`.
    """

    cut_loadings: Floats = field(kw_only=True)

    def loglik(self) -> float:
        return np.nan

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


class Mode(NamedTuple):
    """What `ModeFinder` reached. `iterations` counts those of conjugate gradients."""

    solution: Solution
    thresholds: pd.Series
    converged: bool
    iterations: int


class ModeFinder:
    def __init__(
        self,
        equations: Equations,
        categories: Categories,
        variances: Variances,
        tol: float,
        max_iter: int,
        device: Device,
    ) -> None:
        self._equations, self._categories, self._device = equations, categories, device
        self._variances, weights = variances, equations.records.weights
        self._solver = Iterative(System(equations, variances), device, weights)
        self._tol, self._max_iter, self._iterations, self._is_solved = tol, max_iter, 0, True
        self._free = slice(categories.first_free(equations), len(categories.start))
        self._guess = np.zeros((equations.size, 1 + self._free.stop - self._free.start))

    def find(self) -> Mode:
        equations, categories = self._equations, self._categories
        point, converged = self._maximize()
        if not converged:
            warn(
                "the posterior mode was not reached; if fixed effects tell some categories apart "
                "perfectly there is none, and otherwise raise max_iter or tol",
                ConvergenceWarning,
            )
        weights, x, _, _, information = self._solve(point, _expected(point))
        variances, axes = np.linalg.eigh(information)
        cut_loadings = x[:, 1:] @ axes / np.sqrt(variances.clip(MIN_WEIGHT))
        origin = categories.origin(equations).least_squares[:, 0]
        solution = _ModeSolution(
            _weighted(equations, weights),
            self._variances,
            point.eta[:, None],
            origin,
            point.x,
            cut_loadings=cut_loadings,
        )
        thresholds = categories.labelled(point.cuts - self._free.start * categories.start[0])
        return Mode(solution, thresholds, converged, self._iterations)

    def _maximize(self) -> tuple[_Point, bool]:
        codes, zeros = self._categories.codes, np.zeros(len(self._categories.codes))
        point = _Point(np.zeros(self._equations.size), zeros, zeros, self._categories.start)
        for step in range(MAX_STEPS):
            candidate = self._newton(point, _derivatives(codes, point))
            change = max(
                abs(candidate.eta - point.eta).max(), abs(candidate.cuts - point.cuts).max()
            )
            if change < np.sqrt(self._tol) / 10:  # The error that remains is about its square.
                return candidate, self._is_solved
            log_posterior = self._log_posterior(point)
            for _ in range(50):
                if self._log_posterior(candidate) >= log_posterior - 1e-6 * abs(log_posterior):
                    break
                candidate = _Point._make(
                    (old + new) / 2 for old, new in zip(point, candidate, strict=True)
                )
            # Long steps that gain almost nothing mean that some effect is going to infinity.
            if (
                step >= USUAL_STEPS
                and change > 0.1
                and self._log_posterior(candidate) - log_posterior < 0.01
            ):
                break
            point = candidate
        return point, False

    def _log_posterior(self, point: _Point) -> float:
        if (np.diff(point.cuts) <= 0).any():
            return -np.inf
        logs = _log_between(*_bounds(self._categories.codes, point))
        return float(logs.sum() - point.eta @ point.dual / 2)

    def _newton(self, point: _Point, derivatives: _Derivatives) -> _Point:
        _, x, eta, dual, information = self._solve(point, derivatives)
        gradient = derivatives.cut_gradient - derivatives.border.T @ (eta[:, 0] - point.eta)
        try:
            step = np.linalg.solve(information, gradient[self._free])
        except np.linalg.LinAlgError:
            raise InputError(
                "the effects leave the cut points undetermined; add an intercept"
            ) from None
        mix, cuts = np.append(1, step), point.cuts.copy()
        cuts[self._free] += step
        return _Point(x @ mix, eta @ mix, dual @ mix, cuts)

    def _solve(
        self, point: _Point, derivatives: _Derivatives
    ) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """The weights; their model's x, eta and dual; and the information that is left on the cuts.

        The first column is for the present cut points, and the others are changes with each.
        """
        weights = derivatives.weights.clip(MIN_WEIGHT)[:, None]
        border = derivatives.border[:, self._free]
        y = np.column_stack(
            [point.eta + derivatives.eta_gradient / weights[:, 0], -border / weights]
        )
        self._solver.reweight(weights[:, 0])
        x, outcomes = self._solver.solve(y, self._tol, self._max_iter, self._guess)
        self._iterations += outcomes[0].iterations
        self._is_solved = all(outcome.converged for outcome in outcomes)
        eta = self._equations.design @ self._equations.expanded(x, self._device)
        dual, self._guess = weights * (y - eta), x
        information = derivatives.corner[self._free, self._free] + border.T @ eta[:, 1:]
        return weights[:, 0], x, eta, dual, information


def _weighted(equations: Equations, weights: Floats) -> Equations:
    weighted = copy.copy(equations)
    weighted.records, weighted.resident = copy.copy(equations.records), Resident()
    weighted.records.weights = weights
    weighted.classes = residuals(weighted.records, None)
    weighted.components = [*weighted.terms, *weighted.classes]
    return weighted


def _bounds(codes: Integers, point: _Point) -> tuple[Floats, Floats]:
    """The interval in which each record's residual must lie, given its category."""
    cuts = np.concatenate([[-np.inf], point.cuts, [np.inf]])
    return cuts[codes] - point.eta, cuts[codes + 1] - point.eta


def _log_between(low: Floats, high: Floats) -> Floats:
    """log(Phi(high) - Phi(low)), from the nearer tail."""
    near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    return near + np.log(-np.expm1(far - near))


def _derivatives(codes: Integers, point: _Point, by_probability: bool = False) -> _Derivatives:
    """The derivatives. If `by_probability`, each record is weighted by that of its category."""
    low, high = _bounds(codes, point)
    loglik, count, rows = _log_between(low, high), len(point.cuts) + 2, np.arange(len(codes))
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


def _expected(point: _Point) -> _Derivatives:
    """The expectation over the categories, whose second derivatives are Fisher's information."""
    total = _derivatives(np.zeros(len(point.eta), np.int64), point, by_probability=True)
    for category in range(1, len(point.cuts) + 1):
        part = _derivatives(np.full(len(point.eta), category), point, by_probability=True)
        total = _Derivatives._make(map(np.add, total, part))
    return total
