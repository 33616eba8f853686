"""The workload of a fast search, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align, datasets
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Alignment"

_SCORING = align.Scoring("BLOSUM62", 11, 1)


def _relative(text: str) -> str:
    """Every third letter comes from the other end, and three are deleted."""
    changed = "".join(letter if k % 3 else text[-1 - k] for k, letter in enumerate(text))
    return changed[: len(text) // 2] + changed[len(text) // 2 + 3 :]


def _search(shape: tuple[int, int]) -> Trial:
    (query_count, count), targets = shape, datasets.proteins(shape[1])
    sources = [k for k, text in enumerate(targets) if 100 <= len(text) <= 600][:query_count]
    texts = [_relative(targets[k]) for k in sources]
    queries, database = align.Sequences(texts), align.Sequences(targets)

    def is_right(hits: Any) -> bool:
        """Each query's best hit is the protein that it was made from."""
        return bool(hits.to_frame().groupby("query")["target"].first().tolist() == sources)

    description = f"Fast search, {query_count} x {count:,} proteins"
    run = partial(align.search, queries, database, _SCORING, sensitivity="fast")
    cells = int(queries.lengths.sum()) * int(database.lengths.sum())
    demand = {"short": 2.0 * cells}  # The gapless filter's addition and maximum.
    return Trial(description, run, is_right, cells, "cells", (texts, targets), lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "fast-search": Workload(_search, (2, 200), (32, 20_000), (256, 200_000), 5),
}


def _search_case() -> list[Any]:
    first, second, third = (text[:70] for text in datasets.proteins(3))
    queries = [_relative(first), "", "".join(datasets.proteins(8, 1))[:490] + second]
    targets = [second[20:], "", first[:45] + "GS" + first, "W", third]
    hits = align.search(
        queries, targets, _SCORING, max_evalue=0.01, sensitivity="fast", hits_per_target=2
    )
    return [hits.query_index, hits.target_index, hits.score, hits.target_start, hits.evalue]


def _seeded_case() -> list[Any]:
    first, second = ("".join(row) for row in np.random.default_rng(0).choice([*"ACGT"], (2, 90)))
    queries = [first[:40] + first[42:], "", second[20:50] + "N" + second[51:]]
    targets = [second, "", "NN" + first + second[:45]]
    hits = align.search(queries, targets, align.Scoring.dna(), max_evalue=0.01, sensitivity="fast")
    return [hits.query_index, hits.target_index, hits.score, hits.target_start, hits.evalue]


def cases() -> Iterator[Case]:
    yield "fast search", _search_case
    yield "fast search of DNA", _seeded_case
