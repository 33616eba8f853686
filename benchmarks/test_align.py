"""Alignment."""

import json
import re
import statistics
from functools import partial

import edlib
import numpy as np
import parasail
import pyhmmer
import pyopal
import pytest
import pywfa

from benchmarks.conftest import fastest, seconds
from gpustat import align, io
from gpustat._backend import simd
from gpustat.bench import WORKLOADS
from gpustat.bench._suites.align import similar_dna
from tests.align.cases import DNA, assert_cigars_rescore
from tests.support import case, fasta, python

# Prints the result of `job`, its seconds, and the MB of the process before it and at its peak.
CHILD = """
import json, time
import edlib
import numpy as np
import gpustat
from gpustat import align, io

def megabytes(field):
    return next(int(r.split()[1]) for r in open("/proc/self/status") if field in r) * 1024 / 1e6

{setup}
open("/proc/self/clear_refs", "w").write("5")  # Forgets the peak so far.
warm, start = megabytes("VmRSS"), time.perf_counter()
result = {job}
print(json.dumps([result, time.perf_counter() - start, warm, megabytes("VmHWM")]))
"""


def in_a_warm_process(job, *setup):
    code = CHILD.format(setup="\n".join(setup), job=job)
    return json.loads(python(code, GPUSTAT_DEVICE="cpu", GPUSTAT_THREADS="1"))


def wavefront_aligners(**options):
    """At +2/-3 with gaps 5/2, and at the equivalent penalties that make a match cost nothing."""
    names = "match", "mismatch", "gap_opening", "gap_extension"
    return [
        pywfa.WavefrontAligner(**dict(zip(names, costs, strict=True)), span="end-to-end", **options)
        for costs in ((-2, 3, 5, 2), (0, 5, 5, 3))
    ]


def test_protein_search(race):
    folder = case("align/protein_search")
    queries = list(fasta(folder / "query.fa").values())
    targets = sorted(
        fasta(folder / "db.fa.gz").values(), key=len
    )  # pyopal is faster on sorted ones.
    scoring = align.Scoring(io.read_matrix(folder / "BLOSUM62.mat"), 11, 1)
    ours = partial(align.scores, queries, align.Sequences(targets), scoring, mode="local")
    database, aligner = (
        pyopal.Database(targets),
        pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1),
    )

    def search(overflow):
        return [
            aligner.align(q, database, mode="score", algorithm="sw", overflow=overflow)
            for q in queries
        ]

    peer = partial(
        search, fastest({choice: partial(search, choice) for choice in ("simple", "buckets")})
    )
    np.testing.assert_array_equal(ours(), [[hit.score for hit in hits] for hits in peer()])
    race(
        "Local scores, 8 x 4,000 UniProt proteins",
        ours,
        "pyopal",
        peer,
        3,
        simd_bound=False,
        scales=True,
        headline="Local scores, 8 x 4,000 proteins",
    )


@pytest.mark.parametrize(("traceback", "target"), [(False, 3), (True, 4)], ids=["score", "CIGAR"])
def test_dna_pairs(race, traceback, target):
    queries, targets = WORKLOADS["dna-pairs"]().inputs

    def ours():
        result = align.pairs(queries, targets, DNA, traceback=traceback)
        return result.score, result.cigar

    def run(aligner):
        pairs = zip(queries, targets, strict=True)
        if traceback:
            return [(aligner.wavefront_align(t, q), aligner.cigarstring) for q, t in pairs]
        return [aligner.wavefront_align(t, q) for q, t in pairs]

    aligners = wavefront_aligners(scope="full" if traceback else "score")
    theirs = run(aligners[0])
    np.testing.assert_array_equal(ours()[0], [r[0] for r in theirs] if traceback else theirs)
    peer = partial(run, fastest({aligner: partial(run, aligner) for aligner in aligners}))
    name = f"100,000 DNA pairs of 150, {'CIGARs' if traceback else 'scores'}"
    headline = "CIGARs of 100,000 DNA pairs" if traceback else ""
    race(name, ours, "pywfa", peer, target, simd_bound=False, scales=True, headline=headline)


def test_long_similar_pairs(race):
    """Assemblies of one species: one base in a thousand is changed, and as many are deleted."""
    rng, bases = np.random.default_rng(1), np.frombuffer(b"ACGT", np.uint8)
    original = rng.choice(bases, (50, 100_000))
    changed = np.where(
        rng.random(original.shape) < 1e-3, rng.choice(bases, original.shape), original
    )
    queries = [row.tobytes().decode() for row in original]
    targets = [row[rng.random(len(row)) > 1e-3].tobytes().decode() for row in changed]

    def ours():
        result = align.pairs(queries, targets, DNA, traceback=True)
        return result.score, result.cigar

    def run(aligner):
        pairs = zip(queries, targets, strict=True)
        return [(aligner.wavefront_align(t, q), aligner.cigarstring) for q, t in pairs]

    aligners = wavefront_aligners(scope="full")
    np.testing.assert_array_equal(ours()[0], [score for score, _ in run(aligners[0])])
    peer = partial(run, fastest({aligner: partial(run, aligner) for aligner in aligners}))
    race("50 similar DNA pairs of 100,000, CIGARs", ours, "pywfa", peer, 2, simd_bound=False)


@pytest.mark.parametrize("kind", ["similar", "unrelated", "CIGARs"])
@pytest.mark.parametrize(
    ("count", "length"), [(20_000, 150), (3000, 1000), (100, 10_000), (4, 100_000)], ids=str
)
def test_edit_distances(race, count, length, kind):
    queries, targets = similar_dna(count, length)
    targets = targets[::-1] if kind == "unrelated" else targets
    unit, traces = align.Scoring.dna(0, -1, 0, 1), kind == "CIGARs"

    def ours():
        result = align.pairs(queries, targets, unit, traceback=traces)
        return -result.score, result.cigar

    def peer():
        task = "path" if traces else "distance"
        return [edlib.align(*pair, task=task) for pair in zip(queries, targets, strict=True)]

    np.testing.assert_array_equal(ours()[0], [result["editDistance"] for result in peer()])
    name, scales = f"Edit distances, {count:,} of {length:,}, {kind}", kind == "similar"
    race(name, ours, "edlib", peer, 1, simd_bound=False, peer_runs=3, scales=scales)


def test_reads_inside_windows(race):
    trial, matrix = WORKLOADS["dna-infix"](), parasail.matrix_create("ACGT", 2, -3)

    def run(kind, count=None):
        function, pairs = getattr(parasail, f"sg_dx_trace_{kind}"), zip(*trial.inputs, strict=True)
        results = (function(*pair, 7, 2, matrix) for pair in list(pairs)[:count])
        return [(result.score, result.cigar.decode) for result in results]

    kinds = "scan_16", "striped_16", "diag_16"
    peer = partial(run, fastest({kind: partial(run, kind, 500) for kind in kinds}))
    np.testing.assert_array_equal(trial.run().score, [score for score, _ in peer()])
    race("10,000 of 150 in 500, infix, CIGARs", trial.run, "parasail", peer, 6)


@pytest.mark.parametrize("scheme", [(2, -3, 5, 2), (0, -4, 6, 2)], ids=str)
def test_two_mitochondria(benchmark, record, scheme):
    """One pair runs on one thread, so it does not join the races that must scale to two."""
    paths = [case("align/mitochondria") / f"{side}.fa" for side in ("query", "target")]
    query, target = (io.read_sequences(path)[0] for path in paths)
    ours = partial(align.pairs, query, target, align.Scoring.dna(*scheme), traceback=True)
    options = {"scope": "full", "memory_mode": "biwfa"}
    aligners = wavefront_aligners(**options)
    if scheme[0] == 0:
        costs = {"mismatch": 4, "gap_opening": 6, "gap_extension": 2}
        aligners = [pywfa.WavefrontAligner(span="end-to-end", **costs, **options)]

    def run(aligner):
        return aligner.wavefront_align(target, query), aligner.cigarstring

    assert ours().score[0] == run(aligners[0])[0]
    assert_cigars_rescore(ours(), [query], [target])
    peer, times = partial(run, fastest({a: partial(run, a) for a in aligners})), []
    benchmark.pedantic(ours, setup=lambda: times.append(seconds(peer)), rounds=15)
    our_seconds, peer_seconds = benchmark.stats["median"], statistics.median(times)
    goal = 1 if simd.BYTES == 64 else 0.5
    name = "Two mitochondria, CIGAR, {:+}/{:+} with gaps {}/{}".format(*scheme)
    figure = f"{our_seconds:.4g} s, BiWFA {peer_seconds:.4g} s: {peer_seconds / our_seconds:.3g}x"
    raced = {"seconds": our_seconds, "peer": "BiWFA", "peer_seconds": peer_seconds}
    record(name, figure, f"{goal}x", peer_seconds / our_seconds >= goal, **raced)

    *_, warm, peak = in_a_warm_process(
        "align.pairs(query, target, scoring, traceback=True).cigar",
        f"query, target = map(io.read_sequences, {list(map(str, paths))})",
        f"scoring = align.Scoring.dna(*{scheme})",
        "align.pairs('A', 'A' * 20_000, scoring, traceback=True)",
    )
    record("  memory beyond the warm process", f"{peak - warm:.1f} MB", "50 MB", peak - warm < 50)


@pytest.mark.parametrize("mode", ["global", "local"])
def test_memory_for_100_kb(record, mode):
    """A third of each sequence is missing from the other, so no narrow band helps."""
    cigar, spent, warm, peak = in_a_warm_process(
        f"align.pairs(query, target, scoring, mode={mode!r}, traceback=True).cigar[0]",
        "text = ''.join(np.random.default_rng(0).choice(list('ACGT'), 130_000))",
        "query, target, scoring = text[:100_000], text[30_000:], align.Scoring.dna()",
        f"align.pairs(query[:17_000], target[:17_000], scoring, mode={mode!r}, traceback=True)",
    )
    assert cigar == "70000M" or (
        mode == "global" and max(map(int, re.findall(r"\d+", cigar))) > 69_000
    )
    figure = f"{peak:.0f} MB, {peak - warm:.0f} beyond the warm process; {spent:.2g} s"
    record(f"100 kb x 100 kb, {mode}, CIGAR: peak memory", figure, "200 MB", peak < 200)


def test_forward(race, record):
    folder = case("align/profile_hmm")
    model, targets = io.read_hmm(folder / "model.hmm"), io.read_sequences(folder / "targets.fa.gz")
    with pyhmmer.plan7.HMMFile(folder / "model.hmm") as file:
        hmm = file.read()
    options = {"digital": True, "alphabet": hmm.alphabet}
    with pyhmmer.easel.SequenceFile(folder / "targets.fa.gz", **options) as file:
        block = file.read_block()

    def search(forward_threshold):
        filters = {"F1": 1, "F2": 1, "F3": forward_threshold, "bias_filter": False}
        return pyhmmer.plan7.Pipeline(hmm.alphabet, **filters).search_hmm(hmm, block)

    ours = partial(align.forward, model, targets)
    bits = dict(zip(targets.names, ours(), strict=True))
    # For a few targets pyhmmer reports the sum of their domains' scores instead.
    assert np.mean([abs(hit.pre_score - bits[hit.name]) < 0.1 for hit in search(1)]) > 0.9
    race("Forward, Pkinase x 494 proteins", ours, "pyhmmer", partial(search, 1), 1)
    # At a threshold of 0 pyhmmer stops after Forward, and so spends nothing on finding domains.
    our_seconds, peer_seconds = (
        min(seconds(job) for _ in range(3)) for job in (ours, partial(search, 0))
    )
    record(
        "  pyhmmer stopped after Forward",
        f"{peer_seconds:.4g} s: {peer_seconds / our_seconds:.3g}x",
        "1x",
        peer_seconds > our_seconds,
    )


def test_ten_times_the_database(record, tmp_path):
    folder, figures = case("align/protein_search"), []
    text = "".join(f">{name}\n{text}\n" for name, text in fasta(folder / "db.fa.gz").items())
    for copies in (3, 30):
        (tmp_path / "db.fa").write_text(text * copies)
        figures.append(
            in_a_warm_process(
                f"search(io.stream_sequences({str(tmp_path / 'db.fa')!r})).database_size",
                f"queries = io.read_sequences({str(folder / 'query.fa')!r})",
                "search = lambda database: align.search(queries, database, align.Scoring())",
                "search(list(queries) * 5)",
            )
        )
    (few, short, _, small), (many, long, _, large) = figures
    assert (few, many) == (12_000, 120_000)
    figure = f"{long:.3g} s against {short:.3g} s: {long / short:.3g}x"
    record("Search of 120,000 streamed proteins, not 12,000", figure, "11x", long / short <= 11)
    figure = f"{large:.0f} MB against {small:.0f} MB: {large / small:.3g}x"
    record("  peak memory", figure, "1.2x", large / small <= 1.2)
