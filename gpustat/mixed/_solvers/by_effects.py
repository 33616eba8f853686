"""Factorises the sparse mixed-model equations, in which G or H is a dense block."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import Component, RandomTerm
from gpustat.mixed._solvers.direct import Direct, EffectsFactor
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.structured import Structured, is_structured


@dataclass(eq=False)
class ByEffects(Factored):
    def __post_init__(self) -> None:
        self._explicit, self.device = self.equations.explicit(self.device), CPU
        self._explicit_components = {
            component.name: component for component in self._explicit.components
        }
        self._direct = self._factorised(self.random_only)

    @cached_property
    def _of_likelihood(self) -> EffectsFactor:
        if self.restricted or self.random_only:
            return self._direct
        return self._factorised(random_only=True)

    def _factorised(self, random_only: bool) -> EffectsFactor:
        if self.weights is None and is_structured(self._explicit):
            return Structured(self._explicit, self.variances, random_only)
        return Direct(self._explicit, self.variances, random_only, self.weights)

    def projected(self, y: Floats) -> Floats:
        return self._direct.projected(y)

    def unknowns(self, y: Floats) -> Floats:
        equations, solution = self.equations, self._direct.solve(y)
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

    def loading_traces(self, term: RandomTerm) -> Floats:
        if isinstance(factor := self._of_likelihood, Structured):
            return factor.loading_traces(term)
        return super().loading_traces(term)

    def correlation_traces(self) -> Floats:
        assert isinstance(self._of_likelihood, Structured)
        return self._of_likelihood.correlation_traces()

    def fitted_variances(self) -> Floats:
        assert isinstance(self._direct, Direct)
        return self._direct.fitted_variances[:, 0, 0]

    def fixed_variances(self, contrasts: sparse.csr_array) -> Floats:
        return self._error_variances(contrasts, 0)

    def selected_variances(self, contrasts: sparse.csr_array) -> Floats:
        explicit = contrasts @ self._from_explicit if self.equations.implicit else contrasts
        return self._direct.selected_variances(explicit)

    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]:
        is_implicit = bool(self.equations.implicit)
        contrasts = self._from_explicit.T @ contrasts if is_implicit else contrasts
        x, weights = self._direct.estimators(contrasts)
        return self._from_explicit @ x if is_implicit else x, weights

    def pev(self, term: RandomTerm) -> Floats:
        relation = self._explicit_components[term.name].relation
        levels = (
            sparse.eye_array(len(relation)) if relation.expansion is None else relation.expansion
        )
        contrasts = sparse.kron(levels, self.variances.basis(term), "csr")
        first = self._explicit.unknowns[term.name].start
        return self._error_variances(contrasts, first).reshape(-1, term.k).clip(0)

    @cached_property
    def _from_explicit(self) -> sparse.csr_array:
        """Gives the columns of the model's design from the unknowns of the explicit equations."""
        size = self._explicit.size
        blocks = [sparse.eye_array(self.equations.fixed_size, size)]
        for term in self.equations.in_order:
            explicit = self._explicit_components[term.name]
            block = sparse.eye_array(
                explicit.size, size, k=self._explicit.unknowns[term.name].start
            )
            if term in self.equations.implicit:
                if (expansion := explicit.relation.expansion) is not None:
                    block = sparse.kron(expansion, sparse.eye_array(term.k)) @ block
                block = sparse.eye_array(term.size, block.shape[0]) @ block
            blocks.append(block)
        return sparse.vstack(blocks, "csr")

    def _error_variances(self, contrasts: sparse.csr_array, first: int) -> Floats:
        """The error variances of linear combinations of the unknowns from `first` on."""
        entries = contrasts.data, contrasts.indices + first, contrasts.indptr
        shape = contrasts.shape[0], self._explicit.size
        return self._direct.error_variances(sparse.csr_array(entries, shape))
