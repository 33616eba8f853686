"""How the records' means follow from the linear predictor."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice
from gpustat.mixed._inference.solution import Solution


class Link:
    """The identity, of a linear model. Other families override its methods."""

    is_linear = True  # Otherwise all tests are Wald's.

    def mean(self, eta: Floats) -> Floats:
        return eta

    def derivative(self, eta: Floats) -> Floats:
        """Of the mean by the linear predictor."""
        return np.ones_like(eta)

    def observations(self, solution: Solution) -> Floats:
        """The responses as (records, traits), with 0 where a trait is missing."""
        equations, shape = solution.equations, solution.equations.records.y.shape
        fitted = equations.design[:, : equations.fixed_size] @ solution.least_squares
        fitted = fitted.reshape(shape) + equations.records.offsets
        return solution.y.reshape(shape) * solution.variances.scales + fitted

    def residuals(self, solution: Solution, eta: Floats, kind: str) -> Floats:
        """The "response", "pearson" or "deviance" residuals, as (records, traits) like `eta`."""
        residuals, variances = self.observations(solution) - eta, solution.variances
        for component in solution.equations.classes if kind != "response" else ():
            matrix = variances.to_user_units(component, variances.matrices[component.name])
            residuals[component.members] /= np.sqrt(
                np.outer(component.relation.variances, matrix.diagonal())
            )
        return residuals

    def on_scale(self, table: pd.DataFrame, scale: str) -> pd.DataFrame:
        """A table of estimate, se, low and high on the "link" scale, on that or the "response"."""
        if choice(scale, "scale", ("response", "link")) == "link":
            return table
        means = {name: self.mean(table[name].to_numpy()) for name in ("estimate", "low", "high")}
        return table.assign(se=table["se"] * self.derivative(table["estimate"].to_numpy()), **means)
