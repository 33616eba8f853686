"""A solution of the equations, and what can be computed from it on request."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.iterative import WIDTH, Iterative, Probes
from gpustat.mixed._solvers.plan import (
    factorise,
    factorising_device,
    within_reach,
)

# The most unknowns besides the absorbed term's, and the most flops of one factorisation.
FACTOR_LIMITS = 400_000, 2e12
QUICK_FACTOR_LIMITS = 60_000, 1e11  # For the `se` that comes with the fixed effects.


def term_frame(
    term: RandomTerm, variances: Variances, unknowns: Floats, device: Device = CPU
) -> pd.DataFrame:
    """A term's effects in the user's units."""
    values = term.by_level(unknowns, device) * variances.scales[term.traits]
    return pd.DataFrame(values, term.levels, term.effects)


@dataclass(eq=False)
class Solution:
    """The standardised `unknowns` for one column y, which is the data less least squares."""

    equations: Equations
    variances: Variances
    y: Floats
    least_squares: Floats
    unknowns: Floats
    restricted: bool = True
    sampled: dict[tuple[int, int], dict[str, Floats]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factored"}

    @cached_property
    def factored(self) -> Factored | None:
        """The factorisation at these variances, or None if the equations are singular."""
        try:
            with factorising_device(self.equations) as device:
                return factorise(self.equations, self.variances, self.restricted, device)
        except NotPositiveDefinite:
            return None

    def factor(self, reach: tuple[float, float] = FACTOR_LIMITS) -> Factored | None:
        is_due = vars(self).get("factored") or self.equations.field  # AR1 has no other solver.
        return self.factored if is_due or within_reach(self.equations, *reach) else None

    def factor_for(self, method: str) -> Factored | None:
        """The factorisation, or None if the method is "sampled", or "auto" beyond its limits."""
        if method == "exact" and not self.factored:
            raise InputError("the equations are singular, so this needs method='sampled'")
        return None if method == "sampled" else self.factor()

    def fixed(self) -> list[Floats]:
        """Each trait's estimates."""
        return [
            effects.uncentring @ (self.least_squares[unknowns] + scale * self.unknowns[unknowns])
            for effects, unknowns, scale in self._by_trait()
        ]

    def fixed_errors(self) -> Floats:
        factored, errors = self.factor(QUICK_FACTOR_LIMITS), []
        identity = sparse.eye_array(self.equations.fixed_size, format="csr")
        for effects, unknowns, scale in self._by_trait():
            variances = np.full(len(unknowns), np.nan)
            if factored:
                computed = factored.fixed_variances(effects.uncentring @ identity[unknowns])
                variances = np.where(effects.is_aliased, np.nan, computed)
            errors.append(scale * np.sqrt(variances))
        return np.concatenate(errors)

    def response(self) -> Response:
        """The one that was solved for, in the traits' own units."""
        scales = self.variances.scales
        residuals = (self.y.reshape(-1, len(scales)) * scales).reshape(-1, 1)
        return Response(residuals, self.least_squares[:, None])

    def loglik(self) -> float:
        factored = self.factor()
        return factored.loglik(self.y, factored.projected(self.y)) if factored else np.nan

    def prior_variances(self, term: RandomTerm) -> Floats:
        """The prior variance of each level's effects, in the user's units."""
        diagonal = self.variances.to_user_units(term, self.variances.matrices[term.name]).diagonal()
        return np.outer(term.relation.variances, diagonal.clip(0))

    def exact_pev(self, term: RandomTerm, factored: Factored) -> Floats:
        return factored.pev(term)

    def sampled_pev(self, term: RandomTerm, samples: int, seed: int) -> Floats:
        if (samples, seed) not in self.sampled:
            self.sampled[samples, seed] = self._sample_pev(samples, seed)
        return self.sampled[samples, seed][term.name]

    def _sample_pev(self, samples: int, seed: int) -> dict[str, Floats]:
        """Estimate the PEV of all terms from the errors of predictions on simulated data.

        The variances of error and prediction must sum to the prior's. Scaling to that sum takes
        most of the noise out of low reliabilities (Hickey et al. 2009), but fails with groups.
        """
        equations, batches = self.equations, -(-samples // WIDTH)

        def add_batch(chunk: Chunk) -> None:
            probes.simulate(self.variances, chunk.start)
            if not all(outcome.converged for outcome in probes.lanes.solve(1e-3, 10_000)):
                warn("conjugate gradients did not converge in sampling PEV", ConvergenceWarning)
            probes.add_squares()

        with use(None, effort=solve_effort(equations, samples)) as device:
            probes = Probes(Iterative(System(equations, self.variances), device), seed)
            batch.run(
                add_batch,
                batches,
                CPU,
                cost=1e9,
                label="sampling PEV",
                max_size=1,
                schedule="in order",
            )
            squares = probes.squares()
        estimates = {}
        for term in equations.terms:
            errors, predictions = squares[term.name]
            if len(term.relation.groups):
                estimates[term.name] = (
                    errors / (batches * WIDTH) * self.variances.scales[term.traits] ** 2
                )
            else:
                estimates[term.name] = (
                    self.prior_variances(term) * errors / (errors + predictions).clip(1e-300)
                )
        return estimates

    def _by_trait(self) -> Any:
        return zip(
            self.equations.fixed, self.equations.fixed_unknowns, self.variances.scales, strict=True
        )
