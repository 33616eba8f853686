"""The derivatives of the restricted likelihood from solves alone (Garcia-Cortes et al. 1992).

For data y* simulated at the present variances, y*' P dV P y* has the expectation trace(P dV). The
same noise is used at every iteration, so the iteration converges as the exact one does.
"""

from operator import methodcaller

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat._errors import ConvergenceWarning, warn
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.sampling import sample
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.newton import Derivatives, Likelihood
from gpustat.mixed._inference.reml.parameters import Parameters
from gpustat.mixed._solvers.iterative import WIDTH, Iterative

MAX_ERROR = 0.25  # The largest Monte Carlo error allowed, in standard errors.
MIN_BATCHES, MAX_BATCHES = 4, 64  # The first steps need only one.
MAX_ITERATIONS = 10_000


class Stochastic(Likelihood):
    """The likelihood of one column y of standardised observations.

    The data are solved with the simulated ones, as the first column of the first batch.
    """

    tolerance = 0.05

    def __init__(
        self, equations: Equations, y: Floats, parameters: Parameters, seed: int, device: Device
    ) -> None:
        self._equations, self._y, self._parameters = equations, y, parameters
        self._seed, self._device, self._batches = seed, device, 1
        self._solutions: dict[int | str, Floats] = {}  # The last solutions, as warm starts.
        # A standard error is about 1 / sqrt(observations) of a variance, and this lies well below.
        self._tol = min(0.02 / np.sqrt(y.size), 1e-4)

    @property
    def solution(self) -> Floats | None:
        return self._solutions[0][:, :1] if self._solutions else None

    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        self._variances = variances
        return True

    def derivatives(self) -> Derivatives:
        device = self._device
        solver, quadratics = Iterative(System(self._equations, self._variances), device), []
        for batch in range(self._batches):
            y, _ = sample(
                self._equations, self._variances, WIDTH, [self._seed, batch], True, device
            )
            if batch == 0:
                y[:, :1] = self._y
            projected = self._project(solver, y, batch, self._tol)
            quadratics.append(self._parameters.along(methodcaller("quadratics", projected, device)))
            if batch == 0:
                variates = self._parameters.variates(projected[:, :1], device)
        observed, *simulated = np.vstack(quadratics)
        information = variates.T @ self._project(solver, variates, "variates", 1e-3) / 2
        noise = np.atleast_2d(np.cov(simulated, rowvar=False)) / len(simulated)
        return Derivatives(
            observed - np.mean(simulated, axis=0), (information + information.T) / 2, noise
        )

    def add_samples(self, errors: Floats, size: float) -> bool:
        before = self._batches
        if before < MIN_BATCHES:
            self._batches = MIN_BATCHES if size < 10 else before
        elif size < 1 and errors.max() > 0.95 * MAX_ERROR:
            needed = int(np.ceil(before * (errors.max() / (0.85 * MAX_ERROR)) ** 2))
            self._batches = min(needed, 2 * before, MAX_BATCHES)
            if before == MAX_BATCHES and size < self.tolerance:
                warn(
                    f"the Monte Carlo error is still {errors.max():.2f} standard errors",
                    ConvergenceWarning,
                )
        return self._batches > before

    def _project(self, solver: Iterative, y: Floats, key: int | str, tol: float) -> Floats:
        system = solver.system
        x, outcomes = solver.solve(y, tol, MAX_ITERATIONS, self._solutions.get(key))
        if not all(outcome.converged for outcome in outcomes):
            warn("conjugate gradients did not converge within stochastic REML", ConvergenceWarning)
        self._solutions[key] = system.effects(x).astype(np.float32)
        return system.projected(y, x, self._device)
