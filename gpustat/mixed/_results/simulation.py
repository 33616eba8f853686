"""Records simulated from a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.families import Family, NegativeBinomial, Threshold
from gpustat.mixed._equations.sampling import sample
from gpustat.mixed._equations.variances import complete_variances
from gpustat.mixed._inference.glmm import ModeSolution
from gpustat.mixed._inference.solution import term_frame
from gpustat.mixed._results.estimates import Estimates

DRAWS_AT_ONCE = 2**20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """One data set that `Model.simulate` drew, with the true effects behind it.

    Attributes
    ----------
    y : pandas.DataFrame
        A row for each record of the model, and a column for each trait.
    random : dict of pandas.DataFrame
        The true effects of each term, laid out as in a `Fit`.
    seed : int
        The seed, which repeats the draw when passed as `rng`.
    device : str
        Always "cpu".

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> draw = model.simulate({"dam": 1, "residual": 1}, rng=1)
    >>> draw.y.shape, draw.random["dam"].shape
    ((828, 1), (106, 1))
    """

    y: pd.DataFrame
    random: dict[str, pd.DataFrame]
    seed: int

    def to_frame(self) -> pd.DataFrame:
        """Give the simulated traits.

        Returns
        -------
        pandas.DataFrame
            The table `y`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> list(model.simulate({"dam": 1, "residual": 1}, rng=1).to_frame())
        ['tarsus']
        """
        return self.y

    def _heading(self) -> str:
        return f"Simulated records, seed {self.seed}"


class Simulator:
    """Draws for a model's records at the `truth`: a fit, or variances with no fixed effects."""

    def __init__(self, equations: Equations, family: Family, truth: Any) -> None:
        self._equations, is_fit = equations, isinstance(truth, Estimates)
        given = truth
        if is_fit:
            given, fitted = truth.variances, _family_of(truth)
            if (fitted.name, fitted.link) != (family.name, family.link):
                raise InputError(
                    f"simulate takes the fit of a {family.name} model with the {family.link} link, "
                    f"but this one is {fitted.name} with the {fitted.link} link"
                )
            if isinstance(fitted, NegativeBinomial):
                given = given | {"theta": fitted.theta}
            correlations = getattr(truth, "autocorrelation", ())
            if len(correlations) or equations.field:
                given = given | {NAME: correlations if len(correlations) else 0}
        self._family, given = family.with_theta_of(given, "variances")
        self._variances, _ = complete_variances(equations, family.with_residual(given))
        if not family.has_residuals:
            self._variances.matrices["residual"] = np.zeros((1, 1))
        self._mean = equations.records.offsets.copy()
        self._of_groups = {term.name: np.zeros((term.size, 1)) for term in equations.terms}
        if is_fit:
            self._keep_fixed_effects(truth)

    def one(self, seed: int, key: int) -> Simulation:
        equations, records, variances = self._equations, self._equations.records, self._variances
        y, effects = sample(equations, variances, 1, rng := np.random.default_rng(key))
        random = {
            term.name: term_frame(term, variances, (effects[term.name] + of_groups)[:, 0])
            for term, of_groups in zip(equations.terms, self._of_groups.values(), strict=True)
        }
        frame = pd.DataFrame(self._responses(y, rng)[0], records.frame.index, records.traits)
        return Simulation(y=frame, random=random, seed=seed, device="cpu")

    def many(self, count: int, key: int) -> Floats:
        """Responses of the shape (count, records, traits), with NaN where the data have none."""
        equations, rng = self._equations, np.random.default_rng(key)
        CPU.require(8 * count * self._mean.size, "these responses", "draw fewer at a time")
        responses = np.empty((count, *self._mean.shape))
        size = max(DRAWS_AT_ONCE // (self._mean.size + equations.size), 1)
        for start in range(0, count, size):
            y, _ = sample(equations, self._variances, min(size, count - start), rng)
            responses[start : start + size] = self._responses(y, rng)
        return responses

    def _responses(self, y: Floats, rng: np.random.Generator) -> Floats:
        y = y.T.reshape(-1, *self._mean.shape) * self._variances.scales + self._mean
        return np.where(self._equations.records.observed, self._family.draw(y, rng), np.nan)

    def _keep_fixed_effects(self, fit: Estimates) -> None:
        """The fit's own design gives their values, so it may be of other data."""
        records, remaining = self._equations.records, fit._estimates.to_numpy()
        if len(fit._equations.fixed) != len(records.traits):
            raise InputError("simulate takes the fit of a model with as many traits")
        for trait, fixed in enumerate(fit._equations.fixed):
            estimates, remaining = np.split(remaining, [len(fixed.labels)])
            values = fixed.design.matrix(records.of_trait(trait)) @ estimates
            self._mean[records.observed[:, trait], trait] += values
        for term in self._equations.terms:
            if len(term.relation.groups):
                unknowns = self._of_groups[term.name] = self._inherited(term, fit)
                self._mean += (
                    term.observe(unknowns).reshape(self._mean.shape) * self._variances.scales
                )

    def _inherited(self, term: RandomTerm, fit: Estimates) -> Floats:
        """What the animals have from their genetic groups, which are fixed effects too."""
        groups, values = term.relation.groups, np.zeros((len(term.relation), term.k))
        estimates = fit.random[term.name].reindex(term.levels[groups], fill_value=0.0)
        values[groups] = np.linalg.solve(self._variances.basis(term), estimates.to_numpy().T).T
        return term.relation.inherit(values).reshape(-1, 1)


def simulated_responses(fit: Estimates, count: int, key: int) -> Floats:
    """`Simulator.many` for a fit's own records."""
    return Simulator(fit._equations, _family_of(fit), fit).many(count, key)


def _family_of(fit: Estimates) -> Family:
    if isinstance(solution := getattr(fit, "_solution", None), ModeSolution):
        return solution.family
    return (Family if fit.thresholds is None else Threshold)(fit._equations.records)
