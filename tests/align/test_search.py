import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpustat
from gpustat import DataWarning, InputError, align, datasets, io
from gpustat.align._search import calibration, statistics
from gpustat.align._sequences.letters import AMINO_ACIDS
from tests.align.cases import (
    COORDINATES,
    DNA,
    PROTEIN,
    assert_cigars_rescore,
    mutated,
    random_text,
    reverse_complement,
    rules,
)
from tests.oracles import alignment
from tests.support import case, fasta


@pytest.fixture(scope="module")
def uniprot():
    folder = case("align/protein_search")
    return folder, fasta(folder / "query.fa"), align.Sequences(fasta(folder / "db.fa.gz"))


def test_evalues_and_bits_are_blastps(real_device, uniprot):
    folder, queries, database = uniprot
    hits = align.search(queries, database, PROTEIN, top=None, composition=False).to_frame()
    blastp = pd.read_csv(folder / "blastp.tsv", sep="\t")
    both = blastp.merge(hits, on=["query", "target"], suffixes=("_blastp", ""))
    both = both[both["blast_score"] == both["score"]]
    assert len(both) > 400
    assert_allclose(both["evalue"], both["evalue_blastp"], rtol=1e-3)
    assert_allclose(both["bits"], both["bits_blastp"], atol=0.01)
    assert hits.groupby("query")["evalue"].is_monotonic_increasing.all()
    assert hits["evalue"].max() <= 10


def test_the_reference_hits_and_their_paths(real_device, uniprot):
    folder, queries, database = uniprot
    scoring = align.Scoring(io.read_matrix(folder / "BLOSUM62.mat"), 11, 1)
    hits = align.search(queries, database, scoring, top=100, max_evalue=None, composition=False)
    assert (hits.statistics, len(hits)) == ("tabulated", 800)
    assert_cigars_rescore(
        hits, map(queries.get, hits.query), [database[k] for k in hits.target_index]
    )
    wanted = pd.read_csv(folder / "top_hits.tsv", sep="\t")
    both = wanted.merge(hits.to_frame(), on=["query", "target", "score"], suffixes=("_wanted", ""))
    assert len(both) > 0.9 * len(wanted)  # The reference ranks by score, and so favours long ones.
    unique = both[both["cigar_wanted"] != "."]
    theirs = unique[["q_start", "q_end", "t_start", "t_end", "cigar_wanted"]].to_numpy().tolist()
    assert unique[[*COORDINATES, "cigar"]].astype(str).to_numpy().tolist() == theirs


def test_shuffled_queries_get_about_the_hits_that_chance_predicts(uniprot):
    _, queries, database = uniprot
    rng, texts = np.random.default_rng(0), list(queries.values())
    shuffled = ["".join(rng.permutation(list(texts[k % 8]))) for k in range(100)]
    assert 50 <= len(align.search(shuffled, database, PROTEIN, top=None, max_evalue=1)) <= 200


def test_true_homologues_stay_on_top(uniprot):
    folder, queries, database = uniprot
    blastp = pd.read_csv(folder / "blastp.tsv", sep="\t")
    hits = align.search(queries, database, PROTEIN, top=None).to_frame()
    for query, homologues in blastp[blastp["evalue"] < 1e-15].groupby("query"):
        query_hits = hits[hits["query"] == query]
        assert query_hits["target"].iloc[0] in set(homologues["target"])
        assert set(homologues["target"]) <= set(query_hits["target"][query_hits["evalue"] < 1e-6])


@pytest.mark.parametrize("composition", [False, True])
def test_a_database_in_parts_gives_the_same_hits(device, composition):
    texts = [text[:60] for text in datasets.proteins(30)]
    database = align.Sequences([*texts, "", texts[3]], [f"t{k}" for k in range(32)])
    queries, options = [texts[3][5:40], "", texts[29][10:]], {"top": 4, "composition": composition}
    whole = align.search(queries, database, PROTEIN, device="cpu", **options)
    assert [whole.target[k] for k in (0, 1, 4)] == ["t3", "t31", "t29"]
    with gpustat.config(memory="20kB"):
        small = align.search(queries, database, PROTEIN, **options)
    names, texts = database.names, list(database)
    pieces = (align.Sequences(texts[k : k + 11], names[k : k + 11]) for k in (0, 11, 22))
    for hits in (small, align.search(queries, pieces, PROTEIN, **options)):
        pd.testing.assert_frame_equal(hits.to_frame(), whole.to_frame(), check_exact=True)
    assert pickle.loads(pickle.dumps(small)).view(1) == whole.view(1)


def test_the_screen_before_the_exact_evalues_loses_no_hit():
    texts = datasets.proteins(300)
    database = [text[: 1 + k] for k, text in enumerate(texts)]
    queries = [texts[0][:length] for length in (3, 15, 16, 31, 100)]
    every = align.search(queries, database, PROTEIN, top=None, max_evalue=None).to_frame()
    some = align.search(queries, database, PROTEIN, top=None, max_evalue=30).to_frame()
    pd.testing.assert_frame_equal(some, every[every["evalue"] <= 30].reset_index(drop=True))


def test_dna_is_searched_on_both_strands(device):
    rng = np.random.default_rng(0)
    database = {name: random_text(rng, 200) for name in "abc"}
    read = mutated(rng, database["b"][50:120], 0.03)
    hits = align.search(["GG" + reverse_complement(read)], database, DNA, composition=False)
    score, start, end, *rest = alignment.align(read + "CC", database["b"], *rules(DNA), "local")
    best = hits.to_frame().iloc[0]
    assert best[["target", "score", "strand"]].tolist() == ["b", score, "-"]
    assert best[[*COORDINATES, "cigar"]].tolist() == [
        len(read) + 2 - end,
        len(read) + 2 - start,
        *rest,
    ]
    assert best["bits"] == pytest.approx((0.625 * (score // 2 * 2) - np.log(0.41)) / np.log(2))
    assert len(set(hits.target)) == len(hits)


@pytest.mark.parametrize(
    ("scheme", "at_share", "source"),
    [
        ((2, -3, 5, 2), 0.5, "tabulated"),
        ((2, -3, 5, 2), 0.7, "tabulated"),
        ((1, -1, 2, 1), 0.5, "simulated"),
    ],
)
def test_random_dna_gets_about_the_hits_that_chance_predicts(scheme, at_share, source):
    rng = np.random.default_rng(1)
    letters = "AT" * round(10 * at_share) + "CG" * round(10 - 10 * at_share)
    queries, database = ([random_text(rng, n, letters) for _ in range(100)] for n in (200, 600))
    hits = align.search(queries, database, align.Scoring.dna(*scheme), top=None, max_evalue=2)
    assert hits.statistics == source
    assert 0.4 < len(hits) / (100 * hits.evalue.max()) < 2


def amino_scores(name):
    matrix = align.Scoring(name).matrix
    indices = [matrix.letters.index(letter) for letter in AMINO_ACIDS]
    return matrix.scores[np.ix_(indices, indices)]


def test_every_scheme_of_blastp_is_tabulated():
    for row in pd.read_csv(case("align/karlin_altschul") / "protein.tsv", sep="\t").to_dict(
        "records"
    ):
        actual = statistics.tabulated(
            amino_scores(row["matrix"]), row["gap_open"], row["gap_extend"]
        )
        slopes = actual.span.slope, actual.variance.slope, actual.covariance.slope
        wanted = [row[name] for name in ("lambda", "K", "a", "alpha", "sigma")]
        assert_allclose([actual.lam, actual.k, *slopes], wanted, rtol=1e-3)


@pytest.mark.parametrize("scheme", [("BLOSUM62", 11, 1), ("PAM30", 9, 1), ("BLOSUM45", 15, 2)])
def test_simulated_statistics_agree_with_blasts_tables(scheme):
    scores, gaps = amino_scores(scheme[0]), scheme[1:]
    table = statistics.tabulated(scores, *gaps)
    actual = calibration.calibrate(scores, np.array(list(AMINO_ACIDS.values())), gaps, False)
    assert actual.lam == pytest.approx(table.lam, rel=0.03)
    borderline = np.array([14, 18]) / table.lam
    assert_allclose(
        actual.expected(borderline, 300, 400), table.expected(borderline, 300, 400), 0.5
    )


@pytest.mark.parametrize(
    "scoring",
    [
        align.Scoring.dna(1, -1, 0, 1),  # Gaps so cheap that scores grow with the length.
        align.Scoring.dna(3, -1, 5, 2),  # An expected score that is not negative.
        align.Scoring(align.Matrix("ACGT1", 5 * np.eye(5) - 3), 5, 2),  # No usual frequencies.
    ],
)
def test_a_scheme_without_statistics_gets_no_evalue(scoring):
    with pytest.warns(DataWarning, match="no E-value"):
        hits = align.search(["ACGTTGCA"], ["ACG", "ACGTTGCA", "ACGTT"], scoring, strand="plus")
    assert (hits.target, hits.statistics) == ([1, 2, 0], "none")
    assert np.isnan([hits.evalue, hits.bits]).all()


def test_letters_that_the_matrix_lacks_are_counted_once_over_all_parts():
    parts = [align.Sequences(["MKUWC"]), align.Sequences(["MUUWC"])]
    with pytest.warns(DataWarning, match="3 U") as caught:
        assert align.search(["MKWC"], parts, PROTEIN).target == [0, 1]
    assert len(caught) == 1


def test_nothing_to_search_or_to_find(device):
    for queries, database in ([], ["MKW"]), (["MKW"], ["PPP", ""]):
        hits = align.search(queries, database, PROTEIN)
        assert hits.to_frame().shape == (0, 11)
        assert repr(hits).startswith("0 hit(s)")


@pytest.mark.parametrize(
    ("database", "message"),
    [([], "no sequences"), (iter(()), "only once"), ({"a": "", "b": ""}, "2 sequences are empty")],
)
def test_an_empty_database_is_refused(database, message):
    with pytest.raises(InputError, match=message):
        align.search(["MKW"], database, PROTEIN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top"),
        ({"max_evalue": -1}, "max_evalue"),
        ({"max_evalue": np.nan}, "max_evalue"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        align.search(["MKW"], ["MKW"], PROTEIN, **options)


def test_a_path_is_not_taken_for_a_sequence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "swissprot").touch()
    for path in (tmp_path / "db.fa", "swissprot"):
        with pytest.raises(InputError, match="stream_sequences"):
            align.search(["MKW"], path, PROTEIN)
