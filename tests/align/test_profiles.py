import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import InputError, align, datasets, io
from tests.align.cases import DNA, MODES, PROTEIN, paths, random_text, reverse_complement
from tests.oracles import alignment
from tests.support import case, fasta


@pytest.mark.parametrize("mode", ["local", "global"])
def test_the_reference_pssm(device, is_simulated, mode):
    folder = case("align/pssm")
    profile, texts = io.read_pssm(folder / "pssm.tsv"), fasta(folder / "targets.fa")
    rows = pd.read_csv(folder / "expected.tsv", sep="\t").query("mode == @mode")
    rows = rows[1:6] if is_simulated else rows
    targets = rows["target"].map(texts)
    assert_array_equal(align.scores(profile, targets, PROTEIN, mode=mode)[0], rows["score"])
    result = align.pairs(profile, targets, PROTEIN, mode=mode, traceback=True)
    scores = [dict(zip(profile.letters, row, strict=True)) for row in profile.scores.tolist()]
    for target, wanted, path in zip(targets, rows["score"], paths(result), strict=True):
        parts = scores[path[1] : path[2]], target[path[3] : path[4]]
        assert path[0] == wanted == alignment.rescore(*parts, path[5], dict.get, 11, 1)[0]


@pytest.mark.parametrize("mode", MODES)
def test_several_profiles_on_the_minus_strand(device, mode):
    rng = np.random.default_rng(len(mode))
    tables = [rng.integers(-5, 4, (length, 4)) for length in (1, 9, 40)]
    profiles = [
        align.Profile("ACGT", tables[0]),
        *(align.Profile("TGCA", t[:, ::-1]) for t in tables[1:]),
    ]
    targets = [random_text(rng, length) for length in rng.integers(1, 20, 12)]
    wanted = [
        [
            alignment.align(
                table, reverse_complement(t), lambda row, b: row["ACGT".index(b)], 5, 2, mode
            )[0]
            for t in targets
        ]
        for table in tables
    ]
    assert_array_equal(align.scores(profiles, targets, DNA, mode=mode, strand="minus"), wanted)


def test_the_profile_of_one_sequence_is_the_rows_of_the_matrix():
    alpha, beta = datasets.haemoglobin()
    profile = align.Profile.from_msa([alpha, alpha.lower()])
    ours, plain = (align.pairs(q, beta, PROTEIN, traceback=True) for q in (profile, alpha))
    assert (paths(ours), ours.view()) == (paths(plain), plain.view())


def test_a_profile_from_an_alignment_is_close_to_psiblasts():
    folder = case("align/psiblast")
    theirs, ours = (
        io.read_pssm(folder / "msa.pssm"),
        align.Profile.from_msa(io.read_msa(folder / "msa.fa")),
    )
    differences = ours.scores - theirs.scores[:, [theirs.letters.index(a) for a in ours.letters]]
    without_gaps = np.delete(differences, [5, 13], axis=0)  # PSI-BLAST counts a gap as background.
    assert np.abs(without_gaps).max() <= 1
    assert np.mean(without_gaps == 0) > 0.6


def test_near_copies_share_one_vote_and_sparse_columns_are_dropped():
    profile = align.Profile.from_msa(["AC-GT"] * 30 + ["TGAGT"], DNA)
    assert len(profile) == 4
    assert profile.scores[0, profile.letters.index("T")] >= -1  # Unweighted it would be -3.


def test_a_profile_finds_its_family_and_chance_gets_its_share():
    folder = case("align/pssm")
    profile = io.read_pssm(folder / "pssm.tsv")
    hits = align.search(profile, fasta(folder / "targets.fa"), PROTEIN, max_evalue=1e-3)
    assert (hits.query[0], hits.target[0], hits.statistics) == ("pssm", "7LESS_DROME", "simulated")
    assert not any(name.startswith(("sp|", "tr|")) for name in hits.target)
    noise = align.search(
        profile, datasets.proteins(2000), PROTEIN, top=None, max_evalue=100, composition=False
    )
    assert 50 < len(noise) < 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: align.Profile("AC", [[1, 2, 3]]), "1 x 2 scores"),
        (lambda: align.Profile("AC", [[1, 0.5]]), "position 0 against C"),
        (lambda: align.Profile("AC", [[1, 2]], consensus="AC"), "consensus"),
        (lambda: align.Profile.from_msa(["MKW", "MK"]), "row 1 .* has 2 columns"),
        (lambda: align.Profile.from_msa({"a": "M1W"}), "column 1 of row a is '1'"),
        (lambda: align.Profile.from_msa(["--"]), "no column"),
        (lambda: align.Profile.from_msa([]), "list or dict"),
        (lambda: align.Profile.from_msa(["ACGT"], align.Scoring.dna(5, -1)), "expected score"),
        (lambda: align.scores([align.Profile("AC", [[1, 2]]), "AC"], ["A"], DNA), "no sequences"),
        (lambda: align.forward("model.hmm", ["A"]), "read_hmm"),
        (lambda: align.ProfileHMM("ACGT", np.ones((1, 4)), np.ones((2, 7))), "sum to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_reference_hmm(device, is_simulated):
    folder = case("align/profile_hmm")
    model, texts = io.read_hmm(folder / "model.hmm"), fasta(folder / "targets.fa.gz")
    rows = pd.read_csv(folder / "expected.tsv", sep="\t")
    rows = rows.nsmallest(3, "length") if is_simulated else rows
    targets = align.Sequences(rows["target"].map(texts))
    assert_allclose(align.forward(model, targets), rows["forward_bits"], atol=0.1, rtol=0)
    assert_allclose(align.viterbi(model, targets), rows["viterbi_bits"], atol=0.1, rtol=0)


@pytest.mark.parametrize("nodes", [1, 2, 32, 33, 70])
def test_random_hmms_against_the_recurrences(device, nodes):
    rng = np.random.default_rng(nodes)
    emissions = rng.dirichlet([0.1] * 4, nodes) * 0.99 + 0.0025
    groups = [30, 1, 2], [1, 1], [1, 9]  # Long deletions, which cross lanes.
    transitions = np.hstack([rng.dirichlet(group, nodes + 1) for group in groups])
    model = align.ProfileHMM("ACGT", emissions, transitions)
    consensus = "".join("ACGT"[k] for k in emissions.argmax(1))
    targets = [random_text(rng, length, "ACGTN") for length in range(1, 18)]
    targets += [consensus[:20] + consensus[-20:], consensus * 4]  # The last one is rescaled.
    odds = [dict(zip("ACGTN", [*row, np.prod(row) ** 0.25], strict=True)) for row in 4 * emissions]
    for ours, join in (align.forward, sum), (align.viterbi, max):
        wanted = [alignment.hmm_bits(odds, transitions.tolist(), text, join) for text in targets]
        assert_allclose(ours(model, [*targets, ""]), [*wanted, -np.inf], atol=1e-9)
    assert nodes < 70 or wanted[-1] > 256
