"""What a fit says about a field trial or a time series: correlations, loadings and line means."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._inference.reml import parameter_count
from gpustat.mixed._results.tables import line_means
from gpustat.mixed._results.tables.summary import as_text
from gpustat.mixed._results.tested import Tested


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Trial(Tested):
    """A solution whose residuals may be AR1, and whose terms may be factor-analytic."""

    _of_correlations: Floats | None = None  # The sampling variance of each free one's atanh.

    @property
    def autocorrelation(self) -> pd.Series:
        """The correlation of two residuals at a distance of 1 in each column of `AR1`.

        It is given by column, and also by site if each has its own. Without AR1 it is empty.
        """
        if not (correlated := self._solution.variances.autoregression):
            return pd.Series(name=NAME, dtype=float)
        return pd.Series(correlated.per_unit, correlated.field.labels, name=NAME)

    @property
    def autocorrelation_se(self) -> pd.Series:
        """The standard errors of `autocorrelation`, which are NaN if held or on a boundary."""
        errors = np.nan * self.autocorrelation.rename("se")
        correlated = self._solution.variances.autoregression
        if correlated and self._of_correlations is not None:
            free = correlated.is_free
            values, units = abs(correlated.values[free]), correlated.field.units[free]
            with np.errstate(divide="ignore"):
                gradients = (1 - values**2) * values ** (1 / units - 1) / units
            errors[free] = gradients * np.sqrt(self._of_correlations)
        return errors

    @property
    def loadings(self) -> dict[str, pd.DataFrame]:
        """For each estimated `fa` term, the matrix L in its covariance L L' + diag(specific).

        Each table has a row for each effect. The columns "factor 1", "factor 2" and so on are
        rotated to principal axes, with the largest first. Then come the `specific` variance, and
        the share of the effect's variance that the factors have `explained`.
        """
        variances, tables = self._solution.variances, {}
        for name, in_solver_units in variances.loadings.items():
            term = self._equations.term(name)
            axes, lengths, _ = np.linalg.svd(variances.basis(term) @ in_solver_units, False)
            loadings = axes * lengths * np.where(axes.sum(axis=0) < 0, -1, 1)
            names = [f"factor {number + 1}" for number in range(len(lengths))]
            specific = variances.to_user_units(term, variances.specific(name)).diagonal().clip(0)
            common = (loadings**2).sum(axis=1)
            tables[name] = pd.DataFrame(loadings, term.effects, names).assign(
                specific=specific, explained=common / (common + specific).clip(1e-300)
            )
        return tables

    def line_mean_heritability(self, term: str, method: str = "standard") -> float | pd.Series:
        """Compute the heritability of a line's mean over all its plots.

        `heritability` is that of a single plot.

        Parameters
        ----------
        term : str
            The term of the lines. If it has an effect for each environment, the genetic variance is
            the mean covariance between two of those, and the rest is interaction.
        method : {"standard", "cullis"}
            "standard" is Vg / (Vg + Vge / environments + Ve / plots), with the harmonic means of
            those counts over the lines. Terms that lines share, such as blocks, do not count.
            "cullis" is 1 less the prediction error variance of the difference between two recorded
            lines over its prior variance. It allows for the design, the relation and AR1 residuals,
            and needs a term such as ``(1 | line)``.

        Returns
        -------
        float or pandas.Series
            The heritability. Several traits get one each.

        References
        ----------
        Cullis, B. R., Smith, A. B. and Coombes, N. E. (2006). On the design of early generation
        variety trials with correlated data. Journal of Agricultural, Biological, and Environmental
        Statistics 11, 381-393.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields = datasets.wheat()[0].melt("id", ["env1", "env2", "env4", "env5"], "env")
        >>> fit = mixed.Model("value ~ env + (1 | id)", yields).reml()
        >>> round(fit.heritability("id"), 2), round(fit.line_mean_heritability("id"), 2)
        (0.19, 0.48)
        """
        selected = self._equations.term(term)
        method = choice(method, "method", ("standard", "cullis"))
        is_of_lines = not selected.spec.within and not selected.spec.columns[1:]
        if not self._link.is_linear or (selected.spec.relation and not is_of_lines):
            raise InputError("a line's mean needs a linear model, and a term of the lines alone")
        values = np.zeros(self._equations.trait_count)
        for trait in np.unique(selected.traits).tolist():
            if method == "standard":
                values[trait] = line_means.standard(self, selected, trait)
            else:
                values[trait] = line_means.cullis(self, selected, self.pev(term).to_numpy(), trait)
        return self._by_trait(values)

    @property
    def _variance_parameters(self) -> int:
        variances = self._solution.variances
        count = sum(name not in variances.loadings for name, _ in self._sampling.changes)
        count += sum(parameter_count(self._equations.term(name)) for name in variances.loadings)
        correlated = variances.autoregression
        return count + (int(correlated.is_free.sum()) if correlated else 0)

    def _without_structure(self, variances: pd.DataFrame) -> pd.DataFrame:
        """A table of variances less the covariances that are 0, or that loadings tell better."""
        is_shown = np.ones(len(variances), bool)
        for term in (term for term in self._equations.terms if term.spec.factors is not None):
            is_shown &= (variances.index.get_level_values(0) != term.name) | variances["sd"].notna()
        return variances[is_shown]

    def _structure_lines(self) -> list[str]:
        lines = []
        if len(correlations := self.autocorrelation):
            table = pd.DataFrame({"estimate": correlations, "se": self.autocorrelation_se})
            lines += ["Autocorrelation of the residuals:", as_text(table)]
        for name, table in self.loadings.items():
            lines += [f"Loadings of {name}:", as_text(table)]
        return lines
