"""The profile of a GLMM's likelihood, for a function of its variances."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat.mixed._inference.glmm.laplace import Penalty
from gpustat.mixed._inference.glmm.modes import LaplaceSolution
from gpustat.mixed._inference.glmm.quadrature import likelihood_by
from gpustat.mixed._inference.glmm.search import Search
from gpustat.mixed._inference.reml import Parameters
from gpustat.mixed._inference.reml.profile import MAX_ITERATIONS, Function, Matrices, Point, Profile


class LaplaceProfile(Profile):
    """Its points come from the search of Laplace's approximation, or of the quadrature."""

    def __init__(
        self, solution: LaplaceSolution, estimates: Matrices, held: Matrices, device: Device
    ) -> None:
        super().__init__(solution, estimates, held, device)
        self._mode = solution

    def _point(
        self,
        function: Function,
        start: Matrices,
        centre: float,
        width: float,
        iterations: int = MAX_ITERATIONS,
    ) -> Point:
        mode, equations = self._mode, self._mode.equations
        parameters = Parameters(equations, None, mode.family.with_residual(self._held), start)
        origin = equations.fixed[0].matrix @ mode.least_squares + equations.records.offsets[:, 0]
        likelihood = likelihood_by(
            mode.nodes,
            equations,
            mode.family,
            origin,
            parameters,
            mode.estimates_theta,
            self._device,
        )

        def in_user_units(point: Floats) -> Matrices:
            matrices = parameters.start.matrices | likelihood.matrices(point)
            return {
                t.name: mode.variances.to_user_units(t, matrices[t.name]) for t in equations.terms
            }

        def value_and_gradient(point: Floats) -> tuple[float, Floats]:
            gradient = np.zeros(len(point))
            for position in range(len(likelihood.fixed), len(point)):
                step = 1e-30j * (np.arange(len(point)) == position)  # It gives derivatives exactly.
                gradient[position] = 1e30 * function(in_user_units(point + step)).item().imag
            return function(in_user_units(point)).item(), gradient

        likelihood.penalty = Penalty(value_and_gradient, centre, width)
        search = Search(likelihood, mode.unknowns[likelihood.fixed], mode.eta)
        search.run(iterations if np.isfinite(width) else 0)
        state, likelihood.penalty = search.state, None
        value, gradient = value_and_gradient(state.point)
        slope = (value - centre) / width**2
        # On a boundary the information can vanish, and then the score sets the scale.
        score = state.score + slope * gradient
        scale = likelihood.linearised(state)[0] + np.outer(score, score) / 4
        error = max(float(gradient @ np.linalg.solve(scale, gradient)), 0) ** 0.5
        loglik = state.loglik + (slope * width) ** 2 / 2 if slope else state.loglik
        return Point(in_user_units(state.point), loglik, value, slope, error)
