"""The variables in which branch lengths and a model's parameters are optimised.

Lengths are squares, which keeps them from going negative and makes their curvatures alike.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._kernels.trees.shapes import Forest, path_sums, rooted, subtree_sums
from gpustat.align._trees.likelihood import Likelihood
from gpustat.align._trees.maximize import Maxima, maximize
from gpustat.align._trees.substitution import Substitution

MAX_LENGTH = 10.0
MAX_STEPS = 1000
RANGES = {"gamma": (0.02, 1000.0), "kappa": (1e-3, 1e3), "rates": (1e-4, 1e3)}
_DIFFERENCE = 1e-3  # In the logarithm of a parameter.


class Lengths(Protocol):
    """The lengths of some trees as a function of a point for each."""

    start: Floats

    def at(self, rows: Integers, points: Floats) -> Floats: ...

    def chain(
        self, rows: Integers, points: Floats, gradient: Floats, information: Floats
    ) -> tuple[Floats, Floats]:
        """The gradient and the curvature by the point, from those by the lengths."""


class FreeLengths:
    def __init__(
        self, lengths: Floats, sites: int, is_branch: NDArray[np.bool_] | bool = True
    ) -> None:
        # The gradient by a root of 0 vanishes, so each branch starts with part of a substitution.
        self.start = np.sqrt(lengths.clip(0.05 / sites, MAX_LENGTH)) * is_branch

    def at(self, rows: Integers, points: Floats) -> Floats:
        return points**2

    def chain(
        self, rows: Integers, points: Floats, gradient: Floats, information: Floats
    ) -> tuple[Floats, Floats]:
        """Where the function is convex in the root, the step is Newton's in the length itself."""
        squares = points**2 * information
        curvature = np.maximum(4 * squares - 2 * gradient, 2 * np.sqrt(squares * np.abs(gradient)))
        return 2 * points * gradient, curvature


class ClockLengths:
    """A node's height is its parent's times the squared cosine of an angle.

    A point has an angle for each node in postorder, which is unused for a leaf, and ends with the
    square root of the root's height.
    """

    def __init__(self, forest: Forest, roots: Integers, is_branch: NDArray[np.bool_]) -> None:
        arrows, self.parents = rooted(forest.inputs, roots)
        self.arrows, trees = arrows[:, :-1], np.arange(len(roots))[:, None]
        self.is_inner = np.column_stack(
            [forest.inputs[trees, self.arrows, 0] >= 0, np.ones(len(roots), bool)]
        )
        lengths = forest.lengths[trees, self.arrows >> 1] / (
            1 + (self.arrows >> 1 == roots[:, None])
        )
        depths = path_sums(self.parents, np.pad(lengths, ((0, 0), (0, 1))))
        # Each node starts at its mean distance from the leaves below it.
        leaves = subtree_sums(self.parents, (~self.is_inner).astype(float))
        heights = subtree_sums(self.parents, depths * ~self.is_inner) / leaves - depths + 1e-6
        ratios = (heights / heights[trees, self.parents]).clip(0.02, 0.98)
        self.start = np.arccos(np.sqrt(ratios)) * self.is_inner
        self.start[:, :-1] *= is_branch[self.arrows >> 1]
        self.start[:, -1] = np.sqrt(heights[:, -1])

    def by_node(self, rows: Integers, points: Floats) -> tuple[Floats, Floats]:
        """The height of each node but the root, and the length of its branch."""
        ratios = np.column_stack([np.cos(points[:, :-1]), points[:, -1]]) ** 2
        heights = np.exp(path_sums(self.parents[rows], np.log(ratios + 1e-300)))
        above = np.take_along_axis(heights, self.parents[rows, :-1], axis=1)
        return above, above * np.where(self.is_inner[rows, :-1], np.sin(points[:, :-1]) ** 2, 1)

    def at(self, rows: Integers, points: Floats) -> Floats:
        lengths, trees = np.zeros((len(rows), points.shape[1] - 2)), np.arange(len(rows))[:, None]
        np.add.at(lengths, (trees, self.arrows[rows] >> 1), self.by_node(rows, points)[1])
        return lengths

    def chain(
        self, rows: Integers, points: Floats, gradient: Floats, information: Floats
    ) -> tuple[Floats, Floats]:
        """Raising a node stretches all the branches below it alike, and shortens its own."""
        (above, lengths), angles, size = self.by_node(rows, points), points[:, :-1], points[:, -1]
        gradient, information = (
            np.take_along_axis(each, self.arrows[rows] >> 1, axis=1)
            for each in (gradient, information)
        )
        own = gradient * lengths, information * lengths**2
        sums = [subtree_sums(self.parents[rows], np.pad(each, ((0, 0), (0, 1)))) for each in own]
        # These are by the ratio of the node's height to its parent's.
        ratios, sines = np.cos(angles) ** 2 + 1e-100, np.sin(2 * angles)
        by_ratio = (sums[0][:, :-1] - own[0]) / ratios - gradient * above
        squares = np.abs(sums[1][:, :-1] - own[1]) / ratios**2 + information * above**2
        curvature = squares * sines**2 + 2 * np.abs(by_ratio * np.cos(2 * angles))
        return (
            np.column_stack(
                [-by_ratio * sines * self.is_inner[rows, :-1], 2 * sums[0][:, -1] / size]
            ),
            np.column_stack(
                [curvature, (4 * sums[1][:, -1] + 2 * np.abs(sums[0][:, -1])) / size**2]
            ),
        )


def fit_lengths(
    likelihood: Likelihood,
    forest: Forest,
    lengths: Lengths,
    tolerance: float,
    max_steps: int = MAX_STEPS,
) -> Maxima:
    """Optimise each tree's lengths under the likelihood's model, and write them to the forest."""

    def objective(rows: Integers, points: Floats) -> tuple[Floats, Floats, Floats]:
        trees = forest.take(rows)._replace(lengths=lengths.at(rows, points))
        values, *derivatives = likelihood.derivatives(trees)
        return values, *lengths.chain(rows, points, *derivatives)

    maxima = maximize(
        objective, lengths.start, tolerance, max_steps, (-(MAX_LENGTH**0.5), MAX_LENGTH**0.5)
    )
    forest.lengths[...] = lengths.at(np.arange(len(maxima.points)), maxima.points)
    return maxima


def estimated(model: Substitution, fixed: Collection[str]) -> list[str]:
    names = [name for name in RANGES if getattr(model, name) is not None and name not in fixed]
    return [name for name in names if name != "gamma" or model.categories > 1]


def fit_model(
    likelihood: Likelihood,
    tree: Forest,
    lengths: Lengths,
    model: Substitution,
    names: list[str],
    tolerance: float,
) -> tuple[Substitution, Maxima]:
    """Optimise one tree's lengths together with these parameters of the model.

    The parameters' derivatives are differences over one batch of models. All six rates of GTR vary,
    although only their ratios matter, since five would be strongly correlated.
    """
    if not names:
        return model, fit_lengths(likelihood.under(model), tree, lengths, tolerance)
    if "rates" in names and model.rates:
        model = replace(model, rates=tuple(np.divide(model.rates, np.mean(model.rates))))
    owners = np.repeat(names, [np.size(getattr(model, name)) for name in names])
    size, count, ranges = (
        lengths.start.shape[1],
        len(owners),
        np.array([RANGES[name] for name in owners]),
    )
    shifts = _DIFFERENCE * np.vstack([np.eye(count), -np.eye(count)])

    def model_at(logarithms: Floats) -> Substitution:
        values = {name: np.exp(logarithms[owners == name]).squeeze().tolist() for name in names}
        return replace(model, **values)

    def objective(rows: Integers, points: Floats) -> tuple[Floats, Floats, Floats]:
        trial, logarithms = (
            tree._replace(lengths=lengths.at(rows, points[:, :size])),
            points[0, size:],
        )
        value, *derivatives = likelihood.under(model_at(logarithms)).derivatives(trial)
        gradient, curvature = lengths.chain(rows, points[:, :size], *derivatives)
        shifted = likelihood.under(*map(model_at, logarithms + shifts))
        up, down = shifted.values(trial.take(np.zeros(2 * count, int))).reshape(2, 1, count)
        gradient = np.hstack([gradient, (up - down) / (2 * _DIFFERENCE)])
        return (
            value,
            gradient,
            np.hstack([curvature, np.abs(up + down - 2 * value) / _DIFFERENCE**2]),
        )

    first = np.log(np.hstack([getattr(model, name) for name in names]).clip(*ranges.T))
    low, high = np.vstack(
        [np.tile([-(MAX_LENGTH**0.5), MAX_LENGTH**0.5], (size, 1)), np.log(ranges)]
    ).T
    maxima = maximize(
        objective, np.append(lengths.start, first)[None], tolerance, MAX_STEPS, (low, high)
    )
    tree.lengths[...] = lengths.at(np.zeros(1, int), maxima.points[:, :size])
    model = model_at(maxima.points[0, size:])
    if "rates" in names and model.rates:
        model = replace(model, rates=tuple(np.divide(model.rates, model.rates[-1])))
    return model, maxima._replace(points=maxima.points[:, :size])
