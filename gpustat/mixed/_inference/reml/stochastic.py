"""The derivatives of the restricted likelihood from solves alone (Garcia-Cortes et al. 1992).

For data y* simulated at the present variances, y*' P dV P y* has the expectation trace(P dV). The
same noise is used at every iteration, so the iteration converges as the exact one does.
"""

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat._errors import ConvergenceWarning, warn
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.newton import Derivatives, Likelihood
from gpustat.mixed._inference.reml.parameters import Parameters
from gpustat.mixed._solvers.iterative import WIDTH, Iterative, Outcome, Probes

MAX_ERROR = 0.25  # The largest Monte Carlo error allowed, in standard errors.
MIN_BATCHES, MAX_BATCHES = 4, 64  # The first steps need only one.
MAX_ITERATIONS = 10_000
# After a step of more than FAR standard errors, solves are rougher in proportion, up to a limit.
FAR, MAX_SLACK = 10, 50


class Stochastic(Likelihood):
    """The likelihood of one column y of standardised observations.

    The data are solved with the simulated ones, as the first column of the first batch.
    """

    tolerance = 0.05

    def __init__(
        self,
        equations: Equations,
        y: Floats,
        parameters: Parameters,
        seed: int,
        device: Device,
        weights: Floats | None = None,
    ) -> None:
        self._equations, self._y, self._parameters = equations, y, parameters
        self._device, self._batches, self._slack = device, 1, float(MAX_SLACK)
        self._solver = Iterative(System(equations, parameters.start), device, weights)
        self._probes, self._data = Probes(self._solver, seed), device.put(y[:, 0])
        # The last solutions stay on the device, as warm starts.
        self._solutions: dict[tuple[str, int], Array] = {}
        # A standard error is about 1 / sqrt(observations) of a variance, and this lies well below.
        self._tol = min(0.02 / np.sqrt(y.size), 1e-4)

    def reweight(self, weights: Floats, y: Floats) -> None:
        """Replace the `weights` that it was made with, and the observations."""
        self._solver.reweight(weights)
        self._probes.reweight(weights)
        self._y, self._data = y, self._device.put(y[:, 0])

    def solve(
        self, variances: Variances, tol: float, max_iter: int
    ) -> tuple[Floats, list[Outcome]]:
        """The effects for the data at the final variances."""
        self._solver.update(System(self._equations, variances))
        start = None
        if self._solutions:
            start = np.zeros((self._equations.size, 1))
            start[: self._equations.iterated, 0] = to_host(self._solutions["batch", 0][:, 0])
        return self._solver.solve(self._y, tol, max_iter, start)

    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        self._variances = variances
        return True

    def derivatives(self) -> Derivatives:
        probes, batches = self._probes, []
        self._solver.update(System(self._equations, self._variances))
        for batch in range(self._batches):
            probes.simulate(self._variances, batch)
            if batch == 0:
                probes.lanes.y[:, 0] = self._data
            self._solve(("batch", batch), self._tol * self._slack)
            batches.append(probes.quadratics())
            if batch == 0:
                probes.keep_first_column()
        information, quadratics = self._information(), probes.read_quadratics(batches)
        observed, *simulated = self._parameters.along(lambda component: quadratics[component.name])
        noise = np.atleast_2d(np.cov(simulated, rowvar=False)) / len(simulated)
        return Derivatives(observed - np.mean(simulated, axis=0), information, noise)

    def add_samples(self, errors: Floats, size: float) -> bool:
        before, self._slack = self._batches, float(np.clip(size / FAR, 1, MAX_SLACK))
        if before < MIN_BATCHES:
            self._batches = MIN_BATCHES if size < FAR else before
        elif size < 1 and errors.max() > 0.95 * MAX_ERROR:
            needed = int(np.ceil(before * (errors.max() / (0.85 * MAX_ERROR)) ** 2))
            self._batches = min(needed, 2 * before, MAX_BATCHES)
            if before == MAX_BATCHES and size < self.tolerance:
                warn(
                    f"the Monte Carlo error is still {errors.max():.2f} standard errors",
                    ConvergenceWarning,
                )
        return self._batches > before

    def _information(self) -> Floats:
        """The average information, (dV P y)' P (dV P y) / 2, for `WIDTH` parameters at a time."""
        lanes, parameters, variates = self._probes.lanes, self._parameters, list[Array]()
        padded = -(-parameters.count // WIDTH) * WIDTH
        directions = {c.name: np.zeros((c.k, c.k, padded)) for c in self._equations.components}
        for name, span in parameters.spans.items():
            directions[name][..., span] = np.moveaxis(parameters.directions[name], 0, -1)
        products = np.zeros((padded, padded))
        for first in range(0, padded, WIDTH):
            columns = slice(first, first + WIDTH)
            self._probes.variates({name: part[..., columns] for name, part in directions.items()})
            self._solve(("variates", first), min(1e-3 * self._slack, 1e-2))
            variates.append(lanes.y if columns.stop == padded else lanes.y.copy())
            blocks = self._device.xp.concatenate([v.T @ lanes.projected for v in variates])
            products[: columns.stop, columns] = to_host(blocks)
            products[columns, :first] = products[:first, columns].T
        return (products + products.T)[: parameters.count, : parameters.count] / 4

    def _solve(self, key: tuple[str, int], tol: float) -> None:
        lanes, is_warm = self._probes.lanes, key in self._solutions
        effects = lanes.effects[: self._equations.iterated]
        if is_warm:
            effects[...] = self._solutions.pop(key)
        if not all(outcome.converged for outcome in lanes.solve(tol, MAX_ITERATIONS, is_warm)):
            warn("conjugate gradients did not converge within stochastic REML", ConvergenceWarning)
        self._solutions[key] = effects.astype(np.float32)
