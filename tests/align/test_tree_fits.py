"""Fits and searches, against IQ-TREE, SciPy's optimiser and all the trees that there are."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats

from gpustat import InputError, align, io
from gpustat._backend.device import use
from gpustat.align._kernels.trees import moves
from gpustat.align._trees.conversion import as_unrooted_tree, resolved
from gpustat.align._trees.likelihood import Likelihood
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.substitution import spectra_of
from gpustat.bench._suites.trees import evolve, model_of, random_tree
from tests.kalman.test_ledger import counts_of
from tests.oracles import trees as oracle
from tests.support import case, expected

FOLDER, IQTREE = case("align/trees"), expected("align/trees")
JC = align.Substitution("JC")


def rows_of(name):
    return io.read_msa(FOLDER / f"{name}.fa")


def depths_of(tree):
    depths = np.zeros(len(tree.parents))
    for node in reversed(range(len(depths) - 1)):
        depths[node] = depths[tree.parents[node]] + tree.lengths[node]
    return depths[[tree.labels.index(name) for name in tree.names]]


def shape_of(tree):
    return str(align.Tree(tree.parents, np.full(len(tree.parents), np.nan), tree.labels))


@pytest.mark.parametrize("answer", IQTREE["fits"], ids=lambda answer: answer["model"])
def test_a_fixed_shape_gets_iqtrees_estimates(answer):
    rows, tree = rows_of(answer["data"]), io.read_tree(FOLDER / f"{answer['data']}.nwk")
    fit = pickle.loads(pickle.dumps(align.fit_tree(rows, answer["model"], shape_of(tree))))
    assert fit.loglik == pytest.approx(
        answer["loglik"], abs=0.1
    )  # It counts ambiguous letters too.
    assert fit.loglik == pytest.approx(align.tree_loglik(rows, fit.tree, fit.model).loglik[0])
    assert (fit.model.gamma or 0) == pytest.approx(answer["gamma"] or 0, rel=0.02)
    assert fit.to_frame()["estimate"]["tree length"] == pytest.approx(answer["length"], rel=0.01)
    assert (fit.n_parameters, shape_of(fit.tree)) == (answer["parameters"], shape_of(tree))


@pytest.mark.parametrize("answer", IQTREE["searches"], ids=lambda answer: answer["model"])
def test_a_search_ends_as_high_as_iqtrees(real_device, answer):
    assert (
        align.fit_tree(rows_of(answer["data"]), answer["model"], rng=1).loglik
        > answer["loglik"] - 0.1
    )


def test_a_search_finds_the_vertebrates_tree(real_device):
    folder, best = case("align/tree_dna_gtr_g4"), expected("align/tree_dna_gtr_g4")["full_search"]
    fit = align.fit_tree(io.read_msa(folder / "alignment.fasta"), "GTR+G", rng=1)
    assert fit.loglik == pytest.approx(best["best_log_likelihood"], abs=0.1)
    assert set(fit.tree.splits()) == set(io.read_tree(folder / "tree.nwk").splits())


def test_a_search_corrects_neighbor_joining_to_the_best_of_all_shapes(device):
    rows = {"a": "A-AAC-CC", "b": "CA--AAAA", "c": "-A-CA-AC", "d": "AAAC--AA"}
    shapes = "(a,b,(c,d));", "(a,c,(b,d));", "(a,d,(b,c));"
    best = max(align.fit_tree(rows, JC, shape, device="cpu").loglik for shape in shapes)
    assert (
        align.fit_tree(rows, JC, align.neighbor_joining(rows, JC), device="cpu").loglik < best - 0.1
    )
    assert align.fit_tree(rows, JC, patience=0).loglik == pytest.approx(best, abs=1e-3)


def test_moves_are_scored_as_the_trees_that_they_make(device, is_simulated):
    rng, model = np.random.default_rng(2), model_of("GTR")
    trees = [random_tree(6 if is_simulated else 14, rng, 0.2) for _ in range(2)]
    patterns = Patterns(rows := evolve(trees[0], model, 7, rng), model.states)
    forest = resolved(trees, patterns.names).forest
    listed, programs = moves.regrafts(forest, moves.MAX_RADIUS)
    lengths = moves.first_lengths(forest, listed)
    made = forest.take(listed.trees)
    changes = lengths - forest.lengths[listed.trees[:, None], listed.chains >> 1]
    each, limits = listed._replace(trees=np.arange(len(lengths))), np.ones(len(lengths), int)
    moves.make_moves(made, each, changes, limits, np.zeros(made.lengths.shape, bool))
    some = np.sort(rng.choice(len(lengths), 12, replace=False))
    results = [as_unrooted_tree(patterns.names, made.take([k])) for k in some]
    wanted = align.tree_loglik(rows, results, model, device="cpu").loglik
    with use(device) as chosen:
        likelihood = Likelihood.of(patterns, spectra_of([model]), chosen)
        assert likelihood.run(programs, forest.samples)[some, 0] == pytest.approx(wanted)
        owners, local = moves.local_derivatives(forest, listed.take(some), lengths[some])
        sums = likelihood.run(local, forest.samples[owners])[:, 0].reshape(len(some), -1)
        assert sums[:, 0] == pytest.approx(wanted)
        nudged = made.take(some)
        nudged.lengths[np.arange(len(some)), listed.chains[some, 2] >> 1] += 1e-7
        assert sums[:, 3] == pytest.approx((likelihood.values(nudged) - wanted) / 1e-7, abs=1e-3)


@pytest.mark.usefixtures("simulator")
def test_a_fit_asks_little_of_a_gpu_at_two_sizes():
    """A step of the optimiser is one pass over the tree, however large that is."""
    for taxa in 4, 24:
        tree = random_tree(taxa, rng := np.random.default_rng(1), 0.1)
        counts = counts_of(partial(align.fit_tree, evolve(tree, JC, 16, rng), JC, tree))
        assert counts["launches"] <= 4 * counts["waits"] <= 4 * 40


def test_neighbor_joining_is_the_textbooks(device):
    rng = np.random.default_rng(4)
    rows = evolve(random_tree(30, rng), JC, 2000, rng)
    letters = np.array([list(text) for text in rows.values()])
    distances = -3 / 4 * np.log(1 - 4 / 3 * (letters[:, None] != letters).mean(axis=2))
    tree, names, wanted = align.neighbor_joining(rows, JC), np.array(list(rows)), {}
    for group, length in oracle.neighbor_joining(distances).items():
        side = frozenset(names[list(group)].tolist())
        wanted[side] = wanted[frozenset(rows) - side] = max(length, 0)
    nodes = tree._splits() | {frozenset([name]): tree.labels.index(name) for name in rows}
    assert len(nodes) == 2 * 30 - 3
    assert tree.lengths[list(nodes.values())] == pytest.approx(
        [wanted[side] for side in nodes], abs=1e-5
    )


def test_a_clock_reaches_the_maximum_over_heights_and_finds_its_root():
    text = "(((a:0.1,b:0.1):0.1,c:0.2):0.2,(d:0.05,e:0.05,f:0.05):0.35);"
    true = align.Tree.from_newick(text)
    rows = evolve(true, JC, 300, np.random.default_rng(5))
    letters = {
        true.labels.index(name): ["ACGT".index(base) for base in rows[name]] for name in rows
    }

    def deviance(inner):
        heights = np.zeros(len(true.parents))
        heights[np.unique(true.parents[:-1])] = inner
        return -oracle.pruned_jc(true.parents, heights[true.parents] - heights, letters, [1]).sum()

    best = optimize.minimize(
        deviance,
        [0.1, 0.2, 0.05, 0.4],
        method="SLSQP",
        bounds=[(0.05, 0.14), (0.15, 0.3), (0.01, 0.1), (0.3, 1)],
    )
    for shape in shape_of(true), "(a,b,(c,(d,e,f)));":
        fit = align.fit_tree(rows, JC, shape, clock=True)
        assert (fit.loglik, fit.n_parameters) == (pytest.approx(-best.fun, abs=1e-3), 4)
        assert depths_of(fit.tree) == pytest.approx(best.x[-1], rel=1e-2)
        assert np.ptp(depths_of(fit.tree)) < 1e-12
    assert align.fit_tree(rows, JC, clock=True, rng=1).loglik >= fit.loglik - 1e-3


@pytest.mark.parametrize(
    "shape", ["((t3,t0),(t1,t2),t4);", "(t4,(t3,t2,t1,t0));", "(t2,t0,t4,t1,t3);"]
)
def test_a_given_tree_keeps_its_root_order_and_multifurcations(shape):
    rng = np.random.default_rng(6)
    rows = evolve(random_tree(5, rng, 0.2), JC, 200, rng)
    fit = align.fit_tree(rows, align.Substitution("HKY", kappa=3, gamma=2), shape, fixed="kappa")
    assert (shape_of(fit.tree), fit.model.kappa, fit.estimated) == (
        shape,
        3,
        ("gamma", "frequencies"),
    )
    assert fit.loglik == pytest.approx(align.tree_loglik(rows, fit.tree, fit.model).loglik[0])


def test_support_matches_iqtrees_bootstrap():
    tree = align.Tree.from_newick(IQTREE["bootstrap"])
    fit = align.fit_tree(rows_of("dna"), JC, tree, n_resamples=200, rng=1)
    for split, node in tree._splits().items():
        assert fit.support[split] == pytest.approx(int(tree.labels[node]) / 100, abs=0.17)
        assert fit.tree.labels[node] == f"{100 * fit.support[split]:.0f}"


def test_identical_sequences_have_no_lengths_and_no_support_among_them():
    rows = dict.fromkeys("abcd", "ACGTAC" * 10) | dict.fromkeys("ef", "ACGTTT" * 10)
    fit = align.fit_tree(rows, JC, n_resamples=20, rng=1)
    assert sorted(fit.support) == [0, 0, 1]
    assert fit.support[frozenset("ef")] == 1
    assert np.nansum(fit.tree.lengths) == pytest.approx(-3 / 4 * np.log(1 - 4 / 9), abs=1e-3)


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize("count", [2, 3])
def test_two_and_three_sequences_have_one_shape(count, clock):
    rows = dict(zip("abc"[:count], ["AACCGGTTAC", "AACCGGTTGT", "AACCGGTTGT"], strict=False))
    fit = align.fit_tree(rows, JC, clock=clock, n_resamples=5)
    assert np.nansum(fit.tree.lengths) == pytest.approx(-3 / 4 * np.log(1 - 4 / 15), abs=1e-3)
    assert fit.support.empty


def test_models_are_tested_against_their_special_cases():
    rows, tree = rows_of("dna"), io.read_tree(FOLDER / "dna.nwk")
    fits = [align.fit_tree(rows, name, tree) for name in ("JC", "HKY", "HKY+G", "GTR")]
    fits += [
        align.fit_tree(rows, "JC", tree, clock=True),
        align.fit_tree(rows, "JC", f"({','.join(rows)});"),
    ]
    table = align.compare_models(fits)
    assert table["null"].fillna(-1).tolist() == [4, 0, 1, 1, -1, -1]
    assert table["df"][:4].tolist() == [len(rows) - 2, 4, 1, 4]
    statistics = 2 * (table["loglik"][:4] - table["loglik"][[4, 0, 1, 1]].to_numpy())
    pvalues = stats.chi2.sf(statistics, [10, 4, 1, 4]) * [1, 1, 0.5, 1]
    assert table["pvalue"][:4].tolist() == pytest.approx(pvalues, rel=1e-6, abs=0)
    assert table["aic"][0] == pytest.approx(2 * 21 - 2 * fits[0].loglik)
    with pytest.raises(InputError, match="different alignments"):
        align.compare_models([fits[0], align.fit_tree({"a": "AC", "b": "AC"}, JC)])


@pytest.mark.parametrize("function", [align.fit_tree, align.neighbor_joining])
@pytest.mark.parametrize(
    ("rows", "message"),
    [({"a": "ACGT"}, "at least two"), ({"a": "AC", "b": "-N", "c": "AG"}, "b has only gaps")],
)
def test_what_cannot_be_placed_is_named(function, rows, message):
    with pytest.raises(InputError, match=message):
        function(rows, JC)
