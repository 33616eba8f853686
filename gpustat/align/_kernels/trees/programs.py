"""Programs for the likelihoods of whole trees, and for their derivatives by the branch lengths."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain, pointer
from gpustat.align._kernels.trees.plan import (
    DIFFERENTIATE,
    NONE,
    PROPAGATE,
    RATE_MATRIX,
    SCORE,
    Programs,
)
from gpustat.align._kernels.trees.shapes import ROOT, Forest, preorder


def likelihoods(trees: Forest) -> Programs:
    """Felsenstein's pruning, with one output a tree. Its slots are a stack, so they stay cached."""
    count, branches = trees.lengths.shape
    steps = np.empty((count * (branches + 1), 5), np.int32)
    slots = _list_pruning(trees.inputs, steps, *np.zeros((2, 2 * branches), np.int32))
    return _alike(steps, trees.lengths, slots, count)


def derivatives(trees: Forest) -> Programs:
    """Each tree's outputs are its log-likelihood, and then the derivative by each branch."""
    count, branches = trees.lengths.shape
    steps = np.empty((count * (3 * branches + trees.taxa - 1), 5), np.int32)
    arrows = np.arange(2 * branches, dtype=np.int32)
    _list_derivatives(trees.inputs, steps, arrows, arrows.copy())
    return _alike(steps, with_rate_matrix(trees.lengths), 2 * branches, count * (branches + 1))


def with_rate_matrix(lengths: Floats) -> Floats:
    """Matrix 0 differentiates, and matrix 1 + e is that of branch e."""
    return np.column_stack([np.full(len(lengths), RATE_MATRIX), lengths])


def _alike(steps: Integers, lengths: Floats, slots: int, outputs: int) -> Programs:
    """Programs of one segment each, and of one size."""
    numbers = np.arange(len(lengths) + 1)
    step_starts, length_starts = numbers * (len(steps) // len(lengths)), numbers * lengths.shape[1]
    return Programs(
        steps, step_starts, numbers, lengths.ravel(), length_starts, slots, slots, outputs
    )


@inline
def emit(
    steps: Integers, at: int, operation: int, operand: tuple[int, int], argument: int, target: int
) -> int:
    """Write step number `at` if there is room for it, and return the next number."""
    if at < len(steps):
        step = pointer(steps, 5 * at)
        step[0], step[1], step[2] = operation, operand[0], operand[1]
        step[3], step[4] = argument, target
    return at + 1


@inline
def operand(inputs: Integers, arrow: int, slots: Integers) -> tuple[Any, Any]:
    first = np.int64(inputs[arrow, 0])
    return (
        (first, NONE) if first < 0 else (np.int64(slots[first]), np.int64(slots[inputs[arrow, 1]]))
    )


@kernel
def _list_pruning(forest: Integers, steps: Integers, slots: Integers, order: Integers) -> int:
    keep_loops_plain()
    forest, steps, slots, order = borrowed((forest, steps, slots, order))
    at, highest = np.int64(0), 0
    for tree in range(len(forest)):
        inputs, height = forest[tree], 0
        for k in range(preorder(inputs, ROOT, slots, 0, order) - 1, -1, -1):
            arrow = order[k]
            height += 1 if inputs[arrow, 0] < 0 else -1
            slots[arrow], highest = height - 1, max(highest, height)
            at = emit(steps, at, PROPAGATE, operand(inputs, arrow, slots), arrow >> 1, height - 1)
        at = emit(steps, at, SCORE, operand(inputs, ROOT ^ 1, slots), 0, tree)
    return highest


@inline
def emit_derivatives(
    steps: Integers,
    at: int,
    inputs: Integers,
    root: int,
    slots: Integers,
    firsts: tuple[int, int, int],
    order: Integers,
) -> int:
    """The steps for the part of a tree whose arrows have the first of `firsts` as slot, or more.

    Each branch there has two slots in a row, and its matrix and its output in the same order, from
    the second and after the third of `firsts`. `root` leaves the part, or enters a leaf.
    """
    first_slot, first_matrix, output = firsts
    count = preorder(inputs, root, slots, first_slot, order)
    for k in range(count - 1, -1, -1):
        slot = np.int64(slots[order[k]])
        matrix = first_matrix + (slot - first_slot >> 1)
        at = emit(steps, at, PROPAGATE, operand(inputs, order[k], slots), matrix, slot)
    at = emit(steps, at, SCORE, operand(inputs, root ^ 1, slots), np.int64(slots[root]), output)
    for k in range(count):
        arrow = order[k]
        slot, outside = np.int64(slots[arrow]), operand(inputs, arrow ^ 1, slots)
        branch, behind = slot - first_slot >> 1, inputs[arrow, 0]
        at = emit(steps, at, PROPAGATE, (slot, NONE), 0, slot ^ 1)
        at = emit(steps, at, DIFFERENTIATE, outside, slot ^ 1, output + 1 + branch)
        if behind >= 0 and slots[behind] >= first_slot:
            at = emit(steps, at, PROPAGATE, outside, first_matrix + branch, slot ^ 1)
    return at


@kernel
def _list_derivatives(forest: Integers, steps: Integers, slots: Integers, order: Integers) -> None:
    keep_loops_plain()
    forest, steps, slots, order = borrowed((forest, steps, slots, order))
    at, outputs = np.int64(0), len(slots) // 2 + 1
    for tree in range(len(forest)):
        at = emit_derivatives(steps, at, forest[tree], ROOT, slots, (0, 1, tree * outputs), order)
