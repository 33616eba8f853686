"""A solved mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice, whole_number
from gpustat._core.result import Result
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError
from gpustat.mixed import _summaries
from gpustat.mixed._components import RandomTerm
from gpustat.mixed._records import as_frame
from gpustat.mixed._solution import Solution
from gpustat.mixed._summaries import Matrices, Uncertainty


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """Variances, fixed effects and predictions. What needs a factorisation is computed on request.

    Attributes:
        method: "BLUP" at given variances, or "REML", "stochastic REML" or "ML".
        variances: A k x k frame for each term, and for "residual".
        random: For each term, a frame of predictions with a row per id and a column per effect.
        aliased: The fixed effects and groups that depend on others, and so were set to 0.
        boundary: The terms whose estimate has a variance of 0 or a correlation of +-1.
        iterations: Of conjugate gradients for BLUP, and otherwise of the likelihood.
        seed: Of stochastic REML; it repeats the run when passed as `rng`.
    """

    formula: str
    method: str
    records: int
    variances: dict[str, pd.DataFrame]
    random: dict[str, pd.DataFrame]
    aliased: tuple[str, ...]
    converged: bool
    iterations: int
    boundary: tuple[str, ...] = ()
    seed: int | None = None
    _solution: Solution
    _sampling: Uncertainty
    _monte_carlo: Uncertainty

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """`estimate` and `se`. The `se` is NaN if factorising would take more than seconds."""
        return self._estimates.to_frame().assign(se=self._solution.fixed_errors())

    @cached_property
    def loglik(self) -> float:
        """Restricted unless the method is "ML", with lme4's constant. NaN if out of reach."""
        return self._solution.loglik()

    @property
    def n_parameters(self) -> int:
        """The fixed effects and the variance components that were estimated."""
        return int(self._solution.equations.ranks.sum()) + len(self._sampling.changes)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def variance_se(self) -> dict[str, pd.DataFrame]:
        """From the average information. NaN for what was held, or lies on a boundary."""
        return self._errors_of_variances(self._sampling)

    @property
    def monte_carlo_error(self) -> dict[str, pd.DataFrame]:
        """The standard deviation of stochastic REML's variances about exact REML's."""
        return self._errors_of_variances(self._monte_carlo)

    def correlations(self, term: str) -> pd.DataFrame:
        name = self._name(term, self.variances)
        return self._like(name, _summaries.correlations(self._matrices[name]).clip(-1, 1))

    def correlation_se(self, term: str) -> pd.DataFrame:
        name = self._name(term, self.variances)
        return self._like(
            name, self._sampling.errors(lambda m: _summaries.correlations(m[name]), self._matrices)
        )

    def heritability(self, term: str, *, at: Any = None, column: str | None = None) -> Any:
        """The term's variance over the sum of all: a number, or a Series for several traits.

        Args:
            at: The values of the covariates of random slopes, such as `{"dim": 150}`.
            column: In `A(animal, dam)`, whose effect is meant. The default is the first's.
        """
        return self._by_trait(self._heritability(term, at, column)(self._matrices))

    def heritability_se(self, term: str, *, at: Any = None, column: str | None = None) -> Any:
        return self._by_trait(
            self._sampling.errors(self._heritability(term, at, column), self._matrices)
        )

    def pev(
        self,
        term: str,
        *,
        method: str = "auto",
        samples: int = 128,
        rng: Any = 0,
        device: str | None = None,
    ) -> pd.DataFrame:
        """Prediction error variances, which include the uncertainty of the fixed effects.

        Args:
            method: "exact", "sampled" from simulated data, or "auto", which is exact where a
                factorisation is within reach. The frame's `attrs["method"]` says which it was.
        """
        own, solution = self._term(term), self._solution
        method = choice(method, "method", ("auto", "exact", "sampled"))
        direct = solution.direct if method == "exact" else method == "auto" and solution.factor()
        if direct:
            values = solution.exact_pev(own, direct)
        elif method == "exact":
            raise InputError("the equations are singular, so PEV needs method='sampled'")
        else:
            samples = whole_number(samples, "samples", 8, 10**6)
            values = solution.sampled_pev(own, samples, seed_and_key(rng)[1], device)
        frame = pd.DataFrame(values, own.levels, own.effects, copy=True)
        frame.attrs["method"] = "exact" if direct else "sampled"
        return frame

    def reliability(self, term: str, **options: Any) -> pd.DataFrame:
        """1 - PEV / (K_ii variance), with the options of `pev`. It is 0 without any variance."""
        pev, prior = self.pev(term, **options), self._solution.prior_variances(self._term(term))
        return ((prior - pev) / np.where(prior == 0, 1, prior)).clip(0, 1)

    def predict(self, data: Any) -> Any:
        """Fixed plus random effects for rows of data. A new level of a random term adds 0."""
        frame, equations, traits = as_frame(data), self._solution.equations, {}
        for trait, (fixed, estimates) in enumerate(
            zip(equations.fixed, self._solution.fixed(), strict=True)
        ):
            total = fixed.design.matrix(frame) @ estimates
            for term in equations.terms:
                effects = self.random[term.name].to_numpy().T[term.traits == trait]
                for (codes, covariate), values in zip(
                    term.loadings(frame, trait), effects, strict=True
                ):
                    total += covariate * np.append(values, 0)[codes]
            traits[equations.records.traits[trait]] = total
        predictions = pd.DataFrame(traits, frame.index)
        return predictions if len(traits) > 1 else predictions.iloc[:, 0]

    def plot(self, term: str | None = None, ax: Any = None) -> Any:
        """Draw a term's first effect in rank order, with 95% intervals. Returns the axes."""
        from matplotlib import pyplot

        name = self._term(next(iter(self.random), "") if term is None else term).name
        values, spread = self.random[name].iloc[:, 0], 1.96 * np.sqrt(self.pev(name).iloc[:, 0])
        # More levels than this cannot be told apart.
        order = np.argsort(-values.to_numpy())
        ranks = np.unique(np.linspace(0, len(order) - 1, 2000).astype(int))
        shown, spread = values.iloc[order[ranks]], spread.iloc[order[ranks]]
        ax = ax or pyplot.subplots(layout="constrained")[1]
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
        """Every solution, in the columns term, effect, level and estimate."""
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

    def variance_table(self) -> pd.DataFrame:
        """Each variance and covariance, with its errors where it was estimated."""
        columns = {"estimate": self.variances}
        if self._sampling.changes:
            columns["se"] = self.variance_se
        if self.seed is not None:
            columns["monte_carlo_error"] = self.monte_carlo_error
        rows = {}
        for term, frame in self.variances.items():
            for j, i in zip(*np.triu_indices(len(frame)), strict=True):
                effect = frame.index[i] if i == j else f"{frame.index[j]}, {frame.index[i]}"
                rows[term, effect] = [frames[term].iloc[i, j] for frames in columns.values()]
        return pd.DataFrame(
            rows.values(), pd.MultiIndex.from_tuples(rows, names=["term", "effect"]), list(columns)
        )

    def __repr__(self) -> str:
        number = "{:.6g}".format
        lines = [
            f"{self._heading()} ({self.device})",
            self.variance_table().to_string(float_format=number),
        ]
        if self.boundary:
            lines.append(f"On a boundary: {', '.join(self.boundary)}")
        if len(self._estimates):
            lines += ["Fixed effects:", self._estimates.to_string(max_rows=10, float_format=number)]
        return "\n".join(lines)

    def _heading(self) -> str:
        ending = f"{'' if self.converged else 'NOT '}converged after {self.iterations} iterations"
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.method} of {self.formula}\n{self.records:,} records, {ending}{seed}"

    @cached_property
    def _estimates(self) -> pd.Series:
        index = self._solution.equations.fixed_index()
        return pd.Series(np.concatenate(self._solution.fixed()), index, name="estimate")

    @property
    def _matrices(self) -> Matrices:
        return {name: frame.to_numpy() for name, frame in self.variances.items()}

    @staticmethod
    def _name(term: str, among: Any) -> str:
        names = {name.replace(" ", ""): name for name in among}
        if (key := str(term).replace(" ", "")) not in names:
            raise InputError(f"the term must be one of {list(among)}, not {term!r}")
        return names[key]

    def _term(self, term: str) -> RandomTerm:
        name = self._name(term, self.random)
        return next(own for own in self._solution.equations.terms if own.name == name)

    def _like(self, name: str, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, *self.variances[name].axes)

    def _errors_of_variances(self, uncertainty: Uncertainty) -> dict[str, pd.DataFrame]:
        return {
            name: self._like(name, uncertainty.errors(itemgetter(name), self._matrices))
            for name in self.variances
        }

    def _heritability(self, term: str, at: Any, column: str | None) -> Callable[[Matrices], Floats]:
        return _summaries.heritability(self._solution.equations, self._term(term), at, column)

    def _by_trait(self, values: Floats) -> Any:
        return (
            pd.Series(values, self._solution.equations.records.traits)
            if len(values) > 1
            else float(values[0])
        )
