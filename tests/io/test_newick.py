"""Trees in Newick and NEXUS, as programs and people save them."""

import io as text_io

import numpy as np
import pytest
from Bio import Phylo

from gpustat import InputError, align, io
from gpustat.bench._suites.trees import random_tree

CLEAN = "((a:0.1,'b c':0.2)95/100:0.003,'it''s':1,d);"
NEXUS = """#nexus
[written by; a 'program']
Begin taxa; Dimensions ntax=4; Taxlabels a 'b c' 'it''s' d; End;
BEGIN TREES;
    Translate 1 a, 2 'b c',
        95/100 'it''s', 4 d;
    tree 'first = best' [&lnP=-1.5] = [&U]
        ((1:0.1,2[&rate=1,range={1,2}]:0.2)95/100:3e-3,95/100:1,4);
END;
"""


def read(tmp_path, text):
    (path := tmp_path / "trees.txt").write_text(text, newline="")
    return io.read_trees(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN[:-1],
        f"\ufeff\r\n{CLEAN};\r\n\r\n",
        '(\n(\na : 0.10,\n\tb c:2E-1)\n95/100\n:0.003 ,\r\n"it\'s":1.,d\n)\n;',
        "[&R] ((a[it's [a], b]:0.1,'b c':[&x=1]0.2)'95/100':0.003[&&NHX:S=x],it's:1,d);[end]",
        NEXUS,
    ],
)
def test_other_spellings_give_the_same_tree(tmp_path, text):
    assert [str(tree) for tree in read(tmp_path, text)] == [CLEAN]


def test_any_label_survives_writing(tmp_path):
    names = "a,b", "(x):[y];", "'", "Ünï_cödé", " padded ", "5'"
    tree = align.Tree(np.array([6] * 6 + [-1]), np.arange(7) / 3, (*names, "root"))
    io.write_trees([tree, "(a,b);"], path := tmp_path / "trees.nwk.gz")
    first, second = io.read_trees(path)
    assert (first.labels, second.names) == (tree.labels, ("a", "b"))
    assert first.lengths == pytest.approx(tree.lengths, rel=1e-9)
    with pytest.raises(InputError, match="holds 2 trees"):
        io.read_tree(path)


def test_trees_of_many_sizes_are_read_as_biopython_reads_them(tmp_path):
    rng = np.random.default_rng(0)
    text = "\n".join(str(random_tree(taxa, rng)) for taxa in (2, 30, 3, 11))
    for ours, theirs in zip(
        read(tmp_path, text), Phylo.parse(text_io.StringIO(text), "newick"), strict=True
    ):
        nodes = list(theirs.find_clades(order="postorder"))
        assert list(ours.labels) == [node.name or "" for node in nodes]
        assert ours.lengths[:-1].tolist() == [node.branch_length for node in nodes[:-1]]
        assert all(
            node in nodes[parent].clades
            for node, parent in zip(nodes, ours.parents[:-1], strict=False)
        )


@pytest.mark.parametrize("parents", [[4, 4, 5, 5, 6, 6, -1], [-1, 0, 0], [2, 3, -1], []])
def test_nodes_in_another_order_are_refused(parents):
    with pytest.raises(InputError, match="in the order of Newick"):
        align.Tree(parents, np.ones(len(parents)), "abcdefg"[: len(parents)])


def test_a_deep_tree_needs_no_recursion():
    text = "(" * 4999 + "t0" + "".join(f",t{k})" for k in range(1, 5000)) + ";"
    assert str(align.Tree.from_newick(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no tree"),
        (">a\nACGT\n", "holds no tree"),
        ("#NEXUS\nbegin data; end;", "holds no tree"),
        (NEXUS[:-12], "cut short"),
        ("(a,b);((a,b),c", "tree 2 .* never closed"),
        ("(a,b));", "no opening one"),
        ("(a,b),c;", "outside all brackets"),
        ("(a,b)\n(a,b)", "opening bracket follows"),
        ("(a:1:2,b);", "two colons"),
        ("(a:x,b);", "not a number.*'x'"),
        ("(a:0,1,b:0,1);", "called '1'"),
        ("(a,,b);", "leaf 2 of a tree has no name"),
        ("('a,b);", "no partner"),
        ("(a[,b);", "no partner"),
        ("('a' 'b',c);", "outside its quotes"),
    ],
)
def test_damage_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"trees.txt.*{message}"):
        read(tmp_path, text)
