"""The factor at given variances, with the derivatives by correlations and loadings."""

from functools import cached_property

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.precisions import MIN_WITH_GROUPS, NO_VARIANCE, term_axes
from gpustat.mixed._equations.system import patterns_of
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.cholesky import Factor, assembly
from gpustat.mixed._solvers.direct import EffectsFactor, prior_log_determinant
from gpustat.mixed._solvers.structured.layout import layout_for

_NO_GRADIENTS = np.empty((0, 0)), np.empty(0)


class Structured(EffectsFactor):
    """A factor of the equations of one trait, in the latent unknowns of its `Layout`."""

    def __init__(self, equations: Equations, variances: Variances, random_only: bool) -> None:
        self.equations, self._variances = equations, variances
        self._residuals = variances.of_classes(equations)
        self._forms, self._axes, self._eigenvalues = {}, {}, {}
        for term in equations.in_order:
            form, axes, eigenvalues = _latent(term, variances, self._residuals.min())
            self._forms[term.name], self._axes[term.name] = form, axes
            self._eigenvalues[term.name] = eigenvalues
        layout = self._layout = layout_for(equations, tuple(self._forms.values()))
        if layout.symbolic is None:
            raise InputError(
                f"the factor of these {layout.size:,} equations would not fit the memory budget "
                f"of {CPU.budget() / 1e9:.3g} GB; fit fewer sites at a time"
            )
        self._symbolic, panels = layout.symbolic, np.zeros(layout.symbolic.panel_starts[-1])
        entries = (self._axes[name][mask] for name, mask in layout.masks.items())
        values = layout.values @ np.concatenate([[1.0], *entries])
        shape = len(layout.neighbours), layout.size
        self._design = sparse.csr_array((values, layout.rows.columns, layout.rows.starts), shape)
        self._classes, self._scales = self._cell_scales()
        correlated = variances.autoregression
        self._precisions = self._scales * (correlated.precisions() if correlated else 1)
        self._linked = layout.linked(self._precisions)
        self._exchange(panels, _NO_GRADIENTS)
        is_free = equations.is_unknown & ~(equations.is_fixed & random_only)
        is_active, fixed = np.ones(layout.size, bool), slice(equations.fixed_size)
        is_active[fixed] = is_free[fixed]
        for term in equations.terms:
            eigenvalues = self._eigenvalues[term.name]
            of_term = is_active[layout.unknowns[term.name]].reshape(-1, len(eigenvalues))
            of_term[term.relation.groups] = False  # A group has no common factors.
            of_term[:, : term.k] = is_free[equations.unknowns[term.name]].reshape(-1, term.k)
            of_term[:, eigenvalues == 0] = False
            for prior, eigenvalue in zip(layout.priors[term.name], eigenvalues, strict=True):
                blocks = np.full((2, 2, 1, 1), 1 / (eigenvalue or np.inf))
                assembly.exchange_prior(self._symbolic, prior, blocks, panels, False)
        self._factor = Factor(self._symbolic, panels, is_active)

    def solve(self, y: Floats) -> Floats:
        return self._to_effects @ self._latent_solution(self._in_cells(y))

    def projected(self, y: Floats) -> Floats:
        errors = self._in_cells(y)
        errors -= self._design @ self._latent_solution(errors)
        return (self._linked @ errors)[self._layout.cells]

    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]:
        x = self._factor.solve(self._to_effects.T @ contrasts)
        return self._to_effects @ x, (self._linked @ (self._design @ x))[self._layout.cells]

    def _in_factor(self, contrasts: sparse.csr_array) -> sparse.csr_array:
        return contrasts @ self._to_effects

    def log_determinant(self) -> float:
        total = self._factor.log_determinant + np.log(self._residuals)[self._classes].sum()
        total += sum(
            prior_log_determinant(t, self._eigenvalues[t.name]) for t in self.equations.terms
        )
        if correlated := self._variances.autoregression:
            return float(total + correlated.log_determinant())
        return float(total - np.log(self.equations.records.weights).sum())

    def traces(self, component: Component) -> Floats:
        """For a diagonal or factor-analytic G, only the diagonal."""
        if isinstance(component, Residual):
            number = self.equations.classes.index(component)
            return self._residual_traces[number].reshape(1, 1)
        assert isinstance(component, RandomTerm)
        name, k = component.name, component.k
        axes, eigenvalues = self._axes[name], self._eigenvalues[name]
        if self._forms[name] is None:  # The gradient by the axes is T @ axes @ diag(eigenvalues).
            return self._by_axes(name) / eigenvalues @ axes.T
        if not len(component.relation.groups):
            return np.diag(self._by_axes(name).diagonal() / eigenvalues[:k])
        sums = np.zeros((k, 2, 2, 1, 1))
        for prior, total in zip(self._layout.priors[name], sums, strict=False):
            assembly.exchange_prior(self._symbolic, prior, total, self._inverse.panels, True)
        levels, specific = np.count_nonzero(component.relation.precisions), eigenvalues[:k]
        return np.diag((levels - 2 * sums.reshape(k, -1).sum(axis=1) / specific) / specific)

    def loading_traces(self, term: RandomTerm) -> Floats:
        return self._by_axes(term.name)[:, term.k :]

    def correlation_traces(self) -> Floats:
        """trace(P dV) for each free correlation of the residuals."""
        correlated, traces = self._variances.autoregression, []
        assert correlated
        weights, field = 2 * self._scales * self._gradients[0], correlated.field
        for axis in range(len(field.axes)):
            by_cell = np.einsum("cl,cl->c", weights, correlated.precisions(axis))
            traces.append(
                np.bincount(field.sets, by_cell + correlated.log_determinant_changes(axis))
            )
        return np.ravel(traces)[correlated.is_free]

    def _cell_scales(self) -> tuple[np.ndarray, Floats]:
        """Each cell's class, and what its variance and the weights multiply its links by."""
        if field := self.equations.field:
            classes, deviations = field.classes, field.deviations
        else:
            classes = patterns_of(self.equations).of_record
            deviations = self.equations.records.weights**-0.5
        roots = 1 / deviations / np.sqrt(self._residuals)[classes]
        return classes, roots[:, None] * roots[self._layout.neighbours]

    def _exchange(self, panels: Floats, gradients: tuple[Floats, Floats]) -> None:
        layout, design = self._layout, self._design.data
        links = layout.neighbours, self._precisions
        assembly.exchange_links(self._symbolic, layout.incidence, links, design, panels, gradients)

    @cached_property
    def _gradients(self) -> tuple[Floats, Floats]:
        """Of log det C / 2, by the precisions and by the entries of all axes."""
        by_link, by_entry = np.zeros(self._precisions.shape), np.zeros(self._design.nnz)
        self._exchange(self._inverse.panels, (by_link, by_entry))
        return by_link, by_entry @ self._layout.values

    @cached_property
    def _residual_traces(self) -> Floats:
        leverages = 2 * np.einsum("cl,cl->c", self._precisions, self._gradients[0])
        return np.bincount(self._classes, 1 - leverages) / self._residuals

    def _by_axes(self, name: str) -> Floats:
        gradient = np.zeros(self._axes[name].shape)
        gradient[self._layout.masks[name]] = self._gradients[1][self._layout.entries[name]]
        return gradient

    def _in_cells(self, y: Floats) -> Floats:
        values = np.zeros((len(self._precisions), y.shape[1]))
        values[self._layout.cells] = y
        return values

    def _latent_solution(self, in_cells: Floats) -> Floats:
        return self._factor.solve(self._design.T @ (self._linked @ in_cells))

    @cached_property
    def _to_effects(self) -> sparse.csr_array:
        """Gives the equations' unknowns from the factor's."""
        equations, fixed = self.equations, np.arange(self.equations.fixed_size)
        parts = [(np.ones(len(fixed)), fixed, fixed)]
        for term in equations.in_order:
            axes, levels = self._axes[term.name], np.arange(len(term.relation))[:, None]
            effects, latent = np.nonzero(axes)
            rows = equations.unknowns[term.name].start + levels * term.k + effects
            columns = self._layout.unknowns[term.name].start + levels * len(axes.T) + latent
            values = np.tile(axes[effects, latent], len(levels))
            parts.append((values, rows.ravel(), columns.ravel()))
        values, *pairs = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, pairs), (equations.size, self._layout.size))


def _latent(
    term: RandomTerm, variances: Variances, unit: float
) -> tuple[int | None, Floats, Floats]:
    """The term's form, its axes, and the variance along each. `unit` is a residual variance."""
    specific, has_groups = variances.specific(term.name), bool(len(term.relation.groups))
    diagonal, largest = specific.diagonal(), variances.matrices[term.name].diagonal()
    if (term.k > 1 and term.spec.factors is None) or (
        abs(specific - np.diag(diagonal)) > 1e-10 * largest.max()
    ).any():
        if has_groups:
            raise InputError(
                f"with AR1 residuals and genetic groups, {term.name} must have one effect or a "
                "diagonal or factor-analytic covariance"
            )
        eigenvalues, axes = term_axes(term, variances.matrices[term.name] / unit)
        return None, axes, unit * eigenvalues
    loadings = variances.loadings.get(term.name, np.empty((term.k, 0)))
    diagonal = np.where(diagonal > NO_VARIANCE * largest, diagonal, 0)
    eigenvalues = np.append(
        diagonal.clip(has_groups * MIN_WITH_GROUPS * unit), [1] * len(loadings.T)
    )
    return len(loadings.T), np.hstack([np.eye(term.k), loadings]), eigenvalues
