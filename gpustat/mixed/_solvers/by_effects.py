"""Factorises the sparse mixed-model equations, in which G or H is a dense block."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import Component, RandomTerm
from gpustat.mixed._equations.system import System
from gpustat.mixed._solvers.direct import Direct
from gpustat.mixed._solvers.factored import Factored


@dataclass(eq=False)
class ByEffects(Factored):
    def __post_init__(self) -> None:
        self._explicit, self.device = self.equations.explicit(self.device), CPU
        self._explicit_components = {
            component.name: component for component in self._explicit.components
        }
        self._direct = Direct(System(self._explicit, self.variances))

    @cached_property
    def _of_likelihood(self) -> Direct:
        if self.restricted:
            return self._direct
        return Direct(System(self._explicit, self.variances, random_only=True))

    def projected(self, y: Floats) -> Floats:
        return self._direct.system.projected(y, self._direct.solve(y))

    def unknowns(self, y: Floats) -> Floats:
        equations, solution = self.equations, self._direct.system.effects(self._direct.solve(y))
        parts = [
            self._predictions(term, self.projected(y))
            if term in equations.implicit
            else solution[self._explicit.unknowns[term.name]]
            for term in equations.in_order
        ]
        return np.vstack([solution[: equations.fixed_size], *parts])

    def log_determinant(self) -> float:
        return self._of_likelihood.log_determinant()

    def traces(self, component: Component) -> Floats:
        return self._of_likelihood.traces(self._explicit_components[component.name])

    def fixed_variances(self, contrasts: sparse.csr_array) -> Floats:
        return self._error_variances(contrasts, 0)

    def pev(self, term: RandomTerm) -> Floats:
        relation = self._explicit_components[term.name].relation
        levels = (
            sparse.eye_array(len(relation)) if relation.expansion is None else relation.expansion
        )
        contrasts = sparse.kron(levels, self.variances.basis(term), "csr")
        first = self._explicit.unknowns[term.name].start
        return self._error_variances(contrasts, first).reshape(-1, term.k).clip(0)

    def _error_variances(self, contrasts: sparse.csr_array, first: int) -> Floats:
        """The error variances of linear combinations of the unknowns from `first` on."""
        selection = sparse.eye_array(contrasts.shape[1], self._explicit.size, k=first, format="csr")
        return self._direct.error_variances(contrasts @ selection)
