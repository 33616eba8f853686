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
from gpustat._core.checks import fraction
from gpustat._core.plotting import load_pyplot
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs import diagnostics
from gpustat.mixed._inference.gibbs.priors import HalfT, InverseWishart
from gpustat.mixed._results import summaries
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.summaries import Matrices

MAX_RHAT, MIN_ESS = 1.05, 100
MAX_PANELS = 12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(Estimates):
    """The names of a `Fit`, as posterior means; standard errors are posterior standard deviations.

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

    @cached_property
    def samples(self) -> pd.DataFrame:
        """By chain and draw: variances, heritabilities, cut points and the traced effects."""
        columns = self._parameters | self._effects
        return pd.DataFrame({name: draws.ravel() for name, draws in columns.items()}, self._index)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """For each column of `samples`: mean, sd, a central interval, and the diagnostics."""
        low, high = self.samples.quantile(_tails(level)).to_numpy()
        moments = {"mean": self.samples.mean(), "sd": self.samples.std(), "low": low, "high": high}
        return pd.DataFrame(moments).join(self.diagnostics)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Rank-normalised split `rhat`, bulk `ess` and the mean's `monte_carlo_error`.

        The first two are NaN for what is held.
        """
        quantities = self._parameters | self._effects
        rows = diagnostics.table(list(quantities.values()))
        return pd.DataFrame(rows, list(quantities), ["rhat", "ess", "monte_carlo_error"])

    @property
    def unconverged(self) -> tuple[str, ...]:
        """The columns of `samples` with an R-hat above 1.05 or under 100 effective samples."""
        rhat, ess, _ = self.diagnostics.to_numpy().T
        order, is_poor = ess.argsort(), (rhat > MAX_RHAT) | (ess < MIN_ESS)
        return tuple(self.diagnostics.index[order[is_poor[order]]])

    @property
    def converged(self) -> bool:
        return not self.unconverged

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
        return draws.quantile(_tails(level)).set_axis(["low", "high"]).T

    def pev(self, term: str) -> pd.DataFrame:
        """Posterior variances, which include the uncertainty of the variance components."""
        frame = self._pev[self._equations.term(term).name].copy()
        frame.attrs["method"] = "posterior"
        return frame

    def interval(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """`["low"]` and `["high"]`, each like `random[term]`, for a posterior taken as normal."""
        mean = self.random[self._equations.term(term).name]
        spread = self.pev(term) ** 0.5 * ndtri(_tails(level)[1])
        return pd.concat({"low": mean - spread, "high": mean + spread}, axis=1)

    def plot_traces(self, columns: Any = None) -> Any:
        """Each chain's path and histogram, for columns of `samples`. Returns the figure."""
        varying = self.diagnostics.dropna().index
        main = [name for name in varying if name in self._parameters] or list(varying)
        names = main[:MAX_PANELS] if columns is None else np.atleast_1d(columns).tolist()
        if not names or not set(names) <= set(self.samples):
            raise InputError(f"columns must be among {list(self.samples)}, not {columns!r}")
        size = 9, 0.5 + 1.5 * len(names)
        figure, axes = load_pyplot().subplots(
            len(names),
            2,
            figsize=size,
            width_ratios=[5, 1],
            sharey="row",
            squeeze=False,
            layout="constrained",
        )
        for name, (path, histogram) in zip(names, axes, strict=True):
            draws, (rhat, ess, _) = self.samples[name].unstack("chain"), self.diagnostics.loc[name]
            path.plot(draws.index, draws.to_numpy(), linewidth=0.4, alpha=0.8)
            title = f"{name}: R-hat {rhat:.3f}, {ess:,.0f} effective samples"
            path.set_title(title, loc="left", fontsize="medium", parse_math=False)
            for _, chain in draws.items():
                histogram.hist(chain, 30, histtype="step", orientation="horizontal")
            histogram.set_xticks([])
        axes[-1, 0].set_xlabel("draw")
        return figure

    def __repr__(self) -> str:
        number, shown = "{:.5g}".format, self.summary().loc[list(self._parameters)]
        shown = shown.rename(
            columns={"low": "2.5%", "high": "97.5%", "monte_carlo_error": "mc_error"}
        )
        formats = {"rhat": "{:.3f}".format, "ess": "{:.0f}".format}
        lines = [
            f"{self._heading()} ({self.device})",
            shown.to_string(float_format=number, formatters=formats, na_rep="held"),
            *(f"Prior of {name}: {prior}" for name, prior in self.priors.items()),
        ]
        if len(self.fixed):
            lines += ["Fixed effects:", self.fixed.to_string(max_rows=10, float_format=number)]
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
    def _index(self) -> pd.MultiIndex:
        chains, draws = next(iter(self._draws.values())).shape[:2]
        return pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])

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


def _tails(level: float) -> list[float]:
    return [(1 - fraction(level, "level")) / 2, (1 + level) / 2]


def _deviation(draws: Floats) -> Floats:
    return (draws - draws[0, 0]).std(axis=(0, 1), ddof=1)
