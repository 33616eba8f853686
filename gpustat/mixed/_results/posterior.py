"""The posterior that a Gibbs run sampled."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.summaries import Matrices


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(Draws, Estimates):
    """The names of a `Fit`, as posterior means; standard errors are posterior standard deviations.

    `samples` holds the variances, heritabilities, cut points and the traced effects.

    Attributes:
        priors: Of each variance that was not held.
        iterations: The sweeps of each chain, with the burn-in.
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
        return {name: self._like(name, _deviation(draws)) for name, draws in self._draws.items()}

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The Monte Carlo errors of the `variances`."""
        error = diagnostics.monte_carlo_error
        return {k: self._like(k, error(v.transpose(2, 3, 0, 1))) for k, v in self._draws.items()}

    def variance_table(self) -> pd.DataFrame:
        errors = {"se": self.variance_se, "monte_carlo_error": self.monte_carlo_error}
        return self._table_of_variances(errors)

    def heritability_samples(self, term: str, **options: Any) -> Any:
        """By chain and draw, with the options of `heritability`: a Series, or a frame by trait."""
        draws = self._heritability(term, **options)(self._draws)
        traits = self._equations.records.traits
        return pd.DataFrame(draws.reshape(-1, len(traits)), self._index, traits).squeeze("columns")

    def heritability_interval(self, term: str, level: float = 0.95, **options: Any) -> Any:
        """`low` and `high` of a central interval: a Series, or a frame with a row per trait."""
        draws = self.heritability_samples(term, **options)
        return draws.quantile(tails(level)).set_axis(["low", "high"]).T

    def pev(self, term: str) -> pd.DataFrame:
        """Posterior variances, which include the uncertainty of the variance components."""
        frame = self._pev[self._equations.term(term).name].copy()
        frame.attrs["method"] = "posterior"
        return frame

    def interval(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """`["low"]` and `["high"]`, each like `random[term]`, for a posterior taken as normal."""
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
