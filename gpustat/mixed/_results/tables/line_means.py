"""The heritability of a line's mean over the plots of a trial series."""

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.mixed._design.levels import group_levels
from gpustat.mixed._equations.components import RandomTerm, of_unknowns
from gpustat.mixed._equations.covariances import covariance_times
from gpustat.mixed._inference.effects.errors import WALD
from gpustat.mixed._results.solved import Solved


def standard(fit: Solved, term: RandomTerm, trait: int) -> float:
    """The genetic variance over that of a line's mean, averaged over the lines.

    The average brings the harmonic means of the numbers of environments and of plots (Holland et
    al. 2003). Terms that lines share, such as blocks, do not count.
    """
    equations, matrices = fit._equations, fit._matrices
    records = np.flatnonzero(equations.records.observed[:, trait])
    (lines,), _ = group_levels(term.spec.columns, equations.records.frame.iloc[records])
    rows, plots = records * equations.trait_count + trait, np.bincount(lines)
    residuals = np.zeros(len(equations.records))
    for residual in equations.classes:
        variance = matrices[residual.name][trait, trait]
        residuals[residual.members] = variance * residual.relation.variances
    total = np.mean(np.bincount(lines, residuals[records]) / plots**2)
    for other in (other for other in equations.terms if trait in other.traits):
        levels, covariates = _uses(other, rows)
        matrix = matrices[other.name]
        if other.spec.relation:
            matrix = matrix * other.relation.typical_variance(levels)
        if len(np.unique(levels * len(plots) + lines)) == len(np.unique(levels)):
            total += _variance_of_means(lines, levels, covariates, matrix)
        if other is term:
            genetic = _main_variance(term, covariates, matrix)
    return float(genetic / total)


def cullis(fit: Solved, term: RandomTerm, pev: Floats, trait: int) -> float:
    """1 less the error variance of a difference between recorded lines over its prior variance."""
    equations, (effect, *others) = fit._equations, np.flatnonzero(term.traits == trait)
    if others:
        raise InputError(f"Cullis's heritability needs one effect, but {term.name} has several")
    if not (variance := fit._matrices[term.name][effect, effect]):
        return 0.0
    columns = np.unique(term.incidence.indices[term.incidence.indices % term.k == effect])
    lines, size = columns // term.k, term.incidence.shape[1]
    on_levels = sparse.csr_array((np.ones(len(lines)), columns, [0, len(lines)]), (1, size))
    total = of_unknowns(on_levels, term.relation, term.k)
    placed = sparse.eye_array(term.size, equations.size, k=equations.unknowns[term.name].start)
    contrast = sparse.csr_array(term.basis[effect, effect] * total @ placed)
    of_total = fit._errors.separate(contrast, WALD).covariance.item()
    related = (total @ covariance_times(term, np.eye(term.k), total.toarray().T)).item()
    prior = variance * (term.relation.variances[lines].sum() - related / len(lines))
    return float(np.clip(1 - (pev[lines, effect].sum() - of_total / len(lines)) / prior, 0, 1))


def _uses(term: RandomTerm, rows: Integers) -> tuple[Integers, Floats]:
    """Each observation's level, and its covariates on the user's effects."""
    entries = term.incidence[rows].tocoo()
    levels, covariates = np.zeros(len(rows), np.int64), np.zeros((len(rows), term.k))
    levels[entries.row], effects = np.divmod(entries.col, term.k)
    covariates[entries.row, effects] = entries.data
    return levels, (covariates @ np.linalg.inv(term.basis)).round(10)


def _variance_of_means(
    lines: Integers, levels: Integers, covariates: Floats, matrix: Floats
) -> float:
    """A line's mean weighs each of its environments equally, however many plots it has there."""
    kinds = np.unique(covariates @ np.sqrt(np.arange(2, len(matrix) + 2) + np.pi), False, True)[1]
    _, cells = np.unique(levels * len(levels) + kinds, return_index=True)
    counts, shares = np.bincount(lines[cells]), np.zeros((levels.max() + 1, len(matrix)))
    np.add.at(shares, levels[cells], covariates[cells] / counts[lines[cells], None])
    return float(((shares @ matrix) * shares).sum() / len(counts))


def _main_variance(term: RandomTerm, covariates: Floats, matrix: Floats) -> float:
    """The one variance, or with an effect for each environment, the mean covariance of two."""
    environments = np.unique(covariates, axis=0)
    if len(environments) > term.k:
        raise InputError(f"a line's mean needs {term.name} to have no slope on a covariate")
    between = environments @ matrix @ environments.T
    if len(between) == 1:
        return float(between.item())
    return max(float(between[~np.eye(len(between), dtype=bool)].mean()), 0)
