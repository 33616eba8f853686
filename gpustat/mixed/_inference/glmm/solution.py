"""A mode as the solution of its working model, whose weights are Fisher's information."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.resident import Resident
from gpustat.mixed._equations.components import residuals
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.solution import Solution


def with_weights(equations: Equations, weights: Floats) -> Equations:
    weighted = copy.copy(equations)
    weighted.analysis = equations.analysis
    weighted.records, weighted.resident = copy.copy(equations.records), Resident()
    weighted.records.weights = weights
    weighted.classes = residuals(weighted.records, None)
    weighted.components = [*weighted.terms, *weighted.classes]
    return weighted


@dataclass(eq=False)
class WeightedSolution(Solution):
    """The working model's likelihood is not that of the records."""

    def loglik(self) -> float:
        return np.nan

    @cached_property
    def added_covariance(self) -> tuple[Floats, Floats]:
        """L and M, where the effects' covariance is inverse(C) + L M L'."""
        return np.empty((self.equations.size, 0)), np.empty((0, 0))
