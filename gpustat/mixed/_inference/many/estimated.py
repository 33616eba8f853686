"""The arrays that many fits fill."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._core.optimize import NOT_CONVERGED
from gpustat.mixed._equations.equations import Equations

MAX_COVARIANCE = 200  # Fixed effects, beyond which only their standard errors are kept.


class Estimated(NamedTuple):
    """A row for each response, in the user's units. `codes` are the kernels' statuses."""

    codes: Integers
    iterations: Integers
    loglik: Floats
    fixed: Floats
    fixed_se: Floats
    fixed_cov: Floats | None
    variances: dict[str, Floats]
    boundary: dict[str, np.ndarray]
    autocorrelation: Floats

    @classmethod
    def blank(cls, equations: Equations, count: int) -> "Estimated":
        """For responses that are all still to be fitted."""
        effects = sum(map(len, equations.fixed_unknowns))
        has_covariance = effects <= MAX_COVARIANCE
        numbers = effects * (2 + effects * has_covariance) + sum(
            c.k**2 for c in equations.components
        )
        CPU.require(16 * count * numbers, "these fits", "pass fewer responses at a time")
        correlations = len(equations.field.labels) if equations.field else 0
        return cls(
            codes=np.full(count, NOT_CONVERGED),
            iterations=np.zeros(count, int),
            loglik=np.full(count, np.nan),
            fixed=np.full((count, effects), np.nan),
            fixed_se=np.full((count, effects), np.nan),
            fixed_cov=np.full((count, effects, effects), np.nan) if has_covariance else None,
            variances={c.name: np.full((count, c.k, c.k), np.nan) for c in equations.components},
            boundary={c.name: np.zeros(count, bool) for c in equations.components},
            autocorrelation=np.full((count, correlations), np.nan),
        )
