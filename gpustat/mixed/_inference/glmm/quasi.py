"""Penalised quasi-likelihood (PQL; Breslow and Clayton 1993): REML of the working model."""

from gpustat._backend.arrays import Floats
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.glmm.modes import ModeFinder
from gpustat.mixed._inference.reml import Exact, Stochastic
from gpustat.mixed._inference.reml.newton import Derivatives, Likelihood


class Quasi(Likelihood):
    """Before each step of REML, the working model is made again at the mode."""

    def __init__(self, finder: ModeFinder, linear: Exact | Stochastic) -> None:
        self._finder, self._linear = finder, linear
        self.tolerance = max(linear.tolerance, 1e-4)

    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        self._variances = variances
        return True

    def derivatives(self) -> Derivatives:
        finder = self._finder
        finder.find(self._variances)
        self._linear.reweight(*finder.working_model(finder.family, finder.eta))
        self._linear.move_to(self._variances, must_increase=False)
        return self._linear.derivatives()

    def add_samples(self, errors: Floats, size: float) -> bool:
        return self._linear.add_samples(errors, size)
