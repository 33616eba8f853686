"""A tree with named leaves."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.plotting import load_pyplot
from gpustat._core.types import Axes
from gpustat._errors import InputError
from gpustat.align._kernels.trees.shapes import path_sums, subtree_sums
from gpustat.align._trees import newick

MAX_NAMED_LEAVES = 200


@dataclass(frozen=True, repr=False, eq=False)
class Tree:
    """A tree whose leaves have distinct names, and whose nodes have any number of children.

    Get one from `Tree.from_newick`, `gpustat.io.read_tree`, `neighbor_joining` or `fit_tree`. The
    nodes are numbered in the order in which Newick text ends them, so children come before their
    parent and the root comes last. A tree counts as rooted if its root has two children.

    Attributes
    ----------
    parents : numpy.ndarray
        The number of each node's parent, and -1 for the root.
    lengths : numpy.ndarray
        The length of the branch above each node, in substitutions per site, or NaN.
    labels : tuple of str
        Each node's label: a leaf's name, an inner node's support or name, or "".
    names : tuple of str
        The leaves' names, from left to right.

    Examples
    --------
    >>> from gpustat import align
    >>> tree = align.Tree.from_newick("((rat:0.1,mouse:0.1)95:0.2,cow:0.3);")
    >>> tree.names
    ('rat', 'mouse', 'cow')
    >>> tree.parents.tolist()
    [2, 2, 4, 4, -1]
    """

    parents: Integers
    lengths: Floats
    labels: tuple[str, ...]
    names: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        parents, lengths = np.array(self.parents, np.int64), np.array(self.lengths, float)
        vars(self).update(parents=parents, lengths=lengths, labels=tuple(self.labels))
        if not (parents.shape == lengths.shape == (len(self.labels),) and _is_postorder(parents)):
            raise InputError(
                "a tree needs a parent, a length and a label for each node, in the order of Newick "
                "text; Tree.from_newick makes them"
            )
        vars(self)["names"] = tuple(compress(self.labels, self._is_leaf().tolist()))
        self._check_names()

    @classmethod
    def _parsed(cls, text: str, translations: Mapping[str, str] | None = None) -> list["Tree"]:
        """Their nodes need no check, which would take longer than parsing them."""
        trees = []
        for nodes in newick.parse(text, translations):
            trees.append(tree := object.__new__(cls))
            vars(tree).update(nodes._asdict())
            tree._check_names()
        return trees

    def _check_names(self) -> None:
        names = self.names
        if "" in (distinct := set(names)):
            raise InputError(f"leaf {names.index('') + 1} of a tree has no name")
        if len(distinct) < len(names):
            name, count = Counter(names).most_common(1)[0]
            raise InputError(f"{count} leaves of a tree are called {name!r}; rename all but one")

    @classmethod
    def from_newick(cls, text: str) -> "Tree":
        """Read one tree from Newick text.

        Names may be quoted, lengths may be missing, and comments in square brackets are ignored.
        Underscores stay as they are.

        Parameters
        ----------
        text : str
            The tree, whose closing semicolon may be left out.

        Returns
        -------
        Tree

        Examples
        --------
        >>> from gpustat import align
        >>> align.Tree.from_newick("('Homo sapiens', (chimp, bonobo)[a comment])").names
        ('Homo sapiens', 'chimp', 'bonobo')
        """
        if len(trees := cls._parsed(text)) != 1:
            raise InputError(f"the text must hold one tree, but holds {len(trees):,}")
        return trees[0]

    def to_newick(self) -> str:
        """Write the tree as Newick text, which is also what `str` gives.

        Returns
        -------
        str
            One line, with lengths to ten digits and quotes around the labels that need them.

        Examples
        --------
        >>> from gpustat import align
        >>> align.Tree.from_newick("(Homo sapiens: 0.10, chimp: 0.20)").to_newick()
        "('Homo sapiens':0.1,chimp:0.2);"
        """
        return newick.write(self.parents, self.lengths, self.labels)

    def splits(self) -> list[frozenset[str]]:
        """List the ways in which the inner branches divide the leaves, whatever the root.

        Two trees have the same unrooted shape if they have the same set of splits, and the number
        of splits that only one of them has is their Robinson-Foulds distance.

        Returns
        -------
        list of frozenset of str
            The names on the smaller side of each inner branch. Of two equal sides, it is the one
            with the name that sorts first.

        Examples
        --------
        >>> from gpustat import align
        >>> tree = align.Tree.from_newick("(((a,b),c),(d,e));")
        >>> [sorted(split) for split in tree.splits()]
        [['a', 'b'], ['d', 'e']]
        """
        return list(self._splits())

    def rooted(self, outgroup: str | Iterable[str] | None = None) -> "Tree":
        """Put the root on the branch to an outgroup, or in the middle of the longest path.

        The splits, the distances between leaves and the likelihood stay the same. An inner label is
        taken as the support of the branch above it, and stays with that branch.

        Parameters
        ----------
        outgroup : str or iterable of str, optional
            The leaves on one side of the new root, which halves their branch. Without them the root
            is the midpoint, which is a fair guess only if lineages change at similar rates.

        Returns
        -------
        Tree

        Examples
        --------
        >>> from gpustat import align
        >>> tree = align.Tree.from_newick("(rat:1,mouse:1,(cow:2,frog:8)95:2);")
        >>> print(tree.rooted("frog"))
        (((rat:1,mouse:1)95:2,cow:2):4,frog:4);
        >>> print(tree.rooted())
        (((rat:1,mouse:1)95:2,cow:2):2.5,frog:5.5);
        """
        if len(self.names) < 2:
            raise InputError("a tree of one leaf has no branch to put a root on")
        node, share = self._midpoint() if outgroup is None else (self._branch_to(outgroup), 0.5)
        return self._rooted_above(node, share)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the tree from left to right, with the labels of its inner nodes.

        A tree of more than 200 leaves is drawn without text.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from gpustat import align
        >>> axes = align.Tree.from_newick("((rat:0.1,mouse:0.1)95:0.2,cow:0.3);").plot()
        """
        is_leaf, is_named = self._is_leaf(), len(self.names) <= MAX_NAMED_LEAVES
        size = 6.4, 1.2 + 0.2 * len(self.names) if is_named else 8
        ax = ax or load_pyplot().subplots(figsize=size, layout="constrained")[1]
        above, has_lengths = self.parents[:-1], not np.isnan(self.lengths[:-1]).all()
        lengths = np.nan_to_num(self.lengths[:-1], nan=float(not has_lengths))
        x = path_sums(self.parents[None], np.append(lengths, 0)[None])[0]
        y = np.cumsum(is_leaf) - (self._leaf_counts() + 1) / 2
        gaps = np.full(len(above), np.nan)
        corners = (x[above], x[above], x[:-1], gaps), (y[above], y[:-1], y[:-1], gaps)
        ax.plot(*(np.column_stack(each).ravel() for each in corners), color="0.15", linewidth=0.9)
        for node in compress(range(len(x) if is_named else 0), self.labels):
            inner = {"ha": "right", "va": "bottom", "fontsize": 7, "color": "C0", "xytext": (-2, 1)}
            style = {"va": "center", "fontsize": 9, "xytext": (3, 0)} if is_leaf[node] else inner
            point = x[node], y[node]
            ax.annotate(
                self.labels[node], point, textcoords="offset points", parse_math=False, **style
            )
        ax.set(yticks=[], ylim=(len(self.names) - 0.3, -0.7))
        ax.set_xlabel("substitutions per site" if has_lengths else "branches from the root")
        ax.spines[["left", "right", "top"]].set_visible(False)
        return ax

    def __str__(self) -> str:
        return self.to_newick()

    def __repr__(self) -> str:
        text = self.to_newick()
        return (
            f"Tree of {len(self.names):,} leaves: {text if len(text) < 70 else text[:66] + '...'}"
        )

    def _is_leaf(self) -> NDArray[np.bool_]:
        return np.bincount(self.parents[:-1], minlength=len(self.parents)) == 0

    def _leaf_counts(self) -> Integers:
        return self._marked(self._is_leaf()).astype(int)

    def _marked(self, is_marked: NDArray[np.bool_]) -> Floats:
        """How many nodes of each subtree are marked."""
        return subtree_sums(self.parents[None], is_marked[None].astype(float))[0]

    def _branch_to(self, outgroup: str | Iterable[str]) -> int:
        """The node below the branch that has just these leaves on one side."""
        wanted = {outgroup} if isinstance(outgroup, str) else set(outgroup)
        if unknown := wanted - set(self.names):
            raise InputError(f"the outgroup's {min(map(repr, unknown))} is not a leaf of the tree")
        if not 0 < len(wanted) < len(self.names):
            raise InputError("an outgroup must have some of the leaves, but not all")
        inside = self._marked(self._is_leaf() & [label in wanted for label in self.labels])
        mismatches = len(wanted) + self._leaf_counts() - 2 * inside
        if not (is_match := np.isin(mismatches, (0, len(self.names)))).any():
            raise InputError("no branch has just the outgroup on one side; name only one of them")
        return int(is_match.argmax())

    def _midpoint(self) -> tuple[int, float]:
        """The node below it, and the share of that node's branch which lies below it."""
        lengths, is_leaf = np.append(self.lengths[:-1], 0), self._is_leaf()
        if not (np.isfinite(lengths) & (lengths >= 0)).all():
            raise InputError("a midpoint needs lengths of at least 0; name an outgroup instead")
        # The deepest leaf ends a longest path, whose middle lies on the way from there to the root.
        depths = path_sums(self.parents[None], lengths[None])[0]
        deepest = np.where(is_leaf, depths, -1).argmax()
        is_on_way = self._marked(np.arange(len(depths)) == deepest) > 0
        shared = path_sums(self.parents[None], (lengths * is_on_way)[None])[0]
        half = (depths[deepest] + depths - 2 * shared)[is_leaf].max() / 2
        way = np.flatnonzero(is_on_way & (self._leaf_counts() < len(self.names)))
        left = half - (depths[deepest] - depths[way])
        step = max(int((left > 0).sum()) - 1, 0)
        return int(way[step]), min(float(left[step] / (lengths[way[step]] or 1)), 1)

    def _rooted_above(self, node: int, share: float) -> "Tree":
        """The branches on the way to the old root turn round, with their lengths and labels."""
        root, top = len(self.parents), int(self._leaf_counts().argmax())
        parents, lengths = [*self.parents.tolist(), -1], [*self.lengths.tolist(), np.nan]
        labels, children = [*self.labels, ""], [list[int]() for _ in parents]
        turning = root, (1 - share) * lengths[node], "" if self._is_leaf()[node] else labels[node]
        above, parents[node], lengths[node] = parents[node], root, share * lengths[node]
        while node != top:
            node, above = above, parents[above]
            displaced = node, lengths[node], labels[node]
            (parents[node], lengths[node], labels[node]), turning = turning, displaced
        # Turned branches come first, so that the outgroup is drawn last.
        for child in sorted(range(top + 1), key=lambda k: parents[k] == self.parents[k]):
            children[parents[child]].append(child)
        children[root].sort(reverse=True)
        if len(children[top]) == 1:  # The old root lay within a branch.
            (only,), siblings = children[top], children[parents[top]]
            siblings[siblings.index(top)], parents[only] = only, parents[top]
            lengths[only], labels[only] = lengths[only] + lengths[top], labels[only] or labels[top]
        order, waiting = list[int](), [root]
        while waiting:
            order.append(waiting.pop())
            waiting += children[order[-1]]
        order.reverse()
        numbers = {old: new for new, old in enumerate(order)} | {-1: -1}
        renumbered = np.array([numbers[parents[k]] for k in order])
        return Tree(renumbered, np.take(lengths, order), tuple(labels[k] for k in order))

    def _splits(self) -> dict[frozenset[str], int]:
        """With the node below each."""
        names, counts, stops = self.names, self._leaf_counts(), np.cumsum(self._is_leaf())
        first, splits = names.index(min(names)), {}
        for node in np.flatnonzero((counts > 1) & (counts < len(names) - 1)).tolist():
            start, stop = stops[node] - counts[node], stops[node]
            is_below = 2 * counts[node] - (start <= first < stop) < len(names)
            splits[frozenset(names[start:stop] if is_below else names[:start] + names[stop:])] = (
                node
            )
        return splits


def _is_postorder(parents: Integers) -> bool:
    """Whether each subtree is a run of nodes that ends with its root."""
    nodes = np.arange(len(parents))
    if parents[-1:].tolist() != [-1] or not ((nodes < parents) & (parents <= nodes[-1]))[:-1].all():
        return False
    starts = nodes - subtree_sums(parents[None], np.ones((1, len(nodes))))[0]
    return bool((starts >= starts[parents]).all())


def as_trees(trees: Tree | str | Sequence[Tree | str], name: str) -> list[Tree]:
    """Trees from objects or Newick text. All the texts of a list are parsed together."""
    items = [trees] if isinstance(trees, Tree | str) else list(trees) if np.iterable(trees) else []
    if isinstance(trees, str) and "." in trees and not set(trees) & set("(;"):
        raise InputError(f"{trees!r:.80} is not Newick text; read a file with io.read_tree")
    if items and all(isinstance(item, str) for item in items):
        items = list(Tree._parsed(";".join(map(str, items))))
    if not items or not all(isinstance(item, Tree | str) for item in items):
        raise InputError(f"{name} must come from io.read_tree or Newick text, not {trees!r:.80}")
    return [Tree.from_newick(item) if isinstance(item, str) else item for item in items]
