"""Penalised iteratively reweighted least squares (PIRLS): Newton's method for a mode.

Each step solves a weighted linear model, the working model. A family makes it from the linear
predictor, and a factorisation or conjugate gradients solve it.
"""

import enum
import math
from abc import ABC, abstractmethod

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.families.arguments import Change, Counts
from gpustat.mixed._kernels.families.twins import KERNELS
from gpustat.mixed._solvers.iterative import Iterative
from gpustat.mixed._solvers.plan import factorise

MAX_STEPS, USUAL_STEPS = 60, 12
# Moves that stay LONG although their weighted size is FUTILE mean that an effect goes to infinity.
LONG, FUTILE = 0.02, 1e-3
ROUNDING = 1e-6  # A weighted move this short that no longer shrinks is rounding.


class Ending(enum.Enum):
    CONVERGED = enum.auto()
    SEPARATED = enum.auto()
    SHORT = enum.auto()


class Working(ABC):
    """The working model: a weight for each record, and a `response` of one or more columns."""

    eta: Array
    weights: Array
    response: Array

    @abstractmethod
    def advance(self, projected: Array) -> Change:
        """Move on, given P times the response, and make the next working model."""


class WorkingCounts(Working):
    """That of a GLMM. It stays on the device."""

    def __init__(self, counts: Counts, eta: Floats, device: Device) -> None:
        *records, self.eta = device.put_all([*counts[1:], eta.copy()])
        self._counts, self._kernels = Counts(counts.link, *records), KERNELS.on(device)
        self.weights, self.response = device.xp.empty(len(eta)), device.xp.empty((len(eta), 1))
        self._kernels.advance(self._counts, None, self.eta, self.weights, self.response[:, 0])

    def advance(self, projected: Array) -> Change:
        state = self.eta, self.weights, self.response[:, 0]
        return self._kernels.advance(self._counts, projected[:, 0], *state)


class Solver(ABC):
    """Solves working models at its `variances`, which may be replaced.

    Attributes:
        tolerance: The weighted move at which PIRLS ends.
        is_accurate: Whether the last solve was as accurate as that needs.
        iterations: Those of conjugate gradients so far.
    """

    tolerance: float
    is_accurate, iterations = True, 0

    def __init__(self, equations: Equations, variances: Variances, device: Device) -> None:
        self.equations, self.variances, self.device = equations, variances, device

    @abstractmethod
    def project(self, working: Working, change: float) -> Array:
        """P times the response. The solve may be the rougher, the longer the last `change` was."""

    @abstractmethod
    def effects(self) -> Floats:
        """The unknowns of the last solve, in columns."""


class Factorising(Solver):
    """It keeps the `factored` model, with its `weights`, and the `projected` response."""

    def __init__(
        self,
        equations: Equations,
        variances: Variances,
        device: Device,
        tolerance: float,
        random_only: bool = False,
    ) -> None:
        super().__init__(equations, variances, device)
        self.tolerance, self.random_only = tolerance, random_only

    def project(self, working: Working, change: float) -> Floats:
        self.weights, self._response = working.weights.copy(), working.response.copy()
        vars(self).pop("factored", None)  # Two factors may not fit in memory.
        self.factored = factorise(
            self.equations, self.variances, True, self.device, self.weights, self.random_only
        )
        self.projected = self.factored.projected(self._response)
        return self.projected

    def effects(self) -> Floats:
        return self.factored.unknowns(self._response)


class Iterating(Solver):
    """Conjugate gradients, each solve of which starts from the last one's effects."""

    def __init__(
        self,
        equations: Equations,
        variances: Variances,
        device: Device,
        tol: float,
        max_iter: int,
        guess: Floats | None = None,
    ) -> None:
        super().__init__(equations, variances, device)
        self._solver = Iterative(System(equations, variances), device, equations.records.weights)
        self._tol, self._max_iter, self._guess, self._is_resident = tol, max_iter, guess, False
        self.tolerance = math.sqrt(tol) / 10  # The error that remains is about its square.

    def project(self, working: Working, change: float) -> Array:
        solver, rough = self._solver, min(1e-3 * change**2, 1e-2)
        tol = 10.0 ** math.floor(math.log10(rough)) if rough > 10 * self._tol else self._tol
        if solver.system.variances is not self.variances:
            solver.update(System(self.equations, self.variances))
        solver.reweight(working.weights)
        if working.response.shape[1] > 1:
            self._guess, outcomes = solver.solve(working.response, tol, self._max_iter, self._guess)
            fitted = self.equations.design @ self.equations.expanded(self._guess, self.device)
            projected = working.weights[:, None] * (working.response - fitted)
        else:
            lanes, is_warm = solver.lanes(1), self._is_resident or self._guess is not None
            if self._guess is not None:
                lanes.effects[...] = self.device.put(self._guess)
            lanes.y[...] = self.device.put(working.response)
            outcomes, projected = lanes.solve(tol, self._max_iter, is_warm), lanes.projected
            self._guess, self._is_resident = None, True
        self.iterations += outcomes[0].iterations
        self.is_accurate = tol == self._tol and all(outcome.converged for outcome in outcomes)
        return projected

    def effects(self) -> Floats:
        if self._guess is not None:
            return self._guess
        effects = to_host(self._solver.lanes(1).effects).copy()
        effects[self.equations.constrained] = 0
        return effects


def pirls(working: Working, solver: Solver, has_mode: bool = False) -> Ending:
    """Iterate to the mode. Unless it surely `has_mode`, watch for effects that go to infinity."""
    before = math.inf
    for step in range(MAX_STEPS):
        longest, weighted = working.advance(solver.project(working, before))
        is_small = weighted < solver.tolerance or before / 2 < weighted < ROUNDING
        if is_small and (has_mode or longest < LONG):
            if solver.is_accurate or before == 0:
                return Ending.CONVERGED if solver.is_accurate else Ending.SHORT
            weighted = 0  # The next solve is an accurate one.
        elif not np.isfinite(weighted):
            break
        elif step >= USUAL_STEPS and weighted < FUTILE and longest > LONG and not has_mode:
            return Ending.SEPARATED
        before = weighted
    return Ending.SHORT
