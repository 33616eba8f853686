"""The sums that a pass of the filter leaves for each series, and the status that they imply."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers

OK, UNDETERMINED, SINGULAR, NOT_FINITE = range(4)
TROUBLES = {
    "undetermined": "the observations do not determine the diffuse start, so the likelihood is NaN",
    "singular": (
        "an innovation variance is zero or lost to rounding, so the results are NaN (for a huge "
        "initial_cov use diffuse=True, and for an ill-conditioned model square_root=True)"
    ),
    "not finite": (
        "y holds an infinity, the series has no fit, or the filter overflowed, so the results are "
        "NaN"
    ),
}


class Totals(NamedTuple):
    """The kernels write these as the columns of one array."""

    squares: Floats  # Of the standardised innovations.
    log_determinant: Floats
    informative: Floats  # The observations, less those spent on the diffuse start.
    singular: Floats
    undetermined: Floats
    diffuse_steps: Floats

    @property
    def status(self) -> Integers:
        troubles = [~np.isfinite(self.squares), self.singular > 0, self.undetermined > 0]
        return np.select(troubles, [NOT_FINITE, SINGULAR, UNDETERMINED], OK)

    @property
    def loglik(self) -> Floats:
        deviance = self.squares + self.log_determinant + self.informative * np.log(2 * np.pi)
        return np.where(self.status == OK, -0.5 * deviance, np.nan)

    @property
    def scale(self) -> Floats:
        """The factor for all the model's variances that maximises the likelihood."""
        return self.squares / np.maximum(self.informative, 1)

    @property
    def concentrated_loglik(self) -> Floats:
        """The likelihood with the variances multiplied by `scale`."""
        determinant = self.log_determinant + self.informative * np.log(self.scale)
        is_finite = np.isfinite(determinant)
        squares = np.where(is_finite, self.informative, np.nan)
        return self._replace(squares=squares, log_determinant=determinant).loglik

    def then(self, later: "Totals") -> "Totals":
        """The totals of these steps and later ones together."""
        both = Totals._make(map(np.add, self, later))
        return both._replace(undetermined=later.undetermined)
