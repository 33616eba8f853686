"""The workload of the motif sampler, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align
from gpustat._backend.arrays import Integers
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Alignment"

WIDTH, CHANGES = 14, 0.1
_CLOSING_SWEEPS = 3  # Those in which each sequence takes its best window.


def planted(
    count: int, length: int, letters: str = "ACGT", seed: int = 2026
) -> tuple[list[str], Integers]:
    """Random sequences that each hold one changed copy of a motif, and where the copies start."""
    rng, size = np.random.default_rng(seed), len(letters)
    codes, starts = (
        rng.integers(size, size=(count, length)),
        rng.integers(length - WIDTH, size=count),
    )
    changes = rng.integers(1, size, (count, WIDTH)) * (rng.random((count, WIDTH)) < CHANGES)
    sites = (rng.integers(size, size=WIDTH) + changes) % size
    np.put_along_axis(codes, starts[:, None] + np.arange(WIDTH), sites, axis=1)
    return ["".join(row) for row in np.array(list(letters))[codes]], starts


def _search(shape: tuple[int, int, int, int, int]) -> Trial:
    count, length, shuffles, chains, sweeps = shape
    texts, starts = planted(count, length)
    run = partial(
        align.motif, texts, WIDTH, n_resamples=shuffles, chains=chains, sweeps=sweeps, rng=1
    )
    windows = (
        2 * count * (length - WIDTH + 1) * (1 + shuffles) * chains * (sweeps + _CLOSING_SWEEPS)
    )

    def is_right(motif: align.Motif) -> bool:
        return bool((motif.starts == starts).mean() >= 0.85 and motif.pvalue == 1 / (1 + shuffles))

    description = f"A motif in {count} sequences of {length}, {chains * (1 + shuffles):,} chains"
    demand = {"short": windows * (WIDTH / 3 + 1.0)}  # An addition for three letters, and a maximum.
    return Trial(description, run, is_right, windows, "windows", texts, lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "motif": Workload(_search, (8, 24, 1, 4, 6), (40, 300, 49, 32, 20), (40, 300, 999, 32, 20)),
}


def _case(letters: str) -> list[Any]:
    texts = [*planted(3, 45, letters)[0], "", letters * 5]
    motif = align.motif(texts, 7, n_resamples=1, chains=2, sweeps=2, rng=1)
    return [motif.starts, motif.strands, motif.chain_scores, motif.null_scores]


def cases() -> Iterator[Case]:
    yield "motif in DNA", partial(_case, "ACGT")
    yield "motif in proteins", partial(_case, "ACDEFGHIKLMNPQRSTVWY")
