"""The likelihood-ratio test between two fits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gpustat._backend.arrays import Floats
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.mixed._analysis import nesting
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.glmm.fit import GeneralizedFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatio(Result):
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic : float
        Twice the difference of the log-likelihoods.
    df : int
        The number of parameters that only the larger model has.
    pvalue : float
        The chance of so large a statistic if the smaller model is true.
    is_mixture : bool
        Whether the reference is half chi-square(df - 1) and half chi-square(df).
    device : str
        Always "cpu".

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> test = mixed.likelihood_ratio_test(model.reml(), model.reml(fixed={"dam": 0}))
    >>> test.df, test.is_mixture
    (1, True)
    """

    statistic: float
    df: int
    pvalue: float
    is_mixture: bool

    def to_frame(self) -> pd.DataFrame:
        """Give the test as a table.

        Returns
        -------
        pandas.DataFrame
            One row, with the `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> test = mixed.likelihood_ratio_test(model.reml(), model.reml(fixed={"dam": 0}))
        >>> test.to_frame().round(1)
           statistic  df  pvalue
        0      143.2   1     0.0
        """
        return pd.DataFrame({name: [getattr(self, name)] for name in ("statistic", "df", "pvalue")})

    def _heading(self) -> str:
        reference = "a mixture of chi-squares" if self.is_mixture else "chi-square"
        return f"Likelihood-ratio test against {reference}"


def likelihood_ratio_test(first: Fit, second: Fit) -> LikelihoodRatio:
    """Test the smaller of two nested fits against the larger.

    The larger model must be able to give the smaller's fixed effects and covariance, with its own
    relations, weights and held variances. The formulas may be spelt differently, so `x` is nested
    in `poly(x, 2)`.

    A variance of 0 lies on a boundary. So if the smaller model lacks a random effect, the reference
    is the mixture of Stram and Lee (1994), which is conservative if it lacks several. The same
    holds for a Poisson model within a negative binomial one.

    Parameters
    ----------
    first, second : Fit
        Fits of the same records, in either order. Both are by REML, or both by ML. Only ML can
        compare fixed effects.

    Returns
    -------
    LikelihoodRatio
        The statistic, its degrees of freedom and its p-value.

    Raises
    ------
    InputError
        If the records differ, or the fits are not nested.

    References
    ----------
    Stram, D. O. and Lee, J. W. (1994). Variance components testing in the longitudinal mixed
    effects model. Biometrics 50, 1171-1177.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> birds = datasets.bluetits()[0]
    >>> small = mixed.Model("tarsus ~ sex + (1 | dam)", birds).ml()
    >>> large = mixed.Model("tarsus ~ sex + hatchdate + (1 | dam)", birds).ml()
    >>> round(mixed.likelihood_ratio_test(small, large).pvalue, 2)
    0.52
    """
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise InputError("likelihood_ratio_test takes two fits of Model.reml or Model.ml")
    small, large = sorted((first, second), key=lambda fit: fit.n_parameters)
    if small.thresholds is not None or large.thresholds is not None:
        raise InputError("likelihood_ratio_test takes fits of linear models or GLMMs")
    is_theta_infinite = _compare_families(small, large)
    if small._solution.restricted != large._solution.restricted or large.method == "BLUP":
        raise InputError("both fits must be by REML, or both by ML")
    small_y, large_y = (fit._link.observations(fit._solution) for fit in (small, large))
    if small_y.shape != large_y.shape or not np.allclose(
        small_y, large_y, 1e-9, 1e-9 * np.abs(large_y).max(axis=0)
    ):
        raise InputError("the fits are of different records, so their likelihoods do not compare")
    has_fixed_effects = nesting.has_fixed_effects_of(large._equations, small._equations)
    if large._solution.restricted and not (has_fixed_effects and _have_same_coding(small, large)):
        raise InputError(
            "REML likelihoods with different fixed effects do not compare; use Model.ml"
        )
    if (df := large.n_parameters - small.n_parameters) == 0:
        raise _not_nested("they have equally many parameters")
    if not has_fixed_effects:
        raise _not_nested("the smaller has fixed effects that the larger lacks")
    if (variances := nesting.embed_variances(large, small)) is None:
        raise _not_nested(
            "no variances of the larger give the covariance of the smaller, because of other "
            "random terms, relations, weights, residual classes or held variances"
        )
    statistic = 2 * (large.loglik - small.loglik)
    if np.isnan(statistic):
        raise InputError("these models are beyond a factorisation's reach, so they have no loglik")
    if statistic < -1e-4:
        raise InputError(
            "the larger model fits worse, so it is not converged or they are not nested"
        )
    statistic = statistic if statistic > 1e-8 else 0.0
    pvalue, is_mixture = chdtrc(df, statistic), nesting.is_on_boundary(large, variances)
    is_mixture |= is_theta_infinite
    if is_mixture:
        pvalue = (pvalue + (chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
    return LikelihoodRatio(
        statistic=statistic, df=df, pvalue=float(pvalue), is_mixture=is_mixture, device="cpu"
    )


def _compare_families(small: Fit, large: Fit) -> bool:
    """Refuse families that are not nested. Tell if the smaller has the larger's limit of theta."""
    if small._link.is_linear and large._link.is_linear:
        return False
    if not (isinstance(small, GeneralizedFit) and isinstance(large, GeneralizedFit)):
        raise _not_nested("their families differ")
    if small.method != "ML" or large.method != "ML":
        raise InputError("both fits must be by ML; a mode or a fit by PQL has no likelihood")
    if small.link != large.link or small._estimates_theta > large._estimates_theta:
        raise _not_nested("their families or links differ")
    if not large._estimates_theta and small.theta != large.theta:
        raise _not_nested("their families or values of theta differ")
    if small.nodes != large.nodes and small.variances and large.variances:
        raise InputError("the fits have different nodes, so their likelihoods do not compare")
    weights = [fit._family.weights * fit._family.trials for fit in (small, large)]
    if small.records == large.records and not np.allclose(weights[0], weights[1]):
        raise _not_nested("their trials or weights differ")
    return large._estimates_theta and small.theta is None


def _not_nested(reason: str) -> InputError:
    return InputError(f"the fits are not nested: {reason}; compare their aic")


def _have_same_coding(*fits: Fit) -> bool:
    """The restricted likelihood changes with the scale of a fixed effect's column."""
    first, second = map(_fingerprint, fits)
    return first.shape == second.shape and np.allclose(first, second, 1e-10, 0)


def _fingerprint(fit: Fit) -> Floats:
    """Each fixed column's weighted sum of squares, and the rank of them all."""
    equations = fit._equations
    fixed = equations.design[:, : equations.fixed_size]
    ramp = np.cos(np.arange(fixed.shape[0]))  # Tells apart columns of the same values.
    marks = (fixed.power(2).T @ (2 + ramp))[equations.is_unknown[: equations.fixed_size]]
    return np.append(np.sort(marks), equations.ranks.sum())
