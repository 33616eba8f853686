"""Whether one fit's model is a special case of another's, whatever the two formulas call things.

The mean and the covariance V of the records are both linear in the parameters. So it is enough to
apply them to random vectors, and to see if the larger model can reproduce the smaller's results.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import Component
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.summaries import Matrices

TOLERANCE = 1e-6  # The share of a probe's norm that may be left to rounding.


def has_fixed_effects_of(large: Equations, small: Equations) -> bool:
    """Whether the smaller model's fixed effects are combinations of the larger's."""
    columns = _fixed_columns(small)
    mean = columns @ np.random.default_rng(0).uniform(1, 2, columns.shape[1])
    mean += (small.records.offsets - large.records.offsets).ravel()
    residuals = large.response([mean]).residuals[:, 0]
    limit = TOLERANCE * np.linalg.norm(mean)
    if np.linalg.norm(residuals) > limit and (columns := _fixed_columns(large)).shape[1]:
        # That projection leaves out genetic groups, and factors that are too wide for it.
        residuals -= columns @ lsmr(columns, residuals, atol=1e-10, btol=1e-10, maxiter=1000)[0]
    return bool(np.linalg.norm(residuals) <= limit)


def _fixed_columns(equations: Equations) -> sparse.csc_array:
    """The design of the fixed effects and genetic groups, in columns of length 1."""
    size = equations.fixed_size
    blocks = [equations.design[:, np.flatnonzero(equations.is_unknown[:size])]]
    for term in (term for term in equations.terms if len(term.relation.groups)):
        groups = term.relation.groups
        genes = np.zeros((len(term.relation), len(groups)))
        genes[groups, np.arange(len(groups))] = 1
        shares = sparse.csr_array(term.relation.inherit(genes))
        blocks.append(term.design @ sparse.kron(shares, sparse.eye_array(term.k)))
    columns = sparse.hstack(blocks, "csc")
    lengths = np.sqrt(columns.power(2).sum(axis=0))
    return columns @ sparse.diags_array(1 / np.where(lengths > 0, lengths, 1))


def embed_variances(large: Fit, small: Fit) -> Matrices | None:
    """The larger model's variances that give a typical V of the smaller, or None if none do."""
    if not _has_correlations_of(large, small):
        return None
    typical, changes = _typical_variances(small), _linear_changes(large, small)
    scales = np.tile(large._solution.variances.scales, large.records)[:, None]
    count = 1 + 4 * len(changes) // len(scales)  # More equations than unknowns, also for few data.
    probes = np.random.default_rng(0).normal(size=(len(scales), count)) / scales

    def products(fit: Fit, matrices: list[tuple[str, Floats]]) -> Floats:
        """A column for each component's share of V @ probes, in units that all traits share."""
        components = {component.name: component for component in fit._equations.components}
        columns = np.empty((probes.size, len(matrices)))
        for column, (name, matrix) in zip(columns.T, matrices, strict=True):
            column[:] = (_apply(fit, components[name], matrix, probes) / scales).ravel()
        return columns

    target = products(small, list(typical.items())).sum(axis=1)
    difference = target - products(large, list(large._matrices.items())).sum(axis=1)
    directions = products(large, changes)
    lengths = np.linalg.norm(directions, axis=0)
    steps = np.linalg.lstsq(directions / np.where(lengths > 0, lengths, 1), difference)[0]
    steps /= np.where(lengths > 0, lengths, 1)
    size = np.linalg.norm(target) or np.linalg.norm(difference)  # A GLMM may have no variance.
    if np.linalg.norm(difference - directions @ steps) > TOLERANCE * size:
        return None
    matrices = large._matrices
    for step, (name, change) in zip(steps, changes, strict=True):
        matrices[name] = matrices[name] + step * change
    return matrices


def _has_correlations_of(large: Fit, small: Fit) -> bool:
    """Whether the larger model's AR1 residuals can be the smaller's. At 0 they are independent."""
    outer, inner = (fit._solution.variances.autoregression for fit in (large, small))
    if not outer:
        return not inner or not (inner.is_free.any() or inner.values.any())
    if not inner:
        return not outer.values[~outer.is_free].any()
    wide, narrow = outer.field.spec, inner.field.spec
    if {*wide.columns, *wide.by} != {*narrow.columns, *narrow.by} or {*wide.by} - {*narrow.by}:
        return False
    # Each record's correlations on the larger model's axes; a free one has a value of its own.
    wanted = np.where(inner.is_free, 2.0 + np.arange(len(inner.values)), inner.per_unit)
    by_record = wanted.reshape(inner.field.shape)[:, inner.field.sets[inner.field.cells]]
    by_column, sets = dict(zip(narrow.columns, by_record, strict=True)), outer.field.sets
    for axis, column in enumerate(wide.columns):
        numbers = axis * outer.field.shape[1] + sets[outer.field.cells]
        values, target = outer.per_unit, by_column.get(column, np.zeros(len(numbers)))
        is_free = outer.is_free[numbers]
        values[numbers[is_free]] = target[is_free]
        if not np.allclose(values[numbers], target):
            return False
    return True


def _linear_changes(large: Fit, small: Fit) -> list[tuple[str, Floats]]:
    """Factors can give the G of a term with no more of them, so then all its entries are free."""
    changes = list(large._sampling.changes)
    inner = {term.name: term for term in small._equations.terms}
    for name, loadings in large._solution.variances.loadings.items():
        k, factors = loadings.shape
        if (
            name not in inner
            or inner[name].k == 1
            or inner[name].spec.factors in range(factors + 1)
        ):
            for a, b in np.transpose(np.triu_indices(k, 1)):
                changes.append((name, change := np.zeros((k, k))))
                change[a, b] = change[b, a] = 1
    return changes


def is_on_boundary(fit: Fit, matrices: Matrices) -> bool:
    """Whether these variances have a lower rank than is typical of the fit's model."""
    typical, units = _typical_variances(fit), fit._solution.variances

    def rank(term: Component, matrix: Floats) -> int:
        return int((np.linalg.eigvalsh(units.to_solver_units(term, matrix)) > TOLERANCE).sum())

    return any(
        rank(term, matrices[term.name]) < rank(term, typical[term.name])
        for term in fit._equations.terms
    )


def _typical_variances(fit: Fit) -> Matrices:
    """The estimates with each free parameter moved, so that none is 0 or equal to another."""
    matrices, units, rng = fit._matrices, fit._solution.variances, np.random.default_rng(1)
    for component in (c for c in fit._equations.components if c.name in matrices):
        is_free = np.zeros((component.k, component.k), bool)
        for name, change in fit._sampling.changes:
            if name == component.name:
                is_free |= change != 0
        noise = rng.uniform(0.1, 0.5, is_free.shape) / component.k
        shift = units.to_user_units(component, np.eye(component.k) + (noise + noise.T) / 2)
        matrices[component.name] = matrices[component.name] + shift * is_free
    return matrices


def _apply(fit: Fit, component: Component, matrix: Floats, columns: Floats) -> Floats:
    """Z (K (x) G) Z' @ columns in the user's units, for the component's G = `matrix`."""
    units = fit._solution.variances
    scales = np.tile(units.scales, fit.records)[:, None]
    scaled = units.to_solver_units(component, matrix)
    effects = [component.predictions(c[:, None], scaled[None], CPU) for c in (scales * columns).T]
    return scales * component.observe(np.hstack(effects))
