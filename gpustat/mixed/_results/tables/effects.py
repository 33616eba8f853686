"""Tables of tests of fixed effects: one by one, by term, and for the user's contrasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.blas import blas_threads
from gpustat._core.checks import finite_array
from gpustat._errors import InputError, warn
from gpustat.mixed._design.fixed import MAX_DENSE
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.effects import statistics
from gpustat.mixed._inference.effects.errors import MAX_WEIGHTS, WALD, Errors, Moments
from gpustat.mixed._inference.effects.hypotheses import hypotheses, is_estimable
from gpustat.mixed._inference.effects.reduction import wald_by_reduction
from gpustat.mixed._inference.effects.statistics import FTest
from gpustat.mixed._solvers.iterative import WIDTH

WIDE = (
    200  # A term with more effects is not listed, and in a large model not solved for one by one.
)
MAX_PRINTED_WORK = 1e8  # Entries of the design times the effects that printing a fit solves for.


def t_table(estimates: Floats, moments: Moments, level: float, value: Any = 0) -> pd.DataFrame:
    """Two-sided tests against `value`, and intervals."""
    errors, df = np.sqrt(moments.adjusted.clip(0)), statistics.degrees_of_freedom(moments)
    errors, df = (np.where(np.isnan(estimates), np.nan, values) for values in (errors, df))
    ratios = (estimates - value) / np.where(errors > 0, errors, np.nan)
    margins = errors * statistics.t_critical(1 - level, df)
    return pd.DataFrame(
        {
            "estimate": estimates,
            "se": errors,
            "df": df,
            "statistic": ratios,
            "pvalue": statistics.t_pvalues(ratios, df),
            "low": estimates - margins,
            "high": estimates + margins,
        }
    )


def of_centred(equations: Equations, trait: int, contrasts: Any) -> sparse.csr_array:
    """Contrasts of one trait's centred effects, over all columns of the equations' design."""
    rows = sparse.csr_array(contrasts)
    entries = rows.data, equations.fixed_unknowns[trait][rows.indices], rows.indptr
    return sparse.csr_array(entries, (rows.shape[0], equations.size))


def coefficients(equations: Equations) -> sparse.csr_array:
    """The contrasts that give the fixed effects of the user's columns."""
    blocks = [of_centred(equations, t, fixed.uncentring) for t, fixed in enumerate(equations.fixed)]
    return sparse.vstack(blocks, "csr")


def estimable(equations: Equations, contrasts: sparse.csr_array) -> np.ndarray:
    """Whether the data determine each contrast."""
    pairs = zip(equations.fixed, equations.fixed_unknowns, strict=True)
    return np.all([is_estimable(fixed, contrasts[:, columns]) for fixed, columns in pairs], axis=0)


def estimates_of(errors: Errors, contrasts: sparse.csr_array, what: str) -> Floats:
    """NaN, with a warning, for those that depend on which aliased effects were set to 0."""
    if not (is_known := estimable(errors.solution.equations, contrasts)).all():
        warn(
            f"{np.count_nonzero(~is_known):,} of the {len(is_known):,} {what} cannot be estimated, "
            "because of empty cells or confounded effects, and are NaN"
        )
    return np.where(is_known, contrasts @ errors.effects, np.nan)


def is_aliased(equations: Equations) -> np.ndarray:
    return np.concatenate([fixed.is_aliased for fixed in equations.fixed])


def is_wide(equations: Equations) -> np.ndarray:
    """Whether each fixed effect belongs to a term with very many."""
    widths = np.array([t.stop - t.start for f in equations.fixed for t in f.design.terms], int)
    return np.repeat(widths > WIDE, widths)


def effect_tests(errors: Errors, method: str, level: float) -> pd.DataFrame:
    solution, equations = errors.solution, errors.solution.equations
    estimates, is_solved = np.concatenate(solution.fixed()), ~is_aliased(equations)
    variances = np.full(len(estimates), np.nan)
    if len(estimates) * solution.y.size > MAX_WEIGHTS and is_wide(equations).any():
        is_solved &= ~is_wide(equations)
        variances = solution.fixed_errors() ** 2
    solved = errors.separate(coefficients(equations)[is_solved], method)
    moments = Moments(variances, variances.copy(), np.zeros((len(solved.changes), len(variances))))
    for whole, part in zip(moments, solved, strict=True):
        whole[..., is_solved] = part
    return t_table(estimates, moments, level).set_axis(equations.fixed_index())


def printed_effects(errors: Errors, estimates: pd.Series) -> pd.DataFrame:
    """The estimates, with the standard errors of those that are listed unless that takes long."""
    equations, se = errors.solution.equations, np.full(len(estimates), np.nan)
    is_listed = ~is_aliased(equations) & ~is_wide(equations)
    if is_listed.any() and errors.is_factorised:
        se = errors.solution.fixed_errors()
    elif 0 < is_listed.sum() <= max(WIDTH, MAX_PRINTED_WORK / equations.design.nnz):
        contrasts = coefficients(equations)[is_listed]
        se[is_listed] = np.sqrt(errors.separate(contrasts, WALD).covariance)
    return estimates.to_frame().assign(se=se)


def fixed_covariance(errors: Errors) -> pd.DataFrame:
    equations = errors.solution.equations
    index, is_free = equations.fixed_index(), ~is_aliased(equations)
    covariance = errors.joint(coefficients(equations)[is_free], WALD).covariance
    return pd.DataFrame(covariance, index[is_free], index[is_free]).reindex(index, columns=index)


def anova(errors: Errors, kind: int, method: str) -> pd.DataFrame:
    equations, rows = errors.solution.equations, {}
    records = equations.records
    max_rows = MAX_DENSE if errors.is_factorised else WIDE
    with blas_threads():
        for trait, fixed in enumerate(equations.fixed):
            for name, hypothesis in hypotheses(fixed, records.of_trait(trait), kind, max_rows):
                if hypothesis is None:
                    test = FTest(np.nan, np.nan, np.nan, np.nan)
                elif isinstance(hypothesis, str):
                    test = wald_by_reduction(errors, trait, hypothesis)
                else:
                    test = _joint_test(errors, of_centred(equations, trait, hypothesis), method)
                rows[records.traits[trait], name] = test
    index = pd.MultiIndex.from_tuples(list(rows), names=["trait", "term"])
    table = pd.DataFrame(list(rows.values()), index, list(FTest._fields))
    return table if equations.trait_count > 1 else table.droplevel("trait")


def contrast_tests(
    errors: Errors, matrix: Any, value: Any, joint: bool, method: str, level: float
) -> pd.DataFrame:
    equations = errors.solution.equations
    names, weights = _read_contrasts(matrix, equations.fixed_index())
    values = to_host(finite_array(value, "value")).ravel()
    if len(values) not in (1, len(names)):
        raise InputError(f"value must be one number, or one for each of {len(names)} contrasts")
    contrasts = weights @ coefficients(equations)
    estimates = estimates_of(errors, contrasts, "contrasts")
    if joint:
        test = statistics.f_test(estimates - values, errors.joint(contrasts, method), method)
        return pd.DataFrame([test], ["joint"])
    return t_table(estimates, errors.separate(contrasts, method), level, values).set_axis(names)


def _joint_test(errors: Errors, contrasts: sparse.csr_array, method: str) -> FTest:
    if not contrasts.shape[0]:
        return FTest(0, np.nan, np.nan, np.nan)
    return statistics.f_test(contrasts @ errors.effects, errors.joint(contrasts, method), method)


def _read_contrasts(matrix: Any, effects: pd.Index) -> tuple[pd.Index, sparse.csr_array]:
    """The names of the contrasts, and their weights for the fixed effects."""
    if isinstance(matrix, Mapping):
        if not any(map(pd.api.types.is_list_like, matrix.values())):
            return _read_contrasts(pd.Series(matrix), effects)
        rows = [_read_contrasts(row, effects)[1] for row in matrix.values()]
        if any(row.shape[0] != 1 for row in rows):
            raise InputError("each named contrast must be one row of weights")
        return pd.Index(list(matrix)), sparse.vstack(rows, "csr")
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    names, columns = None, np.arange(len(effects))
    if isinstance(matrix, pd.DataFrame):
        names = matrix.index
        if not isinstance(matrix.columns, pd.RangeIndex):
            columns = effects.to_flat_index().get_indexer(matrix.columns.to_flat_index())
            if (columns < 0).any():
                raise InputError(
                    f"the model has no fixed effect {matrix.columns[columns.argmin()]!r}; its own "
                    f"are {list(effects[:30])}"
                )
            matrix = matrix.fillna(0)
    weights = matrix.toarray() if sparse.issparse(matrix) else matrix
    weights = np.atleast_2d(to_host(finite_array(weights, "the contrast")))
    if weights.shape[1:] != columns.shape or not weights.size:
        raise InputError(
            f"a contrast needs a weight for each of the {len(effects):,} fixed effects, but has "
            f"the shape {weights.shape}; or name the effects, in a dict or a DataFrame"
        )
    selection = sparse.eye_array(len(effects), format="csr")[columns]
    return pd.RangeIndex(len(weights)) if names is None else names, (
        sparse.csr_array(weights) @ selection
    )
