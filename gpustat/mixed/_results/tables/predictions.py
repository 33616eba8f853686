"""The errors of predictions for rows of data."""

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat.mixed._design.levels import codes_in, respell_booleans
from gpustat.mixed._equations.components import RandomTerm, of_unknowns
from gpustat.mixed._inference.effects.errors import Errors
from gpustat.mixed._results.summaries import Matrices
from gpustat.mixed._results.tables.effects import estimable, of_centred


def prediction_errors(
    errors: Errors, variances: Matrices, frame: pd.DataFrame, trait: int, terms: list[RandomTerm]
) -> Floats:
    """The standard error of each row's fixed effects plus these terms' predictions.

    A level that the model does not know is predicted as 0, and so adds its whole variance.
    """
    equations = errors.solution.equations
    fixed, of_new_levels = equations.fixed[trait], np.zeros(len(frame))
    contrasts = of_centred(equations, trait, fixed.design.matrix(frame) @ fixed.uncentring)
    is_known = estimable(equations, contrasts)
    for term in (term for term in terms if trait in term.traits):
        covariates, codes = _effects_in(term, frame, trait)
        unseen = np.where(codes < 0, covariates, 0)
        of_new_levels += ((unseen @ variances[term.name]) * unseen).sum(axis=1)
        rows, effects = np.nonzero((codes >= 0) & (covariates != 0))
        entries = covariates[rows, effects], (rows, codes[rows, effects] * term.k + effects)
        on_levels = sparse.csr_array(entries, (len(frame), len(term.levels) * term.k))
        on_levels @= sparse.kron(sparse.eye_array(len(term.levels)), term.basis, "csr")
        start = equations.unknowns[term.name].start
        placed = sparse.eye_array(term.size, equations.size, k=start, format="csr")
        contrasts += of_unknowns(on_levels, term.relation, term.k) @ placed
    variance = errors.variances(contrasts) + of_new_levels
    return np.where(is_known, np.sqrt(variance.clip(0)), np.nan)


def _effects_in(term: RandomTerm, frame: pd.DataFrame, trait: int) -> tuple[Floats, np.ndarray]:
    """For each row and each of the term's effects, the covariate and the level, or -1."""
    for column, known in zip(term.spec.columns, term.ids, strict=True):
        frame = respell_booleans(frame, column, known)
    levels = np.transpose(codes_in(term.spec, frame, term.levels))
    values = dict(term.parts)[trait].matrix(frame).toarray()
    covariates, codes = np.zeros((len(frame), term.k)), np.zeros((len(frame), term.k), int)
    covariates[:, term.traits == trait] = np.tile(values, levels.shape[1])
    codes[:, term.traits == trait] = np.repeat(levels, values.shape[1], axis=1)
    return covariates, codes
