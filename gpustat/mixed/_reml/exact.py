"""The likelihood and its derivatives from a sparse Cholesky factor and its selected inverse."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.mixed._cholesky import NotPositiveDefinite
from gpustat.mixed._direct import Direct
from gpustat.mixed._equations import Equations
from gpustat.mixed._reml.newton import Likelihood, Slope
from gpustat.mixed._reml.parameters import Parameters
from gpustat.mixed._system import System
from gpustat.mixed._variances import Variances

SINGULAR = "the equations are singular: two large fixed factors are confounded, so drop one of them"


def loglik(direct: Direct, y: Floats, projected: Floats) -> float:
    """With lme4's constant. It is restricted unless the system is of the random effects only."""
    system, equations = direct.system, direct.system.equations
    is_restricted = (system.is_active & equations.is_fixed).any()
    freedom = equations.records.observed.sum(axis=0) - is_restricted * equations.ranks
    constant = freedom @ np.log(2 * np.pi * system.variances.scales**2)
    return float(-(constant + direct.log_determinant() + (y * projected).sum()) / 2)


class Exact(Likelihood):
    """For one column y of standardised observations. It is ML's if not `restricted`."""

    tolerance = 1e-6

    def __init__(
        self, equations: Equations, y: Floats, parameters: Parameters, restricted: bool
    ) -> None:
        self._equations, self._y, self._parameters = equations, y, parameters
        self._restricted, self._loglik = restricted, -np.inf

    def move_to(self, variances: Variances, only_uphill: bool) -> bool:
        try:
            direct = Direct(System(self._equations, variances))
            # ML's determinant and traces are those of inverse(V), where REML's are those of P.
            other = direct if self._restricted else Direct(System(self._equations, variances, True))
        except NotPositiveDefinite:
            if self._loglik == -np.inf:
                raise InputError(SINGULAR) from None
            return False
        projected = direct.system.projected(self._y, direct.solve(self._y))
        value = loglik(other, self._y, projected)
        if only_uphill and value < self._loglik:
            return False
        self._loglik, self._place = value, (direct, other, projected)
        return True

    def slope(self) -> Slope:
        direct, other, projected = self._place
        score = self._parameters.along(lambda own: own.quadratics(projected)[0] - other.traces(own))
        variates = self._parameters.variates(projected)
        information = variates.T @ direct.system.projected(variates, direct.solve(variates)) / 2
        return Slope(score, (information + information.T) / 2, np.zeros(information.shape))
