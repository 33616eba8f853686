"""The posterior that a Gibbs run sampled."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._core import diagnostics
from gpustat._core.draws import Draws, tails
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs.priors import HalfT, InverseWishart
from gpustat.mixed._results import summaries
from gpustat.mixed._results.estimates import Estimates, HeritabilityOptions
from gpustat.mixed._results.summaries import Matrices


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(Draws, Estimates):
    """The posterior that `Model.gibbs` sampled.

    It has most names of a `Fit`. Estimates are posterior means, and standard errors are posterior
    standard deviations. `samples` holds the draws of the variances, heritabilities and cut points,
    of the fixed effects (four of them, if there are over 40), and of four levels of each term.

    Attributes
    ----------
    formula : str
        The model's formula.
    method : str
        Always "Gibbs".
    records : int
        The number of records.
    variances : dict of pandas.DataFrame
        The mean covariance matrix of each term, and of "residual".
    fixed : pandas.DataFrame
        The `estimate` and `se` of each fixed effect.
    random : dict of pandas.DataFrame
        The mean effects of each term, with a row for each id and a column for each effect.
    priors : dict
        The prior of each variance that was not held.
    aliased : tuple of str
        The fixed effects and genetic groups that depend on others, and so were set to 0.
    iterations : int
        The sweeps of each chain, with the burn-in.
    boundary : tuple of str
        Always empty.
    seed : int
        The seed, which repeats the run when passed as `rng`.
    thresholds : pandas.Series or None
        The mean cut points of a threshold trait.
    categories : tuple
        The categories of a threshold trait, in order.
    device : str
        Where the chains ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> posterior = model.gibbs(500, 100, rng=1)
    >>> posterior.summary().loc["residual", ["low", "high"]].round(1).tolist()
    [0.5, 0.7]
    """

    fixed: pd.DataFrame
    priors: dict[str, HalfT | InverseWishart]
    _model: Equations
    _pev: dict[str, pd.DataFrame]
    _draws: Matrices  # (chains, draws, k, k), like all draws here.
    _cuts: dict[str, Floats]
    _effects: dict[str, Floats]

    @property
    def variance_se(self) -> dict[str, pd.DataFrame]:
        """The posterior standard deviations of the `variances`."""
        return {name: self._like(name, _deviation(draws)) for name, draws in self._draws.items()}

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The Monte Carlo errors of the `variances`."""
        error = diagnostics.monte_carlo_error
        return {k: self._like(k, error(v.transpose(2, 3, 0, 1))) for k, v in self._draws.items()}

    def variance_table(self) -> pd.DataFrame:
        """List the posterior means of all variances and covariances in one table.

        Returns
        -------
        pandas.DataFrame
            A row for each term and effect, with the `estimate`, its `se` and `monte_carlo_error`,
            and its `sd` or `correlation`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.variance_table()["sd"].round(1).tolist()
        [0.5, 0.8]
        """
        errors = {"se": self.variance_se, "monte_carlo_error": self.monte_carlo_error}
        return self._table_of_variances(errors)

    def heritability_samples(
        self, term: str, **options: Unpack[HeritabilityOptions]
    ) -> pd.Series | pd.DataFrame:
        """Compute the heritability in each draw.

        Parameters
        ----------
        term : str
            The genetic term.
        **options
            The options `at`, `column` and `parent` of `heritability`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            A value for each chain and draw. Several traits get a column each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.heritability_samples("dam").shape
        (2000,)
        """
        draws = self._heritability(term, **options)(self._draws)
        traits = self._equations.records.traits
        return pd.DataFrame(draws.reshape(-1, len(traits)), self._index, traits).squeeze("columns")

    def heritability_interval(
        self, term: str, level: float = 0.95, **options: Unpack[HeritabilityOptions]
    ) -> pd.Series | pd.DataFrame:
        """Compute a central credible interval for `heritability`.

        Parameters
        ----------
        term : str
            The genetic term.
        level : float
            The posterior probability of the interval.
        **options
            The options `at`, `column` and `parent` of `heritability`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The limits `low` and `high`. Several traits get a row each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.heritability_interval("dam").round(1).to_dict()
        {'low': 0.2, 'high': 0.4}
        """
        draws = self.heritability_samples(term, **options)
        return draws.quantile(tails(level)).set_axis(["low", "high"]).T

    def pev(self, term: str) -> pd.DataFrame:
        """Give the posterior variances of a term's effects.

        Unlike those of a `Fit`, they include the uncertainty of the variance components.

        Parameters
        ----------
        term : str
            The name of a random term.

        Returns
        -------
        pandas.DataFrame
            A table like ``random[term]``.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.pev("dam").mean().round(2).item()
        0.07
        """
        frame = self._pev[self._equations.term(term).name].copy()
        frame.attrs["method"] = "posterior"
        return frame

    def interval(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """Compute a credible interval for every effect of a term.

        Only sums of these draws are kept, so it is the normal interval with their mean and
        variance.

        Parameters
        ----------
        term : str
            The name of a random term.
        level : float
            The posterior probability of each interval.

        Returns
        -------
        pandas.DataFrame
            Its ``["low"]`` and ``["high"]`` are each a table like ``random[term]``.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.interval("dam")["low"].shape
        (106, 1)
        """
        mean = self.random[self._equations.term(term).name]
        spread = self.pev(term) ** 0.5 * ndtri(tails(level)[1])
        return pd.concat({"low": mean - spread, "high": mean + spread}, axis=1)

    def __repr__(self) -> str:
        lines = [
            f"{self._heading()} ({self.device})",
            self._summary_text(),
            *(f"Prior of {name}: {prior}" for name, prior in self.priors.items()),
        ]
        if len(self.fixed):
            lines += [
                "Fixed effects:",
                self.fixed.to_string(max_rows=10, float_format="{:.5g}".format),
            ]
        return "\n".join(lines)

    def _heading(self) -> str:
        chains, draws = self._index.levshape
        return (
            f"Gibbs sampling of {self.formula}\n{self.records:,} records, {chains} chain(s) of "
            f"{draws:,} draws from {self.iterations:,} sweeps, "
            f"{'' if self.converged else 'NOT '}converged, seed {self.seed}"
        )

    @property
    def _equations(self) -> Equations:
        return self._model

    @property
    def _estimates(self) -> pd.Series:
        return self.fixed["estimate"]

    def _estimate_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return function(self._draws).mean(axis=(0, 1))

    def _error_of(self, function: Callable[[Matrices], Floats]) -> Floats:
        return _deviation(function(self._draws))

    @property
    def _quantities(self) -> dict[str, Floats]:
        return self._parameters | self._effects

    @cached_property
    def _parameters(self) -> dict[str, Floats]:
        columns, equations = {}, self._equations
        for name, draws in self._draws.items():
            for i, j, label in summaries.entries(self.variances[name].index):
                columns[name + f"[{label}]" * (draws.shape[-1] > 1)] = draws[..., i, j]
        for term in (term for term in equations.terms if term.spec.relation):
            with suppress(InputError):  # There is none that holds without `at` or `parent`.
                draws = self._heritability(term.name)(self._draws)
                for trait in np.unique(term.traits):
                    label = f"[{equations.records.traits[trait]}]" * (equations.trait_count > 1)
                    columns[f"heritability {term.name}{label}"] = draws[..., trait]
        return columns | self._cuts


def _deviation(draws: Floats) -> Floats:
    return (draws - draws[0, 0]).std(axis=(0, 1), ddof=1)
