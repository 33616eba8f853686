"""Searches for better trees by rearrangements, many trees at a time."""

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._kernels.trees import moves as kernels
from gpustat.align._kernels.trees.moves import Moves
from gpustat.align._kernels.trees.plan import NONE
from gpustat.align._kernels.trees.shapes import Forest
from gpustat.align._trees.likelihood import Likelihood, split_derivatives
from gpustat.align._trees.maximize import maximize
from gpustat.align._trees.parameters import MAX_LENGTH, FreeLengths, fit_lengths

MIN_GAIN = 0.02  # Of a move, in log-likelihood.
TOLERANCE, MAX_STEPS, LOCAL_STEPS = 0.02, 30, 5
MAX_ROUNDS = 500
MAX_ROUGH_LOSS = 10  # A regraft whose rough score is lower by more is not optimised.
NEAR = 5  # The nodes by which a subtree is moved, at most, in a bootstrap's tree or a copy.
HEATS = 1.0, 2.0, 4.0, 10.0  # The scale of the noise for each copy of a tree.
SAME_HEIGHT = 0.2


def refit(likelihood: Likelihood, forest: Forest) -> Floats:
    """Optimise the lengths in place, closely enough to compare trees, and return their values."""
    lengths = FreeLengths(forest.lengths, len(likelihood.patterns.columns))
    return fit_lengths(likelihood, forest, lengths, TOLERANCE, MAX_STEPS).values


def far(tree: Forest) -> int:
    """The radius for the best tree. Each further node can double the moves and their memory."""
    return kernels.MAX_RADIUS if tree.taxa <= 500 else 7 if tree.taxa <= 2000 else NEAR


def climb(likelihood: Likelihood, forest: Forest, radius: int = NEAR) -> Floats:
    """Rearrange the trees in place until no move helps, and return their log-likelihoods.

    A round makes all the good moves that do not overlap. It tries the interchanges near the last
    round's moves or, once those have run out, all interchanges and the most promising regrafts.
    """
    values, rows = refit(likelihood, forest), np.arange(len(forest.samples) * (forest.taxa > 3))
    is_open, is_wide = np.ones(forest.lengths.shape, bool), np.zeros(len(values), bool)
    for _ in range(MAX_ROUNDS):
        if not len(rows):
            break
        trees = forest.take(rows)
        moves = _candidates(likelihood, trees, values[rows], is_open[rows], is_wide[rows], radius)
        moves, gains, changes = _improving(likelihood, trees, values[rows][moves.trees], moves)
        gained = _make(likelihood, trees, values[rows], moves, gains, changes)
        forest.put(rows, trees)
        values[rows] += gained
        is_open[rows] = _near(trees, moves)
        is_stuck = gained < MIN_GAIN / 2
        goes_on = ~is_stuck | ~is_wide[rows]
        is_wide[rows] = is_stuck
        is_open[rows[is_stuck]], rows = True, rows[goes_on]
    return values


def explore(likelihood: Likelihood, tree: Forest, patience: int, rng: np.random.Generator) -> None:
    """Replace a tree that no move improves by a better one, if disturbed copies climb to any.

    It ends after `patience` tries in vain. One whose copies all come back to the same height counts
    as two, since the tree then seems to have no rivals.
    """
    value = highest = likelihood.values(tree)[0]
    failures = 0
    while failures < patience:
        copies, values = tree.take(np.zeros(len(HEATS), int)), np.full(len(HEATS), value)
        for is_wide in False, True, False:
            values = _disturb(likelihood, copies, values, is_wide, rng)
        values = climb(likelihood, copies)
        failures += np.abs(values - value).max() < SAME_HEIGHT
        if values.max() > value + MIN_GAIN:
            tree.put(np.zeros(1, int), copies.take(values.argmax(0, keepdims=True)))
            value = climb(likelihood, tree, far(tree))[0]
        failures = 0 if value > highest + SAME_HEIGHT else failures + 1
        highest = max(highest, value)


def _disturb(
    likelihood: Likelihood, forest: Forest, values: Floats, is_wide: bool, rng: np.random.Generator
) -> Floats:
    """Make the moves that gain once noise is added, so that the doubtful parts of a tree change."""
    is_open = np.ones(forest.lengths.shape, bool)
    moves = _candidates(likelihood, forest, values, is_open, np.full(len(values), is_wide), NEAR)
    noise = np.take(HEATS, moves.trees) * rng.logistic(size=len(moves.trees))
    moves, _, changes = _improving(likelihood, forest, values[moves.trees] - noise, moves)
    kernels.make_moves(forest, moves, changes, np.full(len(values), len(changes)), ~is_open)
    return refit(likelihood, forest)


def _candidates(
    likelihood: Likelihood,
    forest: Forest,
    values: Floats,
    is_open: NDArray[np.bool_],
    is_wide: NDArray[np.bool_],
    radius: int,
) -> Moves:
    trees, branches = np.nonzero(is_open[:, forest.taxa :])
    moves = kernels.interchanges(forest, trees, branches + forest.taxa)
    if forest.taxa < 5 or not len(wide := np.flatnonzero(is_wide)):
        return moves
    regrafts, programs = kernels.regrafts(forest.take(wide), radius)
    scores = likelihood.run(programs, forest.samples[wide])[:, 0] - values[wide[regrafts.trees]]
    good = np.flatnonzero(scores > -MAX_ROUGH_LOSS)
    good = good[np.argsort(-scores[good], kind="stable")]
    subtrees = regrafts.chains[good, (regrafts.chains[good] != NONE).sum(axis=1) - 2]
    subtrees = subtrees + regrafts.trees[good] * forest.inputs.shape[1]
    best = good[np.unique(subtrees, return_index=True)[1]]  # The best place for each subtree.
    moves = Moves(
        np.append(moves.trees, wide[regrafts.trees[best]]),
        np.vstack([moves.chains, regrafts.chains[best]]),
    )
    return moves.take(np.argsort(moves.trees, kind="stable"))


def _improving(
    likelihood: Likelihood, forest: Forest, baselines: Floats, moves: Moves
) -> tuple[Moves, Floats, Floats]:
    """Optimise the lengths along each move's chain. The moves that gain come back, best first, with
    their gains and the changes to those lengths."""
    sites, limit = len(likelihood.patterns.columns), MAX_LENGTH**0.5
    lengths = FreeLengths(kernels.first_lengths(forest, moves), sites, moves.chains != NONE)

    def objective(rows: Integers, points: Floats) -> tuple[Floats, Floats, Floats]:
        trees, programs = kernels.local_derivatives(forest, moves.take(rows), points**2)
        value, *derivatives = split_derivatives(
            likelihood.run(programs, forest.samples[trees]), len(rows)
        )
        return value, *lengths.chain(rows, points, *derivatives)

    needed = baselines + MIN_GAIN
    maxima = maximize(objective, lengths.start, TOLERANCE, LOCAL_STEPS, (-limit, limit), needed)
    gains = maxima.values - baselines
    order = np.argsort(-gains, kind="stable")[: (gains > MIN_GAIN).sum()]
    moves = moves.take(order)
    return (
        moves,
        gains[order],
        maxima.points[order] ** 2 - forest.lengths[moves.trees[:, None], moves.chains >> 1],
    )


def _make(
    likelihood: Likelihood,
    forest: Forest,
    values: Floats,
    moves: Moves,
    gains: Floats,
    changes: Floats,
) -> Floats:
    """Change the trees, and return what they gained.

    Moves that were scored one by one can harm each other. A tree that ends below what its best move
    promised is tried again with fewer.
    """
    (rows, best), gained = np.unique(moves.trees, return_index=True), np.zeros(len(values))
    promised, limits = gains[best], np.full(len(values), len(gains))
    while len(rows):
        trees, left = forest.take(np.arange(len(values))), limits.copy()
        kernels.make_moves(trees, moves, changes, left, np.zeros(forest.lengths.shape, bool))
        trees, made = trees.take(rows), (limits - left)[rows]
        gain = refit(likelihood, trees) - values[rows]
        is_done = (gain > promised - 5 * TOLERANCE) & (gain > 0) | (made == 1)
        kept = np.flatnonzero(is_done & (gain > 0))
        forest.put(rows[kept], trees.take(kept))
        gained[rows[kept]], limits[rows] = gain[kept], np.maximum(made // 3, 1)
        rows, promised = rows[~is_done], promised[~is_done]
    return gained


def _near(forest: Forest, moves: Moves) -> NDArray[np.bool_]:
    """The branches of the moves' chains, and their neighbours."""
    is_near = np.zeros((len(forest.samples), forest.lengths.shape[1] + 1), bool)
    is_near[moves.trees[:, None], moves.chains >> 1] = True
    is_near[:, -1] = False  # The padding, and the inputs of leaves, count as this branch.
    neighbours = np.maximum(forest.inputs >> 1, NONE).reshape(len(is_near), -1)
    beside = np.take_along_axis(is_near, neighbours, axis=1).reshape(len(is_near), -1, 4)
    return is_near[:, :-1] | beside.any(axis=2)
