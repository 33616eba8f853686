"""A solved mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.settings import config
from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import seed_and_key
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results import markers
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

_METHODS = "auto", "exact", "sampled"
_AT_GIVEN_VARIANCES = "BLUP", "Posterior mode"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Trial):
    """A solution at one set of variances. What needs a factorisation is computed on request.

    Attributes:
        method: "BLUP" or "Posterior mode" at given variances; "REML", "stochastic REML" or "ML".
        iterations: Of conjugate gradients at given variances, and otherwise of the likelihood.
    """

    converged: bool
    _monte_carlo: Uncertainty

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """`estimate` and `se`. The `se` is NaN if factorising would take more than seconds."""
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
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, for the number of observed values of all traits.

        Returns
        -------
        float

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).ml()
        >>> fit.bic > fit.aic
        True
        """
        observations = self._equations.records.observed.sum()
        return float(np.log(observations)) * self.n_parameters - 2 * self.loglik

    @property
    def variance_se(self) -> dict[str, pd.DataFrame]:
        """Standard errors from the average information; NaN if held or on a boundary."""
        return self._errors_of_variances(self._sampling)

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The standard deviation of stochastic REML's variances about exact REML's."""
        return self._errors_of_variances(self._monte_carlo)

    def pev(
        self,
        term: str,
        *,
        method: str = "auto",
        n_resamples: int = 128,
        rng: Any = 0,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Prediction error variances, which include the uncertainty of the fixed effects.

        Args:
            method: "exact", "sampled" from simulated data, or "auto", which is exact where a
                factorisation is within reach. The frame's `attrs["method"]` says which it was.
        """
        selected, solution = self._equations.term(term), self._solution
        method = choice(method, "method", _METHODS)
        samples = whole_number(n_resamples, "n_resamples", 8, 10**6)
        with config(device=device):
            factored = solution.factor_for(method)
            is_quick = factored and factored.pev_flops(selected) <= FACTOR_LIMITS[1]
            if factored and (method == "exact" or is_quick):
                method, values = "exact", solution.exact_pev(selected, factored)
            else:
                key = seed_and_key(rng)[1]
                method, values = "sampled", solution.sampled_pev(selected, samples, key)
        frame = pd.DataFrame(values, selected.levels, selected.effects, copy=True)
        frame.attrs["method"] = method
        return frame

    def marker_effects(self, term: str | None = None) -> pd.DataFrame:
        """The effect of one more copy of each marker's counted allele.

        The default `term` is the first genomic one.
        """
        return markers.marker_effects(self._solution, self._equations.related_term(term))

    def predict_genotypes(
        self,
        genotypes: Genotypes,
        term: str | None = None,
        *,
        min_overlap: float = markers.MIN_OVERLAP,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Breeding values of other animals, from their markers, which are matched by name.

        Args:
            min_overlap: The least share of the fit's markers at which each animal must have a call.
        """
        selected = self._equations.related_term(term)
        return markers.predict(self._solution, selected, genotypes, device, min_overlap)

    def scan(
        self,
        genotypes: Genotypes | None = None,
        term: str | None = None,
        *,
        loco: bool | None = False,
        method: str = "auto",
        n_resamples: int | None = None,
        rng: Any = None,
        device: str | None = None,
    ) -> Scan | Scans:
        """Test each marker as one more fixed effect, at this fit's variances.

        Parameters
        ----------
        genotypes
            The markers to test; by default the term's own.
        term
            The one whose ids are the genotypes'; by default the first with a relation.
        loco
            Whether to leave each marker's chromosome out of the genomic terms while it is tested.
            None does so if there are several chromosomes. An exact scan of an exact REML or ML
            fit estimates the variances again for each.
        method
            As in `pev`, for the standard errors.
        n_resamples
            Data sets to simulate for the threshold: by default 999, or 199 if sampled. With 0
            there is no threshold.

        Returns
        -------
        Scan or Scans
            A `Scan` for one trait. Several give `Scans`, with a joint test of them all.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> scan = model.blup({"G(id)": 0.3, "residual": 0.5}).scan(n_resamples=0)
        >>> len(scan.pvalue)
        1279
        """
        self._equations.require_independent_residuals("a scan")
        with config(device=device):
            return scan_fit(self, genotypes, term, loco, method, n_resamples, rng)

    def variance_table(self) -> pd.DataFrame:
        """Each variance and covariance, with any errors, and its `sd` or `correlation`."""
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
        rng: Any = None,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals for the variances, correlations and heritabilities.

        Parameters
        ----------
        method : {"profile", "bootstrap"}
            "profile" keeps the values that a likelihood-ratio test would not reject, by the fit's
            own likelihood. "bootstrap" refits data simulated from the fit, and takes percentiles.
        level : float
            The confidence level.
        n_resamples : int
            How many data sets the bootstrap simulates.
        rng : int or numpy.random.Generator, optional
            For the bootstrap. The table's `attrs["seed"]` repeats it.
        device : str, optional
            Where the refits run.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `low` and `high`, by quantity, term and effect. It has the heritability of
            each term with a relation, unless that needs the options of `heritability_interval`.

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
        rng: Any = None,
        device: str | None = None,
        **options: Any,
    ) -> pd.Series | pd.DataFrame:
        """A confidence interval for `heritability`.

        Parameters
        ----------
        term : str
            The genetic term.
        level, method, n_resamples, rng, device
            As in `intervals`.
        **options
            Those of `heritability`: `at`, `column` and `parent`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            `low` and `high`; with several traits, in a row for each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> low, high = model.reml().heritability_interval("A(animal)")
        """
        quantities = intervals.heritabilities(self, term, **options)
        table = intervals.table(self, quantities, method, level, n_resamples, rng, device)
        table = table[["low", "high"]].droplevel(["quantity", "term"]).rename_axis(None)
        return table if len(table) > 1 else table.iloc[0].rename(None)

    def summary(self, df: str = "satterthwaite", *, level: float = 0.95) -> Summary:
        """The likelihood, the variances and the tests of the fixed effects, as one report.

        Parameters
        ----------
        df : {"satterthwaite", "kenward-roger", "wald"}
            As in `tests`.
        level : float
            Of the confidence intervals.

        Returns
        -------
        Summary
            Print it, or read its tables.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> "sex[T.Male]" in str(fit.summary())
        True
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
