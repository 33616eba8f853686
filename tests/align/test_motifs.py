"""The motif sampler, against planted sites, enumeration and theory."""

import pickle
from functools import partial

import numpy as np
import pytest
from Bio import motifs
from Bio.Seq import reverse_complement
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import InputError, align, io
from gpustat.align._motifs.windows import UNKNOWN, Windows
from gpustat.bench._suites.motifs import WIDTH, WORKLOADS, planted
from tests.kalman.test_ledger import counts_of
from tests.oracles import motifs as oracle

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
untested = partial(align.motif, n_resamples=0, rng=1)


def noise(rng, count, length, letters="ACGT"):
    return ["".join(row) for row in rng.choice(list(letters), (count, length))]


@pytest.mark.parametrize("letters", ["ACGT", AMINO_ACIDS])
def test_a_planted_motif_is_located_whatever_the_seed(letters):
    for seed in range(10):
        texts, starts = planted(40, 300, letters, seed)
        assert (untested(texts, WIDTH, rng=seed).starts == starts).mean() >= 0.85


def test_sites_on_either_strand_and_sequences_without_one():
    texts, starts = planted(30, 120)
    texts[20:] = map(reverse_complement, texts[20:])
    starts[20:] = 120 - WIDTH - starts[20:]
    texts += [*noise(np.random.default_rng(1), 20, 150), "", "ACGT", "N" * 50]
    motif = align.motif(texts, WIDTH, n_resamples=9, rng=1)
    is_right = (motif.starts[:30] == starts) & (motif.strands[:30] == [1] * 20 + [-1] * 10)
    assert is_right.sum() >= 27
    assert (motif.starts[30:] == -1).sum() >= 21
    assert motif.pvalue == 0.1
    for row in motif.to_frame().itertuples():
        letters = texts[row.sequence][row.start : row.end]
        assert row.site == (letters if row.strand == "+" else reverse_complement(letters))
    assert (untested(texts, WIDTH, sites="one").starts[:-3] >= 0).all()
    assert untested(texts, WIDTH, both_strands=False).strands.min() == 0


@pytest.mark.parametrize(("letters", "pseudocounts"), [("ACGT", 4), (AMINO_ACIDS, 9)])
def test_the_best_alignment_of_tiny_sequences_is_found(letters, pseudocounts):
    rng = np.random.default_rng(3)
    for length in 6, 8, 9:
        texts = [*noise(rng, 3, length, letters[:5]), letters[:5] * 2]
        motif = untested(texts, 4, both_strands=False)
        model = 4, dict(zip(letters, motif.background, strict=True)), pseudocounts
        # Each letter of each site is rounded to a sixteenth of a bit.
        assert motif.score == pytest.approx(oracle.log_odds(texts, motif.starts, *model), abs=0.3)
        assert motif.score == pytest.approx(oracle.best_log_odds(texts, *model), abs=0.3)


def test_pvalues_of_noise_are_uniform():
    rng, search = np.random.default_rng(4), partial(align.motif, n_resamples=9, chains=4, sweeps=4)
    pvalues = [search(noise(rng, 6, 30, "AACGTT"), 6, rng=rng).pvalue for _ in range(100)]
    assert 0.47 < np.mean(pvalues) < 0.7
    assert np.mean(np.array(pvalues) <= 0.1) < 0.2


def test_a_shuffle_keeps_each_sequences_letters_and_masks():
    letters = np.array([0, 1, UNKNOWN, 2, 3, 3, 3, 0, 0, 1], np.uint8)
    windows = Windows.of(letters, np.array([6, 4]), 2, 2)
    words = windows.words(600, 4, 1, key=1)
    first, reverse = words[:, [0, 1, 3, 4, 5]], words[:, [11, 10, 8, 7, 6]]
    assert (np.sort(first) == [0, 1, 2, 3, 3]).all()
    assert (first + reverse == 3).all()
    assert len(np.unique(first, axis=0)) == 60
    assert windows.positions.tolist() == [0, 3, 4, 6, 7, 10, 12, 13, 14, 16, 17, 18]


@pytest.mark.parametrize(
    ("count", "length", "letters", "width"),
    [(34, 20, "ACGT", 5), (3, 140, "ACGT", 34), (4, 47, AMINO_ACIDS, 16)],
)
def test_every_device_runs_the_same_chains(cuda, count, length, letters, width):
    texts = planted(count, length, letters)[0]
    texts[0] = texts[0][:8] + "X" + texts[0][3:]
    search = partial(align.motif, texts, width, n_resamples=1, chains=2, sweeps=3, rng=2)
    ours, theirs = search(), search(device="cpu")
    assert ours.device != theirs.device
    for name in "starts", "strands", "chain_scores", "null_scores":
        assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_a_chain_depends_on_its_seed_alone():
    texts = noise(np.random.default_rng(5), 10, 80)
    many = align.motif(texts, 8, n_resamples=3, chains=70)
    with gpustat.config(threads=2):
        few = align.motif(texts, 8, n_resamples=0, chains=5, rng=many.seed)
    assert_array_equal(few.chain_scores, many.chain_scores[:5])
    assert np.isnan(few.pvalue)


@pytest.mark.usefixtures("simulator")
def test_launches_do_not_grow_with_sequences_or_chains():
    sizes = (2, 20, 0, 1, 1), (5, 30, 2, 2, 2)
    few, many = (counts_of(WORKLOADS["motif"].prepare(size).run) for size in sizes)
    assert few["launches"] == many["launches"] <= 2
    assert few["waits"] == many["waits"] <= 2


def test_names_rna_and_masked_letters():
    texts = ["ccGAUUACAGGnn", "GAUUNCAGGCC", "UGAUUACAGG", "aagauuacagg"]
    motif = untested(align.Sequences(texts, names="aabc"), 9)
    assert (motif.letters, motif.both_strands) == ("ACGU", False)
    assert motif.starts.tolist() == [2, -1, 1, 2]
    assert pickle.loads(pickle.dumps(motif)).to_frame()["sequence"].tolist() == [*"abc"]
    assert motif.profile.consensus == motif.consensus.replace("U", "T") == "GATTACAGG"


def test_biopython_reads_the_meme_file_and_the_logo_shows_the_information(tmp_path):
    motif = align.motif(planted(20, 60)[0], WIDTH, n_resamples=4, rng=1)
    io.write_meme([motif, untested(motif.sites, 5)], path := tmp_path / "found.meme")
    with path.open() as file:
        first, second = motifs.parse(file, "minimal")
    assert [first.counts[letter] for letter in "ACGT"] == motif.counts.T.tolist()
    assert (first.evalue, second.length) == (0.2, 5)
    assert_allclose([first.background[letter] for letter in "ACGT"], motif.background, atol=1e-5)
    boxes = [outline.get_extents() for outline in motif.plot().collections[0].get_paths()]
    tops = [max(box.y1 for box in boxes if box.x0 < k < box.x1) for k in range(1, WIDTH + 1)]
    assert_allclose(tops, motif.information)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sequences": "GATTACAGATTACA"}, "at least 2 sequences .* 1 of the 1"),
        ({"sequences": []}, "0 of the 0"),
        ({"sequences": ["", ""]}, "0 of the 2"),
        ({"sequences": ["GATT-ACA", "GATTACA"]}, "position 4 of sequence 0"),
        ({"width": 11}, "with 11 unambiguous letters"),
        ({"width": 1}, "width must be"),
        ({"sites": "many"}, "sites must be"),
        ({"alphabet": "dna"}, "hold ., so they are not DNA"),
        ({"both_strands": True}, "no reverse strand"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        align.motif(**{"sequences": ["MKWHCMYFAL"] * 2, "width": 6} | arguments)
