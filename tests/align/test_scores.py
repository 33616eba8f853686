import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpustat
from gpustat import DataWarning, InputError, align, datasets, io
from tests.oracles import alignment
from tests.support import case, fasta

MODES = ["global", "local", "infix", "overlap"]
DNA, PROTEIN = align.Scoring.dna(), align.Scoring("BLOSUM62", 11, 1)


def check_pairs(name, most_cells=np.inf):
    folder = case(f"align/{name}")
    queries, targets = fasta(folder / "query.fa"), fasta(folder / "target.fa")
    rows = pd.read_csv(folder / "expected.tsv", sep="\t")
    cells = rows["query"].map(queries).str.len() * rows["target"].map(targets).str.len()
    rows = rows[cells <= max(most_cells, cells.min())]
    for (mode, matrix, *gaps), own in rows.groupby(["mode", "matrix", "gap_open", "gap_extend"]):
        scoring = align.Scoring(io.read_matrix(folder / f"{matrix}.mat"), *gaps)
        result = align.pairs(
            own["query"].map(queries), own["target"].map(targets), scoring, mode=mode
        )
        assert_array_equal(result.score, own["score"])


@pytest.mark.parametrize("name", ["haemoglobin", "protein_pairs", "overflow", "dna_pairs"])
def test_reference_pairs(device, is_simulated, name):
    check_pairs(name, (1e7 if name == "overflow" else 5e4) if is_simulated else np.inf)


def test_two_mitochondria(real_device):
    check_pairs("mitochondria")


def test_reference_search(device, is_simulated):
    folder = case("align/protein_search")
    queries, targets = fasta(folder / "query.fa"), fasta(folder / "db.fa.gz")
    wanted = pd.read_csv(folder / "all_scores.tsv.gz", sep="\t", index_col=0).T
    wanted = wanted.iloc[:, 1:9] if is_simulated else wanted
    scoring = align.Scoring(io.read_matrix(folder / "BLOSUM62.mat"), 11, 1)
    found = align.scores(
        wanted.index.map(queries), wanted.columns.map(targets), scoring, mode="local"
    )
    assert_array_equal(found, wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "gaps", [(0, 0), (0, 3), (5, 0), (11, 1), (120, 9), (3, 300), (10**6, 10**6)]
)
def test_random_sequences_and_asymmetric_matrices_against_the_recurrences(device, mode, gaps):
    rng = np.random.default_rng([*gaps, len(mode)])
    values = rng.integers(-9, 4, (4, 4)) + 5 * np.eye(4, dtype=int)
    values = (values * rng.choice([1, 14])).tolist()
    ancestor = rng.choice(list("WXYZ"), 300)

    def relative(length):
        letters = np.delete(ancestor, rng.integers(300, size=30))
        return "".join(np.where(rng.random(length) < 0.2, "W", letters[:length]))

    queries = [relative(length) for length in (0, 1, 15, 16, 17, 33, 65)]
    targets = [relative(length) for length in (0, 1, 2, 260, *rng.integers(3, 30, 37))]
    scoring = align.Scoring(align.Matrix("WXYZ", values), *gaps)

    def oracle(query, target):
        return alignment.score(
            query, target, lambda a, b: values[ord(a) - 87][ord(b) - 87], *gaps, mode
        )

    wanted = [[oracle(query, target) for target in targets] for query in queries]
    assert_array_equal(align.scores(queries, targets, scoring, mode=mode), wanted)
    queries = [*queries, *(relative(length) for length in (64, 128, 129, 256, 257))]
    wanted = list(map(oracle, queries, targets[::-1]))
    assert_array_equal(align.pairs(queries, targets[::-1][:12], scoring, mode=mode).score, wanted)


@pytest.mark.parametrize(
    ("query", "target", "scoring", "mode", "score"),
    [
        ("ACGTACGTACGATTACAGAT", "ACGTACGTACTTTGATTACAGAT", DNA, "global", 29),
        ("GATTACA", "CCGATTACACC", DNA, "local", 14),
        ("WGCHMYF", "WCHMYF", align.Scoring("blosum62", 6, 1), "local", 39),
        ("CTATGCTC", "TACTT", align.Scoring.dna(gap_open=0), "global", -1),
        ("ACGU", "ACGT", DNA, "global", 8),
        ("mkwvc", "MKWVC", PROTEIN, "global", 34),
        ("", "MKW", PROTEIN, "global", -14),
        ("", "MKW", PROTEIN, "local", 0),
        ("AAA", "CCC", DNA, "overlap", 0),
    ],
)
def test_cases_that_other_tools_get_wrong(device, query, target, scoring, mode, score):
    assert align.pairs(query, target, scoring, mode=mode).score.tolist() == [score]
    assert_array_equal(align.scores([query], [target] * 70, scoring, mode=mode), [[score] * 70])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [23, 24, 2978, 2979, 6000])
def test_lanes_widen_by_themselves(mode, length):
    assert_array_equal(
        align.scores(["W" * length], ["W" * length] * 33, PROTEIN, mode=mode), 11 * length
    )


def test_scores_beyond_32_bits(device):
    scoring = align.Scoring.dna(gap_open=7, gap_extend=10**6)
    assert align.pairs(["A"], ["A" * 5001], scoring).score[0] == 2 - 7 - 5 * 10**9


def test_a_small_budget_and_more_threads_change_nothing(device):
    texts = align.Sequences([text[:300] for text in datasets.proteins(40)])
    usual = align.scores([texts[0], texts[-1]], texts, PROTEIN, device="cpu")
    with gpustat.config(threads=3, memory="100kB"):
        assert_array_equal(align.scores([texts[0], texts[-1]], texts, PROTEIN), usual)
    assert list(pickle.loads(pickle.dumps(texts))) == list(texts)


def test_letters_that_the_matrix_lacks_are_wildcards_counted_in_one_warning():
    with pytest.warns(DataWarning, match="scored as X: 2 U") as caught:
        assert align.pairs(["MKUWC"], ["MKUWC"], PROTEIN).score[0] == 29
    assert len(caught) == 1
    with pytest.warns(DataWarning, match="scored as N: 1 R"):
        assert align.pairs(["ACRT"], ["ACGT"], DNA).score[0] == 3


def test_names_reach_the_result():
    chains = datasets.haemoglobin()
    result = align.pairs(chains, {"a": chains[1], "b": chains[0]}, PROTEIN)
    assert result.to_frame().to_numpy().tolist() == [
        ["HBA_HUMAN", "a", 282],
        ["HBB_HUMAN", "b", 282],
    ]
    assert "11 + 1k" in repr(result)


def test_no_sequences(device):
    assert align.scores([], ["A"], DNA).shape == (0, 1)
    assert align.pairs([], [], DNA).score.shape == (0,)


@pytest.mark.parametrize(
    "name", ["BLOSUM45", "BLOSUM50", "BLOSUM80", "BLOSUM90", "PAM30", "PAM70", "PAM250"]
)
def test_named_matrices_are_ncbis(name):
    table = pd.read_csv(case("align/matrices") / name, sep=r"\s+", comment="#")
    assert_array_equal(align.scores(table.index, table.columns, align.Scoring(name, 99, 1)), table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: align.pairs(["AC", "A1C"], ["A", "A"], DNA),
            "queries: position 1 of sequence 1 is '1'",
        ),
        (lambda: align.Sequences(["", "Aé"], ["x", "y"]), r"position 1 of sequence 1 \(y\) is 'é'"),
        (lambda: align.scores(["A"], ["ACE"], DNA), "targets: position 2 of sequence 0 is 'E'"),
        (lambda: align.Sequences(["A", None]), "sequence 1 must be text"),
        (lambda: align.Sequences(["A"], ["x", "y"]), "2 names"),
        (lambda: align.pairs(["A"], ["A", "C"], DNA), "1 queries but 2 targets"),
        (lambda: align.pairs(["A"], ["A"], "BLOSUM62"), "scoring must be"),
        (lambda: align.pairs(["A"], ["A"], DNA, mode="semi"), "mode"),
        (lambda: align.pairs(["A"], ["A"], DNA, traceback=True), "traceback"),
        (lambda: align.Scoring("BLOSUM63"), "BLOSUM62"),
        (lambda: align.Scoring("BLOSUM62", -11, 1), "gap_open"),
        (lambda: align.Scoring("BLOSUM62", 11, 0.5), "gap_extend"),
        (lambda: align.Scoring.dna(mismatch=3), "mismatch"),
        (lambda: align.Matrix("AC", [[1, 200], [0, 1]]), "A against C scores 200"),
        (lambda: align.Matrix("AA", np.eye(2)), "distinct"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
