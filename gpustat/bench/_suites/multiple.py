"""The workloads of multiple alignment, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align
from gpustat._backend.arrays import Integers
from gpustat.align._multiple.models import model_of
from gpustat.align._multiple.progressive import BAND_MARGIN, choose_anchors
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Alignment"

_INDELS, _MEAN_INDEL = 0.03, 3  # Their number for each substitution, and their length.


def family(
    count: int, length: int, depth: float, molecule: str = "protein", seed: int = 2026
) -> tuple[list[str], Integers]:
    """Sequences that evolved along a random tree, and the true column of each letter.

    `depth` is about the substitutions at a site between the root and a leaf. Sites have
    exponential rates, and insertions and deletions favour the fast ones.
    """
    rng, model = np.random.default_rng(seed), model_of(molecule)
    changes = model.odds[:-1, :-1] * model.background * (1 - np.eye(len(model.letters)))
    thresholds = (changes / changes.sum(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]

    def fresh(size: int) -> Any:
        """Each site's code, rate and identity."""
        codes = rng.choice(len(changes), size, p=model.background / model.background.sum())
        return np.stack([codes, rng.exponential(size=size), rng.random(size)])

    def descend(sites: Any) -> Any:
        sites, time = sites.copy(), rng.exponential(depth / (2 * np.log(count)))
        hit = np.flatnonzero(rng.exponential(size=sites.shape[1]) < time * sites[1])
        sites[0, hit] = (rng.random((len(hit), 1)) > thresholds[sites[0, hit].astype(int)]).sum(1)
        for _ in range(rng.poisson(_INDELS * time * length)):
            at = rng.choice(sites.shape[1], p=sites[1] / sites[1].sum())
            inserted, deleted = rng.permutation([rng.geometric(1 / _MEAN_INDEL), 0])
            sites = np.hstack([sites[:, :at], fresh(inserted), sites[:, at + deleted :]])
        return sites

    leaves = [fresh(length)]
    while len(leaves) < count:
        parent = leaves.pop(rng.integers(len(leaves)))
        leaves += [descend(parent), descend(parent)]
    letters = np.frombuffer(model.letters.encode(), np.uint8)
    texts = [letters[sites[0].astype(int)].tobytes().decode() for sites in leaves]
    return texts, np.unique(np.concatenate([sites[2] for sites in leaves]), return_inverse=True)[1]


def columns_of(rows: Iterable[str]) -> Integers:
    """The column of each letter of aligned rows."""
    gaps = (np.frombuffer(row.encode(), np.uint8) == ord("-") for row in rows)
    return np.concatenate([np.flatnonzero(~is_gap) for is_gap in gaps])


def sum_of_pairs(truth: Integers, rows: Iterable[str]) -> float:
    """The share of the pairs of letters in one true column that the rows put in one column too."""

    def pairs(columns: Integers) -> int:
        counts = np.unique(columns, return_counts=True)[1]
        return int(counts @ (counts - 1))

    return pairs(truth << 32 | columns_of(rows)) / pairs(truth)


def _align(molecule: str, depth: float, shape: tuple[int, int]) -> Trial:
    texts, truth = family(*shape, depth, molecule)
    lengths = np.sort([len(text) for text in texts])
    anchored = sum(lengths[choose_anchors(lengths, is_first)].sum() for is_first in (True, False))
    # A cell of a pair HMM takes 50 single-precision operations, and one of a join 10 on integers.
    demand = {
        "float64": 25.0 * anchored * lengths.sum(),
        "short": 10.0 * lengths.sum() * (2 * shape[1] if anchored else 2 * BAND_MARGIN),
    }

    def is_right(msa: align.MultipleAlignment) -> bool:
        is_intact = [row.replace("-", "") for row in msa.rows.values()] == texts
        return is_intact and sum_of_pairs(truth, msa.rows.values()) > 0.9

    kind = "proteins" if molecule == "protein" else "genomes"
    description = f"Multiple alignment of {shape[0]:,} {kind} of {shape[1]:,} letters"
    run = partial(align.multiple, align.Sequences(texts))
    return Trial(
        description, run, is_right, shape[0], "sequences", (texts, truth), lambda _: demand
    )


WORKLOADS: dict[str, Workload] = {
    "msa": Workload(partial(_align, "protein", 0.7), (6, 40), (500, 300), (20_000, 300), 3),
    "msa-genomes": Workload(partial(_align, "dna", 0.05), (3, 60), (50, 16_000), (1000, 30_000), 4),
}


def _case(molecule: str) -> list[Any]:
    texts = family(4, 36, 0.4, molecule)[0]
    return [columns_of(align.multiple([*texts, texts[0][9:25], ""]).rows.values())]


def cases() -> Iterator[Case]:
    yield "multiple alignment of proteins", partial(_case, "protein")
    yield "multiple alignment of DNA", partial(_case, "dna")
