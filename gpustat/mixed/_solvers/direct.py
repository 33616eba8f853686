"""The equations solved by a sparse Cholesky factor, with all that only a factor can give."""

from abc import ABC, abstractmethod
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.precisions import term_axes
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.cholesky import Factor, SelectedInverse, Symbolic, analyse, assembly
from gpustat.mixed._solvers.layout import Layout, pattern

BYTES_PER_ENTRY = 40  # For each entry of L: two factors and an inverse, with their padding.
MAX_FORM_LENGTH = 40  # A longer contrast costs less by a solve than by its pairs of entries.
COLUMNS_PER_SOLVE = 256


def structure(equations: Equations) -> Symbolic | None:
    """The structure of the factor at any variances, or None if it would not fit in memory."""
    max_entries = CPU.budget() / BYTES_PER_ENTRY
    symbolic, tried = equations.analysis or (None, 0)
    if symbolic is None and tried < max_entries:
        symbolic = analyse(pattern(equations), max_entries)
        equations.analysis = symbolic, max_entries
    return symbolic if symbolic and symbolic.panel_starts[-1] <= 1.5 * max_entries else None


def layout_of(equations: Equations) -> Layout:
    if (symbolic := structure(equations)) is None:
        raise InputError(
            f"the factor of these {equations.size:,} equations would not fit the memory "
            f"budget of {CPU.budget() / 1e9:.3g} GB; use method='stochastic'"
        )
    return equations.resident.get(CPU, "direct", partial(Layout, equations, symbolic))


def prior_log_determinant(term: RandomTerm, eigenvalues: Floats) -> float:
    """Of K (x) diag(eigenvalues), without the unknowns that have no variance or no prior."""
    precisions = term.relation.precisions
    eigenvalues, precisions = eigenvalues[eigenvalues > 0], precisions[precisions > 0]
    return float(
        len(precisions) * np.log(eigenvalues).sum() - len(eigenvalues) * np.log(precisions).sum()
    )


class EffectsFactor(ABC):
    """A sparse factor of the equations. Its methods mean what those of `Factored` do."""

    _factor: Factor

    @abstractmethod
    def solve(self, y: Floats) -> Floats: ...

    @abstractmethod
    def projected(self, y: Floats) -> Floats: ...

    @abstractmethod
    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def log_determinant(self) -> float: ...

    @abstractmethod
    def traces(self, component: Component) -> Floats: ...

    @abstractmethod
    def _in_factor(self, contrasts: sparse.csr_array) -> sparse.csr_array:
        """Linear combinations of the effects, as those of the factor's own unknowns."""

    def selected_variances(self, contrasts: sparse.csr_array) -> Floats:
        """Each row's error variance if the selected inverse gives it quickly, and otherwise NaN."""
        contrasts, variances = self._in_factor(contrasts), np.full(contrasts.shape[0], np.nan)
        is_short = np.diff(contrasts.indptr) <= MAX_FORM_LENGTH
        short = contrasts if is_short.all() else contrasts[is_short]
        variances[is_short] = self._inverse.forms(short)
        return variances

    def error_variances(self, contrasts: sparse.csr_array) -> Floats:
        """The error variance of each linear combination of the effects, given one a row."""
        remaining = np.flatnonzero(np.isnan(variances := self.selected_variances(contrasts)))
        for start in range(0, len(remaining), COLUMNS_PER_SOLVE):
            rows = remaining[start : start + COLUMNS_PER_SOLVE]
            rhs = self._in_factor(contrasts[rows]).toarray().T
            variances[rows] = (rhs * self._factor.solve(rhs)).sum(axis=0)
        return variances

    @cached_property
    def _inverse(self) -> SelectedInverse:
        return self._factor.selected_inverse()


class Direct(EffectsFactor):
    """A factor of C = W' inverse(R) W + the terms' priors, for equations with no implicit term.

    The model's `Layout` is prepared once, so that kernels only fill in the numbers. Inside the
    factor a term's effects lie along the eigenvectors of its G; callers see the effects themselves.
    Making one raises NotPositiveDefinite if the equations are singular.

    Args:
        random_only: Leave out the fixed effects, as the full likelihood does.
        weights: For each record, in place of the model's own.
    """

    def __init__(
        self,
        equations: Equations,
        variances: Variances,
        random_only: bool = False,
        weights: Floats | None = None,
    ) -> None:
        self.equations, self._matrices = equations, variances.matrices
        layout = self._layout = layout_of(equations)
        self._weights = equations.records.weights if weights is None else weights
        # In units of a residual variance, sums of equal weights are exact.
        unit, patterns = self._matrices[equations.classes[0].name][0, 0], layout.patterns
        self._precisions = patterns.precisions(self._matrices, unit)[patterns.of_record]
        self._precisions *= self._weights[:, None, None]
        is_active = equations.is_unknown & ~(equations.is_fixed & random_only)
        panels = np.zeros(layout.symbolic.panel_starts[-1])
        self._eigenvalues, self._axes = {}, {}
        for term in equations.terms:
            eigenvalues, self._axes[term.name] = term_axes(term, self._matrices[term.name] / unit)
            self._eigenvalues[term.name] = eigenvalues * unit
            is_active[equations.unknowns[term.name]].reshape(-1, term.k)[:, eigenvalues == 0] = 0
            rotations = self._rotations(term)
            scaled = rotations / np.where(eigenvalues > 0, eigenvalues, np.inf)
            blocks = scaled[:, None] @ rotations.mT
            assembly.exchange_prior(
                layout.symbolic, layout.priors[term.name], blocks, panels, False
            )
        design = self._design()
        assembly.add_records(layout.symbolic, layout.incidence, design, self._precisions, panels)
        if layout.long:
            layout.long.add_to(panels, design, self._precisions)
        self._precisions /= unit
        panels /= unit
        self._factor = Factor(layout.symbolic, panels, is_active)

    def solve(self, y: Floats) -> Floats:
        """The solution for each column of observations."""
        return self.inverse_times(self._layout.transposed @ self.weighted(y))

    def inverse_times(self, rhs: Floats) -> Floats:
        """inverse(C) @ rhs. An effect that is aliased, left out or without variance gets 0."""
        return self._rotated(self._factor.solve(self._rotated(rhs, onto_axes=True)))

    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]:
        x = self.inverse_times(contrasts)
        return x, self.weighted(self.equations.design @ x)

    def weighted(self, y: Floats) -> Floats:
        """inverse(R) y."""
        if self.equations.trait_count == 1:
            return self._precisions[:, 0] * y
        by_record = y.reshape(*self._precisions.shape[:2], y.shape[1])
        return np.einsum("rab,rbc->rac", self._precisions, by_record).reshape(y.shape)

    def projected(self, y: Floats) -> Floats:
        """P y, for y in columns."""
        return self.weighted(y - self.equations.design @ self.solve(y))

    def log_determinant(self) -> float:
        """log det V + log det X' inverse(V) X, where X holds the system's fixed effects."""
        patterns, equations = self._layout.patterns, self.equations
        total = self._factor.log_determinant
        total += patterns.counts @ np.linalg.slogdet(patterns.covariances(self._matrices))[1]
        total -= (np.log(self._weights) @ equations.records.observed).sum()
        return total + sum(
            prior_log_determinant(term, self._eigenvalues[term.name]) for term in equations.terms
        )

    def traces(self, component: Component) -> Floats:
        """The matrix T with trace(P dV) = sum(dG * T)."""
        if isinstance(component, Residual):
            # P = inverse(R) - inverse(R) W inverse(C) W' inverse(R), summed over the class.
            precisions = self._precisions[members := component.members]
            unweighted = precisions / self._weights[members, None, None]
            explained = np.einsum("rab,rbc->rac", unweighted, self.fitted_variances[members])
            return unweighted.sum(axis=0) - np.einsum("rab,rbc->ac", explained, precisions)
        assert isinstance(component, RandomTerm)
        layout, name, k = self._layout, component.name, component.k
        sums, rotations = np.zeros((2, 2, k, k)), self._rotations(component)
        assembly.exchange_prior(
            layout.symbolic, layout.priors[name], sums, self._inverse.panels, True
        )
        half = (rotations.mT[:, None] @ sums @ rotations).sum(axis=(0, 1))
        levels, eigenvalues = (
            np.count_nonzero(component.relation.precisions),
            self._eigenvalues[name],
        )
        scaled = self._axes[name] / eigenvalues
        return scaled @ (levels * np.diag(eigenvalues) - half - half.T) @ scaled.T

    @cached_property
    def fitted_variances(self) -> Floats:
        """Each record's block of W inverse(C) W', (records, traits, traits)."""
        layout, design, inverse = self._layout, self._design(), self._inverse.panels
        halves = np.zeros(self._precisions.shape)
        assembly.add_fitted_variances(layout.symbolic, layout.incidence, design, inverse, halves)
        if layout.long:
            halves[layout.long.records] = layout.long.fitted_variances(inverse, design) / 2
        return halves + halves.mT

    def _in_factor(self, contrasts: sparse.csr_array) -> sparse.csr_array:
        if self._layout.rotated and (contrasts.indices >= self.equations.fixed_size).any():
            return contrasts @ self._rotation
        return contrasts

    def _design(self) -> Floats:
        """The layout's design, along the axes."""
        layout = self._layout
        design = layout.design.copy() if layout.rotated else layout.design
        for name, entries in layout.rotated.items():
            blocks = design[entries.T]
            rotated = self._axes[name].T @ blocks.reshape(len(blocks), -1)
            design[entries.T] = rotated.reshape(blocks.shape)
        return design

    def _rotations(self, term: RandomTerm) -> Floats:
        """What gives a level's unknowns from values along the axes, and what gives a group's."""
        return np.array([np.eye(term.k), self._axes[term.name]])

    def _rotated(self, x: Floats, onto_axes: bool = False) -> Floats:
        """Columns of effects from the factor's unknowns, or the reverse."""
        x = x.copy() if self._layout.rotated else x
        for name in self._layout.rotated:
            axes, is_level = self._axes[name], self._layout.is_rotated[name]
            block = x[self.equations.unknowns[name]].reshape(len(is_level), len(axes), x.shape[1])
            np.copyto(block, (axes.T if onto_axes else axes) @ block, where=is_level)
        return x

    @cached_property
    def _rotation(self) -> sparse.csr_array:
        """The matrix that `_rotated` applies."""
        blocks = [sparse.eye_array(self.equations.fixed_size)]
        for term in self.equations.in_order:
            kinds = self._layout.priors[term.name].kinds
            levels = np.arange(len(kinds) + 1)
            entries = self._rotations(term)[1 - kinds], levels[:-1], levels
            blocks.append(sparse.bsr_array(entries, (term.size,) * 2))
        return sparse.block_diag(blocks, "csr")
