"""Multiple alignment against MAFFT L-INS-i on the seeds in Debian's hmmer-examples, and FAMSA."""

import shutil
import subprocess
import time
from functools import partial

import pytest

from benchmarks.processes import in_a_fresh_process
from benchmarks.test_hmm import EXAMPLES
from gpustat import align, io
from gpustat.bench._suites.multiple import columns_of, family, sum_of_pairs

# Each seed's file, and the sum-of-pairs score of MAFFT 7.505's L-INS-i on it.
SEEDS = {
    "fn3": ("tutorial/fn3.sto", 0.8006),
    "SMC_N": ("testsuite/SMC_N.sto.gz", 0.6126),
    "RRM_1": ("testsuite/RRM_1.sto.gz", 0.9283),
    "Pkinase": ("tutorial/Pkinase.sto", 0.8776),
    "Caudal_act": ("testsuite/Caudal_act.sto.gz", 0.8394),
    "LuxC": ("testsuite/LuxC.sto.gz", 0.8986),
    "Patched": ("testsuite/Patched.sto.gz", 0.8274),
    "MADE1": ("tutorial/MADE1.sto", 0.9096),
}
MARGIN = 0.02
LARGE = 10_000, 300, 1.0


def seed(name):
    """Its sequences, and the column of each of their letters."""
    if not EXAMPLES.is_dir():
        pytest.skip("it needs Debian's hmmer-examples")
    rows = [
        row.upper().replace(".", "-") for row in io.read_msa(EXAMPLES / SEEDS[name][0]).values()
    ]
    return [row.replace("-", "") for row in rows], columns_of(rows)


def mafft(texts, folder, *options):
    if not shutil.which("mafft"):
        pytest.skip("it needs Debian's mafft")
    (path := folder / "family.fa").write_text("".join(f">{k}\n{t}\n" for k, t in enumerate(texts)))
    command = ["mafft", "--quiet", "--thread", "0", *options, path]
    return partial(subprocess.run, command, capture_output=True, check=True, text=True)


def record_accuracy(record, title, ours, peer, theirs):
    figure, target = f"{ours:.3f}, {peer} {theirs:.3f}", f"{theirs - MARGIN:.3f}"
    record(title, figure, target, ours >= theirs - MARGIN)


@pytest.mark.parametrize("name", SEEDS)
def test_accuracy(record, name):
    texts, truth = seed(name)
    ours = sum_of_pairs(truth, align.multiple(texts).rows.values())
    record_accuracy(record, f"Sum-of-pairs score, {name}", ours, "L-INS-i", SEEDS[name][1])


@pytest.mark.parametrize("name", SEEDS)
def test_seed(race, tmp_path, name):
    texts = seed(name)[0]
    peer = mafft(texts, tmp_path, "--localpair", "--maxiterate", "1000")
    (ours := partial(align.multiple, texts))()
    title = f"Multiple alignment, {name}, {len(texts)} sequences"
    race(
        title,
        ours,
        "MAFFT L-INS-i",
        peer,
        3,
        simd_bound=False,
        peer_runs=1 if name == "SMC_N" else 3,
    )


def test_genomes(race, record, tmp_path):
    texts, truth = family(20, 16_000, 0.05, "dna")
    peer, ours = mafft(texts, tmp_path, "--retree", "1"), partial(align.multiple, texts)
    (path := tmp_path / "mafft.fa").write_text(peer().stdout)
    scores = [sum_of_pairs(truth, rows.values()) for rows in (ours().rows, io.read_msa(path))]
    title = "Multiple alignment, 20 genomes of 16,000 bases"
    race(title, ours, "MAFFT FFT-NS-1", peer, 2, simd_bound=False, peer_runs=1)
    record_accuracy(record, "  sum-of-pairs score", scores[0], "MAFFT", scores[1])


def test_ten_thousand_proteins(record):
    """Each runs once, since FAMSA takes minutes."""
    pyfamsa = pytest.importorskip("pyfamsa")
    (our_seconds, score), gigabytes = in_a_fresh_process(
        "from gpustat import align",
        "from gpustat.bench._suites.multiple import family, sum_of_pairs",
        f"texts, truth = family{LARGE}",
        "align.multiple(texts[:3])",
        "msa, seconds = timed(lambda: align.multiple(texts))",
        "result = seconds, sum_of_pairs(truth, msa.rows.values())",
    )
    texts, truth = family(*LARGE)
    sequences = [pyfamsa.Sequence(b"%d" % k, text.encode()) for k, text in enumerate(texts)]
    start = time.perf_counter()
    theirs = pyfamsa.Aligner(threads=1).align(sequences)
    peer_seconds = time.perf_counter() - start
    rows = [row.sequence.decode() for row in sorted(theirs, key=lambda row: int(row.id))]
    record(
        "Multiple alignment, 10,000 proteins of 300",
        f"{our_seconds:.4g} s, FAMSA {peer_seconds:.4g} s: {peer_seconds / our_seconds:.3g}x",
        "1x",
        our_seconds <= peer_seconds,
        seconds=our_seconds,
        peer="FAMSA",
        headline="Multiple alignment, 10,000 proteins",
        peer_seconds=peer_seconds,
    )
    record("  peak memory", f"{gigabytes:.2f} GB", "2 GB", gigabytes <= 2)
    record_accuracy(record, "  sum-of-pairs score", score, "FAMSA", sum_of_pairs(truth, rows))
