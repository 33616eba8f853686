"""False and true hits of protein search. It needs Debian's mmseqs2-examples and ncbi-blast+."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.conftest import seconds
from gpustat import align, io

DATABASE = Path("/usr/share/doc/mmseqs2/example-data/DB.fasta.gz")
SETS, QUERIES, MAX_EVALUE = 3, 100, 1e-3
MAX_FALSE_HITS, MIN_SHARE_FOUND = 5, 0.97

pytestmark = [
    pytest.mark.skipif(not DATABASE.exists(), reason="mmseqs2-examples is not installed"),
    pytest.mark.filterwarnings("ignore:letters that BLOSUM62 lacks"),
]


@pytest.fixture(scope="module")
def database():
    return io.read_sequences(DATABASE)


@pytest.fixture(scope="module")
def query_sets(database):
    """Drawn from the database itself, so that each has relatives in it."""
    numbers = np.random.default_rng(2027).choice(len(database), (SETS, QUERIES), replace=False)
    return [[database[number] for number in row] for row in numbers.tolist()]


def significant_pairs(queries, database):
    hits = align.search(queries, database, align.Scoring(), top=None, max_evalue=MAX_EVALUE)
    return set(zip(hits.query_index.tolist(), hits.target_index.tolist(), strict=True))


@pytest.mark.parametrize("kind", ["reversed", "shuffled"])
def test_false_hits(record, database, query_sets, kind):
    rng = np.random.default_rng(0)

    def decoy(text):
        return text[::-1] if kind == "reversed" else "".join(rng.permutation(list(text)))

    counts = [len(significant_pairs(map(decoy, queries), database)) for queries in query_sets]
    name = f"Hits at E <= {MAX_EVALUE} of {QUERIES} {kind} queries in 20,000 proteins, {SETS} sets"
    record(name, ", ".join(map(str, counts)), f"{MAX_FALSE_HITS}", max(counts) <= MAX_FALSE_HITS)


@pytest.mark.skipif(not shutil.which("blastp"), reason="blastp is not installed")
def test_share_of_blastps_hits(record, database, query_sets, tmp_path):
    def run(command, texts):
        fasta = "".join(f">{number}\n{text}\n" for number, text in enumerate(texts))
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": True}
        return subprocess.run(command.split(), input=fasta, **options).stdout

    run("makeblastdb -dbtype prot -title db -out db", database)
    blastp = f"blastp -db db -outfmt 6 -max_hsps 1 -max_target_seqs 20000 -evalue {MAX_EVALUE}"
    shares = []
    for queries in query_sets:
        theirs = {tuple(map(int, line.split()[:2])) for line in run(blastp, queries).splitlines()}
        shares.append(len(theirs & significant_pairs(queries, database)) / len(theirs))
    name = f"blastp's hits at E <= {MAX_EVALUE} that {QUERIES} real queries get too, {SETS} sets"
    figure = ", ".join(f"{share:.1%}" for share in shares)
    record(name, figure, f"{MIN_SHARE_FOUND:.0%}", min(shares) >= MIN_SHARE_FOUND)


def test_cost_of_the_correction(record, database, query_sets):
    search = partial(align.search, query_sets[0][:25], database, align.Scoring())
    corrected, plain = (
        min(seconds(partial(search, composition=composition)) for _ in range(2))
        for composition in (True, False)
    )
    figure = f"{corrected:.3g} s against {plain:.3g} s: {corrected / plain:.2f}x"
    record("Search of 25 queries with the correction, and without", figure, "none", True)
