"""Likelihoods of fixed trees, against enumeration, pruning in logarithms and IQ-TREE."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpustat
from gpustat import InputError, align, io
from gpustat.bench._suites import WORKLOADS
from gpustat.bench._suites.trees import evolve, random_tree
from tests.kalman.test_ledger import counts_of
from tests.oracles import trees as oracle
from tests.support import case, expected

FOLDER, IQTREE = case("align/trees"), expected("align/trees")
THREE = {"a": "ACGT", "b": "ACGA", "c": "ATGA"}
STAR = "(a:0.1,b:0.2,c:0.3);"


@pytest.mark.parametrize("answer", IQTREE["fixed"], ids=lambda answer: answer["iqtree"][:3])
def test_each_model_matches_iqtree(device, answer):
    rows, tree = io.read_msa(FOLDER / f"{answer['data']}.fa"), FOLDER / f"{answer['data']}.nwk"
    result = align.tree_loglik(rows, io.read_tree(tree), align.Substitution(**answer["model"]))
    assert result.loglik == pytest.approx([answer["loglik"]], abs=2e-3)
    assert result.sites[0, :40] == pytest.approx(answer["sites"], abs=1e-4)


def test_the_vertebrates_match_iqtree(real_device):
    folder, answer = case("align/tree_dna_gtr_g4"), expected("align/tree_dna_gtr_g4")
    given, fixed = answer["model"], answer["fixed_tree"]
    options = {"rates": given["exchangeabilities"], "frequencies": given["frequencies"]}
    model = align.Substitution("GTR", gamma=given["gamma_shape"], **options)
    rows, tree = io.read_msa(folder / "alignment.fasta"), io.read_tree(folder / "tree.nwk")
    result = align.tree_loglik(rows, [tree], model)
    assert model.category_rates == pytest.approx(given["category_rates"])
    assert result.loglik == pytest.approx([fixed["log_likelihood"]], abs=1e-3)
    assert result.sites[0, :10] == pytest.approx(fixed["first_ten_site_log_likelihoods"], abs=1e-4)


def test_pruning_is_the_sum_over_all_states(device):
    rows = {"a": "AR-c", "b": "CYNc", "c": "UKG?", "d": "ABGa"}
    meanings = {"R": "AG", "Y": "CT", "K": "GT", "B": "CGT", "U": "T"} | dict.fromkeys(
        "-N?", "ACGT"
    )
    texts = [
        "((a:0.1,b:0.4):0.2,(c:0.3,d:2):0.05);",
        "(d:0.3,c:0,(b:0.2,a:1e-9):0);",
        "(a:0.1,c:0.2,b:0.3,d:0.4):7;",
        "((((a:0.1):0.2,b:0.1,c:0.3):0.1,d:0.2):0.5);",
    ]
    rates, frequencies = [1, 4, 0.5, 2, 7, 1.5], np.array([0.1, 0.2, 0.3, 0.4])
    model = align.Substitution("GTR", rates=rates, frequencies=frequencies, gamma=0.4, categories=2)
    settings = oracle.rate_matrix(rates, frequencies), frequencies, model.category_rates
    result = align.tree_loglik(rows, texts, model)
    for tree, sites in zip(map(align.Tree.from_newick, texts), result.sites, strict=True):
        for column, value in enumerate(sites):
            letters = {tree.labels.index(name): text[column].upper() for name, text in rows.items()}
            allowed = {k: ["ACGT".index(s) for s in meanings.get(v, v)] for k, v in letters.items()}
            assert value == pytest.approx(
                oracle.enumerated(tree.parents, tree.lengths, allowed, *settings), rel=1e-10
            )


@pytest.mark.parametrize("shape", ["caterpillar", "star"])
def test_thousands_of_taxa_do_not_underflow(device, is_simulated, shape):
    """In the second column, the slow categories lead by far until the variable half comes. In the
    third, one state leads by far until the other letters come."""
    taxa, rng = 700 if is_simulated else 5000, np.random.default_rng(0)
    states = rng.integers(4, size=(taxa, 3))
    states[: taxa // 2, 1], states[:, 2] = 0, np.arange(taxa) > 0.4 * taxa
    leaves = [f"t{k}:0.3" for k in range(taxa)]
    text = "(" * (taxa - 1) + leaves[0] + "".join(f",{leaf}):0.1" for leaf in leaves[1:])
    tree = align.Tree.from_newick(text if shape == "caterpillar" else f"({','.join(leaves)})")
    rows = {f"t{k}": "".join("ACGT"[state] for state in row) for k, row in enumerate(states)}
    model = align.Substitution("JC", gamma=0.5)
    letters = {node: states[int(name[1:])] for node, name in enumerate(tree.labels) if name}
    wanted = oracle.pruned_jc(tree.parents, tree.lengths, letters, model.category_rates)
    assert align.tree_loglik(rows, tree, model).sites[0] == pytest.approx(wanted, rel=1e-10)


def test_a_batch_gives_what_each_tree_and_model_gives_alone(device):
    rng = np.random.default_rng(3)
    trees = [random_tree(5, rng, 0.5) for _ in range(3)]
    models = [align.Substitution(name) for name in ("JC", "HKY+G", "GTR+G2")]
    rows = evolve(trees[0], models[0], 40, rng)
    alone = np.array(
        [[align.tree_loglik(rows, t, m, device="cpu").loglik[0] for m in models] for t in trees]
    )
    with gpustat.config(memory="40kB"):  # A GPU then cuts a tree's tiles into chunks.
        assert align.tree_loglik(rows, trees, models).loglik == pytest.approx(alone.diagonal())
    assert align.tree_loglik(rows, trees[1], models).loglik == pytest.approx(alone[1])
    result = pickle.loads(pickle.dumps(align.tree_loglik(rows, trees, models[1])))
    assert result.to_frame()["loglik"].tolist() == pytest.approx(alone[:, 1])


def test_one_and_two_sequences_have_closed_forms():
    model = align.Substitution("HKY", frequencies={"a": 0.1, "c": 0.2, "g": 0.3, "u": 0.4})
    assert np.exp(align.tree_loglik({"a": "ART-"}, "a;", model).sites[0]) == pytest.approx(
        [0.1, 0.4, 0.4, 1]
    )
    same = 1 / 4 + 3 / 4 * np.exp(-4 / 3 * 0.3)
    sites = align.tree_loglik({"x y": "AA", "b": "AC"}, "(b:0.1,x_y:0.2);", "JC").sites[0]
    assert np.exp(sites) == pytest.approx([same / 4, (1 - same) / 12])


def test_a_site_that_zero_lengths_rule_out_has_no_likelihood(device):
    with pytest.warns(gpustat.DataWarning, match="likelihood of 0"):
        result = align.tree_loglik(THREE, "(a:0,b:0,c:1);", "JC+G")
    assert np.isfinite(result.sites[0]).tolist() == [True, True, True, False]
    assert result.loglik[0] == -np.inf


def test_tests_between_trees_match_iqtree():
    trees = io.read_trees(FOLDER / "rivals.nwk")
    table = align.tree_loglik(io.read_msa(FOLDER / "dna.fa"), trees, "JC").test(rng=1)
    for column, values in IQTREE["tests"].items():
        assert table[column].tolist() == pytest.approx(values, abs=0.02), column


@pytest.mark.parametrize(
    ("rows", "trees", "model", "message"),
    [
        (THREE, "(a:1,b:1,d:1);", "JC", "the alignment lacks 'd' and the tree lacks 'c'"),
        (THREE, [STAR, "(a:1,b:1);"], "JC", "tree 2 lacks 'c'"),
        (THREE, "(a:1,b:1,c:1,a:1);", "JC", "2 leaves of a tree are called 'a'"),
        (THREE, "(a:1,b,c:1);", "JC", "no length"),
        (THREE, "(a:1,b:-1,c:1);", "JC", "the length -1"),
        (THREE, [], "JC", "trees must come from"),
        (THREE, [STAR] * 2, ["JC"] * 3, "one model or one each"),
        (THREE, STAR, ["JC", "LG"], "all be for nucleotides"),
        (THREE | {"c": ""}, STAR, "JC", "row c of the alignment has 0 columns"),
        (dict.fromkeys("abc", ""), STAR, "JC", "no columns"),
        (pd.Series(["A", "C"], ["a", "a"]), STAR, "JC", "two rows called 'a'"),
        (THREE | {"c": "ACLE"}, STAR, "JC", "column 2 of row c is 'L'"),
        ({name: text * 3 for name, text in THREE.items()}, STAR, "LG", "look like DNA"),
    ],
)
def test_unusable_input_is_named(rows, trees, model, message):
    with pytest.raises(InputError, match=message):
        align.tree_loglik(rows, trees, model)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("K2P", {}, "must be one of"),
        ("GTR+I", {}, r"not in \+I"),
        ("JC", {"kappa": 2}, "kappa is for the model HKY"),
        ("JC+F", {}, "JC has equal frequencies"),
        ("LG", {"gamma": 0}, "positive"),
        ("GTR", {"rates": [1, 2]}, "AC, AG"),
        ("HKY", {"frequencies": [1, 1, 1, 1]}, "add up to 1"),
    ],
)
def test_an_unusable_model_is_named(name, options, message):
    with pytest.raises(InputError, match=message):
        align.Substitution(name, **options)


@pytest.mark.usefixtures("simulator")
def test_the_ledger_does_not_grow_with_trees_taxa_or_sites():
    sizes = (2, 4, 10), (5, 12, 40)
    few, many = (counts_of(WORKLOADS["tree-loglik"].prepare(size).run) for size in sizes)
    assert few["launches"] == many["launches"] <= 4
    assert few["waits"] == many["waits"] <= 2


def test_the_name_of_a_file_is_not_taken_for_a_tree_or_for_another_format(tmp_path):
    with pytest.raises(InputError, match=r"read a file with io\.read_tree"):
        align.tree_loglik(THREE, "tree.nwk", "JC")
    with pytest.raises(InputError, match=r"cannot be written as \.nex"):
        io.write_trees(STAR, tmp_path / "tree.nex")
