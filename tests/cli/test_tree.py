"""The command `tree`."""

import numpy as np

from gpustat import align, io
from tests.support import case, expected

FOLDER = case("align/trees")


def test_it_prints_the_tree_that_fit_tree_finds(run):
    status, text, errors = run("tree", FOLDER / "dna.fa", "--resamples", 5, "--seed", 3)
    fit = align.fit_tree(io.read_msa(FOLDER / "dna.fa"), "GTR+G", n_resamples=5, rng=3)
    assert (status, text) == (0, f"{fit.tree}\n")
    assert f"GTR+G4: log-likelihood {fit.loglik:,.3f}" in errors


def test_it_chooses_among_models_and_among_trees(run, tmp_path):
    options = "--tree", FOLDER / "rivals.nwk", "--out", tmp_path / "best.nwk"
    status, _, errors = run("tree", FOLDER / "dna.fa", "-m", "jc", *options)
    best = io.read_trees(FOLDER / "rivals.nwk")[
        np.argmax(expected("align/trees")["tests"]["loglik"])
    ]
    assert (status, "pvalue_sh" in errors) == (0, True)
    assert io.read_tree(tmp_path / "best.nwk").splits() == best.splits()
    assert (
        "under HKY+G4 with a clock"
        in run("tree", FOLDER / "dna.fa", "-m", "JC", "-m", "HKY+G", "--clock")[2]
    )


def test_an_outgroup_roots_the_tree(run):
    rows, path = io.read_msa(FOLDER / "dna.fa"), FOLDER / "dna.fa"
    tree = align.Tree.from_newick(run("tree", path, "-m", "JC", "--outgroup", last := max(rows))[1])
    assert tree.labels[-2] == last
    assert (tree.parents == tree.parents[-2]).sum() == 2
    assert "not a row" in run("tree", path, "--outgroup", "nobody")[2]
