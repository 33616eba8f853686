"""The parameters in which the covariance is not linear: loadings, and residual correlations."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.cone import Constraint

MAX_STEP = 1.0  # Of a correlation's atanh.
RIDGE = 1e-4  # Of the information about loadings. A rotation of the factors has none.
SHRINKAGE = 0.3  # Of the first guess of the genetic correlations, towards a common one.


def loading_directions(loadings: Floats) -> Floats:
    """The derivative of L L' by each loading."""
    half = np.einsum("ea,bj->ejab", np.eye(len(loadings)), loadings)
    return (half + half.mT).reshape(loadings.size, len(loadings), len(loadings))


def with_loadings(variances: Variances, name: str, loadings: Floats) -> Variances:
    """The same specific variances, with these loadings."""
    matrix = np.diag(variances.specific(name).diagonal()) + loadings @ loadings.T
    return replace(
        variances,
        matrices=variances.matrices | {name: matrix},
        loadings=variances.loadings | {name: loadings},
    )


class Shapes:
    """They follow the `first` parameters of a search: each term's loadings, then the correlations.

    Attributes:
        start: The variances with a first guess of these parameters.
    """

    def __init__(
        self,
        equations: Equations,
        start: Variances,
        terms: list[RandomTerm],
        y: Floats | None,
        given: Iterable[Any],
        first: int,
    ) -> None:
        self.terms, self.spans, end = terms, dict[str, slice](), first
        for term in terms:
            if y is None:
                raise InputError("a factor-analytic covariance needs a linear model; use diag()")
            start = _with_first_loadings(term, start, start.standardise(y))
            self.spans[term.name] = slice(end, end := end + start.loadings[term.name].size)
        self._classes = [residual.name for residual in equations.classes]
        if equations.field:
            start = replace(start, autoregression=(guess := equations.field.guess(*given)))
            self.spans[NAME] = slice(end, end := end + int(guess.is_free.sum()))
        self.start, self.count = start, end - first

    def moved(self, before: Variances, variances: Variances, step: Floats) -> Variances:
        """Take the step in these parameters. `variances` have taken it in the others."""
        for name, loadings in before.loadings.items():
            moved = loadings + step[self.spans[name]].reshape(loadings.shape)
            variances = with_loadings(variances, name, moved)
        if not before.autoregression:
            return variances
        # Towards a random walk the variance grows as 1 / (1 - correlation^2), so that part of its
        # step is taken in its log.
        old, matrices = before.autoregression, dict(variances.matrices)
        correlated = old.moved(step[self.spans[NAME]].real)
        growths = 2 * old.values * (np.arctanh(correlated.values) - np.arctanh(old.values))
        of_sets = growths.reshape(old.field.shape).sum(axis=0)
        for name, growth in zip(self._classes, cycle(of_sets)):
            change = (matrices[name] / before.matrices[name]).item() - 1
            in_log = sorted([0, growth, change.real])[1]
            matrices[name] = before.matrices[name] * (1 + change - in_log) * np.exp(in_log)
        return replace(variances, matrices=matrices, autoregression=correlated)

    def constraints(self, variances: Variances) -> list[Constraint]:
        """Loadings are free. A correlation stays within its limits, and takes bounded steps."""
        constraints = [
            Constraint(np.eye(1), np.zeros((loadings.size, 1, 1)), self.spans[name])
            for name, loadings in variances.loadings.items()
        ]
        if correlated := variances.autoregression:
            gaps = (correlated.field.limits - np.arctanh(correlated.values)).T * [-1, 1]
            between = np.diag([1.0, -1.0])[None]
            for at, gap in enumerate(gaps[correlated.is_free], self.spans[NAME].start):
                slack = np.diag(gap.clip(1e-12, MAX_STEP))
                constraints.append(Constraint(slack, between, slice(at, at + 1)))
        return constraints

    def damp(
        self, variances: Variances, score: Floats, information: Floats, damping: float
    ) -> None:
        """Add the curvature of L L', which the average information lacks, in place.

        The score along a factor over its length gives the size of that curvature. So no step is
        longer than its factor, and one that the data do not support shrinks to 0. `damping` is
        Levenberg and Marquardt's, for where earlier steps have overshot.
        """
        for name, loadings in variances.loadings.items():
            span, (_, lengths, axes) = self.spans[name], np.linalg.svd(loadings, False)
            pulls = np.linalg.norm(score[span].reshape(loadings.shape) @ axes.T, axis=0)
            curvature = axes.T * (pulls / lengths.clip(1e-150)) @ axes
            information[span, span] += np.kron(np.eye(len(loadings)), curvature)
            information[span, span] += (RIDGE + damping / 10) * np.diag(
                information.diagonal()[span]
            )
        if NAME in self.spans:
            span = self.spans[NAME]
            information[span, span] += damping * np.eye(span.stop - span.start)


def _with_first_loadings(term: RandomTerm, start: Variances, y: Floats) -> Variances:
    """Principal components of the starting correlations, or else of those of the levels' sums."""
    matrix, factors = start.matrices[term.name], term.spec.factors or 0
    is_guessed = (matrix != np.diag(matrix.diagonal())).any()
    products = matrix if is_guessed else term.quadratics(y, CPU)[0]
    lengths = np.sqrt(products.diagonal().clip(1e-300))
    share = 0.01 if is_guessed else SHRINKAGE
    correlations = (1 - share) * products / np.outer(lengths, lengths)
    eigenvalues, axes = np.linalg.eigh(correlations + share * (1 + np.eye(term.k)) / 2)
    loadings = 0.9 * axes[:, -factors:] * np.sqrt(eigenvalues[-factors:])
    specific = np.diag(matrix.diagonal() * (1 - (loadings**2).sum(axis=1)))
    start = replace(start, matrices=start.matrices | {term.name: specific})
    return with_loadings(start, term.name, np.sqrt(matrix.diagonal())[:, None] * loadings)
