from functools import partial

import numpy as np
import pyopal

from benchmarks.conftest import fastest
from gpustat import align, io
from tests.support import case, fasta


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
    race("Local scores, 8 x 4,000 UniProt proteins", ours, "pyopal", peer, 4)
