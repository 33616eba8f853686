"""Confidence limits for a function of the variances, from its profile likelihood.

Whatever maximises the likelihood less a penalty on the function's value is a point of the profile.
So REML's own iteration finds each point, and only the penalty's centre has to be searched for.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat._errors import DataWarning
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.exact import Exact
from gpustat.mixed._inference.reml.newton import Derivatives, maximize
from gpustat.mixed._inference.reml.parameters import Parameters
from gpustat.mixed._inference.solution import Solution

Matrices = dict[str, Floats]  # Each component's, in the user's units.
Function = Callable[[Matrices], Floats]  # It gives one number, also for complex matrices.

WIDTH = 0.25  # Of the penalty, in the function's standard errors.
MAX_POINTS, MAX_ITERATIONS = 60, 50
NEAR = 3e-3  # In standard errors. From so near a point, a limit is extrapolated.


class Point(NamedTuple):
    """A point of the profile, with the profile's slope and the function's standard error there."""

    matrices: Matrices
    loglik: float
    value: float
    slope: float
    error: float


class _Penalised(Exact):
    """The log-likelihood less ((function - centre) / width)^2 / 2. It keeps its latest `point`."""

    tolerance = 1e-4

    def __init__(self, function: Function, centre: float, width: float, *exact: Any) -> None:
        super().__init__(*exact)
        self._function, self._centre, self._width, self._best = function, centre, width, -np.inf

    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        if not super().move_to(variances, must_increase=False):
            return False
        value = self._function(self._in_user_units(variances)).item()
        penalised = self._loglik - ((value - self._centre) / self._width) ** 2 / 2
        if must_increase and not penalised >= self._best:
            return False
        self._best, self._here = penalised, (variances, value)
        return True

    def derivatives(self) -> Derivatives:
        (score, information, noise), (variances, value) = super().derivatives(), self._here
        # A complex step gives derivatives exactly.
        moved = (self._parameters.moved(variances, step) for step in 1e-30j * np.eye(len(score)))
        gradient = 1e30 * np.imag([self._function(self._in_user_units(v)).item() for v in moved])
        # On a boundary the average information can vanish, and then the score sets the scale.
        scale = information + np.outer(score, score) / 4
        scale += np.diag(1e-10 * scale.diagonal() + 1e-12)
        error = np.sqrt(max(gradient @ np.linalg.solve(scale, gradient), 0))
        slope = (value - self._centre) / self._width**2
        matrices = self._in_user_units(variances)
        if variances.autoregression:
            matrices[NAME] = variances.autoregression.per_unit
        self.point = Point(matrices, self._loglik, value, slope, error)
        information = information + np.outer(gradient, gradient) / self._width**2
        return Derivatives(score - slope * gradient, information, noise)

    def _in_user_units(self, variances: Variances) -> Matrices:
        components, matrices = self._equations.components, variances.matrices
        return {c.name: variances.to_user_units(c, matrices[c.name]) for c in components}


class Profile:
    """The likelihood about a fit's `estimates`. `held` has NaN where those were free."""

    def __init__(
        self, solution: Solution, estimates: Matrices, held: Matrices, device: Device
    ) -> None:
        self._solution, self._estimates, self._held = solution, estimates, held
        self._device, self._maximum, self._response = device, solution.loglik(), solution.response()
        self._least_residual = min(
            np.linalg.eigvalsh(solution.variances.matrices[c.name])[0] * c.relation.variances.mean()
            for c in solution.equations.classes
        )

    def limits(self, function: Function, drop: float, bounds: tuple[float, float]) -> list[float]:
        """The values, within the `bounds`, at which the profile lies `drop` below its maximum.

        A limit that is not found is NaN.
        """
        top = self._point(function, self._estimates, 0, np.inf, iterations=1)
        top = top._replace(loglik=self._maximum, value=function(self._estimates).item())
        return [
            self._limit(function, top, self._maximum - drop, sign, bound)
            for sign, bound in zip((-1, 1), bounds, strict=True)
        ]

    def _limit(
        self, function: Function, point: Point, target: float, sign: int, bound: float
    ) -> float:
        """Newton's method, kept between the nearest values `inside` and `outside` the interval."""
        inside, outside, relative_width = point.value, bound, WIDTH
        for _ in range(MAX_POINTS):
            if not 0 < point.error < np.inf:  # Rounding has swamped the information.
                break
            # The steps, in standard errors, to where the profile's parabola reaches the target.
            gap, descent = point.loglik - target, max(-sign * point.slope, 0) * point.error
            step = np.sqrt(max(descent**2 + 2 * gap, 0)) - descent
            room = sign * (bound - point.value) / point.error
            if room < min(step, NEAR):
                return bound
            aim = point.value + sign * step * point.error
            if abs(step) < NEAR and abs(gap) < NEAR:
                return aim
            if not min(inside, outside) < aim < max(inside, outside):
                aim = bound if outside == bound else (inside + outside) / 2
                if np.isinf(aim):  # Rounding has swamped the step.
                    break
                step = sign * (aim - point.value) / point.error
            # The centre lies beyond the aim, by as much as the profile pulls back. A stronger pull
            # takes a narrower penalty, or in a long tail the two would have several maxima.
            pull = max(descent + step, 0)
            width = relative_width * point.error / max(pull, 1)
            centre = aim + sign * pull * width**2 / point.error
            last, point = point, self._point(function, point.matrices, centre, width)
            if point.loglik < target:
                outside = point.value
            elif sign * (point.value - inside) > NEAR * abs(aim - inside):
                inside = point.value
            elif sign * (inside - point.value) > width:  # The profile is convex, and it slid back.
                point, relative_width = last, relative_width / 4
            else:  # On a boundary the likelihood can be far steeper than its information says.
                point = point._replace(slope=0, error=last.error / 10)
        return np.nan

    def _point(
        self,
        function: Function,
        start: Matrices,
        centre: float,
        width: float,
        iterations: int = MAX_ITERATIONS,
    ) -> Point:
        equations, restricted = self._solution.equations, self._solution.restricted
        correlated = self._solution.variances.autoregression
        guesses = ({NAME: correlated.per_unit} if correlated else {}) | start
        parameters = Parameters(equations, self._response, self._held, guesses)
        # That start is moved off any boundary, by too much where the residuals are tiny.
        moved, share = parameters.start, min(1, 100 * self._least_residual)
        matrices = {
            c.name: (1 - share) * moved.to_solver_units(c, start[c.name])
            + share * moved.matrices[c.name]
            for c in equations.components
        }
        parameters.start = replace(moved, matrices=matrices)
        y = parameters.start.standardise(self._response.residuals)
        exact = equations, y, parameters, restricted, self._device
        likelihood = _Penalised(function, centre, width, *exact)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit gave them.
            maximize(likelihood, parameters, iterations)
        return likelihood.point
