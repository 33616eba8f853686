"""The workloads of alignment, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align, datasets
from gpustat.bench._trial import Case, Trial, Workload


def _local_score(query: str, target: str, scoring: align.Scoring) -> int:
    letters, opening, extension = scoring.matrix.letters, scoring.gap_open, scoring.gap_extend
    scores = scoring.matrix.scores[:, [letters.index(letter) for letter in target]]
    ramp = extension * np.arange(len(target) + 1)
    row, gap_down, best = 0 * ramp, 0 * ramp, 0
    for letter in query:
        gap_down = np.maximum(gap_down, row - opening) - extension
        row = np.maximum(np.append(0, row[:-1] + scores[letters.index(letter)]), gap_down).clip(0)
        row = np.maximum(row, np.maximum.accumulate(row + ramp) - ramp - opening)
        best = max(best, row.max())
    return best


def _search(quick: bool) -> Trial:
    targets = datasets.proteins(500 if quick else 20_000)
    queries = [target[len(target) // 4 :] for target in targets[:8]]  # So that each has a hit.
    database, scoring = align.Sequences(targets), align.Scoring("BLOSUM62", 11, 1)

    def is_right(table: Any) -> bool:
        sample = [(i, j) for i in range(len(queries)) for j in (i, -1 - i)]
        return all(table[i, j] == _local_score(queries[i], targets[j], scoring) for i, j in sample)

    description = f"Local protein scores, {len(queries)} x {len(targets):,}"
    run = partial(align.scores, queries, database, scoring, mode="local")
    cells = sum(map(len, queries)) * sum(map(len, targets))
    return Trial(description, run, is_right, cells, "cells", (queries, targets))


WORKLOADS: dict[str, Workload] = {
    "protein-scores": _search,
}


def _alignment_case(mode: str, gap_extend: int) -> list[Any]:
    text = "".join(datasets.proteins(8))
    queries = [text[:length] for length in (0, 1, 64, 65, 129, 257, 600)]
    targets = [
        text[5:38],
        "",
        text[:1],
        text[30:90] + text[99:140],
        text[9:16],
        text[2:290],
        text[:33],
    ]
    scoring = align.Scoring("BLOSUM62", 11, gap_extend)
    return [
        align.pairs(queries, targets, scoring, mode=mode).score,
        align.scores(queries, targets[:4], scoring, mode=mode),
    ]


def cases() -> Iterator[Case]:
    for mode in ("global", "local", "infix", "overlap"):
        yield f"{mode} alignment", partial(_alignment_case, mode, 1)
    yield "global alignment in 64 bits", partial(_alignment_case, "global", 10**6)
