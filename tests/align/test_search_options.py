"""The prefilter, several hits in a target, translation, and filters on identity and coverage."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpustat
from benchmarks import ledger
from gpustat import InputError, align, datasets, io
from gpustat._backend.arrays import to_host
from gpustat._backend.device import CPU, use
from gpustat.align._kernels import cpu, gapless
from gpustat.align._kernels.cuda import memory, survivors
from gpustat.align._kernels.gapless.layout import MAX_THRESHOLD, Thresholds
from gpustat.align._kernels.plan import UNSCORED, AlignmentPlan
from gpustat.align._pairwise import solve
from gpustat.align._sequences.letters import AMINO_ACIDS
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.translation import six_frames
from tests.align.cases import DNA, PROTEIN, mutated, random_text, reverse_complement
from tests.support import case, fasta

CODONS = "GCT TGT GAT GAA TTT GGT CAT ATT AAA CTT ATG AAT CCT CAA CGT TCT ACT GTT TGG TAT".split()  # noqa: SIM905
CODON_OF = dict(zip(AMINO_ACIDS, CODONS, strict=True))


def gene(protein):
    return "".join(map(CODON_OF.get, protein))


def best_gapless_score(scores):
    """Of segments of whole steps of two letters, from even columns. Only some rows end one."""
    scores = np.pad(scores, ((0, 1 + -len(scores) % 4), (0, scores.shape[1] % 2)))
    cells, best = np.zeros(len(scores) - 1, int), 0
    for j in range(0, scores.shape[1], 2):
        before = np.append([0, 0], cells)[: len(cells)]
        cells = np.maximum(before + scores[:-1, j] + scores[1:, j + 1], 0)
        best = max(best, cells[np.arange(len(cells)) % 4 < 2].max(initial=0))
    return best


def assert_gapless_scores(device):
    rng, letters = np.random.default_rng(0), "".join(AMINO_ACIDS)
    queries = [random_text(rng, n, letters) for n in (24, 0, 1, 16, 33, 600)] + ["W" * 48, "AW"]
    related = [queries[5][start:][:41] for start in (0, 235, 378)]  # Across the strips' edges.
    targets = [*related, "", "W" * 61, "W", queries[0] + "C", random_text(rng, 40, letters)]
    plan = AlignmentPlan.of(Queries(queries, PROTEIN), align.Sequences(targets), "local")
    wanted = np.array(
        [
            [
                best_gapless_score(
                    plan.table[plan.queries._codes_of(i)][:, plan.targets._codes_of(j)]
                )
                for j in range(len(targets))
            ]
            for i in range(len(queries))
        ]
    )
    by_query = np.array([20, 1, 1, 15, 18, 0, 25, 10])
    with use(device) as chosen:
        for extra in (0, 1):  # The longest query's scores are on either side of its thresholds.
            thresholds = Thresholds(by_query, np.maximum(wanted[5], 1) + extra)
            reached = wanted >= np.minimum(np.add.outer(*thresholds), MAX_THRESHOLD)
            arguments = plan.queries, plan.targets, plan.table.astype(np.int8), thresholds
            assert_array_equal(
                to_host(gapless.KERNELS.on(chosen).passes(*arguments, chosen)), reached
            )


def test_the_prefilter_passes_the_pairs_that_reach_their_threshold(device):
    assert_gapless_scores(device)


@pytest.mark.parametrize("generation", [750, 800])
def test_the_prefilter_on_older_cards(monkeypatch, generation):
    monkeypatch.setattr(memory, "MACROS", (("GENERATION", generation),))
    with ledger.simulated_h100():
        assert_gapless_scores("cuda")


def test_lanes_that_take_one_survivor_after_another_give_their_local_scores():
    texts = datasets.proteins(400)
    queries, targets = (
        [texts[0][:90], texts[1][:1], texts[2][:50]],
        [t[:k] for k, t in enumerate(texts)],
    )
    targets[100:103] = (texts[0][:size] for size in (20, 40, 90))
    plan = AlignmentPlan.of(Queries(queries, PROTEIN), align.Sequences(targets), "local")
    rows, columns = np.nonzero(np.random.default_rng(0).random((3, 400)) < [[1], [0.5], [0.01]])
    wanted = align.scores(queries, targets, PROTEIN, mode="local")[rows, columns]
    scores = cpu.score_survivors(plan, rows, columns, CPU)
    assert_array_equal(scores, np.where((wanted > 116) | (rows == 2), UNSCORED, wanted))


def test_a_warp_scores_one_survivor_after_another_and_leaves_the_large_ones(cuda, monkeypatch):
    monkeypatch.setattr(survivors, "MAX_WARPS", 2)
    monkeypatch.setattr(survivors, "MAX_CELLS", 20_000)
    text = "".join(datasets.proteins(5))
    queries, targets = [text[:300], "", text[5:20]], [text[230:290], text[:9], "", text[:80]]
    plan = AlignmentPlan.of(Queries(queries, PROTEIN), align.Sequences(targets), "local")
    with use("cuda") as device:
        pairs = device.put_all(np.divmod(np.arange(12), 4))
        scores = to_host(solve.score_survivors(plan, *pairs, device))
    wanted = align.scores(queries, targets, PROTEIN, mode="local", device="cpu")
    assert_array_equal(scores, wanted.ravel())


def test_a_fast_search_downloads_only_its_top_hits():
    query = datasets.proteins(1)[0][:40]

    def downloaded(lesser_hits):
        database = align.Sequences([query] + [query[:15]] * lesser_hits)
        search = partial(align.search, [query], database, PROTEIN, top=1, sensitivity="fast")
        with ledger.simulated_h100():
            assert search().target == [0]
            return ledger.record(search)[0].totals()["bytes_down"]

    assert downloaded(2) == downloaded(30)


def test_a_fast_search_finds_nearly_all_the_exact_hits(real_device):
    folder = case("align/protein_search")
    queries, database = fasta(folder / "query.fa"), align.Sequences(fasta(folder / "db.fa.gz"))
    exact, fast = (
        align.search(
            queries, database, PROTEIN, top=None, max_evalue=1e-3, sensitivity=s
        ).to_frame()
        for s in ("exact", "fast")
    )
    assert len(exact.merge(fast)) == len(fast) >= 0.97 * len(exact)


@pytest.mark.parametrize("scale", [1, 20])
def test_a_fast_search_of_dna_at_any_scale_of_scores(scale):
    rng = np.random.default_rng(0)
    database = [random_text(rng, 300) for _ in range(30)]
    queries = [reverse_complement(mutated(rng, database[7][:90], 0.05)), "", database[9][200:240]]
    scoring = align.Scoring.dna(*(scale * np.array([2, -3, 5, 2])))
    hits = align.search(queries, database, scoring, max_evalue=1e-3, sensitivity="fast")
    assert (hits.target, hits.strand.tolist()) == ([7, 9], ["-", "+"])


@pytest.mark.parametrize(
    ("sensitivity", "limits"), [("exact", (70, 12, 24)), ("fast", (85, 14, 24))]
)
def test_launches_and_waits_do_not_grow_with_the_targets(sensitivity, limits):
    texts = [text[:40] for text in datasets.proteins(3)]

    def counts(copies):
        database, options = align.Sequences(texts * copies), {"top": 2, "sensitivity": sensitivity}
        with ledger.simulated_h100():
            align.search(texts[:2], database, PROTEIN, **options)
            return ledger.record(lambda: align.search(texts[:2], database, PROTEIN, **options))[0]

    few, many = counts(3).totals(), counts(12).totals()
    for kind, limit in zip(("launches", "waits", "copies"), limits, strict=True):
        assert few[kind] == many[kind] <= limit, kind


def test_the_top_hits_are_the_first_of_all_hits():
    rng, letters = np.random.default_rng(0), "".join(AMINO_ACIDS)
    query = random_text(rng, 60, letters) + "Q" * 25
    flanks = [random_text(rng, n, letters) for n in rng.integers(1, 400, 80)]
    database = [flank + query[rng.integers(30, 70) :] for flank in flanks]
    for options in {}, {"min_identity": 0.99, "min_target_coverage": 0.1}:
        every = align.search([query], database, PROTEIN, top=None, max_evalue=None, **options)
        with gpustat.config(memory="100kB"):
            top = align.search([query], database, PROTEIN, top=5, max_evalue=None, **options)
        pd.testing.assert_frame_equal(top.to_frame(), every.to_frame().head(5))


def test_every_copy_of_a_repeat_is_a_hit(device):
    rng = np.random.default_rng(0)
    repeat, spacers = random_text(rng, 50), [random_text(rng, 30) for _ in range(5)]
    copies = [repeat[:40], reverse_complement(repeat), repeat[5:], repeat[:30]]
    genome = "".join(spacer + copy for spacer, copy in zip(spacers, [*copies, ""], strict=True))
    database, options = {"other": spacers[0] + repeat[:25], "genome": genome}, {"max_evalue": 1e-4}
    hits = align.search([repeat], database, DNA, hits_per_target=None, **options)
    assert (hits.target, "".join(hits.strand)) == (["genome"] * 4 + ["other"], "-++++")
    starts = [genome.index(copy) for copy in (copies[1], copies[2], copies[0])]
    assert np.abs(hits.target_start[:3] - starts).max() <= 3
    assert (np.diff(hits.evalue) > 0).all()
    for count, rows in (1, [0, 4]), (2, [0, 1, 4]):
        some = align.search([repeat], database, DNA, hits_per_target=count, device="cpu", **options)
        pd.testing.assert_frame_equal(
            some.to_frame(), hits.to_frame().iloc[rows].reset_index(drop=True)
        )


def test_profiles_find_each_domain_in_translated_targets():
    first, second = (text[:50] for text in datasets.proteins(2))
    profiles = [align.Profile.from_msa({"a": text}, PROTEIN, text[:3]) for text in (first, second)]
    database = ["CC" + gene(second + "GSGS" + second[:40]) + reverse_complement(gene(first))]
    hits = align.search(
        profiles, database, PROTEIN, max_evalue=1e-6, hits_per_target=5, translate=True
    )
    assert (hits.query_index.tolist(), hits.target_frame.tolist()) == ([0, 1, 1], [-1, 3, 3])
    assert hits.target_start.tolist() == [284, 2, 164]


def test_six_frames():
    frames = six_frames(align.Sequences(["AUGTGAGCNAGRTNA", "AC"]), 1, "queries")
    assert list(frames) == ["M*ARX", "CEXX", "VSXX", "XXXSH", "XLAH", "XXLT", *[""] * 6]
    assert six_frames(align.Sequences(["ATATGAAGR"]), 2, "queries")[0] == "MW*"


@pytest.mark.parametrize("shift", range(3))
@pytest.mark.parametrize("sign", [1, -1])
def test_translated_hits_count_bases(shift, sign):
    decoy, protein = (text[:40] for text in datasets.proteins(2))
    dna = "C" * (3 + shift) + gene(protein) + "C" * 4
    dna, start = (dna, 3 + shift) if sign > 0 else (reverse_complement(dna), 4)
    frame, span, options = sign * (1 + shift), [start, start + 120], {"top": 1, "translate": True}
    columns = ["target", "query_frame", "target_frame", "query_start", "query_end"]
    columns += ["target_start", "target_end", "cigar"]
    blastx = align.search(["AC", dna], [decoy, protein], PROTEIN, **options)
    assert blastx.to_frame()[columns].iloc[0].tolist() == [1, frame, 0, *span, 0, 40, "40M"]
    tblastn = align.search([protein], {"a": gene(decoy), "b": dna}, PROTEIN, **options)
    assert tblastn.to_frame()[columns].iloc[0].tolist() == ["b", 0, frame, 0, 40, *span, "40M"]
    assert protein in pickle.loads(pickle.dumps(tblastn)).view()
    ends = [start + 1, start + 120][::sign]
    line = io.format_alignments(blastx, columns="qseqid qstart qend qlen mismatch qseq")
    assert line.split() == list(map(str, [1, *ends, len(dna), 0, protein]))
    assert align.search([dna], [gene(protein)], PROTEIN, **options).length[0] >= 40


def test_each_side_has_its_genetic_code():
    dna = gene(protein := "MKWVTWFISLWLLFSSAYWS")
    options = {"translate": "both", "genetic_code": (2, 1), "hits_per_target": None}
    hits = align.search([dna.replace("TGG", "TGA")], [dna], PROTEIN, **options)
    assert f"{protein}\t{protein}\n" in io.format_alignments(hits, columns="qseq,sseq")


def test_filters_apply_before_the_top_is_taken(device):
    query = datasets.proteins(1)[0][:60]
    changed = "".join("A" if k % 10 == 5 else letter for k, letter in enumerate(query))
    database = {"changed": changed + "GS" * 30, "half": query[:30]}

    def best(**options):
        return align.search([query], database, PROTEIN, top=1, **options).target

    assert best(min_query_coverage=1) == ["changed"]
    assert best(min_identity=1) == best(min_target_coverage=0.6) == ["half"]
    assert best(min_identity=1, min_query_coverage=0.6, hits_per_target=2) == []


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("MKW", {"sensitivity": "quick"}, "'exact', 'fast'"),
        ("MKW", {"hits_per_target": 0}, "hits_per_target"),
        ("MKW", {"min_identity": 90}, "0.9 for 90%"),
        ("MKW", {"translate": True}, "nothing to translate"),
        ("ATGE", {"translate": "queries"}, "position 3 of sequence 0 is 'E'"),
        ("ATG", {"translate": True, "genetic_code": 7}, "NCBI's numbers"),
        ("MKW", {"genetic_code": 2}, "only with translate"),
        ("ACGT" * 9, {}, "or search with translate=True"),
        ("ATG", {"translate": True, "strand": "plus"}, "both strands"),
        ("ATG", {"translate": True, "scoring": DNA}, "aligns proteins"),
    ],
)
def test_bad_options(queries, options, message):
    with pytest.raises(InputError, match=message):
        align.search([queries], ["MKW"], **{"scoring": PROTEIN} | options)


def test_a_stream_of_queries_is_refused_by_name():
    with pytest.raises(InputError, match="queries: only a database can be a stream"):
        align.search(iter([align.Sequences(["MKW"])]), ["MKW"], PROTEIN)
