"""The fit of a GLMM."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat.mixed._equations.families import Counted
from gpustat.mixed._inference.glmm import LaplaceSolution, ModeSolution
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.summaries import Matrices
from gpustat.mixed._results.tables.link import Link


@dataclass(frozen=True)
class FamilyLink(Link):
    family: Counted
    is_linear = False

    def mean(self, eta: Floats) -> Floats:
        return self.family.function.mean(eta)

    def derivative(self, eta: Floats) -> Floats:
        return self.family.function.derivative(eta)

    def observations(self, solution: Solution) -> Floats:
        return self.family.observed[:, None]

    def residuals(self, solution: Solution, eta: Floats, kind: str) -> Floats:
        family, means = self.family, self.mean(eta[:, 0])
        residuals = family.observed - means
        if kind == "pearson":
            residuals /= np.sqrt(family.variances(means).clip(1e-300))
        elif kind == "deviance":
            residuals = np.sign(residuals) * np.sqrt(family.deviances(eta[:, 0]))
        return residuals[:, None]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GeneralizedFit(Fit):
    """The fit of a binomial, Poisson or negative binomial model. It has all that a `Fit` has.

    Effects and variances are on the scale of the link, and there is no residual variance.

    Attributes
    ----------
    family, link : str
        Those of the model.
    method : str
        "ML", "PQL" or "stochastic PQL"; at given variances, "Posterior mode".
    nodes : int
        Of the quadrature, which is 1 for Laplace's approximation. It is None unless by "ML".
    theta, theta_se : float
        For the negative binomial family, whose variance is mean + mean^2 / theta; otherwise None.
        An infinite theta means that the counts vary no more than Poisson counts.
    separated : pandas.Index
        The rows of the data that some fixed effects predict perfectly, so that those are infinite.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> birds = datasets.bluetits()[0]
    >>> fit = mixed.Model("I(tarsus > 0) ~ sex + (1 | dam)", birds, family="binomial").ml()
    >>> fit.link, list(fit.variances)
    ('logit', ['dam'])
    """

    family: str
    link: str
    nodes: int | None = None
    theta: float | None = None
    theta_se: float | None = None
    separated: pd.Index
    _solution: ModeSolution
    _is_identified: bool = True

    @property
    def n_parameters(self) -> int:
        """The number of fixed effects, variance components and any theta that were estimated."""
        return super().n_parameters + self._estimates_theta

    @cached_property
    def dispersion(self) -> float:
        """The sum of squared Pearson residuals, over the records less the estimated parameters.

        A value well above 1 shows overdispersion. It is NaN for single trials, which cannot show
        it.
        """
        freedom = self.records - self.n_parameters
        if freedom < 1 or self._family.is_binary:
            return np.nan
        residuals = self._link.residuals(self._solution, self._solution.eta[:, None], "pearson")
        return float((residuals**2).sum() / freedom)

    @property
    def _family(self) -> Counted:
        return self._solution.family

    @property
    def _estimates_theta(self) -> bool:
        return isinstance(self._solution, LaplaceSolution) and self._solution.estimates_theta

    def _heritability(
        self, term: str, at: Any = None, column: str | None = None, parent: bool | None = None
    ) -> Callable[[Matrices], Floats]:
        function = super()._heritability(term, at, column, parent)
        latent = {"residual": np.full((1, 1), self._family.latent_variance())}
        return lambda matrices: function(matrices | latent)

    def _lines(self, variances: pd.DataFrame, title: str, fixed: pd.DataFrame) -> list[str]:
        facts = [f"Family {self.family}, {self.link} link"]
        if (labels := self._equations.records.categories) is not None:
            facts.append(f"for the chance of {labels[1]!r}")
        if self.nodes and self.variances:
            is_laplace = self.nodes == 1
            facts.append("by Laplace's method" if is_laplace else f"by {self.nodes} adaptive nodes")
        lines, others = [", ".join(facts)], super()._lines(variances, title, fixed)
        if self.theta:
            has_error = self.theta_se is not None and np.isfinite(self.theta_se)
            lines.append(
                f"Theta {self.theta:.6g}" + (f", se {self.theta_se:.6g}" if has_error else "")
            )
        if np.isfinite(self.dispersion):
            lines.append(
                f"Dispersion {self.dispersion:.3g} (Pearson); well above 1 is overdispersed"
            )
        if len(self.separated):
            lines.append(
                f"Complete separation in {len(self.separated):,} record(s): some fixed effects "
                "are infinite"
            )
        return lines + (others if self.variances else others[1:])
