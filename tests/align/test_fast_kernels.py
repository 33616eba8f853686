"""Proven bands, bit vectors and the arithmetic of older cards give what the whole matrix gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpustat
from gpustat import InputError, align, datasets
from gpustat._backend.device import use
from gpustat.align._kernels import cpu
from gpustat.align._kernels.cuda import edits, memory, short_pairs, wavefront
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise import solve, stretches
from gpustat.align._sequences.packed import MAX_LETTERS
from gpustat.align._sequences.queries import Queries
from tests.align.cases import DNA, MODES, PROTEIN, mutated, paths, random_text, rules
from tests.oracles import alignment

UNIT = align.Scoring.dna(0, -1, 0, 1)


def described(result):
    return list(zip(paths(result), result.matches, result.length, result.gaps, strict=True))


def check_against_the_whole_matrix(queries, targets, scoring, **options):
    """A band that holds everything leaves the general kernels, which other tests hold right."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solve, "can_narrow", lambda plan: False)
        wanted = align.pairs(
            queries, targets, scoring, traceback=True, band=MAX_LETTERS, device="cpu", **options
        )
    actual = align.pairs(queries, targets, scoring, traceback=True, **options)
    assert described(actual) == described(wanted)
    assert_array_equal(align.pairs(queries, targets, scoring, **options).score, wanted.score)


def reads(rng, count, longest, letters="ACGT"):
    """Some are alike, some need a wider band, and some are unrelated or empty."""
    queries = [random_text(rng, rng.integers(longest), letters) for _ in range(count)]
    targets = [mutated(rng, query, rng.choice([0, 0.01, 0.03, 0.1]), letters) for query in queries]
    for k, shift in enumerate([3, 7, 8, 9, 15, 16, 17, 31, 32, 47, 48, 95, 96]):
        extra = random_text(rng, shift, letters)
        queries[k], targets[k] = extra * (k % 3 > 0) + queries[k], queries[k] + extra * (k % 3 < 2)
    return queries, [*targets[:-3], "", *targets[:2]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scheme", [(2, -3, 5, 2), (1, -1, 0, 1), (3, 0, 6, 0), (15, -25, 72, 20)])
def test_short_pairs_in_bands_and_whole(device, mode, scheme):
    rng = np.random.default_rng([*np.abs(scheme), len(mode)])
    queries, targets = reads(rng, 41, 120, "AC" if scheme[0] == 1 else "AACCGGTTN")
    check_against_the_whole_matrix(queries, targets, align.Scoring.dna(*scheme), mode=mode)


@pytest.mark.parametrize(
    "scheme",
    [(2, -3, 5, 2), (0, -4, 6, 2), (1, -1, 0, 1), (3, 0, 6, 0), (0, -9, 30, 1), (5, -4, 9, 1)],
)
@pytest.mark.parametrize("letters", ["AC", "A" * 9 + "CGT" * 5 + "N"])
def test_wavefronts_give_the_whole_matrixs_path(scheme, letters, monkeypatch):
    monkeypatch.setattr(cpu.similar, "MIN_PAIRS", 10**6)
    monkeypatch.setattr(cpu.paired, "MAX_ROWS", 0)
    monkeypatch.setattr(cpu.wavefronts, "MAX_SHARE_OF_CELLS", 1)
    counts, original = [], cpu.wavefronts.align
    monkeypatch.setattr(
        cpu.wavefronts, "align", lambda *args: counts.append(len(left := original(*args))) or left
    )
    rng, scoring = np.random.default_rng(np.abs(scheme)), align.Scoring.dna(*scheme)
    queries, targets = reads(rng, 40, 400, letters)
    short = [random_text(rng, rng.integers(1, 12), letters) for _ in range(200)]
    check_against_the_whole_matrix(queries + short[:100], targets + short[100:], scoring)
    with gpustat.config(memory="100kB", threads=1):
        check_against_the_whole_matrix(queries, targets, scoring)
    assert 0 < min(counts[:2]) <= max(counts[:2]) < 130, "of 140 pairs, only some are left"


def test_many_chunks_share_their_operations(device, monkeypatch):
    monkeypatch.setattr(short_pairs, "OPS_PER_PAIR", 1)
    monkeypatch.setattr(short_pairs, "MAX_PAIRS", 50)
    monkeypatch.setattr("gpustat._backend.batch.LONGEST_CHUNK", 1000)
    queries, targets = reads(np.random.default_rng(0), 150, 40)
    with gpustat.config(threads=3):
        check_against_the_whole_matrix(queries, targets, DNA, strand="both")


def test_a_thread_that_keeps_failing_skips_the_bands(cuda, monkeypatch):
    monkeypatch.setattr(short_pairs, "MULTIPROCESSORS", 1)
    rng = np.random.default_rng(0)
    texts = [random_text(rng, 24, letters) for letters in ["AC", "GT"] * 4]
    which = rng.integers(8, size=(3500, 2))
    which[:3000] = [0, 1]
    check_against_the_whole_matrix(texts, texts, DNA, which=which)


@pytest.mark.parametrize("mode", MODES)
def test_a_band_is_proven_in_every_mode(device, mode, monkeypatch):
    monkeypatch.setattr(solve, "MIN_GPU_BAND_CELLS", 0)
    monkeypatch.setattr(solve, "MIN_GPU_BAND_LENGTH", 0)
    monkeypatch.setattr(wavefront, "LONG_PAIR", 1000)
    rng = np.random.default_rng(len(mode))
    core, unit = random_text(rng, 300), random_text(rng, 20)
    # In a tandem repeat the narrow band holds a good path, and a better one lies outside it.
    queries = [core, random_text(rng, 30) + core, core, "T" * 20 + unit * 14, core[5:]]
    targets = [mutated(rng, core, 0.01), core + unit, core[::-1], unit * 14 + "G" * 20, core]
    check_against_the_whole_matrix(queries, targets, DNA, mode=mode)
    check_against_the_whole_matrix(targets, queries, align.Scoring.dna(1, -2, 0, 1), mode=mode)


@pytest.mark.parametrize("mode", ["global", "infix"])
def test_edit_distances_around_every_word_and_strip(device, mode, monkeypatch):
    monkeypatch.setattr(edits, "MIN_BUSY_PAIRS", 2)
    rng = np.random.default_rng(len(mode))
    lengths = 0, 1, 2, 63, 64, 65, 256, 257, 511, 512, 513, 1025
    queries = [random_text(rng, length, "AACCGGTTN") for length in lengths]
    targets = [mutated(rng, query, 0.05) for query in queries]
    core = random_text(rng, 700)
    queries += ["ACG", core, core[:30], core[:400] + core[:150], random_text(rng, 90) + core, core]
    targets += ["", core[:2], core, random_text(rng, 530), core + random_text(rng, 95), core[300:]]
    check_against_the_whole_matrix(queries, targets, align.Scoring.dna(0, -3, 0, 3), mode=mode)
    wanted = alignment.align(queries[5], targets[5], *rules(UNIT), mode)[0]
    assert align.pairs(queries[5], targets[5], UNIT, mode=mode).score == wanted


@pytest.mark.parametrize("mode", ["global", "infix"])
def test_a_long_edit_distance_widens_its_band_in_steps(real_device, mode):
    rng = np.random.default_rng(1)
    query = random_text(rng, 9000)
    targets = [random_text(rng, 8500), query[3000:] + query[:3000], mutated(rng, query, 0.02)]
    check_against_the_whole_matrix([query] * 3, targets, UNIT, mode=mode)
    with gpustat.config(memory="1MB", threads=1):  # Too little for a traceback by bit vectors.
        check_against_the_whole_matrix([query], targets[1:2], UNIT, mode=mode)


@pytest.mark.parametrize("symbols", [3, 100])
def test_levenshtein_distances_of_long_texts(device, symbols, monkeypatch):
    rng = np.random.default_rng(symbols)
    texts = [random_text(rng, n, map(chr, range(945, 945 + symbols))) for n in (0, 90, 130, 400)]
    texts.append(texts[3][50:200] + texts[1] + texts[3][250:])
    actual = align.distances(texts)
    assert_array_equal(actual[0], [len(text) for text in texts])
    assert -actual[1, 2] == alignment.align(*texts[1:3], lambda a, b: -(a != b), 0, 1, "global")[0]
    monkeypatch.setattr(AlignmentPlan, "has_unit_costs", lambda plan: False)
    assert_array_equal(actual, align.distances(texts))


@pytest.mark.parametrize("generation", [750, 800])
@pytest.mark.parametrize("mode", MODES)
def test_the_arithmetic_of_older_cards(cuda, generation, mode, monkeypatch):
    if generation == 800 and cuda.cuda.runtime.getDeviceProperties(0)["major"] < 8:
        pytest.skip("this card has no maximum of halves")
    monkeypatch.setattr(memory, "MACROS", (("GENERATION", generation),))
    rng = np.random.default_rng(generation)
    check_against_the_whole_matrix(*reads(rng, 33, 60, "AACCGGTTN"), DNA, mode=mode)
    text = datasets.proteins(1)[0] * 9
    queries, targets = [text[:40], text[:1540]], [text[3:30], text[20:25], text[1500:1541]]
    wanted = align.scores(queries, targets, PROTEIN, mode=mode, device="cpu")
    assert_array_equal(align.scores(queries, targets, PROTEIN, mode=mode), wanted)


def test_a_score_past_the_packed_range_is_run_again_and_stays_on_the_device(cuda):
    queries = Queries(["A" * 260], align.Scoring.dna(match=60))
    targets = align.Sequences(["A" * 249, "A" * 250, "A" * 260, "C"])
    plan = AlignmentPlan.of(queries, targets, "local")
    with use(None) as chosen:
        assert solve.score_block(plan, chosen).get().tolist() == [[14_940, 15_000, 15_600, 0]]


def test_cigars_are_spelled_only_when_they_are_read():
    result = align.pairs(["GATTACA", ""], ["GATACA", ""], DNA, traceback=True)
    assert result.identity.tolist() == [6 / 7, 0]
    assert "GATTACA" in result.view(0)
    assert "cigar" not in vars(result)
    assert result.cigar == ["2M1I4M", ""]


def test_texts_are_packed_where_they_lie():
    texts = [np.str_("acgt"), "", "N" * 9000, *["Mk*"] * 4000]
    assert list(align.Sequences(texts)) == [text.upper() for text in texts]
    with pytest.raises(InputError, match=r"position 2 of sequence 1 is '\\ud800'"):
        align.Sequences(["A", "AC\ud800"])
    with pytest.raises(InputError, match="sequence 1 must be text, not bytes"):
        align.Sequences(["A", b"AC"])


@pytest.mark.parametrize("mode", ["local", "infix"])
@pytest.mark.parametrize("scheme", [(2, -3, 5, 2), (1, -2, 0, 1), (15, -20, 3, 4), (0, -1, 0, 1)])
def test_the_best_stretch_of_a_long_target_gives_the_whole_targets_path(monkeypatch, scheme, mode):
    monkeypatch.setattr(cpu, "MIN_PROBE_CELLS", 0)
    monkeypatch.setattr(stretches, "MIN_CELLS", 0)
    rng = np.random.default_rng(0)
    genome, repeats = random_text(rng, 16_000), random_text(rng, 7) * 2000
    queries = [genome[k : k + 12] + genome[k + 18 : k + 30] for k in range(0, 16_000, 97)]
    queries += [genome[-20:], repeats[3:30], "", "NN", "A"]
    which = [(query, target) for query in range(len(queries)) for target in (1, 2)]
    targets, scoring = ["", genome, genome[:999] + repeats], align.Scoring.dna(*scheme)
    with gpustat.config(device="cpu"):
        check_against_the_whole_matrix(queries, targets, scoring, mode=mode, which=which)


@pytest.mark.parametrize("mode", ["global", "local", "infix", "overlap"])
def test_long_pairs_in_a_band_take_a_lane_each_and_align_as_they_do_alone(mode):
    rng = np.random.default_rng(0)
    targets = [random_text(rng, size) for size in rng.integers(600, 1200, 35)]
    queries = [mutated(rng, text[k:], 0.1) for k, text in enumerate(targets)]
    options = {"mode": mode, "band": 12, "traceback": True, "device": "cpu"}
    together = align.pairs(queries, targets, DNA, **options)
    for k in range(0, 35, 3):
        alone = align.pairs(queries[k], targets[k], DNA, **options)
        assert (alone.score[0], alone.cigar[0]) == (together.score[k], together.cigar[k])
