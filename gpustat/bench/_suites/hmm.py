"""The workload of profile HMMs, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align, datasets
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Alignment"

_LETTERS = "ACDEFGHIKLMNPQRSTVWY"
_MEMBER_EVERY = 50  # About as common as kinases are among real proteins.


def family(nodes: int, members: int) -> tuple[align.ProfileHMM, list[str]]:
    """A model with the statistics of a typical one, and sequences that its match states emit."""
    rng = np.random.default_rng(2026)
    emissions = 0.8 * rng.dirichlet([0.1] * len(_LETTERS), nodes) + 0.2 / len(_LETTERS)
    transitions = np.hstack([rng.dirichlet(w, nodes + 1) for w in ([60, 1, 1], [2, 2], [2, 2])])
    location = -np.log2(nodes) - 3
    statistics = align.HMMStatistics((location, 0.71), (location - 0.7, 0.71), (-4.5, 0.71))
    model = align.ProfileHMM(_LETTERS, emissions, transitions, "family", statistics=statistics)
    codes = (rng.random((members, nodes, 1)) > emissions.cumsum(axis=1)[:, :-1]).sum(axis=2)
    return model, ["".join(row) for row in np.array(list(_LETTERS))[codes]]


def _search(shape: tuple[int, int]) -> Trial:
    nodes, count = shape
    targets, planted = datasets.proteins(count), range(0, count, _MEMBER_EVERY)
    model, members = family(nodes, len(planted))
    for number, member in zip(planted, members, strict=True):
        # Every tenth has a second, partial domain right after the first.
        repeat = member[nodes // 10 :] if number % (10 * _MEMBER_EVERY) == 0 else ""
        targets[number] = targets[number][:30] + member + repeat + targets[number][30:]
    database = align.Sequences(targets)

    def is_right(hits: Any) -> bool:
        """The hits are the members, and their scores before the correction are Forward's."""
        best = np.argsort(hits.target_index[: len(planted)])
        wanted = align.forward(model, [targets[number] for number in planted], device="cpu")
        return hits.target_index[best].tolist() == list(planted) and np.allclose(
            (hits.bits + hits.bias)[best], wanted, rtol=0.02
        )

    description = f"Search with a profile HMM of {nodes} nodes, {count:,} proteins"
    run, cells = partial(align.hmm_search, model, database), nodes * int(database.lengths.sum())
    demand = {"short": 2.0 * cells}  # The gapless filter's addition and maximum.
    return Trial(description, run, is_right, cells, "cells", (model, targets), lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "hmm-search": Workload(_search, (60, 200), (260, 20_000), (260, 500_000), 5),
}


def _search_case() -> list[Any]:
    """The search is in single precision, so its scores are compared to a tenth of a bit."""
    model, (first, second, third) = family(40, 3)
    noise = "".join(datasets.proteins(2))
    gapped = second[:14] + second[17:28] + "GS" + second[28:]
    targets = [noise[:45], "", first[:30] + third[4:], noise[50:57] + gapped, "W", "K" * 9]
    hits = align.hmm_search(model, targets)
    domains = hits.domains
    positions = domains.loc[:, "model_start":"envelope_end"].to_numpy()
    scores = np.concatenate([hits.bits, hits.bias, domains["bits"], domains["accuracy"]])
    return [hits.stages.to_numpy(), hits.target_index, positions, scores.round(1)]


def _scores_case() -> list[Any]:
    model, members = family(40, 2)
    targets = [members[0] * 2, members[1][:1], members[1][:12] + members[1][20:]]
    return [align.forward(model, targets), align.viterbi(model, targets)]


def cases() -> Iterator[Case]:
    yield "profile HMM scores", _scores_case
    yield "profile HMM search", _search_case
