"""The workloads of alignment, and the cases that compare a GPU with the CPU."""

import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

import numpy as np

from gpustat import align, datasets
from gpustat._backend.settings import config
from gpustat.align._pairwise.pairs import Mode
from gpustat.bench._trial import Case, Demand, Trial, Workload

FAMILY = "Alignment"


def _best_score(query: str, target: str, scoring: align.Scoring, is_local: bool) -> int:
    """A local or global score, a row at a time."""
    letters, opening, extension = scoring.matrix.letters, scoring.gap_open, scoring.gap_extend
    scores = scoring.matrix.scores[:, [letters.index(letter) for letter in target]]
    ramp = extension * np.arange(len(target) + 1)
    floor = 0 if is_local else -(2**62)
    row, gap_down, best = np.maximum(-opening * (ramp > 0) - ramp, floor), floor + 0 * ramp, 0
    for letter in query:
        gap_down = np.maximum(gap_down, row - opening) - extension
        matched = np.append(floor, row[:-1] + scores[letters.index(letter)])
        row = np.maximum(matched, gap_down).clip(floor)
        row = np.maximum(row, np.maximum.accumulate(row + ramp) - ramp - opening)
        best = max(best, row.max())
    return best if is_local else row[-1]


def _demand(cells: int, _: Any) -> Demand:
    """A cell of Gotoh's recurrence takes four additions and four maxima."""
    return {"short": 8 * cells}


def _search(shape: tuple[int, int]) -> Trial:
    targets = datasets.proteins(shape[1])
    queries = [text[len(text) // 4 :] for text in targets[: shape[0]]]  # So that each has a hit.
    database, scoring = align.Sequences(targets), align.Scoring("BLOSUM62", 11, 1)

    def is_right(table: Any) -> bool:
        sample = [(i, j) for i in range(0, len(queries), len(queries) // 8) for j in (i, -1 - i)]
        return all(
            table[i, j] == _best_score(queries[i], targets[j], scoring, True) for i, j in sample
        )

    description = f"Local protein scores, {len(queries)} x {len(targets):,}"
    run = partial(align.scores, queries, database, scoring, mode="local")
    cells = sum(map(len, queries)) * sum(map(len, targets))
    return Trial(
        description, run, is_right, cells, "cells", (queries, targets), partial(_demand, cells)
    )


def _bases(codes: Any) -> str:
    return np.frombuffer(b"ACGT", np.uint8)[codes].tobytes().decode()


def similar_dna(count: int, length: int, flank: int = 0) -> tuple[list[str], list[str]]:
    """Queries with 2% substitutions and 0.5% indels, and their sources between random flanks."""
    rng = np.random.default_rng(2026)
    targets = rng.integers(4, size=(count, length + 2 * flank), dtype=np.uint8)
    sources, chance = targets[:, flank : flank + length], rng.random((count, length), np.float32)
    changed = (sources + (chance < 0.02) * rng.integers(1, 4, sources.shape, np.uint8)) % 4
    copies = 1 + (chance > 0.9975) - ((chance > 0.995) & (chance <= 0.9975))
    text, ends = _bases(np.repeat(changed, copies.ravel())), np.cumsum(copies.sum(axis=1)).tolist()
    queries = [text[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
    return queries, list(map(_bases, targets))


def _rescore(query: str, target: str, cigar: str) -> int | None:
    """At +2/-3 with gaps 5/2; None unless the CIGAR covers both."""
    i = j = score = 0
    for run, move in ((int(n), move) for n, move in re.findall(r"(\d+)(.)", cigar)):
        matches = sum(map(str.__eq__, query[i : i + run], target[j : j + run]))
        score += 5 * matches - 3 * run if move == "M" else -5 - 2 * run
        i, j = i + run * (move != "D"), j + run * (move != "I")
    return score if (i, j) == (len(query), len(target)) else None


def _dna(mode: Mode, flank: int, shape: tuple[int, int], is_packed: bool = False) -> Trial:
    count, length = shape
    queries, targets = similar_dna(count, length, flank)
    scoring = align.Scoring.dna()

    def is_right(result: Any) -> bool:
        """Paths rescore to their scores, and those are the best over the parts that they cover."""
        for k in range(0, count, max(count // 20, 1)):
            part = targets[k][result.target_start[k] : result.target_end[k]]
            wanted = _best_score(queries[k], part, scoring, is_local=False)
            if not _rescore(queries[k], part, result.cigar[k]) == result.score[k] == wanted:
                return False
        return True

    description = f"DNA CIGARs, {mode}, {count:,} of {length:,} x {length + 2 * flank:,}"
    description += ", packed" * is_packed
    pack: Any = align.Sequences if is_packed else list
    run = partial(align.pairs, pack(queries), pack(targets), scoring, mode=mode, traceback=True)
    cells = sum(len(query) * len(target) for query, target in zip(queries, targets, strict=True))
    return Trial(
        description, run, is_right, cells, "cells", (queries, targets), partial(_demand, cells)
    )


def _edits(shape: tuple[int, int]) -> Trial:
    count, length = shape
    queries, targets = similar_dna(count, length)
    scoring = align.Scoring.dna(0, -1, 0, 1)

    def is_right(result: Any) -> bool:
        sample = range(0, count, max(count // 3, 1))
        wanted = [_best_score(queries[k], targets[k], scoring, is_local=False) for k in sample]
        return result.score[sample].tolist() == wanted

    run = partial(align.pairs, queries, targets, scoring)
    cells = sum(len(query) * len(target) for query, target in zip(queries, targets, strict=True))
    description = f"Edit distances, {count:,} of {length:,} x {length:,}"
    demand = {"memory": 2.0 * count * length}
    return Trial(description, run, is_right, cells, "cells", (queries, targets), lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "protein-scores": Workload(_search, (8, 500), (8, 20_000), (32, 500_000), 5),
    "dna-pairs": Workload(
        partial(_dna, "global", 0), (1000, 150), (100_000, 150), (2_000_000, 150), 7
    ),
    "dna-packed": Workload(
        partial(_dna, "global", 0, is_packed=True), (1000, 150), (100_000, 150), (2_000_000, 150), 7
    ),
    "dna-infix": Workload(
        partial(_dna, "infix", 175), (100, 150), (10_000, 150), (1_000_000, 150), 5
    ),
    "dna-long": Workload(partial(_dna, "overlap", 0), (1, 3000), (1, 20_000), (1, 20_000)),
    "edit-distance": Workload(_edits, (20, 1000), (10_000, 1000), (200_000, 1000), 5),
}


def _paths(result: Any) -> list[Any]:
    checksums = [zlib.crc32(cigar.encode()) % 2**16 for cigar in result.cigar]
    return [result.score, result.query_start, result.target_start, np.array(checksums)]


def _protein_case(mode: Mode, gap_extend: int) -> list[Any]:
    text = "".join(datasets.proteins(8))
    queries = [text[:length] for length in (0, 1, 64, 65, 129, 257, 600)]
    targets = [
        text[5:38],
        "",
        text[:1],
        text[30:60] + text[69:99],
        text[9:16],
        text[2:90],
        text[:33],
    ]
    scoring = align.Scoring("BLOSUM62", 11, gap_extend)
    return [
        *_paths(align.pairs(queries, targets, scoring, mode=mode, traceback=True)),
        align.scores(queries, [*targets[:3], *[text[40:60]] * 24], scoring, mode=mode),
    ]


def _dna_case(mode: Mode) -> list[Any]:
    run = partial(align.pairs, scoring=align.Scoring.dna(), mode=mode, traceback=True)
    short = run(*similar_dna(35, 40, flank=2), band=5)
    with config(memory="300kB"):  # So little that the pair counts as long.
        return [*_paths(short), *_paths(run(*similar_dna(1, 600), band=40))]


def _short_pairs_case(mode: Mode) -> list[Any]:
    """Shifts that the narrow band, the wide band and only the whole matrix can prove."""
    queries, sources = similar_dna(35, 60)
    targets = [text[k:] + text[:k] for k, text in enumerate(sources)]
    return _paths(align.pairs(queries, targets, align.Scoring.dna(), mode=mode, traceback=True))


def _edits_case() -> list[Any]:
    unit, (queries, targets) = align.Scoring.dna(0, -1, 0, 1), similar_dna(2, 2100)
    texts = [queries[0][:length] for length in (0, 64, 65, 256)] + [targets[1][:200]]
    shifted = [targets[0], targets[1][100:] + targets[1][:100]]
    modes: tuple[Mode, ...] = "global", "infix"
    long = (align.pairs(queries, shifted, unit, mode=mode).score for mode in modes)
    return [align.distances(texts), *long]


def cases() -> Iterator[Case]:
    for mode in get_args(Mode):
        yield f"{mode} alignment of proteins", partial(_protein_case, mode, 1)
        yield f"{mode} alignment in a band", partial(_dna_case, mode)
        yield f"{mode} alignment of short DNA", partial(_short_pairs_case, mode)
    yield "edit distances", _edits_case
    yield "global alignment in 64 bits", partial(_protein_case, "global", 10**6)
