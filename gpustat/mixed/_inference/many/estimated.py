"""The arrays that many fits fill."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._core.optimize import NOT_CONVERGED
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.many.reduction import Block

MAX_COVARIANCE = 200  # Fixed effects, beyond which only their standard errors are kept.
SINGULAR = 1e-4  # A diagonal entry of F below this is on its boundary, as in lme4.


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

    def put_factors(
        self, rows: Integers | slice, blocks: list[Block], entries: Floats, scales: Floats | float
    ) -> None:
        """Set each term's G to scales * F F'. The `entries` of all F have a column for each fit."""
        for block in blocks:
            k, name = block.term.k, block.term.name
            factors, count = np.zeros((k, k, entries.shape[1])), k * (k + 1) // 2
            factors[np.tril_indices(k)], entries = entries[:count], entries[count:]
            is_zero = abs(factors[range(k), range(k)]) < SINGULAR
            factors[range(k), range(k)] *= ~is_zero
            roots = np.einsum("ab,bcr->acr", block.basis, factors)
            self.variances[name][rows] = (scales * np.einsum("acr,bcr->abr", roots, roots)).T
            self.boundary[name][rows] = is_zero.any(axis=0)

    def put_fixed(
        self, rows: Integers | slice, is_aliased: np.ndarray, estimates: Floats, covariances: Floats
    ) -> None:
        """From the effects that are not aliased. The others are 0 wherever there is a `loglik`."""
        if is_aliased.any():
            positions = np.where(is_aliased, -1, np.cumsum(~is_aliased) - 1)
            estimates = np.column_stack([estimates, 0 * self.loglik[rows]])[:, positions]
            padded = np.pad(covariances, [(0, 0), (0, 1), (0, 1)], constant_values=np.nan)
            covariances = padded[:, positions[:, None], positions]
        self.fixed[rows], self.fixed_se[rows] = estimates, np.sqrt(covariances.diagonal(0, 1, 2))
        if self.fixed_cov is not None:
            self.fixed_cov[rows] = covariances
