"""Rearrangements of trees: how they are listed, scored and made.

A move prunes a subtree and grafts it onto a branch r nodes further on. It changes only the path
between the two places, and is written as that path's new *chain* of 2r + 3 arrows, padded with
NONE. Node i of the path takes in the arrows 2i and 2i + 1, and gives out arrow 2i + 2. The subtree
is the last arrow but one. With r = 1 the move is a nearest-neighbour interchange.
"""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain
from gpustat.align._kernels.trees.plan import NONE, PROPAGATE, SCORE, Programs
from gpustat.align._kernels.trees.programs import (
    emit,
    emit_derivatives,
    operand,
    with_rate_matrix,
)
from gpustat.align._kernels.trees.shapes import ROOT, Forest, preorder

MAX_RADIUS = 10
WIDTH = 2 * MAX_RADIUS + 3


class Moves(NamedTuple):
    trees: Integers  # In ascending order.
    chains: Integers  # (moves, WIDTH).

    def take(self, rows: Integers) -> "Moves":
        return Moves(self.trees[rows], self.chains[rows])


def interchanges(forest: Forest, trees: Integers, branches: Integers) -> Moves:
    """The two other ways to join the four subtrees around each of these inner branches."""
    chains = np.full((len(trees), 2, WIDTH), NONE, np.int32)
    near, far = forest.inputs[trees, 2 * branches], forest.inputs[trees, 2 * branches + 1]
    chains[..., 0], chains[..., 3], chains[..., 2] = near[:, :1], near[:, 1:], 2 * branches[:, None]
    chains[..., 1], chains[..., 4] = far, far[:, ::-1] ^ 1
    return Moves(np.repeat(trees, 2), chains.reshape(-1, WIDTH))


def regrafts(forest: Forest, max_radius: int) -> tuple[Moves, Programs]:
    """Every move of 2 to `max_radius` nodes, with programs whose outputs are rough scores for them.

    They keep the branch lengths, and put the subtree in the middle of its new branch.
    """
    count, branches = forest.lengths.shape
    arrows = np.arange(2 * branches, dtype=np.int32)
    segments, starts = (
        np.empty(count * (2 * branches + 1) + 1, np.int64),
        np.empty(count + 1, np.int64),
    )
    scratch = arrows, arrows.copy(), np.empty((WIDTH, 3), np.int32), np.empty(WIDTH, np.int32)
    step_count = move_count = 0
    for _ in range(2):  # The first pass only counts.
        steps = np.empty((step_count, 5), np.int32)
        moves = Moves(np.empty(move_count, np.int64), np.empty((move_count, WIDTH), np.int32))
        step_count, move_count = _list_regrafts(
            forest.inputs, max_radius, steps, segments, starts, moves, *scratch
        )
    lengths = with_rate_matrix(np.hstack([forest.lengths, forest.lengths / 2]))
    length_starts, shared = np.arange(count + 1) * lengths.shape[1], 4 * branches
    sizes = shared, shared + max_radius + 1, move_count
    return moves, Programs(
        steps, segments[: starts[-1] + 1], starts, lengths.ravel(), length_starts, *sizes
    )


def first_lengths(forest: Forest, moves: Moves) -> Floats:
    """The lengths along each chain from which to optimise it, padded with 0."""
    is_used = moves.chains != NONE
    lengths = forest.lengths[moves.trees[:, None], moves.chains >> 1] * is_used
    far = np.flatnonzero(is_used[:, 5])
    last = is_used[far].sum(axis=1) - 1
    lengths[far, 0] += lengths[far, 2]
    lengths[far, 2:-2:2] = lengths[far, 4::2]
    lengths[far, last] = lengths[far, last - 2] = lengths[far, last - 2] / 2
    return lengths


def local_derivatives(forest: Forest, moves: Moves, lengths: Floats) -> tuple[Integers, Programs]:
    """The trees that have moves, and programs that give 1 + WIDTH outputs a move.

    They are the log-likelihood after the move, with these lengths along its chain, and the
    derivatives by those. All that lies outside the chain is computed once for a tree.
    """
    trees, firsts = np.unique(moves.trees, return_index=True)
    firsts, branches = np.append(firsts, len(moves.trees)), forest.lengths.shape[1]
    is_used = moves.chains != NONE
    ends = np.append(0, is_used.sum(axis=1).cumsum())[firsts]
    own = with_rate_matrix(forest.lengths[trees])
    all_lengths = np.insert(lengths[is_used], np.repeat(ends[:-1], own.shape[1]), own.ravel())
    steps = np.empty((2 * branches * len(trees) + 4 * ends[-1], 5), np.int32)
    segments = np.empty(len(trees) + len(moves.trees) + 1, np.int64)
    arrows, inputs = np.arange(2 * branches, dtype=np.int32), forest.inputs[trees]
    _list_local(inputs, inputs.copy(), firsts, moves.chains, steps, segments, arrows, arrows.copy())
    numbers = np.arange(len(trees) + 1)
    sizes = 2 * branches, 2 * (branches + WIDTH), len(moves.trees) * (1 + WIDTH)
    length_starts = ends + numbers * own.shape[1]
    return trees, Programs(steps, segments, firsts + numbers, all_lengths, length_starts, *sizes)


@inline
def _emit_messages(
    steps: Integers, at: int, inputs: Integers, slots: Integers, order: Integers
) -> int:
    """Put the message of every arrow that enters an inner node in the slot of its number."""
    count = preorder(inputs, ROOT, slots, 0, order)
    for k in range(1 - count, count):
        arrow = np.int64(order[-k] if k < 0 else order[k] ^ 1)
        if inputs[arrow ^ 1, 0] >= 0:
            at = emit(steps, at, PROPAGATE, operand(inputs, arrow, slots), 1 + (arrow >> 1), arrow)
    return at


@inline
def _rewire(inputs: Integers, chain: Integers) -> int:
    """Make a move, and return the length of its chain."""
    last = 0
    while last + 2 < WIDTH and chain[last + 2] != NONE:
        first, second, third = chain[last], chain[last + 1], chain[last + 2] ^ 1
        inputs[first ^ 1, 0], inputs[first ^ 1, 1] = second, third
        inputs[second ^ 1, 0], inputs[second ^ 1, 1] = first, third
        inputs[third ^ 1, 0], inputs[third ^ 1, 1] = first, second
        last += 2
    return last + 1


@kernel
def _list_local(
    forest: Integers,
    changed: Integers,
    firsts: Integers,
    chains: Integers,
    steps: Integers,
    segments: Integers,
    slots: Integers,
    order: Integers,
) -> None:
    keep_loops_plain()
    forest, changed, chains = borrowed((forest, changed, chains))
    steps, slots, order = borrowed((steps, slots, order))
    at, shared = np.int64(0), len(slots)
    for tree in range(len(forest)):
        inputs, matrix = changed[tree], 1 + shared // 2
        segments[firsts[tree] + tree] = at
        at = _emit_messages(steps, at, inputs, slots, order)
        for move in range(firsts[tree], firsts[tree + 1]):
            chain, segments[move + tree + 1] = chains[move], at
            size = _rewire(inputs, chain)
            for k in range(2 * size):
                slots[chain[k >> 1] ^ k & 1] = shared + k
            numbers = shared, matrix, move * (1 + WIDTH)
            at = emit_derivatives(steps, at, inputs, chain[size - 1], slots, numbers, order)
            matrix += size
            for k in range(2 * size):
                arrow = chain[k >> 1] ^ k & 1
                inputs[arrow, 0], inputs[arrow, 1] = forest[tree, arrow, 0], forest[tree, arrow, 1]
                slots[arrow] = arrow
    segments[-1] = at


@kernel
def _list_regrafts(
    forest: Integers,
    max_radius: int,
    steps: Integers,
    segments: Integers,
    starts: Integers,
    moves: Moves,
    slots: Integers,
    order: Integers,
    waiting: Integers,
    chain: Integers,
) -> tuple[Any, int]:
    """Slot arrows + a holds arrow a's message at the middle of its branch. Slot 2 arrows + r holds
    the message, without the pruned subtree, that reaches node r of the path."""
    keep_loops_plain()
    forest, steps, slots, order = borrowed((forest, steps, slots, order))
    at, segment, move, arrows = np.int64(0), 0, 0, len(slots)
    path, halves = 2 * arrows, 1 + arrows // 2
    for tree in range(len(forest)):
        inputs, starts[tree], segments[segment] = forest[tree], segment, at
        at, segment = _emit_messages(steps, at, inputs, slots, order), segment + 1
        for arrow in range(arrows):
            if inputs[arrow ^ 1, 0] >= 0:
                behind = operand(inputs, arrow, slots)
                at = emit(steps, at, PROPAGATE, behind, halves + (arrow >> 1), arrows + arrow)
        for subtree in range(arrows):
            if inputs[subtree ^ 1, 0] < 0:
                continue
            segments[segment], segment = at, segment + 1
            top, radius = 0, np.int64(-1)
            ahead: Any = subtree ^ 1
            while True:
                for side in range(2 if ahead != NONE else 0):
                    waiting[top, 0], waiting[top, 1] = radius + 1, inputs[ahead, side]
                    waiting[top, 2], top = inputs[ahead, 1 - side], top + 1
                if top == 0:
                    break
                top -= 1
                radius, passed = np.int64(waiting[top, 0]), np.int64(waiting[top, 1])
                ahead = np.int64(waiting[top, 2])
                chain[2 * radius - (radius > 0)], chain[2 * radius + 2] = passed, ahead ^ 1
                behind = (passed, path + radius if radius else NONE)
                if radius > 1:
                    at = emit(steps, at, PROPAGATE, behind, halves + (ahead >> 1), path)
                    at = emit(steps, at, SCORE, (path, arrows + ahead), subtree, move)
                    if move < len(moves.trees):
                        for k in range(WIDTH):
                            moves.chains[move, k] = chain[k] if k < 2 * radius + 3 else NONE
                        moves.trees[move], moves.chains[move, 2 * radius + 1] = tree, subtree
                    move += 1
                if radius < max_radius and inputs[ahead, 0] >= 0:
                    at = emit(steps, at, PROPAGATE, behind, 1 + (ahead >> 1), path + radius + 1)
                else:
                    ahead = NONE
    starts[-1], segments[segment] = segment, at
    return at, move


@kernel
def make_moves(
    forest: Forest, moves: Moves, changes: Floats, limits: Integers, is_touched: Integers
) -> None:
    """Make the moves in order, up to a limit for each tree, and add `changes` to their lengths.

    A move is passed over if it shares a node with an earlier one. `is_touched` marks the branches
    of those that were made, and `limits` is left with the number that each tree could still make.
    """
    keep_loops_plain()
    forest, moves = borrowed((forest, moves))
    for move in range(len(moves.trees)):
        tree, chain = moves.trees[move], moves.chains[move]
        is_free = limits[tree] > 0
        for k in range(2, WIDTH - 2, 2):
            is_free &= chain[k + 2] == NONE or not is_touched[tree, chain[k] >> 1]
        if is_free:
            limits[tree] -= 1
            for k in range(_rewire(forest.inputs[tree], chain)):
                forest.lengths[tree, chain[k] >> 1] += changes[move, k]
                is_touched[tree, chain[k] >> 1] = True
