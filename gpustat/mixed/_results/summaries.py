"""Correlations, also of stacks of draws, and errors by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats

Matrices = dict[str, Floats]


@dataclass(frozen=True)
class Uncertainty:
    """The change in the user's matrices for each parameter, and the parameters' covariance."""

    changes: list[tuple[str, Floats]]
    covariance: Floats

    def errors(self, function: Callable[[Matrices], Floats], at: Matrices) -> Floats:
        """Standard errors of a smooth function. A complex step gives its derivatives exactly."""
        shape, step = np.shape(function(at)), 1e-30
        gradients = [
            function(at | {name: at[name] + step * 1j * change}).imag / step
            for name, change in self.changes
        ]
        flat = np.reshape(gradients, (len(gradients), int(np.prod(shape))))
        variances = np.einsum("pi,pq,qi->i", flat, np.nan_to_num(self.covariance), flat)
        is_unknown = (flat[np.isnan(self.covariance.diagonal())] != 0).any(axis=0) | ~flat.any(
            axis=0
        )
        return np.where(is_unknown, np.nan, np.sqrt(variances.clip(0))).reshape(shape)


def entries(effects: pd.Index) -> list[tuple[int, int, str]]:
    """The row, column and label of each variance and covariance."""
    return [
        (i, j, effects[i] if i == j else f"{effects[j]}, {effects[i]}")
        for j in range(len(effects))
        for i in range(j, len(effects))
    ]


def correlations(matrix: Floats) -> Floats:
    scale = np.sqrt(matrix.diagonal(0, -2, -1))[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.eye(matrix.shape[-1]), 1, matrix / scale.mT / scale)
