"""The fast search against blastn, blastp, DIAMOND and MMseqs2.

The proteins are those of Debian's mmseqs2-examples, and the DNA is simulated.
"""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.conftest import seconds
from gpustat import align, io

EXAMPLES = Path("/usr/share/doc/mmseqs2/example-data")
MAX_EVALUE, MIN_RECALL = 1e-3, 0.97
ALL = "20000"  # The peers' limit on the targets of a query.

pytestmark = pytest.mark.filterwarnings("ignore:letters that BLOSUM62 lacks")


def run(*command):
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def save(sequences, path):
    """The names are numbers, which no peer rewrites."""
    path.write_text("".join(f">{k}\n{text}\n" for k, text in enumerate(sequences)))
    return path


def pairs_of(table):
    return {tuple(map(int, line.split()[:2])) for line in table.splitlines()}


def blastp(queries, proteins, folder):
    run("makeblastdb", "-in", proteins, "-dbtype", "prot", "-out", folder / "blast")
    command = "blastp", "-query", queries, "-db", folder / "blast", "-outfmt", "6"
    return lambda: pairs_of(run(*command, "-evalue", str(MAX_EVALUE), "-max_target_seqs", ALL))


def diamond(mode, queries, proteins, folder):
    run("diamond", "makedb", "--in", proteins, "-d", folder / "diamond")
    command = "diamond", "blastp", "-q", queries, "-d", folder / "diamond", "-p", "1", *mode
    return lambda: pairs_of(run(*command, "-e", str(MAX_EVALUE), "-k", ALL, "-t", folder))


def mmseqs(queries, proteins, folder):
    database, table, options = folder / "mmseqs", folder / "hits.m8", ("--threads", "1")
    run("mmseqs", "createdb", proteins, database)
    run("mmseqs", "createindex", database, folder / "scratch", *options)
    command = "mmseqs", "easy-search", queries, database, table, folder / "scratch", *options

    def search():
        run(*command, "-e", str(MAX_EVALUE), "--max-seqs", ALL)
        return pairs_of(table.read_text())

    return search


PEERS = {  # Each has its program, and a function that prepares its database and gives its search.
    "blastp": ("blastp", blastp),
    "DIAMOND": ("diamond", partial(diamond, [])),
    "DIAMOND --very-sensitive": ("diamond", partial(diamond, ["--very-sensitive"])),
    "MMseqs2": ("mmseqs", mmseqs),
}


def search(queries, path, sensitivity):
    options = {"top": None, "max_evalue": MAX_EVALUE, "sensitivity": sensitivity}
    hits = align.search(queries, io.stream_sequences(path), align.Scoring(), **options)
    return pairs_of(io.format_alignments(hits))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    if not EXAMPLES.is_dir():
        pytest.skip("mmseqs2-examples is not installed")
    folder = tmp_path_factory.mktemp("proteins")
    path = save(io.read_sequences(EXAMPLES / "DB.fasta.gz"), folder / "proteins.fa")
    io.pack_sequences(path, folder / "proteins.seqdb")
    return path, folder / "proteins.seqdb"


@pytest.fixture(scope="module", params=[100, 500])
def job(request, database, tmp_path_factory):
    """The queries' file, our search, and the exact search's hits."""
    texts = list(io.read_sequences(EXAMPLES / "QUERY.fasta.gz"))[: request.param]
    path = save(texts, tmp_path_factory.mktemp("queries") / "queries.fa")
    ours = partial(search, io.read_sequences(path), database[1])
    return path, len(texts), partial(ours, "fast"), ours("exact")


def prepared(name, queries, database, folder):
    program, prepare = PEERS[name]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return prepare(queries, database[0], folder)


def test_fast_search(race, record, job, database, tmp_path):
    """Both sides read a prepared database, and write the table of all their hits."""
    (path, count, ours, exact), theirs = job, set()
    peer = prepared("blastp", path, database, tmp_path)
    hits = ours()
    assert hits <= exact
    race(
        f"Fast search, {count} x 20,000 proteins",
        ours,
        "blastp",
        lambda: theirs.update(peer()),
        5,
        simd_bound=False,
        scales=True,
        peer_runs=1,
        headline="Protein search, 100 x 20,000" if count == 100 else "",
    )
    recall, their_recall = (len(some & exact) / len(exact) for some in (hits, theirs))
    figure = f"{recall:.1%} of {len(exact):,}; blastp {their_recall:.1%}"
    record("  exact hits found", figure, f"{MIN_RECALL:.0%}", recall >= MIN_RECALL)


@pytest.mark.parametrize("name", list(PEERS)[1:])
def test_other_searches(record, job, database, tmp_path, name):
    (path, count, _, exact), theirs = job, set()
    peer = prepared(name, path, database, tmp_path)
    elapsed = seconds(lambda: theirs.update(peer()))
    figure = f"{elapsed:.4g} s, {len(theirs & exact) / len(exact):.1%} of the exact hits"
    record(f"  {name}, {count} queries", figure, "none", True)


def mutated(rng, text, rate):
    """About `rate` of the bases are replaced, and a tenth as many are doubled or lost."""
    letters = np.frombuffer(text.encode(), np.uint8).copy()
    is_drawn = rng.random(len(letters)) < rate * 4 / 3
    letters[is_drawn] = rng.choice(list(b"ACGT"), is_drawn.sum())
    copies = rng.choice(3, len(letters), p=[rate / 20, 1 - rate / 10, rate / 20])
    return np.repeat(letters, copies).tobytes().decode()


def genome(rng, size):
    """A tenth is copies of one repeat with a tail of A. It has microsatellites and runs of N."""
    repeat, pieces = mutated(rng, "A" * 280, 0.75) + "A" * 20, []
    for k in range(size // 3000):
        simple = "N" * 200 if k % 20 == 0 else mutated(rng, "CA" * 25, 0.03) * (k % 5 == 0)
        pieces += [mutated(rng, "A" * 2700, 0.75), mutated(rng, repeat, 0.1), simple]
    return "".join(pieces)


def reads_of(rng, text, count, length):
    """From both strands, and from identical to 30% apart."""
    starts, complement = rng.integers(0, len(text) - length, count), str.maketrans("ACGT", "TGCA")
    reads = [mutated(rng, text[start : start + length], rng.uniform(0, 0.3)) for start in starts]
    return [read[::-1].translate(complement) if k % 2 else read for k, read in enumerate(reads)]


@pytest.mark.parametrize(
    ("count", "length", "target_length"),
    [(50, 150, 10**6), (2000, 150, 10**5), (10, 10_000, 10**5), (200, 300, 300)],
)
def test_fast_search_of_dna(race, record, tmp_path, count, length, target_length):
    """blastn counts one strand in its E-values, so it gets half the limit. It does not correct them
    for composition, so the shares are of hits without that correction."""
    if not shutil.which("blastn"):
        pytest.skip("blastn is not installed")
    rng, theirs = np.random.default_rng(0), set()
    text = genome(rng, 10**6)[: 10**6]
    targets = [text[start : start + target_length] for start in range(0, 10**6, target_length)]
    reads, path = reads_of(rng, text, count, length), save(targets, tmp_path / "genome.fa")
    io.pack_sequences(path, tmp_path / "genome.seqdb")
    run("makeblastdb", "-in", path, "-dbtype", "nucl", "-out", tmp_path / "blast")
    command = "blastn", "-task", "blastn", "-query", save(reads, tmp_path / "reads.fa")
    command += "-db", tmp_path / "blast", "-outfmt", "6", "-evalue", str(MAX_EVALUE / 2)

    def ours(queries=reads, sensitivity="fast", **options):
        database = io.stream_sequences(tmp_path / "genome.seqdb")
        options |= {"top": None, "max_evalue": MAX_EVALUE, "sensitivity": sensitivity}
        hits = align.search(queries, database, align.Scoring.dna(), **options)
        return pairs_of(io.format_alignments(hits))

    race(
        f"Fast search, {count:,} x {length:,} bases in {len(targets):,} x {target_length:,}",
        ours,
        "blastn",
        lambda: theirs.update(pairs_of(run(*command, "-max_hsps", "1", "-max_target_seqs", ALL))),
        2,
        simd_bound=False,
        peer_runs=1,
    )
    some = reads[: 30_000 // length]  # The exact search of all would take minutes.
    exact, fast = (ours(some, sensitivity, composition=False) for sensitivity in ("exact", "fast"))
    recall, their_recall = (len(found & exact) / len(exact) for found in (fast, theirs))
    figure = f"{recall:.1%} of {len(exact):,}; blastn {their_recall:.1%}"
    record("  exact hits found", figure, "blastn's, less 1%", recall >= their_recall - 0.01)
