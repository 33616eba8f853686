"""What a fit says about records: fitted values, residuals and predictions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice, fraction
from gpustat._errors import InputError
from gpustat.mixed._design.columns import as_frame
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.effects.errors import Errors
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.summaries import Matrices, Uncertainty
from gpustat.mixed._results.tables import diagnostics
from gpustat.mixed._results.tables.link import Link
from gpustat.mixed._results.tables.predictions import prediction_errors


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Solved(Estimates):
    """Estimates that are one solution of the equations."""

    _solution: Solution
    _sampling: Uncertainty
    _link: Link = field(default_factory=Link)

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """Each record's mean, given the fixed effects and the predicted random effects.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            With the labels of the data's rows. Several traits give a column each, which is NaN
            where the trait is missing.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> len(fit.fitted)
        828
        """
        return self._by_record(self._link.mean(self._linear_predictor(random=True)))

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """Each record's value less its `fitted` value.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Laid out as `fitted` is.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> worst = fit.residuals.abs().nlargest(3)
        """
        return self.residuals_of("response")

    def residuals_of(self, kind: str) -> pd.Series | pd.DataFrame:
        """Residuals of one kind.

        Parameters
        ----------
        kind : {"response", "marginal", "pearson", "deviance"}
            "response" gives `residuals`, and "marginal" leaves the random effects in them.
            "pearson" divides each by the residual standard deviation of its record. In a linear
            model "deviance" is the same.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Laid out as `fitted` is.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> outliers = fit.residuals_of("pearson").abs() > 3
        """
        kind = choice(kind, "kind", ("response", "marginal", "pearson", "deviance"))
        if self.thresholds is not None:
            raise InputError("a threshold trait's categories have no residuals; see probabilities")
        eta = self._linear_predictor(random=kind != "marginal")
        kind = "response" if kind == "marginal" else kind
        return self._by_record(self._link.residuals(self._solution, eta, kind))

    def predict(
        self,
        data: pd.DataFrame | dict[str, Any] | None = None,
        *,
        random: bool | str | Iterable[str] = True,
        se: bool = False,
        level: float = 0.95,
        scale: str = "response",
    ) -> pd.Series | pd.DataFrame:
        """Fixed plus random effects for rows of data. A new level of a random term adds 0.

        Parameters
        ----------
        data : DataFrame or dict of columns, optional
            By default the model's records. If the model has `drop_incomplete`, a row that lacks a
            covariate or a group gets NaN.
        random : bool, str or list of str
            Which random terms to add: all, none, or those named. The data need no columns for the
            others.
        se : bool
            Whether to give standard errors, which take the variances as known. They cover the
            fixed effects, the predicted effects and the variance of a new level, but no residual.
        level : float
            Of the normal intervals that come with the standard errors.
        scale : {"response", "link"}
            They differ only in a model with a link function.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            A value for each row, and with several traits a column for each. With `se`, the columns
            `estimate`, `se`, `low` and `high`, each of which is such a result.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.predict({"sex": ["Fem", "Male"]}, random=False, se=True).columns.tolist()
        ['estimate', 'se', 'low', 'high']
        """
        records, terms = self._equations.records, self._chosen_terms(random)
        frame = records.frame if data is None else as_frame(data)
        margin, tables = ndtri((1 + fraction(level, "level")) / 2), {}
        for trait, name in enumerate(records.traits):
            eta = self._where_complete(self._predicted, frame, trait, terms)
            errors = self._where_complete(self._prediction_errors, frame, trait, terms) if se else 0
            columns = {"se": errors, "low": eta - margin * errors, "high": eta + margin * errors}
            table = pd.DataFrame({"estimate": eta, **columns}, frame.index)
            table = self._link.on_scale(table, scale)
            tables[name] = table if se else table["estimate"].rename(name)
        if len(tables) == 1:
            return tables[name]
        table = pd.concat(tables, axis=1)
        return table.swaplevel(axis=1)[["estimate", *columns]] if se else table

    def plot_diagnostics(self, trait: str | None = None) -> Any:
        """Draw the residuals against the fitted values, and normal quantile plots.

        Parameters
        ----------
        trait : str, optional
            By default the first.

        Returns
        -------
        matplotlib.figure.Figure
            Three panels of Pearson residuals, and one for each effect of each random term.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> figure = fit.plot_diagnostics()
        """
        records = self._equations.records
        number = (
            0 if trait is None else records.traits.index(choice(trait, "trait", records.traits))
        )
        fitted, residuals = (
            pd.DataFrame(values).to_numpy()[records.observed[:, number], number]
            for values in (self.fitted, self.residuals_of("pearson"))
        )
        effects = {
            f"{term.name}: {effect}": self.random[term.name][effect].to_numpy()
            for term in self._equations.terms
            for effect in term.effects[term.traits == number]
        }
        return diagnostics.plot(records.traits[number], fitted, residuals, effects)

    @property
    def _equations(self) -> Equations:
        return self._solution.equations

    @property
    def _matrices(self) -> Matrices:
        return {name: frame.to_numpy() for name, frame in self.variances.items()}

    @property
    def _held(self) -> Matrices:
        """The matrices and any autocorrelation, with NaN where they were estimated."""
        held = self._matrices
        for name, change in self._sampling.changes:
            held[name] = np.where(change != 0, np.nan, held[name])
        if correlated := self._solution.variances.autoregression:
            held[NAME] = np.where(correlated.is_free, np.nan, correlated.per_unit)
        return held

    @cached_property
    def _errors(self) -> Errors:
        changes = self._sampling.changes if self._link.is_linear else []
        return Errors(self._solution, changes, self.boundary)

    def _prediction_errors(
        self, frame: pd.DataFrame, trait: int, terms: list[RandomTerm]
    ) -> Floats:
        return prediction_errors(self._errors, self._matrices, frame, trait, terms)

    def _linear_predictor(self, random: bool) -> Floats:
        """(records, traits)."""
        equations = self._equations
        is_used = random | (np.arange(equations.size) < equations.fixed_size)
        eta = (equations.design @ (self._errors.effects * is_used)).reshape(self.records, -1)
        return eta + equations.records.offsets

    def _by_record(self, values: Floats) -> pd.Series | pd.DataFrame:
        records = self._equations.records
        values = np.where(records.observed, values, np.nan)
        frame = pd.DataFrame(values, records.frame.index, records.traits)
        return frame if len(records.traits) > 1 else frame.iloc[:, 0]
