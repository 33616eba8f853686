import pickle

import numpy as np
import pandas as pd
import pytest

import gpustat
from gpustat import DataWarning, InputError, align, datasets, io
from gpustat.align._kernels.cuda import wavefront
from tests.align.cases import (
    COORDINATES,
    DNA,
    MODES,
    PROTEIN,
    assert_cigars_rescore,
    asymmetric_scoring,
    mutated,
    paths,
    random_text,
    reverse_complement,
    rules,
)
from tests.oracles import alignment
from tests.support import case, fasta

GAPS = [(0, 0), (0, 2), (5, 0), (5, 2), (3, 300), (10**6, 10**6)]


def check_reference(name, max_cells=np.inf):
    folder = case(f"align/{name}")
    queries, targets = fasta(folder / "query.fa"), fasta(folder / "target.fa")
    rows = pd.read_csv(folder / "expected.tsv", sep="\t")
    if (folder / "disputed.tsv").exists():  # Biopython, like us, allows an empty overlap.
        disputed = pd.read_csv(folder / "disputed.tsv", sep="\t")
        rows = pd.concat([rows, disputed.assign(score=disputed["biopython"], cigar=".")])
    cells = rows["query"].map(queries).str.len() * rows["target"].map(targets).str.len()
    rows = rows[cells <= max(max_cells, cells.min())]
    for (mode, matrix, *gaps), group in rows.groupby(["mode", "matrix", "gap_open", "gap_extend"]):
        scoring = align.Scoring(io.read_matrix(folder / f"{matrix}.mat"), *gaps)
        texts = group["query"].map(queries), group["target"].map(targets)
        assert align.pairs(*texts, scoring, mode=mode).score.tolist() == group["score"].tolist()
        result = align.pairs(*texts, scoring, mode=mode, traceback=True)
        assert result.score.tolist() == group["score"].tolist()
        assert_cigars_rescore(result, *texts)
        is_unique = (group["cigar"] != ".").to_numpy()
        actual = result.to_frame()[[*COORDINATES, "cigar"]][is_unique].astype(str)
        wanted = group[["q_start", "q_end", "t_start", "t_end", "cigar"]][is_unique]
        assert actual.to_numpy().tolist() == wanted.to_numpy().tolist()


@pytest.mark.parametrize("name", ["haemoglobin", "protein_pairs", "overflow", "dna_pairs"])
def test_reference_pairs(device, is_simulated, name):
    check_reference(name, (2e4 if name != "dna_pairs" else 0) if is_simulated else np.inf)


def test_two_mitochondria(real_device):
    check_reference("mitochondria")


def check_against_the_oracle(queries, targets, scoring, mode, band=None):
    limit = np.inf if band is None else band
    wanted = [
        alignment.align(*pair, *rules(scoring), mode, limit)
        for pair in zip(queries, targets, strict=True)
    ]
    options = {"mode": mode, "band": band}
    assert paths(align.pairs(queries, targets, scoring, traceback=True, **options)) == wanted
    assert align.pairs(queries, targets, scoring, **options).score.tolist() == [
        path[0] for path in wanted
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("gaps", GAPS)
def test_paths_around_every_lane_and_class_boundary(device, mode, gaps):
    rng = np.random.default_rng([*gaps, len(mode)])
    lengths = [0, 0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 128, 129, 256, 257]
    queries = [random_text(rng, length) for length in lengths]
    targets = ["", "AC", "", *(mutated(rng, query, 0.1)[-40:] for query in queries[3:])]
    check_against_the_oracle(queries, targets, asymmetric_scoring(rng, gaps), mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("scheme", "band"),
    [
        ((2, -3, 5, 2), None),
        ((0, -1, 0, 1), None),
        ((1, 0, 0, 0), None),
        ((2, -3, 0, 1), 0),
        ((1, -9, 1, 0), 3),
    ],
)
def test_short_dna_in_lanes_and_alone(device, mode, scheme, band):
    rng = np.random.default_rng([*np.abs(scheme), len(mode)])
    queries = [random_text(rng, rng.integers(70), "AACGT") + "N" * (k % 5 == 0) for k in range(35)]
    targets = [mutated(rng, query, rng.choice([0.01, 0.05, 0.3])) for query in queries]
    check_against_the_oracle(queries, targets, align.Scoring.dna(*scheme), mode, band)
    check_against_the_oracle(queries[:3], targets[:3], align.Scoring.dna(*scheme), mode, band)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("band", [None, 0, 9])
def test_a_small_budget_splits_the_traceback_but_keeps_the_path(device, mode, band, monkeypatch):
    monkeypatch.setattr(wavefront, "LONG_PAIR", 1000)
    rng = np.random.default_rng([len(mode), band or 0])
    core = random_text(rng, 200)
    # An insertion and a deletion that are each longer than a slab.
    queries = [core[:60] + random_text(rng, 90) + core[60:], mutated(rng, core, 0.1)[70:]]
    targets = [mutated(rng, core, 0.03), core[:120] + "T" * 70 + core[120:]]
    with gpustat.config(memory="100kB"):
        check_against_the_oracle(queries, targets, align.Scoring.dna(3, -4, 6, 1), mode, band)
        check_against_the_oracle(queries, targets, asymmetric_scoring(rng, (2, 0)), mode, band)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("band", [None, 150])
def test_pairs_of_several_strips_get_the_path_of_the_whole_matrix(device, mode, band, monkeypatch):
    rng = np.random.default_rng(len(mode))
    query = random_text(rng, 1025)
    target = mutated(rng, query[100:], 0.08)[: 1000 if device == "cpu" else 300]
    with monkeypatch.context() as patch:
        patch.setattr(align._kernels.cpu.striped, "MAX_WHOLE_CELLS", 2**22)
        patch.setattr(align._pairwise.solve, "can_narrow", lambda plan: False)
        whole = align.pairs(query, target, DNA, mode=mode, band=band, traceback=True, device="cpu")
    assert_cigars_rescore(whole, [query], [target])
    assert align.pairs(query, target, DNA, mode=mode, band=band).score == whole.score
    monkeypatch.setattr(align._kernels.cpu.striped, "MAX_WHOLE_CELLS", 0)
    for memory in ("2MB", "1GB"):
        with gpustat.config(memory=memory):
            split = align.pairs(query, target, DNA, mode=mode, band=band, traceback=True)
        assert paths(split) == paths(whole)


def test_a_path_far_from_the_diagonal_is_not_lost_to_the_first_narrow_band():
    rng = np.random.default_rng(0)
    core = random_text(rng, 100)
    shifts = range(40)
    queries = [random_text(rng, shift) + core for shift in shifts]
    check_against_the_oracle(queries, [core + random_text(rng, k) for k in shifts], DNA, "global")


def test_a_long_pair_is_traced_in_linear_memory():
    import tracemalloc

    rng = np.random.default_rng(0)
    query = random_text(rng, 30_000)
    target = query[:9_000] + query[17_000:] + random_text(rng, 5_000)
    align.pairs(query[:20_000], target[:100], DNA, mode="overlap", traceback=True)  # Compiles.
    tracemalloc.start()
    result = align.pairs(query, target, DNA, mode="overlap", traceback=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_cigars_rescore(result, [query], [target])
    assert result.score[0] >= 2 * 22_000 - 5 - 2 * 8_000
    assert peak < 20e6  # The matrix would take 3,240 MB.


@pytest.mark.parametrize("mode", MODES)
def test_both_strands(device, mode):
    rng = np.random.default_rng(1)
    targets = [random_text(rng, 60) for _ in range(6)]
    reads = ["TTTT" + mutated(rng, target[10:50], 0.03) for target in targets]
    queries = [reverse_complement(read) if k % 2 else read for k, read in enumerate(reads)]
    result = align.pairs(queries, targets, DNA, mode=mode, strand="both", traceback=True)
    assert "".join(result.strand) == "+-+-+-"
    for k, path in enumerate(paths(result)):
        score, start, end, *rest = alignment.align(reads[k], targets[k], *rules(DNA), mode)
        span = (len(reads[k]) - end, len(reads[k]) - start) if k % 2 else (start, end)
        assert path == (score, *span, *rest)
    scores = align.pairs(queries, targets, DNA, mode=mode, strand="both").score
    assert scores.tolist() == result.score.tolist()
    table = align.scores(queries, targets, DNA, mode=mode, strand="minus")
    assert table.diagonal()[1::2].tolist() == scores[1::2].tolist()


@pytest.mark.parametrize(
    ("query", "target", "scoring", "mode", "path"),
    [
        ("ACGTACGTACGATTACAGAT", "ACGTACGTACTTTGATTACAGAT", DNA, "global", (29, 0, "10M3D10M")),
        ("GATTACA", "CCGATTACACC", DNA, "local", (14, 2, "7M")),
        ("WGCHMYF", "WCHMYF", align.Scoring("blosum62", 6, 1), "local", (39, 0, "1M1I5M")),
        ("CTATGCTC", "TACTT", align.Scoring.dna(gap_open=0), "global", (-1, 0, "1I2M2I3M")),
        ("ACGU", "ACGT", DNA, "global", (8, 0, "4M")),
        ("mkwvc", "MKWVC", PROTEIN, "global", (34, 0, "5M")),
        ("", "MKW", PROTEIN, "global", (-14, 0, "3D")),
        ("MKW", "", PROTEIN, "infix", (-14, 0, "3I")),
        ("", "MKW", PROTEIN, "local", (0, 0, "")),
        ("AAA", "CCC", DNA, "overlap", (0, 0, "")),
        ("GCAAAATG", "GCAAATG", DNA, "global", (7, 0, "2M1I5M")),
    ],
)
def test_cases_that_other_tools_get_wrong(device, query, target, scoring, mode, path):
    for count in (1, 40):
        result = align.pairs(query, [target] * count, scoring, mode=mode, traceback=True)
        assert set(zip(result.score, result.target_start, result.cigar, strict=True)) == {path}
    assert set(align.scores([query], [target] * 70, scoring, mode=mode).flat) == {path[0]}


def test_scores_beyond_32_bits(device):
    scoring = align.Scoring.dna(gap_open=7, gap_extend=10**6)
    result = align.pairs(["A"], ["A" * 5001], scoring, traceback=True)
    assert paths(result) == [(2 - 7 - 5 * 10**9, 0, 1, 0, 5001, "5000D1M")]


def test_identity_counts_equal_letters_in_all_columns():
    result = align.pairs("ACGUNGGATTACA", "acgtNGCATACA", DNA, traceback=True)
    assert (result.cigar, result.matches, result.length, result.gaps) == (["8M1I4M"], 10, 13, 1)
    assert result.identity == 10 / 13


def test_the_view():
    result = align.pairs(
        "AAWGCHMYFK", "WCHLYFR", align.Scoring("BLOSUM62", 6, 1), mode="local", traceback=True
    )
    assert result.view(0, width=5).splitlines() == [
        "query   3 WGCHM 7",
        "          | ||+",
        "target  1 W-CHL 4",
        "",
        "query   8 YFK 10",
        "          ||+",
        "target  5 YFR 7",
    ]
    minus = align.pairs("GTGTAATC", "AAGATTACAT", DNA, mode="local", strand="both", traceback=True)
    assert minus.view().splitlines()[::2] == ["query  8 GATTACA 2", "target 3 GATTACA 9"]


def test_letters_that_the_matrix_lacks_are_wildcards_counted_in_one_warning():
    with pytest.warns(DataWarning, match="scored as X: 2 U") as caught:
        assert align.pairs(["MKUWC"], ["MKUWC"], PROTEIN).score[0] == 29
    assert len(caught) == 1
    with pytest.warns(DataWarning, match="scored as N: 1 R"):
        assert align.pairs(["ACRT"], ["ACGT"], DNA).score[0] == 3


def test_the_result_has_names_and_survives_pickling():
    chains = datasets.haemoglobin()
    result = align.pairs(chains, {"a": chains[1], "b": chains[0]}, PROTEIN)
    assert result.to_frame().to_numpy().tolist() == [
        ["HBA_HUMAN", "a", 282],
        ["HBB_HUMAN", "b", 282],
    ]
    assert "11 + 1k" in repr(result)
    traced = align.pairs(chains, chains, PROTEIN, which=[(1, 0), (1, 1)], traceback=True)
    copy = pickle.loads(pickle.dumps(traced))
    assert (copy.target, copy.cigar[1]) == (["HBA_HUMAN", "HBB_HUMAN"], "147M")
    assert copy.view() == traced.view()


def test_no_sequences(device):
    assert align.scores([], ["A"], DNA).shape == (0, 1)
    assert align.pairs([], [], DNA, traceback=True).to_frame().shape == (0, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: align.pairs(["AC", "A1C"], ["A", "A"], DNA),
            "queries: position 1 of sequence 1 is '1'",
        ),
        (lambda: align.Sequences(["", "Aé"], ["x", "y"]), r"position 1 of sequence 1 \(y\) is 'é'"),
        (lambda: align.Sequences(["A[", "A@"]), r"position 1 of sequence 0 is '\['"),
        (lambda: align.scores(["A"], ["ACE"], DNA), "targets: position 2 of sequence 0 is 'E'"),
        (lambda: align.Sequences(["A", None]), "sequence 1 must be text"),
        (lambda: align.Sequences([0, 1]), "sequence 0 must be text or a flat list"),
        (lambda: align.Sequences([[0, None, 1]]), "position 1 of sequence 0 is missing"),
        (lambda: align.Sequences([range(5000)]), "limit is 4,096"),
        (lambda: align.Sequences(["A"], ["x", "y"]), "2 names"),
        (lambda: align.pairs(["A"], ["A", "C"], DNA), "1 queries but 2 targets"),
        (lambda: align.pairs(["A"], ["A"], DNA, which=[(0, 1)]), r"which\[0\] is \(0, 1\)"),
        (lambda: align.pairs(["A"], ["A"], DNA, which=[0]), "which must be"),
        (lambda: align.pairs(["A"], ["A"], "BLOSUM62"), "scoring must be"),
        (lambda: align.pairs(["A"], ["A"], DNA, mode="semi"), "mode"),
        (lambda: align.pairs(["A"], ["A"], DNA, band=-1), "band"),
        (lambda: align.pairs(["A"], ["A"], PROTEIN, strand="both"), "not for nucleotides"),
        (lambda: align.pairs(["A"], ["A"], DNA).view(), "traceback=True"),
        (lambda: align.Scoring("BLOSUM63"), "BLOSUM62"),
        (lambda: align.Scoring("BLOSUM62", -11, 1), "gap_open"),
        (lambda: align.Scoring("BLOSUM62", 11, -1), "gap_extend"),
        (lambda: align.Scoring("BLOSUM62", 11, 0.5), "gap_extend"),
        (lambda: align.Scoring.dna(mismatch=3), "mismatch"),
        (lambda: align.Matrix("AC", [[1, 0.5], [0, 1]]), "A against C scores 0.5"),
        (lambda: align.Matrix("AA", np.eye(2)), "distinct"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
