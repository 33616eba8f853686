"""What a fit says about its fixed effects: tests, contrasts and marginal means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from numpy.typing import ArrayLike

from gpustat._core.checks import choice, fraction
from gpustat._errors import InputError
from gpustat.mixed._inference.effects.errors import KENWARD_ROGER, METHODS, SATTERTHWAITE
from gpustat.mixed._results.solved import Solved
from gpustat.mixed._results.tables import effects
from gpustat.mixed._results.tables.means import ADJUSTMENTS, Means

_TYPES = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tested(Solved):
    """A solution whose fixed effects can be tested."""

    @cached_property
    def fixed_cov(self) -> pd.DataFrame:
        """The covariance of the estimated fixed effects, with the variances taken as known.

        It is labelled like the rows of `fixed` on both sides, and is NaN for aliased effects.
        """
        return effects.fixed_covariance(self._errors)

    def tests(self, df: str = SATTERTHWAITE, *, level: float = 0.95) -> pd.DataFrame:  # noqa: PT028
        """Test each fixed effect against 0.

        Parameters
        ----------
        df : {"satterthwaite", "kenward-roger", "wald"}
            How to allow for the uncertainty of the variances. Kenward and Roger's method also
            widens the standard errors, and needs a linear model that was fitted by REML. Wald tests
            take the variances as known, and have infinite degrees of freedom. They replace
            Satterthwaite's if the variances were given, or the model is not linear or is too large
            to factorise.
        level : float
            The confidence level of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each effect, with its `estimate`, `se`, `df`, the t `statistic`, its two-sided
            `pvalue`, and the interval from `low` to `high`.

        References
        ----------
        Satterthwaite, F. E. (1946). An approximate distribution of estimates of variance
        components. Biometrics Bulletin 2, 110-114.

        Kenward, M. G. and Roger, J. H. (1997). Small sample inference for fixed effects from
        restricted maximum likelihood. Biometrics 53, 983-997.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.tests(df="kenward-roger")[["estimate", "se", "df"]].round({"df": 0}).round(2)
                     estimate    se     df
        Intercept       -0.40  0.06  171.0
        sex[T.Male]      0.77  0.06  760.0
        sex[T.UNK]       0.16  0.13  781.0
        """
        return effects.effect_tests(self._errors, self._method(df), fraction(level, "level"))

    def anova(self, type: int | str = 3, df: str = SATTERTHWAITE) -> pd.DataFrame:
        """Test each fixed term. The results do not depend on how the factors are coded.

        Parameters
        ----------
        type : {1, 2, 3}
            Type 1 tests each term after those before it. Type 2 tests it after all terms that do
            not contain it. Type 3 tests it after all others, and averages equally over the levels
            of the factors with which it interacts.
        df : {"satterthwaite", "kenward-roger", "wald"}
            How to allow for the uncertainty of the variances, as in `tests`.

        Returns
        -------
        pandas.DataFrame
            A row for each term, with `num_df`, `den_df`, the F `statistic` and its `pvalue`. Wald's
            chi-square is `num_df` times F.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + hatchdate + (1 | dam)", datasets.bluetits()[0])
        >>> model.reml().anova(type=2)[["num_df", "statistic"]].round(1)
                   num_df  statistic
        term
        sex             2       89.2
        hatchdate       1        0.4
        """
        if str(type) not in _TYPES:
            raise InputError(f"type must be 1, 2 or 3, not {type!r}")
        return effects.anova(self._errors, _TYPES[str(type)], self._method(df))

    def contrast(
        self,
        matrix: ArrayLike
        | Mapping[str, ArrayLike | Mapping[str, float]]
        | Mapping[tuple[str, str], float],
        df: str = SATTERTHWAITE,
        *,
        value: ArrayLike = 0,
        joint: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate and test linear combinations of the fixed effects.

        Parameters
        ----------
        matrix : array_like, pandas.DataFrame, pandas.Series or dict
            A row of weights for each contrast, in the order of `fixed`. A DataFrame, Series or dict
            names its effects, and the others get 0. With several traits a name is a pair, such as
            ``("tarsus", "hatchdate")``. A dict of such rows names its contrasts.
        df : {"satterthwaite", "kenward-roger", "wald"}
            How to allow for the uncertainty of the variances, as in `tests`.
        value : float or array_like
            What the contrasts equal under the hypothesis.
        joint : bool
            Whether to test all of them together.
        level : float
            The confidence level of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each contrast as in `tests`, or if `joint` one row as in `anova`. A contrast
            that the data do not determine is NaN.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.contrast({"sex[T.Male]": 1, "sex[T.UNK]": -1})["estimate"].round(2).tolist()
        [0.61]
        >>> fit.contrast([[0, 1, 0], [0, 0, 1]], joint=True)["num_df"].item()
        2
        """
        method, level = self._method(df), fraction(level, "level")
        return effects.contrast_tests(self._errors, matrix, value, joint, method, level)

    def means(
        self,
        factors: str | Sequence[str],
        df: str = SATTERTHWAITE,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, ArrayLike] | None = None,
        pairwise: bool = False,
        adjust: str = "tukey",
        level: float = 0.95,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute estimated marginal means, or their pairwise differences.

        A mean averages the fixed effects equally over the levels of the other factors, with each
        covariate at its mean. A covariate with only two values counts as a factor, and a factor
        that is nested in another is averaged within it.

        Parameters
        ----------
        factors : str or list of str
            The columns whose levels get a mean, such as "variety" or "variety:site".
        df : {"satterthwaite", "kenward-roger", "wald"}
            How to allow for the uncertainty of the variances, as in `tests`.
        by : str or list of str, optional
            Columns within whose levels the means are given and compared.
        at : dict, optional
            The value or values to use for any covariate or factor, such as ``{"age": [2, 4]}``.
        pairwise : bool
            Whether to give the differences of all pairs of means.
        adjust : {"tukey", "bonferroni", "none"}
            How the p-values and intervals allow for the number of pairs in each level of `by`.
        level : float
            The confidence level of the intervals.
        scale : {"response", "link"}
            The scale of the means of a generalised model. Differences are always on the link's.

        Returns
        -------
        pandas.DataFrame
            A row for each level, with its `estimate`, `se`, `df`, `low` and `high`; or if
            `pairwise`, a row for each pair as in `tests`. What the data do not determine is NaN.

        References
        ----------
        Searle, S. R., Speed, F. M. and Milliken, G. A. (1980). Population marginal means in the
        linear model: an alternative to least squares means. The American Statistician 34, 216-221.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.means("sex", pairwise=True)["estimate"].round(2).to_dict()
        {'Fem - Male': -0.77, 'Fem - UNK': -0.16, 'Male - UNK': 0.61}
        """
        method, level = self._method(df), fraction(level, "level")
        means, adjust = Means(self._errors, factors, by, at), choice(adjust, "adjust", ADJUSTMENTS)
        if pairwise:
            return means.differences(adjust, method, level)
        return self._link.on_scale(means.table(method, level), scale)

    def _method(self, df: str) -> str:
        """The method that serves for `df`, which may be spelt as in R."""
        method = choice(str(df).lower().replace("_", "-"), "df", METHODS)
        if method == KENWARD_ROGER and (self.thresholds is not None or not self._link.is_linear):
            raise InputError("Kenward and Roger's method is for linear models; use df='wald'")
        return self._errors.available(method)
