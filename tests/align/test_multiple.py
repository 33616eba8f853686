"""Multiple alignment, against curated and simulated families and an enumeration of alignments."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpustat
from gpustat import InputError, align, io
from gpustat._backend.arrays import to_host
from gpustat._backend.device import use
from gpustat.align._kernels.multiple import KERNELS, layout
from gpustat.align._multiple import guide, progressive
from gpustat.bench._suites.multiple import columns_of, family, sum_of_pairs
from tests.kalman.test_ledger import counts_of
from tests.oracles.multiple import posteriors
from tests.support import case, expected

ALBUMIN = "MKWVTFISLLFLFSSAYSRGVFRRDAHKSEVAHRFKDLGEENFK"


def aligned(texts, **options):
    """The rows, which must spell the input and leave no column empty."""
    rows = list(align.multiple(texts, **options).rows.values())
    assert [row.replace("-", "") for row in rows] == list(texts)
    assert all(set(column) != {"-"} for column in zip(*rows, strict=True))
    return rows


@pytest.fixture
def without_anchors(monkeypatch):
    monkeypatch.setattr(progressive, "MAX_PAIR_CELLS", 0)


@pytest.mark.parametrize("name", ["align/msa_fn3", "align/msa_smc_n"])
def test_a_pfam_seed_is_aligned_about_as_well_as_by_l_ins_i(real_device, name):
    seed = io.read_msa(case(name) / "reference.fasta").values()
    theirs = expected(name)["results"]["mafft_linsi"]["sp"]
    rows = aligned([row.replace("-", "") for row in seed])
    assert sum_of_pairs(columns_of(seed), rows) >= theirs - 0.02


@pytest.mark.parametrize(("molecule", "depth"), [("protein", 1), ("dna", 0.3)])
def test_a_simulated_family_is_recovered_in_any_order(real_device, molecule, depth):
    texts, truth = family(50, 150, depth, molecule)
    assert sum_of_pairs(truth, rows := aligned(texts)) > 0.9
    assert aligned(texts[::-1]) == rows[::-1]
    assert align.multiple(texts[:2]).molecule == molecule


def test_a_family_that_is_cut_into_parts_is_aligned_as_well(real_device, monkeypatch):
    texts, truth = family(200, 80, 1)
    whole = sum_of_pairs(truth, aligned(texts))
    monkeypatch.setattr(guide, "MAX_LEAVES", 48)
    assert sum_of_pairs(truth, aligned(texts)) > whole - 0.02


def test_links_are_the_posteriors_of_all_alignments(device):
    rng, lengths = np.random.default_rng(1), np.array([1, 2, 3, 4, 4, 5, 5, 6, 6])
    starts, anchors = np.append(0, lengths.cumsum()), np.array([0, 5])
    codes, odds = (
        rng.integers(3, size=starts[-1], dtype=np.uint8),
        2.0 ** rng.integers(-2, 4, (6, 3)),
    )
    gaps, overhangs = (
        np.float32([[0.2, 0.4], [0.05, 0.8], [0.01, 1]]),
        np.float32([1, 0.3, 0.2, 0.1, 0.1, 0.1]),
    )
    unaligned = np.float32([0, 2])
    with use(None) as chosen:
        links = chosen.xp.zeros((len(lengths), layout.LINKS, 64), np.int32)
        sequences = layout.Family(*chosen.put_all([codes, starts]))
        model = layout.PairHMM(
            *chosen.put_all([layout.pack_odds(odds), gaps, overhangs, unaligned])
        )
        KERNELS.on(chosen).link(sequences, lengths, anchors, model, links, chosen)
        shares, columns = np.divmod(to_host(links)[:, :, :6], 2**layout.COLUMN_BITS)
    for k, text in enumerate(np.split(codes, starts[1:-1])):
        parts = zip(np.split(odds[:, text], [1]), unaligned, strict=True)
        exact = np.vstack([posteriors(part, gaps, overhangs, weight) for part, weight in parts])
        exact = np.pad(exact * (exact > layout.MIN_POSTERIOR), [(0, 0), (1, layout.LINKS)])
        largest = -np.sort(-exact)[:, : layout.LINKS]
        assert pytest.approx(largest, abs=2e-4) == shares[k].T / layout.WHOLE
        assert np.take_along_axis(exact, columns[k].T, 1) == pytest.approx(largest, abs=3e-4)


def test_distances_count_the_entries_that_both_signatures_have(device):
    signatures = np.random.default_rng(1).choice(np.uint8([0, 1, 128, layout.BLANK]), (19, 128))
    rows, columns = np.arange(19)[::-1].copy(), np.arange(17)
    with use(None) as chosen:
        distances = to_host(
            KERNELS.on(chosen).compare(chosen.put(signatures), rows, columns, chosen)
        )
    first, second = signatures[rows, None], signatures[columns]
    is_shared = (first != layout.BLANK) & (second != layout.BLANK)
    equal = (is_shared & (first == second)).sum(axis=2)
    assert distances == pytest.approx(1 - equal / (is_shared.sum(axis=2) + layout.PRIOR_ENTRIES))


def test_a_gpu_gives_the_rows_of_the_cpu(cuda):
    texts = family(5, 66, 0.8, seed=3)[0]
    texts += [texts[0][40:], texts[1][:20] + texts[1][55:], "W"]
    assert aligned(texts) == aligned(texts, device="cpu")


def test_a_gpu_gives_the_rows_of_the_cpu_within_bands(cuda, without_anchors, monkeypatch):
    monkeypatch.setattr(progressive, "BAND_MARGIN", 16)
    monkeypatch.setattr("gpustat.align._kernels.multiple.cuda._MAX_JOIN_THREADS", 64)
    texts = family(4, 150, 0.1, "dna")[0]
    texts.append(texts[0][:30] + texts[0][100:])
    assert aligned(texts) == aligned(texts, device="cpu")


def test_bands_follow_long_insertions_and_staggered_ends(real_device, monkeypatch):
    texts = family(6, 4500, 0.05, "dna")[0]
    foreign = family(2, 700, 0, "dna", seed=1)[0][0]
    texts[0] = texts[0][:1000] + foreign + texts[0][1000:3000] + texts[0][3700:]
    texts[1], texts[2] = texts[1][900:], texts[2][:-900]
    banded = aligned(texts)
    monkeypatch.setattr(progressive, "MIN_SHARED_WORDS", np.inf)
    assert banded == aligned(texts)
    assert len(banded[0]) < 5400


def test_long_sequences_need_no_anchors_and_little_memory():
    texts, truth = family(4, 20_000, 0.05, "dna")
    with gpustat.config(memory="60MB"):
        assert sum_of_pairs(truth, aligned(texts, device="cpu")) > 0.99


@pytest.mark.parametrize("extra", [900, 6000])
def test_fragments_and_extra_domains_find_their_places(real_device, extra):
    texts, tail = family(8, 200, 0.3)[0], family(2, extra, 0, seed=1)[0][0]
    pieces = {0: slice(0, 40), 1: slice(80, 110), 2: slice(160, None)}
    rows = aligned([*texts, *(texts[k][part] for k, part in pieces.items()), tail + texts[3]])
    for k, part in pieces.items():
        assert (columns_of([rows[8 + k]]) == columns_of([rows[k]])[part]).mean() > 0.95
    assert (columns_of(rows[-1:])[len(tail) :] == columns_of([rows[3]])).mean() > 0.95


def test_a_sequence_too_long_for_the_pair_hmm_is_joined_by_its_letters(device, monkeypatch):
    monkeypatch.setattr(progressive, "MAX_PAIR_CELLS", 24**2)
    texts = [ALBUMIN[:20], ALBUMIN[4:22], ALBUMIN[2:24], ALBUMIN]
    assert [row.index(text) for row, text in zip(aligned(texts), texts, strict=True)] == [
        0,
        4,
        2,
        0,
    ]


@pytest.mark.parametrize(
    ("length", "size", "step"), [(600, 90, 100), (600, 90, 20), (600, 60, 4), (8000, 400, 700)]
)
def test_reads_lie_where_they_were_cut_from_a_reference(real_device, length, size, step):
    reference = "".join(np.random.default_rng(step).choice(list("ACGT"), length))
    starts = range(0, length - size, step)
    rows = aligned([reference, *(reference[k : k + size] for k in starts)])
    assert rows[1:] == [("-" * k + reference[k : k + size]).ljust(length, "-") for k in starts]


@pytest.mark.parametrize(
    ("texts", "rows"),
    [
        (["MKW"], ["MKW"]),
        (["", ""], ["", ""]),
        (["MKW", "", "MKW"], ["MKW", "---", "MKW"]),
        (["W", "MKWV"], ["--W-", "MKWV"]),
        (["mkWvtFISll*", "MKWVFISLL*"], ["mkWvtFISll*", "MKWV-FISLL*"]),
        (
            ["GAUUACAGGCU", "GATTACAGGCT", "GATTNCAGCT"],
            ["GAUUACAGGCU", "GATTACAGGCT", "GATTNCA-GCT"],
        ),
    ],
)
def test_small_cases(real_device, texts, rows):
    assert aligned(texts) == rows


@pytest.mark.parametrize("has_anchors", [True, False])
def test_any_texts_are_spelled_back(request, has_anchors):
    if not has_anchors:
        request.getfixturevalue("without_anchors")
    rng = np.random.default_rng(5)
    for letters in ["A", "AC", "ACGTN", "N", "WX", "ACDEFGHIKLMNPQRSTVWYBZUO*"] * 5:
        sizes = rng.integers(rng.choice([3, 20, 120]), size=rng.integers(1, 12))
        aligned(["".join(rng.choice(list(letters), size)) for size in sizes], device="cpu")


def test_names_descriptions_and_old_gaps(real_device):
    texts = {"b": ALBUMIN, "a": ALBUMIN[:9] + ALBUMIN[12:]}
    msa = align.multiple(align.Sequences(texts, descriptions=["serum albumin", ""]))
    assert (list(msa.rows), msa.descriptions) == (["b", "a"], {"b": "serum albumin"})
    assert align.multiple(msa.rows).rows == align.multiple(pd.Series(texts)).rows == msa.rows
    assert pickle.loads(pickle.dumps(msa)).rows == msa.rows
    assert msa.to_frame()["coverage"].tolist() == [1, 41 / 44]
    assert "2 protein sequence(s) in 44 columns" in repr(msa)
    assert align.multiple(["GATTACA"], molecule="protein").molecule == "protein"


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        ([], {}, "no sequences"),
        (align.Sequences(["MK", "MR"], ["a", "a"]), {}, "2 sequences are named a"),
        ({"a": "MK1"}, {}, r"position 2 of sequence 0 \(a\)"),
        ([[1, 2], [2]], {}, "texts of letters"),
        (["MK", None], {}, "sequence 1 must be text"),
        (["MK"], {"molecule": "lipid"}, "molecule must be"),
        (["ACGT" * 70_000, "A"], {}, "the limit is 262,143"),
        ([ALBUMIN * 9, "GATTACA" * 9], {}, "sequence 1 looks like DNA"),
        ([ALBUMIN, "GATTACA" * 90], {}, "sequence 1 looks like DNA"),
    ],
)
def test_unclear_input_is_refused(sequences, options, message):
    with pytest.raises(InputError, match=message):
        align.multiple(sequences, **options)


def test_the_picture_shows_the_chosen_columns():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    msa = align.multiple({"$x^$": ALBUMIN, "b": ALBUMIN[5:]}, device="cpu")
    axes = msa.plot(3, 8)
    axes.figure.canvas.draw()
    assert "".join(text.get_text() for text in axes.texts) == "VTFIS--FIS"
    assert (axes.images[0].get_array()[1, :2] == 1).all()
    pyplot.close(axes.figure)


@pytest.mark.usefixtures("simulator")
def test_launches_grow_only_with_the_depth_of_the_trees(monkeypatch):
    depths, tree_of = [], progressive.guide_tree

    def spy(*args):
        depths.append(len((tree := tree_of(*args)).levels))
        return tree

    monkeypatch.setattr(progressive, "guide_tree", spy)
    for count in 3, 14:
        counts = counts_of(lambda texts=family(count, 12, 2)[0]: align.multiple(texts))  # noqa: B008
        assert counts["launches"] == sum(depths[-2:]) + 6
        assert counts["waits"] <= sum(depths[-2:]) + 5


def test_a_sequence_on_the_other_strand_is_pointed_out():
    rng = np.random.default_rng(1)
    bases = np.where(
        rng.random((4, 200)) < 0.1, rng.integers(4, size=(4, 200)), rng.integers(4, size=200)
    )
    texts = ["".join("ACGT"[base] for base in row) for row in bases]
    texts[2] = texts[2][:150][::-1].translate(str.maketrans("ACGT", "TGCA"))
    with pytest.warns(gpustat.DataWarning, match=r"sequence 2 .* other strand .*\(1 in all"):
        aligned(texts)
