"""A solved mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Unpack

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.settings import config
from gpustat._core.types import Seed
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results.estimates import HeritabilityOptions
from gpustat.mixed._results.scan import Scan
from gpustat.mixed._results.scans import Scans, scan_fit
from gpustat.mixed._results.summaries import Matrices, Uncertainty
from gpustat.mixed._results.tables import effects, intervals
from gpustat.mixed._results.tables.summary import (
    METHOD_NAMES,
    NUMBER,
    Summary,
    as_text,
    fixed_lines,
)
from gpustat.mixed._results.trial import Trial

_AT_GIVEN_VARIANCES = "BLUP", "Posterior mode"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Trial):
    """A mixed model that was solved at one set of variances, by `Model.blup`, `reml` or `ml`.

    What needs a factorisation, such as a standard error, is computed when it is first asked for.

    Attributes
    ----------
    formula : str
        The model's formula.
    method : str
        "REML", "stochastic REML" or "ML"; or at given variances "BLUP" or "Posterior mode".
    records : int
        The number of records.
    variances : dict of pandas.DataFrame
        A k x k covariance matrix for each term with k effects, and for "residual".
    random : dict of pandas.DataFrame
        The predictions of each term, with a row for each id and a column for each effect.
    aliased : tuple of str
        The fixed effects and genetic groups that depend on others, and so were set to 0.
    converged : bool
        Whether the iteration reached its tolerance.
    iterations : int
        The Newton steps, or at given variances the iterations of conjugate gradients.
    boundary : tuple of str
        The terms whose estimate has a variance of 0 or a correlation of 1 or -1.
    seed : int or None
        The seed of a stochastic fit, which repeats it when passed as `rng`.
    thresholds : pandas.Series or None
        The cut points of a threshold trait.
    categories : tuple
        The categories of a threshold trait, in order.
    device : str
        Where the fit ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
    >>> fit.fixed.round(2)
                 estimate    se
    Intercept       -0.40  0.06
    sex[T.Male]      0.77  0.06
    sex[T.UNK]       0.16  0.13
    """

    converged: bool
    _monte_carlo: Uncertainty

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """The `estimate` and `se` of each fixed effect, by trait first if there are several.

        The `se` is NaN if the model is too large to factorise.
        """
        return self._estimates.to_frame().assign(se=self._solution.fixed_errors())

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, with lme4's constant; restricted unless the method is "ML".

        It is NaN if the model is too large to factorise.
        """
        return self._solution.loglik()

    @property
    def n_parameters(self) -> int:
        """The number of fixed effects and variance components that were estimated."""
        return int(self._solution.equations.ranks.sum()) + self._variance_parameters

    @property
    def aic(self) -> float:
        """Akaike's information criterion, which counts the `n_parameters`."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, for the number of observed values of all traits."""
        observations = self._equations.records.observed.sum()
        return float(np.log(observations)) * self.n_parameters - 2 * self.loglik

    @property
    def variance_se(self) -> dict[str, pd.DataFrame]:
        """The standard errors of the `variances`, from the average information.

        They are NaN for what was held or lies on a boundary, and the others take that as known.
        """
        return self._errors_of_variances(self._sampling)

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The standard deviation of stochastic REML's variances about exact REML's."""
        return self._errors_of_variances(self._monte_carlo)

    def scan(
        self,
        genotypes: Genotypes | None = None,
        term: str | None = None,
        *,
        loco: bool | None = False,
        method: str = "auto",
        n_resamples: int | None = None,
        rng: Seed = None,
        device: str | None = None,
    ) -> Scan | Scans:
        """Test each marker as one more fixed effect, at this fit's variances.

        A generalised model gets score tests, whose binomial tails are corrected by the saddlepoint
        approximation.

        Parameters
        ----------
        genotypes : Genotypes, optional
            The markers to test. The default is the term's own.
        term : str, optional
            The term whose ids are those of the genotypes. The default is the first with a relation.
        loco : bool or None
            Whether to leave each marker's chromosome out of the genomic terms while it is tested.
            None does so if there are several chromosomes. An exact scan of an exact REML or ML fit
            then estimates the variances again for each chromosome.
        method : {"auto", "exact", "sampled"}
            How the standard errors are found. "exact" needs a factorisation, and "auto" uses one
            where it is within reach.
        n_resamples : int, optional
            The number of data sets to simulate for the genome-wide threshold. The default is 999,
            or 199 for the sampled method. With 0 there is no threshold.
        rng : int or numpy.random.Generator, optional
            The seed. The result records the one that was used.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Scan or Scans
            One trait gives a `Scan`. Several give `Scans`, with a joint test of them all.

        References
        ----------
        Kang, H. M. et al. (2010). Variance component model to account for sample structure in
        genome-wide association studies. Nature Genetics 42, 348-354.

        Zhou, W. et al. (2018). Efficiently controlling for case-control imbalance and sample
        relatedness in large-scale genetic association studies. Nature Genetics 50, 1335-1341.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> model.reml().scan(n_resamples=0).pvalue.nsmallest(2).round(4).to_dict()
        {'wPt.2185': 0.0001, 'c.304701': 0.0002}
        """
        self._equations.require_independent_residuals("a scan")
        with config(device=device):
            return scan_fit(self, genotypes, term, loco, method, n_resamples, rng)

    def variance_table(self) -> pd.DataFrame:
        """List all variances and covariances in one table.

        Returns
        -------
        pandas.DataFrame
            A row for each term and effect, with the `estimate`, its `se` if it was estimated, and
            its `sd` or `correlation`. A stochastic fit adds the `monte_carlo_error`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.variance_table()["sd"].round(2).tolist()
        [0.5, 0.78]
        """
        columns = {}
        if self._sampling.changes:
            columns["se"] = self.variance_se
        if self.seed is not None:
            columns["monte_carlo_error"] = self.monte_carlo_error
        return self._table_of_variances(columns)

    def intervals(
        self,
        method: str = "profile",
        *,
        level: float = 0.95,
        n_resamples: int = 999,
        rng: Seed = None,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Compute confidence intervals for the variances, correlations and heritabilities.

        Parameters
        ----------
        method : {"profile", "bootstrap"}
            "profile" keeps the values that a likelihood-ratio test would not reject. It uses the
            fit's own likelihood, and so needs exact REML or ML. "bootstrap" refits data that are
            simulated from the fit, and takes percentiles.
        level : float
            The confidence level of the intervals.
        n_resamples : int
            The number of data sets that the bootstrap simulates.
        rng : int or numpy.random.Generator, optional
            The seed of the bootstrap. The table's ``attrs["seed"]`` repeats it.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        pandas.DataFrame
            The `estimate`, `low` and `high` by quantity, term and effect. What was held has no
            limits. Each term with a relation has its heritability here, unless that needs the
            options of `heritability_interval`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.intervals().loc["variance", "dam"].round(2).to_numpy().tolist()
        [[0.25, 0.17, 0.36]]
        """
        quantities = intervals.quantities(self)
        return intervals.table(self, quantities, method, level, n_resamples, rng, device)

    def heritability_interval(
        self,
        term: str,
        level: float = 0.95,
        *,
        method: str = "profile",
        n_resamples: int = 999,
        rng: Seed = None,
        device: str | None = None,
        **options: Unpack[HeritabilityOptions],
    ) -> pd.Series | pd.DataFrame:
        """Compute a confidence interval for `heritability`.

        Parameters
        ----------
        term : str
            The genetic term.
        level : float
            The confidence level.
        method : {"profile", "bootstrap"}
            The kind of interval, as in `intervals`.
        n_resamples : int
            The number of data sets that the bootstrap simulates.
        rng : int or numpy.random.Generator, optional
            The seed of the bootstrap.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.
        **options
            The options `at`, `column` and `parent` of `heritability`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The limits `low` and `high`. Several traits get a row each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> model.reml().heritability_interval("A(animal)").round(2).to_dict()
        {'low': 0.44, 'high': 0.76}
        """
        quantities = intervals.heritabilities(self, term, **options)
        table = intervals.table(self, quantities, method, level, n_resamples, rng, device)
        table = table[["low", "high"]].droplevel(["quantity", "term"]).rename_axis(None)
        return table if len(table) > 1 else table.iloc[0].rename(None)

    def summary(self, df: str = "satterthwaite", *, level: float = 0.95) -> Summary:
        """Report the likelihood, the variances and the tests of the fixed effects together.

        Parameters
        ----------
        df : {"satterthwaite", "kenward-roger", "wald"}
            How to allow for the uncertainty of the variances, as in `tests`.
        level : float
            The confidence level of the intervals.

        Returns
        -------
        Summary
            A report to print, whose tables can also be read.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.summary().criteria.round(1).to_dict()
        {'loglik': -1043.4, 'aic': 2096.8, 'bic': 2120.4}
        """
        tests, variances = self.tests(df, level=level), self.variance_table()
        names = ["loglik", "aic", "bic"] if self.method not in _AT_GIVEN_VARIANCES else []
        # A stochastic fit is spared a slow factorisation that its tests did not need.
        is_slow = self.method == "stochastic REML" and not self._errors.is_factorised
        criteria = pd.Series([np.nan if is_slow else getattr(self, n) for n in names], names, float)
        lines = [f"{self._heading()} ({self.device})"]
        if criteria.notna().any():
            lines.append("Log-likelihood {:.6f}, AIC {:.4f}, BIC {:.4f}".format(*criteria))
        title = (
            f"Fixed effects, by {METHOD_NAMES[self._method(df)]}, with {100 * level:g}% intervals"
        )
        text = "\n".join([*lines, *self._lines(variances, title, tests)])
        return Summary(
            criteria=criteria, variances=variances, fixed=tests, _text=text, device=self.device
        )

    def __repr__(self) -> str:
        fixed = effects.printed_effects(self._errors, self._estimates)
        lines = self._lines(self.variance_table(), "Fixed effects", fixed)
        return "\n".join([f"{self._heading()} ({self.device})", *lines])

    def _lines(self, variances: pd.DataFrame, title: str, fixed: pd.DataFrame) -> list[str]:
        variances = self._without_structure(variances)
        has_covariances = variances["sd"].isna().any()
        lines = [as_text(variances if has_covariances else variances.drop(columns="correlation"))]
        lines += self._structure_lines()
        if self.boundary:
            lines.append(f"On a boundary: {', '.join(self.boundary)}")
        if self.thresholds is not None:
            lines += ["Thresholds:", self.thresholds.to_string(float_format=NUMBER)]
        if len(fixed):
            lines += [f"{title}:", *fixed_lines(self._equations, fixed)]
        return lines

    def _heading(self) -> str:
        ending = f"{'' if self.converged else 'NOT '}converged after {self.iterations} iterations"
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.method} of {self.formula}\n{self.records:,} records, {ending}{seed}"

    @cached_property
    def _estimates(self) -> pd.Series:
        index = self._solution.equations.fixed_index()
        return pd.Series(np.concatenate(self._solution.fixed()), index, name="estimate")

    def _estimate_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return function(self._matrices)

    def _error_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return self._sampling.errors(function, self._matrices)

    def _errors_of_variances(self, uncertainty: Uncertainty) -> dict[str, pd.DataFrame]:
        return {
            name: self._like(name, uncertainty.errors(itemgetter(name), self._matrices))
            for name in self.variances
        }
