"""What a fit and a posterior both offer."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from gpustat._backend.arrays import Floats
from gpustat._core.plotting import load_pyplot
from gpustat._core.result import Result
from gpustat._core.types import Axes, Seed
from gpustat._errors import InputError
from gpustat.mixed._design.columns import as_frame
from gpustat.mixed._design.matrix import require_columns
from gpustat.mixed._design.types import Table
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations, name_among
from gpustat.mixed._results import heritability, summaries
from gpustat.mixed._results.summaries import Matrices


class HeritabilityOptions(TypedDict, total=False):
    at: Mapping[str, ArrayLike] | None
    column: str | None
    parent: bool | None


class PevOptions(TypedDict, total=False):
    method: str
    n_resamples: int
    rng: Seed
    device: str | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimates(Result):
    """What a `Fit` and a `Posterior` both have: variances, fixed effects and predictions."""

    formula: str
    method: str
    records: int
    variances: dict[str, pd.DataFrame]
    random: dict[str, pd.DataFrame]
    aliased: tuple[str, ...]
    iterations: int
    boundary: tuple[str, ...] = ()
    seed: int | None = None
    thresholds: pd.Series | None = None
    categories: tuple[Hashable, ...] = ()

    @abstractmethod
    def pev(self, term: str, *options: Any, **named: Any) -> pd.DataFrame: ...

    @property
    @abstractmethod
    def _equations(self) -> Equations: ...

    @property
    @abstractmethod
    def _estimates(self) -> pd.Series:
        """The estimates of the fixed effects."""

    @abstractmethod
    def _estimate_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        """The estimate of a function of the variances."""

    @abstractmethod
    def _error_of(self, function: Callable[[Matrices], Floats]) -> Floats: ...

    def correlations(self, term: str) -> pd.DataFrame:
        """Compute the correlations between a term's effects, such as those on two traits.

        Parameters
        ----------
        term : str
            The name of a random term, or "residual".

        Returns
        -------
        pandas.DataFrame
            A matrix like ``variances[term]``.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus + back ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.correlations("dam").round(2)
                tarsus  back
        tarsus    1.00 -0.15
        back     -0.15  1.00
        """
        name = name_among(term, self.variances)
        values = self._estimate_of(lambda matrices: summaries.correlations(matrices[name]))
        return self._like(name, values.clip(-1, 1))

    def correlation_se(self, term: str) -> pd.DataFrame:
        """Compute the standard errors of `correlations`.

        A fit has them by the delta method, and a posterior as standard deviations of its draws.

        Parameters
        ----------
        term : str
            The name of a random term, or "residual".

        Returns
        -------
        pandas.DataFrame
            A matrix like ``variances[term]``.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus + back ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.correlation_se("dam").round(2).iloc[0, 1].item()
        0.15
        """
        name = name_among(term, self.variances)
        return self._like(
            name, self._error_of(lambda matrices: summaries.correlations(matrices[name]))
        )

    def heritability(
        self,
        term: str,
        *,
        at: Mapping[str, ArrayLike] | None = None,
        column: str | None = None,
        parent: bool | None = None,
    ) -> float | pd.Series:
        """Compute the share of a record's variance that a genetic term explains.

        A term's variance counts as often as the diagonal of its relation says, which for inbred
        lines is about twice. A direct-maternal covariance counts once, and residual classes are
        averaged over the records.

        Parameters
        ----------
        term : str
            The genetic term.
        at : dict, optional
            The values of the covariates of random slopes, such as ``{"dim": 150}``.
        column : str, optional
            In a term such as `A(animal, dam)`, whose effect is meant. The default is the first.
        parent : bool, optional
            Whether the ids are parents of the recorded animals, which makes the heritability four
            times the term's share. By default they are if the column has a name such as `sire`.

        Returns
        -------
        float or pandas.Series
            The heritability. Several traits get one each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> round(model.reml().heritability("A(animal)"), 2)
        0.59
        """
        return self._by_trait(self._estimate_of(self._heritability(term, at, column, parent)))

    def heritability_se(
        self,
        term: str,
        *,
        at: Mapping[str, ArrayLike] | None = None,
        column: str | None = None,
        parent: bool | None = None,
    ) -> float | pd.Series:
        """Compute the standard error of `heritability`.

        A fit has it by the delta method, and a posterior as the standard deviation of its draws.

        Parameters
        ----------
        term : str
            The genetic term.
        at : dict, optional
            The values of the covariates of random slopes, as in `heritability`.
        column : str, optional
            Whose effect is meant, as in `heritability`.
        parent : bool, optional
            Whether the ids are parents of the recorded animals, as in `heritability`.

        Returns
        -------
        float or pandas.Series
            The standard error. Several traits get one each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> round(model.reml().heritability_se("A(animal)"), 2)
        0.08
        """
        return self._by_trait(self._error_of(self._heritability(term, at, column, parent)))

    def reliability(self, term: str, **options: Unpack[PevOptions]) -> pd.DataFrame:
        """Compute how reliable each prediction is, as its squared correlation with the true value.

        It is 1 - PEV / (K_ii variance), where K is the term's relation, so that K_ii is 1 + F for a
        pedigree. It is 0 if the term has no variance.

        Parameters
        ----------
        term : str
            The name of a random term.
        **options
            The options of `pev`.

        Returns
        -------
        pandas.DataFrame
            A table like ``random[term]``, with values from 0 to 1.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> model.reml().reliability("A(animal)").max().round(2).item()
        0.68
        """
        pev, selected = self.pev(term, **options), self._equations.term(term)
        prior = np.outer(
            selected.relation.variances, np.diag(self.variances[selected.name]).clip(0)
        )
        return ((prior - pev) / np.where(prior == 0, 1, prior)).clip(0, 1)

    def predict(
        self, data: Table | None = None, *, random: bool | str | Iterable[str] = True
    ) -> pd.Series | pd.DataFrame:
        """Add up the fixed and random effects for rows of data. A new level of a term adds 0.

        Parameters
        ----------
        data : pandas.DataFrame or dict of columns, optional
            The rows to predict, by default the model's records.
        random : bool, str or list of str
            Which random terms to add: all, none, or those named.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            A value for each row, and with several traits a column for each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.predict({"sex": ["Fem", "Male"]}, random=False).round(1).tolist()
        [-0.4, 0.4]
        """
        records, terms = self._equations.records, self._chosen_terms(random)
        frame = records.frame if data is None else as_frame(data)
        traits = {
            name: self._where_complete(self._predicted, frame, trait, terms)
            for trait, name in enumerate(records.traits)
        }
        predictions = pd.DataFrame(traits, frame.index)
        return predictions if len(traits) > 1 else predictions.iloc[:, 0]

    def probabilities(self, data: Table) -> pd.DataFrame:
        """Compute the probability of each category of a threshold trait.

        Parameters
        ----------
        data : pandas.DataFrame or dict of columns
            The rows, whose liabilities are taken from `predict`.

        Returns
        -------
        pandas.DataFrame
            A row for each row of the data, and a column for each category.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds = datasets.bluetits()[0].eval("size = 1 * (tarsus > -1) + 1 * (tarsus > 1)")
        >>> model = mixed.Model("size ~ sex + (1 | dam)", birds, family="threshold")
        >>> fit = model.blup({"dam": 0.4})
        >>> fit.probabilities(birds.head(1)).round(2).to_numpy().tolist()
        [[0.64, 0.35, 0.0]]
        """
        if self.thresholds is None:
            raise InputError("probabilities need a model with family='threshold'")
        eta = self.predict(data)
        below = ndtr(self.thresholds.to_numpy() - eta.to_numpy()[:, None])
        return pd.DataFrame(np.diff(below, prepend=0, append=1), eta.index, list(self.categories))

    def plot(self, term: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the predictions of a term's first effect in rank order, with 95% intervals.

        Parameters
        ----------
        term : str, optional
            The name of a random term, by default the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> axes = fit.plot("dam")
        """
        name = self._equations.term(next(iter(self.random), "") if term is None else term).name
        values, spread = self.random[name].iloc[:, 0], 1.96 * np.sqrt(self.pev(name).iloc[:, 0])
        # More levels than this cannot be told apart.
        order = np.argsort(-values.to_numpy())
        ranks = np.unique(np.linspace(0, len(order) - 1, 2000).astype(int))
        shown, spread = values.iloc[order[ranks]], spread.iloc[order[ranks]]
        ax = ax or load_pyplot().subplots(layout="constrained")[1]
        ax.vlines(
            ranks + 1,
            shown - spread,
            shown + spread,
            color="0.8",
            linewidth=0.7,
            label="95% interval",
        )
        ax.plot(ranks + 1, shown, ".", markersize=3, label="prediction")
        ax.set_xlabel("rank")
        ax.set_ylabel(f"{name}: {values.name}", parse_math=False)
        ax.legend()
        return ax

    def to_frame(self) -> pd.DataFrame:
        """List the fixed effects and all predictions in one long table.

        Returns
        -------
        pandas.DataFrame
            The columns `term`, `effect`, `level` and `estimate`. The fixed effects have the term
            "fixed".

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.to_frame()["term"].value_counts().to_dict()
        {'dam': 106, 'fixed': 3}
        """
        labels = [":".join(np.atleast_1d(label)) for label in self._estimates.index]
        parts = [("fixed", labels, "", self._estimates)]
        parts += [(t, e, v.index, v) for t, frame in self.random.items() for e, v in frame.items()]
        frames = [
            pd.DataFrame(
                {"term": term, "effect": effect, "level": level, "estimate": values.to_numpy()}
            )
            for term, effect, level, values in parts
        ]
        return pd.concat(frames, ignore_index=True)

    def _chosen_terms(self, random: bool | str | Iterable[str]) -> list[RandomTerm]:
        if not isinstance(random, Iterable):
            return self._equations.terms if random else []
        names = [random] if isinstance(random, str) else random
        return list(dict.fromkeys(map(self._equations.term, names)))

    def _where_complete(
        self,
        function: Callable[[pd.DataFrame, int, list[RandomTerm]], Floats],
        frame: pd.DataFrame,
        trait: int,
        terms: list[RandomTerm],
    ) -> Floats:
        """The function of rows of data. It is NaN where they lack what the model let them lack."""
        records, is_complete = self._equations.records, np.ones(len(frame), bool)
        if records.drops_incomplete or frame is records.frame:
            names = [*self._equations.fixed[trait].design.variables]
            names += records.offset_terms[trait].variables
            names += [name for term in terms for name in term.needed_columns(trait)]
            require_columns(frame, names)
            for name in names:
                is_complete &= ~records.is_missing(frame[name])
            if frame is records.frame:
                is_complete |= records.observed[:, trait]
        if is_complete.all():
            return function(frame, trait, terms)
        values = np.full(len(frame), np.nan)
        if is_complete.any():
            values[is_complete] = function(frame[is_complete], trait, terms)
        return values

    def _predicted(self, frame: pd.DataFrame, trait: int, terms: list[RandomTerm]) -> Floats:
        """One trait's fixed effects and offset plus these terms, in rows of data."""
        fixed = self._equations.fixed
        start = sum(len(earlier.labels) for earlier in fixed[:trait])
        estimates = self._estimates.to_numpy()[start : start + len(fixed[trait].labels)]
        total = fixed[trait].design.matrix(frame) @ estimates
        total += self._equations.records.offset_terms[trait](frame)
        return total + sum(t.values(frame, trait, self.random[t.name].to_numpy()) for t in terms)

    def _table_of_variances(self, errors: dict[str, dict[str, pd.DataFrame]]) -> pd.DataFrame:
        columns = {"estimate": self.variances} | errors
        rows = {}
        for term, frame in self.variances.items():
            matrices = [frames[term].to_numpy() for frames in columns.values()]
            correlations = self.correlations(term).to_numpy()
            for i, j, label in summaries.entries(frame.index):
                sd = abs(matrices[0][i, i]) ** 0.5
                scaled = (sd, np.nan) if i == j else (np.nan, correlations[i, j])
                rows[term, label] = [*(matrix[i, j] for matrix in matrices), *scaled]
        index = pd.MultiIndex.from_tuples(rows, names=["term", "effect"])
        return pd.DataFrame(rows.values(), index, [*columns, "sd", "correlation"])

    def _like(self, name: str, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, *self.variances[name].axes)

    def _heritability(
        self,
        term: str,
        at: Mapping[str, ArrayLike] | None = None,
        column: str | None = None,
        parent: bool | None = None,
    ) -> Callable[[Matrices], Floats]:
        equations = self._equations
        return heritability.heritability(equations, equations.term(term), at, column, parent)

    def _by_trait(self, values: Floats) -> float | pd.Series:
        return (
            pd.Series(values, self._equations.records.traits)
            if len(values) > 1
            else float(values[0])
        )
