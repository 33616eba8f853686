"""What a fit predicts: fitted values, residuals, new records and new genotypes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._backend.settings import config
from gpustat._core.checks import choice, fraction, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Seed
from gpustat._errors import InputError
from gpustat.mixed._design.columns import as_frame
from gpustat.mixed._design.types import Table
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.effects.errors import Errors
from gpustat.mixed._inference.solution import FACTOR_LIMITS, Solution
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results import markers
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.summaries import Matrices, Uncertainty
from gpustat.mixed._results.tables import diagnostics
from gpustat.mixed._results.tables.link import Link
from gpustat.mixed._results.tables.predictions import prediction_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = "auto", "exact", "sampled"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Solved(Estimates):
    """Estimates that are one solution of the equations."""

    _solution: Solution
    _sampling: Uncertainty
    _link: Link = field(default_factory=Link)

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """Each record's mean given the fixed and random effects, under its label in the data.

        Several traits give a column each, which is NaN where the trait is missing.
        """
        return self._by_record(self._link.mean(self._linear_predictor(random=True)))

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """Each record's value less its `fitted` value."""
        return self.residuals_of("response")

    def residuals_of(self, kind: str) -> pd.Series | pd.DataFrame:
        """Compute residuals of one kind.

        Parameters
        ----------
        kind : {"response", "marginal", "pearson", "deviance"}
            "response" gives `residuals`, and "marginal" leaves the random effects in them.
            "pearson" divides each by the residual standard deviation of its record. In a linear
            model "deviance" is the same as "pearson".

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The residuals, laid out as `fitted` is.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> int((fit.residuals_of("pearson").abs() > 3).sum())
        4
        """
        kind = choice(kind, "kind", ("response", "marginal", "pearson", "deviance"))
        if self.thresholds is not None:
            raise InputError("a threshold trait's categories have no residuals; see probabilities")
        eta = self._linear_predictor(random=kind != "marginal")
        kind = "response" if kind == "marginal" else kind
        return self._by_record(self._link.residuals(self._solution, eta, kind))

    def predict(
        self,
        data: Table | None = None,
        *,
        random: bool | str | Iterable[str] = True,
        se: bool = False,
        level: float = 0.95,
        scale: str = "response",
    ) -> pd.Series | pd.DataFrame:
        """Add up the fixed and random effects for rows of data.

        A new level of a random term adds 0. An id that differs from a fitted one only by leading
        zeros or letter case is refused.

        Parameters
        ----------
        data : pandas.DataFrame or dict of columns, optional
            The rows to predict, by default the model's records. If the model has `drop_incomplete`,
            a row that lacks a covariate or a group gets NaN.
        random : bool, str or list of str
            Which random terms to add: all, none, or those named. The data need no columns for the
            others.
        se : bool
            Whether to give standard errors. They cover the fixed effects, the predicted effects and
            the variance of a new level. They take the variances as known, and leave out the
            residual of a new record.
        level : float
            The confidence level of the normal intervals that come with the standard errors.
        scale : {"response", "link"}
            The scale of a generalised model's predictions.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            A value for each row, and with several traits a column for each. With `se`, the columns
            `estimate`, `se`, `low` and `high` are each such a result.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.predict({"sex": ["Fem", "Male"]}, random=False, se=True).round(2)
           estimate    se   low  high
        0     -0.40  0.06 -0.53 -0.27
        1      0.37  0.06  0.25  0.49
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

    def pev(
        self,
        term: str,
        *,
        method: str = "auto",
        n_resamples: int = 128,
        rng: Seed = 0,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Compute the prediction error variances of a term's effects.

        They include the uncertainty of the fixed effects. With genetic groups they include that of
        the groups too, and so depend on which group was set to 0.

        Parameters
        ----------
        term : str
            The name of a random term.
        method : {"auto", "exact", "sampled"}
            "exact" needs a factorisation. "sampled" measures the errors of predictions on simulated
            data. "auto" is exact where a factorisation is within reach.
        n_resamples : int
            The number of data sets that the sampled method simulates.
        rng : int or numpy.random.Generator
            The seed of the sampled method.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        pandas.DataFrame
            A table like ``random[term]``, whose ``attrs["method"]`` says which method was used.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.pev("dam").head(2).round(3)
               Intercept
        dam
        Fem2       0.083
        Fem20      0.047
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
        """Compute the effect of one more copy of each marker's counted allele.

        The centred calls times these effects are the genomic breeding values. Under single-step
        they leave out the part that is blended in from the pedigree.

        Parameters
        ----------
        term : str, optional
            A term with `Genotypes` or `SingleStep`. The default is the first with a relation.

        Returns
        -------
        pandas.DataFrame
            A row for each marker, and a column for each effect of the term.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> effects = model.blup({"G(id)": 0.3, "residual": 0.54}).marker_effects()
        >>> effects.nlargest(2, "Intercept").round(3)
                  Intercept
        marker
        wPt.9256      0.034
        wPt.3697      0.029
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
        """Predict the breeding values of other animals from their markers.

        Markers are matched by name and alleles, and a swap of alleles is undone. Markers without
        names must be the fit's, in the same order.

        Parameters
        ----------
        genotypes : Genotypes
            The new animals.
        term : str, optional
            A term with `Genotypes` or `SingleStep`. The default is the first with a relation.
        min_overlap : float
            Each new animal must have calls for this share of the markers that vary in the fit.
            Missing markers pull its prediction towards the mean.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        pandas.DataFrame
            A row for each new animal, on the scale of the fit's own breeding values.

        Notes
        -----
        A marker counts as missing, with a warning, if it is absent, has other alleles, or has an
        allele that could be either of the fit's. The last holds for PLINK's `rs1_0`, and for
        `rs1_1` or `rs1_T` after a fit to `rs1_A`, which may be the same allele in another coding or
        on the other strand. PLINK's `include-alt` names both alleles.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> fit = model.blup({"G(id)": 0.3, "residual": 0.54})
        >>> fit.predict_genotypes(genotypes.select(genotypes.ids[:2])).round(2)
              Intercept
        id
        775        0.43
        2166      -0.35
        """
        selected = self._equations.related_term(term)
        return markers.predict(self._solution, selected, genotypes, device, min_overlap)

    def plot_diagnostics(self, trait: str | None = None) -> "Figure":
        """Draw the residuals against the fitted values, and normal quantile plots.

        Parameters
        ----------
        trait : str, optional
            The trait to show, by default the first.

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
