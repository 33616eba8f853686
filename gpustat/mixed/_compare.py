"""The likelihood-ratio test between two fits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.mixed._fit import Fit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatio(Result):
    """`is_mixture` tells if the reference is half chi-square(df - 1) and half chi-square(df)."""

    statistic: float
    df: int
    pvalue: float
    is_mixture: bool

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({name: [getattr(self, name)] for name in ("statistic", "df", "pvalue")})

    def _heading(self) -> str:
        reference = "a mixture of chi-squares" if self.is_mixture else "chi-square"
        return f"Likelihood-ratio test against {reference}"


def likelihood_ratio_test(first: Fit, second: Fit) -> LikelihoodRatio:
    """Test the smaller of two nested fits against the larger.

    A variance of 0 lies on a boundary, so if the smaller lacks a random effect the reference is
    the mixture of Stram and Lee (1994). For several such effects at once it is conservative.
    """
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise InputError("likelihood_ratio_test takes two fits of Model.reml or Model.ml")
    small, large = sorted((first, second), key=lambda fit: fit.n_parameters)
    if small._solution.restricted != large._solution.restricted or large.method == "BLUP":
        raise InputError("both fits must be by REML, or both by ML")
    (small_y, small_columns), (large_y, large_columns) = map(_data, (small, large))
    if small_y.shape != large_y.shape or not np.allclose(
        small_y, large_y, 1e-9, 1e-9 * np.abs(large_y).max()
    ):
        raise InputError("the fits are of different records, so their likelihoods do not compare")
    if large._solution.restricted and not _have_same_columns(small_columns, large_columns):
        raise InputError(
            "REML likelihoods with different fixed effects do not compare; use Model.ml"
        )
    df = large.n_parameters - small.n_parameters
    if df == 0 or not _effects(small) <= _effects(large):
        raise InputError("the fits are not nested; compare their aic")
    statistic = 2 * (large.loglik - small.loglik)
    if np.isnan(statistic):
        raise InputError("these models are beyond a factorisation's reach, so they have no loglik")
    if statistic < -1e-4:
        raise InputError(
            "the larger model fits worse, so it is not converged or they are not nested"
        )
    statistic = statistic if statistic > 1e-8 else 0.0
    pvalue, is_mixture = chdtrc(df, statistic), _effects(small) != _effects(large)
    if is_mixture:
        pvalue = (pvalue + (chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
    return LikelihoodRatio(
        statistic=statistic, df=df, pvalue=float(pvalue), is_mixture=is_mixture, device="cpu"
    )


def _data(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The observations, and a fingerprint of the fixed effects: weighted sums of squares."""
    solution, equations = fit._solution, fit._solution.equations
    fixed = equations.design[:, : equations.fixed_size]
    y = solution.y[:, 0] * np.tile(solution.variances.scales, len(equations.records))
    ramp = np.cos(np.arange(len(y)))  # Tells apart columns that only their order of records does.
    marks = np.sort((fixed.power(2).T @ (2 + ramp))[equations.is_unknown[: equations.fixed_size]])
    return y + fixed @ solution.least_squares, np.append(marks, equations.ranks.sum())


def _have_same_columns(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, 1e-10, 0)


def _effects(fit: Fit) -> set[tuple[object, ...]]:
    """The random effects that are not held at a variance of 0."""
    effects, free = set[tuple[object, ...]](), {name for name, _ in fit._sampling.changes}
    for term in fit._solution.equations.terms:
        if term.name in free or fit.variances[term.name].to_numpy().any():
            spec = term.spec
            columns = spec.columns if spec.relation else [spec.columns]
            effects |= {
                (spec.relation, c, t, label)
                for t, own in term.parts
                for label in own.labels
                for c in columns
            }
    return effects
