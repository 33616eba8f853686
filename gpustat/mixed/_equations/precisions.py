"""The inverses of the covariances, in forms that allow singular terms and missing traits."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations

NO_VARIANCE = 1e-13  # An eigenvalue of G below this share of the largest is rounding.
MIN_WITH_GROUPS = 1e-8  # Animals must stay unknowns, to pass their group's effect on.


def term_axes(term: RandomTerm, covariance: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of a term's G, given in units of the residual variance.

    Along these axes the effects are independent, and an axis without variance simply has no
    unknowns, so G needs no inverse.
    """
    eigenvalues, axes = np.linalg.eigh(covariance)
    eigenvalues[eigenvalues <= NO_VARIANCE * eigenvalues[-1]] = 0
    return eigenvalues.clip(MIN_WITH_GROUPS) if len(term.relation.groups) else eigenvalues, axes


class Patterns:
    """Records of one residual class with the same traits observed share one inverse of R.

    A record's precision is its weight times that of its pattern, `of_record`.
    """

    def __init__(self, equations: Equations) -> None:
        observed = equations.records.observed
        classes = np.empty(len(observed), np.intp)
        for number, residual in enumerate(equations.classes):
            classes[residual.members] = number
        keys = classes
        for is_observed in observed.T:
            _, examples, keys = np.unique(2 * keys + is_observed, True, True)
        self.of_record: Integers = keys
        self.counts = np.bincount(keys)
        self._names = [equations.classes[number].name for number in classes[examples]]
        self._is_observed = observed[examples, :, None] & observed[examples, None, :]

    def covariances(self, matrices: dict[str, Floats]) -> Floats:
        """Each pattern's R, with the identity's entries for the traits that it lacks."""
        identity = np.eye(self._is_observed.shape[1])
        return np.where(self._is_observed, [matrices[name] for name in self._names], identity)

    def precisions(self, matrices: dict[str, Floats], unit: float = 1.0) -> Floats:
        """Each pattern's inverse(R / unit), with zeros for the traits that it lacks."""
        return np.linalg.inv(self.covariances(matrices) / unit) * self._is_observed
