"""What a pass of the filter leaves for each series: its likelihood, status and sums."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats

OK, UNDETERMINED, SINGULAR, NOT_FINITE = range(4)
STATUS_MESSAGES = {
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
LOG_TWO_PI = math.log(2 * math.pi)


class Totals(NamedTuple):
    """The kernels write these as the columns of one array, and leave out those that do not fit."""

    loglik: Floats
    status: Floats
    cancellation: Any = None  # The largest filtered variance times the smoother's information.
    squares: Any = None  # Of the standardised innovations.
    log_determinant: Any = None
    informative: Any = None  # The observations, less those spent on the diffuse start.
    diffuse_steps: Any = None

    @property
    def scale(self) -> Floats:
        """The factor for all the model's variances that maximises the likelihood."""
        return self.squares / np.maximum(self.informative, 1)

    @property
    def concentrated_loglik(self) -> Floats:
        """The likelihood with the variances multiplied by `scale`."""
        determinant = self.log_determinant + self.informative * np.log(self.scale)
        deviance = self.informative + determinant + self.informative * LOG_TWO_PI
        return np.where((self.status == OK) & np.isfinite(determinant), -0.5 * deviance, np.nan)


FIELDS = len(Totals._fields)
STATUS, CANCELLATION = map(Totals._fields.index, ("status", "cancellation"))
