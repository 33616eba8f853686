import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

import gpustat
from gpustat import InputError, align, datasets, io
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.plan import UNSCORED
from tests.align.cases import MODES, PROTEIN, asymmetric_scoring, mutated, paths, random_text, rules
from tests.oracles import alignment
from tests.support import case, fasta


def oracle_table(queries, targets, scheme, mode):
    return [[alignment.align(q, t, *scheme, mode)[0] for t in targets] for q in queries]


def test_reference_search(device, is_simulated):
    folder = case("align/protein_search")
    queries, targets = fasta(folder / "query.fa"), fasta(folder / "db.fa.gz")
    wanted = pd.read_csv(folder / "all_scores.tsv.gz", sep="\t", index_col=0).T
    wanted = wanted.iloc[:6, 1:5] if is_simulated else wanted
    scoring = align.Scoring(io.read_matrix(folder / "BLOSUM62.mat"), 11, 1)
    actual = align.scores(
        wanted.index.map(queries), wanted.columns.map(targets), scoring, mode="local"
    )
    assert_array_equal(actual, wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("gaps", [(0, 0), (0, 3), (5, 0), (11, 1), (120, 9), (10**6, 10**6)])
def test_random_sequences_and_asymmetric_matrices_against_the_recurrences(device, mode, gaps):
    rng = np.random.default_rng([*gaps, len(mode)])
    ancestor, scoring = random_text(rng, 200), asymmetric_scoring(rng, gaps)
    queries = [mutated(rng, ancestor, 0.1)[:length] for length in (0, 1, 17, 33)]
    lengths = 0, 1, 2, 130, *rng.integers(3, 20, 33)
    targets = [mutated(rng, ancestor[:length], 0.1) for length in lengths]
    wanted = oracle_table(queries, targets, rules(scoring), mode)
    assert_array_equal(align.scores(queries, targets, scoring, mode=mode), wanted)


@pytest.mark.parametrize("mode", MODES)
def test_queries_around_every_length_class(device, mode):
    text = datasets.proteins(1)[0] * 9
    queries = [text[:length] for length in (95, 96, 97, 192, 193, 384, 385, 768, 769, 1536)]
    targets = [text[88:99], text[186:190] + text[193:200], text[762:775]]
    wanted = oracle_table(queries, targets, rules(PROTEIN), mode)
    assert_array_equal(align.scores(queries, targets, PROTEIN, mode=mode), wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [23, 24, 2978, 2979, 6000])
def test_lanes_widen_by_themselves(real_device, mode, length):
    table = align.scores(["W" * length], ["W" * length] * 12, PROTEIN, mode=mode)
    assert_array_equal(table, 11 * length)


def test_scores_that_overflow_a_narrow_lane_are_run_again(device):
    lengths = np.arange(1, 80, 2)
    scoring = align.Scoring.dna(match=1000)
    table = align.scores(["A" * 80], ["A" * n for n in lengths], scoring, mode="local")
    assert_array_equal(table[0], 1000 * lengths)


def test_local_scores_at_both_ends_of_the_range_of_a_byte():
    query = datasets.proteins(1)[0][:40] + "WW"
    targets = ["G" * shift + query[start:] for start in range(42) for shift in range(3)]
    wanted = oracle_table([query], targets, rules(PROTEIN), "local")
    assert min(wanted[0]) < 12 < 128 < max(wanted[0])
    assert_array_equal(align.scores([query], targets, PROTEIN, mode="local"), wanted)


def test_targets_that_follow_each_other_in_a_lane_do_not_mix():
    rng = np.random.default_rng(4)
    query = random_text(rng, 70)
    lengths = np.ceil(rng.lognormal(3, 0.9, 400)).astype(int)
    targets = [
        (query[start:] * 99)[:n]
        for start, n in zip(rng.integers(60, size=400), lengths, strict=True)
    ]
    scoring = align.Scoring.dna(match=5)
    wanted = align.pairs(query, targets, scoring, mode="local").score
    assert wanted.min() < 255 < wanted.max()
    assert_array_equal(align.scores([query, query], targets, scoring, mode="local"), [wanted] * 2)


def test_a_small_budget_and_more_threads_change_nothing(device):
    texts = align.Sequences([text[:300] for text in datasets.proteins(20)])
    wanted = align.scores([texts[0], texts[-1]], texts, PROTEIN, device="cpu")
    with gpustat.config(threads=3, memory="100kB"):
        assert_array_equal(align.scores([texts[0], texts[-1]], texts, PROTEIN), wanted)
    assert list(pickle.loads(pickle.dumps(texts))) == list(texts)


@pytest.mark.parametrize(
    "name", ["BLOSUM45", "BLOSUM50", "BLOSUM62", "BLOSUM80", "BLOSUM90", "PAM30", "PAM70", "PAM250"]
)
def test_named_matrices_are_ncbis(name):
    table = pd.read_csv(case("align/matrices") / name, sep=r"\s+", comment="#")
    assert_array_equal(align.scores(table.index, table.columns, align.Scoring(name, 99, 1)), table)


@pytest.mark.parametrize("mode", ["global", "local"])
@pytest.mark.parametrize("size", [5, 40, 300])
def test_integer_codes_with_a_matrix_of_any_size(device, mode, size):
    rng = np.random.default_rng(size)
    scoring = align.Scoring(rng.integers(-6, 5, (size, size)), 2, 1)
    queries = rng.integers(size, size=(3, 12))
    targets = [*np.array_split(rng.permutation(size), 14), *rng.integers(size, size=(20, 9))]
    assert_array_equal(
        align.scores(queries, targets, scoring, mode=mode),
        oracle_table(queries, targets, rules(scoring), mode),
    )
    result = align.pairs(queries, targets, scoring, mode=mode, which=[(2, 20)], traceback=True)
    assert paths(result) == [alignment.align(queries[2], targets[20], *rules(scoring), mode)]


def test_symbols_may_be_any_characters_or_labels():
    cased = align.Scoring(align.Matrix("aA1", 3 * np.eye(3) - 1), 0, 2)
    assert align.pairs(["aA1"], ["AA1"], cased).score == 3
    states = ["school", "work"]
    labelled = align.Scoring(pd.DataFrame([[-5, 1], [2, -3]], states, states[::-1]), 0, 2)
    result = align.pairs([["school", "work"]], [["work", "work"]], labelled, traceback=True)
    assert result.score == -2  # Two gaps of one, rather than school against work.
    assert result.view().splitlines()[0] == "query  1 school -      work   2"
    with pytest.raises(InputError, match="position 1 of sequence 0 is 'jail'"):
        align.pairs([["work", "jail"]], [["work"]], labelled)


@pytest.mark.parametrize("mode", MODES)
def test_all_against_all_is_the_whole_table(device, mode):
    rng = np.random.default_rng(2)
    texts = [random_text(rng, n, "WCHMYF") for n in (0, 150, *rng.integers(1, 12, 70))]
    wanted = align.scores(texts, list(texts), PROTEIN, mode=mode, device="cpu")
    assert_array_equal(align.scores(texts, texts, PROTEIN, mode=mode), wanted)
    scoring, texts = asymmetric_scoring(rng, (1, 1)), ["ACGGT", "CATG", "GG"]
    wanted = oracle_table(texts, texts, rules(scoring), mode)
    assert_array_equal(align.scores(texts, None, scoring, mode=mode), wanted)


def test_all_against_all_computes_each_pair_once(device, monkeypatch):
    swept, twin = [], KERNELS.cpu if device == "cpu" else KERNELS.cuda
    align_listed = twin.align_listed
    monkeypatch.setattr(twin, "fill_table", lambda plan, table, *_: table.fill(UNSCORED))
    monkeypatch.setattr(
        twin, "align_listed", lambda *args: swept.append(args[1].size) or align_listed(*args)
    )
    assert align.distances(["ab", "b", "abc", "c"])[2].tolist() == [1, 2, 0, 2]
    assert sum(swept) == 4 * 5 / 2


def test_codes_on_a_gpu_get_their_table_there(cuda):
    codes = cuda.asarray([[0, 1, 2], [0, 2, 2]])
    assert align.distances(codes).get().tolist() == [[0, 1], [1, 0]]
    assert align.scores(codes, [[2]], align.Scoring(np.eye(3), 0, 0)).get().tolist() == [[1], [1]]


def test_levenshtein_by_default(device):
    actual = align.distances(["kitten", "sitting", "", "Kitten 2"], condensed=True)
    assert actual.tolist() == [3, 6, 3, 7, 4, 8]


@pytest.mark.parametrize("decimals", [1, 15])
def test_optimal_matching_of_life_histories(device, decimals):
    rng = np.random.default_rng(3)
    states = ["school", "work", "jobless", "training"]
    costs = pd.DataFrame(squareform(rng.uniform(1, 2, 6).round(decimals)), states, states)
    histories = pd.DataFrame(rng.choice(states, (34, 8)))
    histories.iloc[3, 5:] = None
    rows, cost = [row.dropna().tolist() for _, row in histories.iterrows()], costs.to_dict()
    wanted = oracle_table(rows, rows, (lambda a, b: -cost[a][b], 0.5, 0.8), "global")
    actual = align.distances(histories, costs, indel=0.8, gap_open=0.5)
    assert_allclose(-actual, wanted, rtol=1e-12 if decimals == 1 else 2e-6)
    assert_array_equal(actual, actual.T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"substitution": [[0, 1], [2, 0]]}, "symmetric"),
        ({"substitution": np.ones((2, 2))}, "diagonal of 0"),
        ({"substitution": [[0]]}, "position 1 of sequence 0 is 1"),
        ({"substitution": "TRATE"}, "number or a square table"),
        ({"indel": -1}, "negative"),
        ({"indel": np.nan}, "finite"),
    ],
)
def test_bad_costs(options, message):
    with pytest.raises(InputError, match=message):
        align.distances([[0, 1], [1]], **options)
