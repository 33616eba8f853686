"""Unrooted binary trees as arrays, and the host's kernels that build and walk them.

Branch e has the two directions 2e and 2e + 1, called *arrows*, so `arrow ^ 1` points the other way.
The `inputs` of an arrow are the two that flow into it, or (~taxon, NONE) if it leaves a leaf.
With three taxa or more, branch e of the first `taxa` ends in leaf e, which arrow 2e leaves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain
from gpustat.align._kernels.trees.plan import NONE

ROOT = 1  # The arrow into the first leaf, which the messages of all other leaves reach.


class Forest(NamedTuple):
    """Trees on the same taxa."""

    inputs: Integers  # (trees, arrows, 2).
    lengths: Floats  # (trees, branches).
    samples: Integers  # The row of sites' weights that each tree is judged by.

    @property
    def taxa(self) -> int:
        return (self.lengths.shape[1] + 3) // 2

    def take(self, rows: Integers) -> "Forest":
        return Forest(self.inputs[rows], self.lengths[rows], self.samples[rows])

    def put(self, rows: Integers, trees: "Forest") -> None:
        for array, values in zip(self, trees, strict=True):
            array[rows] = values


def unrooted(joins: Integers, lengths: Floats) -> Forest:
    """Trees in which join k makes node taxa + k out of two earlier ones, with a length a node.

    Node v's branch gets the number v. The root's two branches become that of its lower child.
    """
    count, taxa = len(joins), joins.shape[1] + 1
    trees, last = np.arange(count)[:, None], 2 * taxa - 3
    sibling = joins[:, -1].min(axis=1, keepdims=True)
    upward = np.tile(2 * np.arange(last + 1, dtype=np.int32), (count, 1))
    upward[:, last:] = 2 * sibling + 1
    inputs = np.full((count, 2 * last, 2), NONE, np.int32)
    inputs[trees, upward[:, :taxa], 0] = ~np.arange(taxa)
    left, right, above = 2 * joins[:, :-1, 0], 2 * joins[:, :-1, 1], upward[:, taxa:] ^ 1
    for arrow, first, second in (above, left, right), (left, right, above), (right, left, above):
        inputs[trees, arrow ^ 1, 0], inputs[trees, arrow ^ 1, 1] = first, second
    merged = lengths[:, :last].copy()
    merged[trees, sibling] += lengths[:, last : last + 1]
    return Forest(inputs, merged, np.zeros(count, np.int64))


@kernel
def resolve(
    degrees: Integers,
    taxa: Integers,
    lengths: Floats,
    joins: Integers,
    node_lengths: Floats,
    is_branch: Any,
    waiting: Integers,
) -> None:
    """Turn the nodes of several trees, in postorder, into joins of two.

    The extra nodes of a multifurcation keep their length of 0, and a node with one child vanishes.
    """
    keep_loops_plain()
    leaves, tree, join, height = joins.shape[1] + 1, 0, 0, 0
    for position in range(len(degrees)):
        degree = degrees[position]
        if degree == 0 and join == leaves - 1:
            tree, join, height = tree + 1, 0, 0
        height -= degree
        node = waiting[height] if degree else taxa[position]
        # No scaling comes between the states at one node. So take its children in a scattered
        # order, lest a run of like ones let the state that wins in the end underflow.
        stride = int(0.618 * degree)
        while degree > 2 and math.gcd(stride, degree) > 1:
            stride += 1
        for child in range(1, degree):
            joins[tree, join, 0] = node
            joins[tree, join, 1] = waiting[height + child * stride % degree]
            node, join = leaves + join, join + 1
        node_lengths[tree, node] += lengths[position]
        is_branch[tree, node] = True
        waiting[height], height = node, height + 1


@inline
def preorder(inputs: Integers, root: int, slots: Integers, first_slot: int, order: Integers) -> int:
    """List `root` and the arrows that flow into it, as far as their slots are `first_slot` or more.

    It returns their number. The end of `order` holds those that wait. A leaf comes before its
    sibling, so that a walk in reverse keeps few messages at a time.
    """
    count, top = 0, len(order) - 1
    order[top] = root
    while top < len(order):
        arrow = order[top]
        order[count], count, top = arrow, count + 1, top + 1
        first, second = inputs[arrow, 0], inputs[arrow, 1]
        if first >= 0 and slots[first] >= first_slot:
            order[top - 1], order[top - 2], top = max(first, second), min(first, second), top - 2
    return count


def rooted(inputs: Integers, branches: Integers) -> tuple[Integers, Integers]:
    """The trees with a root on these branches: the nodes' upward arrows and parents, in postorder.

    The root comes last, with -1 for both.
    """
    count, size = inputs.shape[:2]
    arrows, parents = np.full((2, count, size // 2 + 2), -1)
    _root(inputs, branches.astype(np.int64), arrows, parents, *np.zeros((2, size), np.int32))
    return arrows, parents


@kernel
def _root(
    inputs: Integers,
    branches: Integers,
    arrows: Integers,
    parents: Integers,
    order: Integers,
    positions: Integers,
) -> None:
    keep_loops_plain()
    inputs, order, positions = borrowed((inputs, order, positions))
    for tree in range(len(inputs)):
        node = 0
        for side in range(2):
            count = preorder(inputs[tree], 2 * branches[tree] + side, positions, 0, order)
            for k in range(count - 1, -1, -1):
                arrow = order[k]
                arrows[tree, node], parents[tree, node] = arrow, parents.shape[1] - 1
                if inputs[tree, arrow, 0] >= 0:
                    parents[tree, positions[inputs[tree, arrow, 0]]] = node
                    parents[tree, positions[inputs[tree, arrow, 1]]] = node
                positions[arrow], node = node, node + 1


def subtree_sums(parents: Integers, values: Any) -> Any:
    """By tree and node in postorder, the sum of the values of the node and all below it."""
    _accumulate(parents, sums := values.copy(), True)
    return sums


def path_sums(parents: Integers, values: Floats) -> Floats:
    """Likewise, the sum over the node and its ancestors."""
    _accumulate(parents, sums := values.copy(), False)
    return sums


@kernel
def _accumulate(parents: Integers, sums: Any, is_upward: bool) -> None:
    keep_loops_plain()
    last = parents.shape[1] - 2
    for tree in range(len(parents)):
        for node in range(last + 1):
            if is_upward:
                sums[tree, parents[tree, node]] += sums[tree, node]
            else:
                sums[tree, last - node] += sums[tree, parents[tree, last - node]]
