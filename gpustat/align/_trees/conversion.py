"""Users' trees to the kernels' binary ones, whose taxa are the alignment's rows, and back."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.align._kernels.trees.shapes import Forest, resolve, rooted, unrooted
from gpustat.align._trees.tree import Tree


class Resolved(NamedTuple):
    forest: Forest
    is_branch: NDArray[np.bool_]  # False for those, of length 0, that resolve a multifurcation.
    root_branches: Integers
    root_shares: Floats  # Of that branch, on the side that its first arrow leaves.
    is_rooted: NDArray[np.bool_]


def taxa_of(trees: list[Tree], names: Sequence[str]) -> Integers:
    """The row of each leaf of each tree. A space in a name may stand for an underscore."""
    rows = {name: row for row, name in enumerate(names)}
    for old, new in " _", "_ ":
        rows = {name.replace(old, new): row for name, row in rows.items()} | rows
    leaves, size = chain.from_iterable(tree.names for tree in trees), len(names)
    taxa = np.fromiter(map(rows.get, leaves, repeat(-1)), np.int64)
    is_wrong = np.array([len(tree.names) != size for tree in trees])
    if not is_wrong.any():
        is_wrong = (np.sort(taxa.reshape(-1, size), axis=1) != np.arange(size)).any(axis=1)
    if not is_wrong.any():
        return taxa
    tree = trees[is_wrong.argmax()]
    which, matched = (
        f"tree {is_wrong.argmax() + 1}" if trees[1:] else "the tree",
        set(map(rows.get, tree.names)),
    )
    lacking = {
        "the alignment": [name for name in tree.names if name not in rows],
        which: [name for row, name in enumerate(names) if row not in matched],
    }
    reasons = " and ".join(
        f"{owner} lacks {_listed(some)}" for owner, some in lacking.items() if some
    )
    reasons = reasons or "two leaves differ only in spaces and underscores"
    raise InputError(f"the leaves of {which} must be the alignment's rows, but {reasons}")


def resolved(trees: list[Tree], names: Sequence[str]) -> Resolved:
    count, size = len(trees), len(names)
    sizes = np.array([len(tree.parents) for tree in trees])
    parents = np.concatenate([tree.parents for tree in trees])
    shifted = (parents + np.repeat(sizes.cumsum() - sizes, sizes))[parents >= 0]
    degrees, taxa = np.bincount(shifted, minlength=len(parents)), np.zeros(len(parents), np.int64)
    taxa[degrees == 0] = taxa_of(trees, names)
    joins, lengths = np.empty((count, size - 1, 2), np.int32), np.zeros((count, 2 * size - 1))
    is_branch, given = np.zeros(lengths.shape, bool), np.concatenate([t.lengths for t in trees])
    resolve(degrees, taxa, given, joins, lengths, is_branch, np.empty(size, np.int64))
    forest, rows, roots = unrooted(joins, lengths), np.arange(count), joins[:, -1].min(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.nan_to_num(lengths[rows, roots] / forest.lengths[rows, roots], nan=0.5)
    return Resolved(forest, is_branch[:, :-2], roots, shares.clip(0, 1), is_branch[:, -2])


def as_tree(
    names: Sequence[str],
    inputs: Integers,
    branch: int,
    lengths: Floats,
    is_branch: NDArray[np.bool_],
    order: Integers,
) -> Tree:
    """One tree of a forest, with its root on `branch`.

    `lengths` and `is_branch` are by arrow. Children are sorted by the least `order` of their taxa.
    """
    arrows, parents = (each[0].tolist() for each in rooted(inputs[None], np.array([branch])))
    children: list[list[tuple[int, int]]] = [[] for _ in parents]  # Each after its rank.
    for node, arrow in enumerate(arrows[:-1]):
        rank = min(children[node])[0] if children[node] else order[~inputs[arrow, 0]]
        children[parents[node]] += [(rank, node)] if is_branch[arrow] else children[node]
    backwards, above, waiting = list[int](), list[int](), [(len(parents) - 1, -1)]
    while waiting:
        node, parent = waiting.pop()
        waiting += [(child, len(backwards)) for _, child in sorted(children[node])]
        backwards.append(node)
        above.append(parent)
    nodes = backwards[::-1]
    labels = ("" if children[node] else names[~inputs[arrows[node], 0]] for node in nodes)
    renumbered = np.append(len(nodes) - 1 - np.array(above[:0:-1]), -1)
    return Tree(renumbered, np.append(lengths[np.array(arrows)[nodes[:-1]]], np.nan), tuple(labels))


def as_unrooted_tree(names: Sequence[str], forest: Forest) -> Tree:
    """The first tree, with three children at its root, of which the first row is one."""
    lengths, is_branch = forest.lengths[0].repeat(2), np.ones(forest.inputs.shape[1], bool)
    is_branch[1] = forest.taxa == 2
    lengths /= 2 if forest.taxa == 2 else 1
    return as_tree(names, forest.inputs[0], 0, lengths, is_branch, np.arange(forest.taxa))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + f" and {len(names) - 3:,} more" * (len(names) > 3)
