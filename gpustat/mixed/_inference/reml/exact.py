"""The likelihood and its derivatives from a factorisation."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, Residual
from gpustat.mixed._equations.covariances import covariance_times
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.newton import Derivatives, Likelihood
from gpustat.mixed._inference.reml.parameters import Parameters
from gpustat.mixed._inference.reml.shapes import loading_directions
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.plan import factorise

SINGULAR = "the equations are singular: two large fixed factors are confounded, so drop one of them"


class Exact(Likelihood):
    """The likelihood of one column y of standardised observations: REML's if `restricted`."""

    tolerance = 1e-6

    def __init__(
        self,
        equations: Equations,
        y: Floats,
        parameters: Parameters,
        restricted: bool,
        device: Device,
    ) -> None:
        self._equations, self._y, self._parameters = equations, y, parameters
        self._restricted, self._device, self._loglik = restricted, device, -np.inf
        self._transposed = [component.design.T for component in parameters.components]
        self._state: tuple[Factored, Floats] | None = None
        self._weights: Floats | None = None
        if parameters.shapes.terms:  # Their steps shrink slowly; this is 1e-8 of log-likelihood.
            self.tolerance = 1e-4

    def reweight(self, weights: Floats, y: Floats) -> None:
        """Replace the records' weights and the observations, from the next move on."""
        self._weights, self._y, self._loglik = weights, y, -np.inf

    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        self._state = None  # No derivatives are asked for until a move succeeds, so it can go.
        try:
            factored = factorise(
                self._equations, variances, self._restricted, self._device, self._weights
            )
            projected = factored.projected(self._y)
            value = factored.loglik(self._y, projected)
        except NotPositiveDefinite:
            if self._loglik == -np.inf:
                raise InputError(SINGULAR) from None
            return False
        if must_increase and value < self._loglik:
            return False
        self._loglik, self._state = value, (factored, projected)
        return True

    def derivatives(self) -> Derivatives:
        assert self._state
        (factored, projected), parameters = self._state, self._parameters
        variances, scores, by_parameter = factored.variances, [], []
        correlated = variances.autoregression
        in_field = correlated.times(projected) if correlated else None
        products = dict[str, tuple[Floats, Floats]]()  # Each component's quadratic, and K Z' P y.

        def add_variates(component: Component, directions: Floats) -> None:
            """dV P y for each direction dG."""
            effects = products[component.name][1] @ directions.T.reshape(component.k, -1)
            by_parameter.append(component.design @ effects.reshape(-1, len(directions)))

        # Each score is y' P dV P y - trace(P dV).
        for component, transposed in zip(parameters.components, self._transposed, strict=True):
            k, directions = component.k, parameters.directions[component.name]
            sums = (transposed @ projected).reshape(-1, k)
            if in_field is not None and isinstance(component, Residual):
                related = in_field[component.members]
            else:
                related = self._related(component, sums)
            products[component.name] = sums.T @ related, related
            gradient = products[component.name][0] - factored.traces(component)
            scores.append(directions.reshape(-1, k * k) @ gradient.ravel())
            add_variates(component, directions)
        for term in parameters.shapes.terms:
            loadings = variances.loadings[term.name]
            gradient = products[term.name][0] @ loadings - factored.loading_traces(term)
            scores.append(2 * gradient.ravel())
            add_variates(term, loading_directions(loadings))
        if correlated and (count := correlated.is_free.sum()):
            residuals = variances.of_classes(self._equations)
            changes = correlated.changes_times(projected, np.arange(count), residuals)[:, :, 0]
            scores.append(changes @ projected[:, 0] - factored.correlation_traces())
            by_parameter.append(changes.T)
        variates = np.concatenate(by_parameter, axis=1)
        information = variates.T @ factored.projected(variates)
        return Derivatives(
            np.concatenate(scores) / 2, (information + information.T) / 4, 0 * information
        )

    def factored_at(self, variances: Variances) -> Factored:
        """The factorisation at the estimate, which is the last one unless a boundary moved it."""
        last, self._state = self._state and self._state[0], None
        matrices = variances.matrices.items()
        if last and all(last.variances.matrices[name] is matrix for name, matrix in matrices):
            return last
        del last
        return factorise(self._equations, variances, self._restricted, self._device)

    def _related(self, component: Component, sums: Floats) -> Floats:
        """K @ sums."""
        if component.relation.is_independent:
            return component.relation.variances[:, None] * sums
        column = covariance_times(component, np.eye(component.k), sums.reshape(-1, 1), self._device)
        return column.reshape(sums.shape)
