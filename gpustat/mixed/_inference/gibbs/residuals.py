"""Residual covariances, for records that come in patterns: a class, and the traits that are seen.

Effects are drawn given the observed traits alone. The missing residuals are then needed only as
sums of squares, which are drawn for a whole pattern at once.
"""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs.priors import Conjugate, bartlett


class Patterns:
    """Arrays are (patterns, chains, traits, traits). `codes` holds each record's pattern.

    Args:
        categories: Of a threshold trait's records. Each is then a pattern.
    """

    def __init__(self, equations: Equations, categories: Integers | None) -> None:
        observed, classes = equations.records.observed, np.zeros(len(equations.records), np.int64)
        for number, residual in enumerate(equations.classes):
            classes[residual.members] = number
        codes = classes if categories is None else categories
        for seen in observed.T:
            _, firsts, codes = np.unique(2 * codes + seen, return_index=True, return_inverse=True)
        self.codes, self.counts = codes, np.bincount(codes)
        self.classes, seen = classes[firsts], observed[firsts]
        self.is_complete = bool(seen.all())
        order = np.argsort(~seen, axis=1, kind="stable")
        self._seen_first = np.eye(seen.shape[1])[order][:, None]
        self._is_seen = np.take_along_axis(seen, order, axis=1)[:, None, :, None]
        self._blocks = [_linked(seen[self.classes == c]) for c in range(len(equations.classes))]

    def precisions(self, of_classes: list[Floats]) -> Floats:
        """Each pattern's precision of its observed traits, with 0 for the others."""
        if self.is_complete:
            return np.array(of_classes)[self.classes]
        whitener = np.linalg.inv(self._roots(of_classes)) * self._is_seen @ self._seen_first
        return whitener.mT @ whitener

    def completed(
        self, squares: Floats, of_classes: list[Floats], rng: np.random.Generator
    ) -> Floats:
        """The squares of all residuals, drawn given those of the observed ones.

        Whitened, the missing ones are independent noise, so they continue the Cholesky factor of
        the squares as in Bartlett's decomposition. That has no more columns than there are records.
        """
        if self.is_complete:
            return squares
        roots, traits = self._roots(of_classes), squares.shape[-1]
        squares = self._seen_first @ squares @ self._seen_first.mT
        factor = np.linalg.cholesky(
            squares * (1 + 1e-10 * np.eye(traits)) + np.eye(traits) * ~self._is_seen
        )
        noise = bartlett(self.counts[:, None, None], squares.shape, rng)
        factor = np.where(self._is_seen, np.linalg.solve(roots, factor), noise)
        factor *= np.arange(traits) < self.counts[:, None, None, None]
        factor = self._seen_first.mT @ roots @ factor
        return factor @ factor.mT

    def draw(
        self,
        number: int,
        squares: Floats,
        precision: Floats,
        prior: Conjugate,
        rng: np.random.Generator,
    ) -> Floats:
        """A class's next precision. Traits that no records link stay independent."""
        in_class, blocks = self.classes == number, self._blocks[number]
        total, count = squares[in_class].sum(axis=0), int(self.counts[in_class].sum())
        if len(blocks) == 1:
            return prior.draw(total, count, precision, rng)
        drawn = np.zeros_like(total)
        for traits in blocks:
            block, marginal = np.s_[:, traits[:, None], traits], prior.among(traits, total.shape[1])
            drawn[block] = marginal.draw(total[block], count, precision[block], rng)
        return drawn

    def _roots(self, of_classes: list[Floats]) -> Any:
        """The Cholesky factor of each pattern's covariance, with the observed traits first."""
        covariances = np.linalg.inv(np.array(of_classes))[self.classes]
        return np.linalg.cholesky(self._seen_first @ covariances @ self._seen_first.mT)


def _linked(seen: Any) -> list[Integers]:
    count, labels = connected_components(seen.T @ seen)
    return [np.flatnonzero(labels == label) for label in range(count)]
