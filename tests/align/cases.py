"""What the alignment tests share."""

import numpy as np

from gpustat import align
from tests.oracles import alignment

MODES = ["global", "local", "infix", "overlap"]
DNA, PROTEIN = align.Scoring.dna(), align.Scoring("BLOSUM62", 11, 1)
COORDINATES = ["query_start", "query_end", "target_start", "target_end"]


def rules(scoring):
    """A scoring as the oracles take it."""
    letters, rows = scoring.matrix.letters, scoring.matrix.scores.tolist()
    table = {a: dict(zip(letters, row, strict=True)) for a, row in zip(letters, rows, strict=True)}
    return lambda a, b: table[a][b], scoring.gap_open, scoring.gap_extend


def paths(result):
    columns = [getattr(result, name).tolist() for name in ("score", *COORDINATES)]
    return list(zip(*columns, result.cigar, strict=True))


def assert_cigars_rescore(result, queries, targets):
    for query, target, path in zip(queries, targets, paths(result), strict=True):
        score, query_start, query_end, target_start, target_end, cigar = path
        parts = query[query_start:query_end].upper(), target[target_start:target_end].upper()
        assert alignment.rescore(*parts, cigar, *rules(result.scoring))[0] == score


def random_text(rng, length, letters="ACGT"):
    return "".join(rng.choice(list(letters), length))


def mutated(rng, text, rate, letters="ACGT"):
    """With substitutions, and with gaps of a few letters that are each half as common."""
    pieces, i = [], 0
    while i < len(text):
        event = rng.choice(4, p=[1 - 2 * rate, rate, rate / 2, rate / 2])
        run = rng.geometric(0.3)
        new = text[i], random_text(rng, 1, letters), random_text(rng, run, letters), ""
        pieces.append(new[event])
        i += (1, 1, 0, run)[event]
    return "".join(pieces)


def reverse_complement(text):
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


def asymmetric_scoring(rng, gaps):
    values = rng.integers(-9, 4, (4, 4)) + 5 * np.eye(4, dtype=int)
    return align.Scoring(align.Matrix("ACGT", values * rng.choice([1, 14, 900])), *gaps)
