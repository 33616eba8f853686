"""Moving a tree's root changes none of its distances, splits or support."""

from itertools import combinations

import numpy as np
import pytest

from gpustat import InputError, align


def random_tree(rng, leaves):
    """With multifurcations, branches of length 0, and a root of two children or more."""
    groups = [f"t{k}" for k in range(leaves)]
    while len(groups) > 1:
        rng.shuffle(groups)
        size = rng.choice([2, 2, 3])
        inside = ",".join(f"{group}:{rng.integers(6)}" for group in groups[:size])
        groups[:size] = [f"({inside})"]
    return align.Tree.from_newick(groups[0])


def ways_up(tree):
    ways = {len(tree.parents) - 1: set()}
    for node in reversed(range(len(tree.parents) - 1)):
        ways[node] = ways[tree.parents[node]] | {node}
    return {name: ways[tree.labels.index(name)] for name in sorted(tree.names)}


def distances(tree):
    return [tree.lengths[list(a ^ b)].sum() for a, b in combinations(ways_up(tree).values(), 2)]


@pytest.mark.parametrize("leaves", [2, 3, 4, 9, 20])
def test_any_root_keeps_the_distances_and_splits(leaves):
    rng = np.random.default_rng(leaves)
    for tree in (random_tree(rng, leaves) for _ in range(8)):
        for outgroup in None, "t0", *tree.splits():
            rooted = tree.rooted(outgroup)
            assert distances(rooted) == pytest.approx(distances(tree))
            assert set(rooted.splits()) == set(tree.splits())
            first, _ = np.flatnonzero(rooted.parents == len(rooted.parents) - 1)
            ways = ways_up(rooted)
            side = {name for name in ways if first in ways[name]}
            if outgroup is None:
                height = max(rooted.lengths[list(way)].sum() for way in ways.values())
                assert height == pytest.approx(max(distances(tree)) / 2)
            else:
                assert ({outgroup} if outgroup == "t0" else outgroup) in (side, set(ways) - side)


@pytest.mark.parametrize(
    ("text", "outgroup", "rooted"),
    [
        ("(a,b,(c,(d,e)70)90);", "e", "((((a,b)90,c)70,d),e);"),
        ("(a,b,(c,(d,e)70)90);", ["d", "e"], "(((a,b)90,c)70,(d,e)70);"),
        ("((a,b)90,(c,d));", "a", "(((c,d)90,b),a);"),
        ("(((a:1,b:1):1,c:2):5);", "a", "((c:3,b:1):0.5,a:0.5);"),
    ],
)
def test_support_stays_with_its_branch(text, outgroup, rooted):
    assert str(align.Tree.from_newick(text).rooted(outgroup)) == rooted


@pytest.mark.parametrize(
    ("outgroup", "message"),
    [("x", "'x' is not a leaf"), (["a", "c"], "no branch"), ([], "some of"), (None, "lengths")],
)
def test_an_impossible_root_is_named(outgroup, message):
    with pytest.raises(InputError, match=message):
        align.Tree.from_newick("(a,b,(c,d));").rooted(outgroup)
