"""Bootstrap support for the splits of a tree."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat.align._kernels.trees.shapes import rooted, subtree_sums
from gpustat.align._trees import search
from gpustat.align._trees.conversion import taxa_of
from gpustat.align._trees.joining import joined
from gpustat.align._trees.likelihood import Likelihood
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.tree import Tree

if TYPE_CHECKING:
    import pandas as pd

# A shorter branch, in substitutions over all columns, has no evidence. Counting it would give
# identical sequences the support of whichever order the search happens to leave them in.
MIN_SUBSTITUTIONS = 0.05
_BATCH_BYTES = 2**28


def with_support(
    tree: Tree, likelihood: Likelihood, resamples: int, key: int
) -> tuple[Tree, "pd.Series | None"]:
    """The tree with percentages as its inner labels, and the shares by split."""
    if not resamples:
        return tree, None
    import pandas as pd

    patterns, splits = likelihood.patterns, tree._splits()
    # A split is known by the sum of its taxa's random codes, on the side where that is smaller.
    codes, leaves = (
        np.random.default_rng(0).integers(2**62, size=len(patterns.names)),
        np.zeros(len(tree.parents), np.int64),
    )
    leaves[tree._is_leaf()] = codes[taxa_of([tree], patterns.names)]
    wanted, counts = (
        _hashes(tree.parents[None], leaves[None])[0, list(splits.values())],
        np.zeros((resamples, len(splits)), bool),
    )

    def work(chunk: Chunk, found: Integers) -> None:
        weights = _resampled(patterns, key, chunk)
        forest = joined(patterns, likelihood.spectra, weights, likelihood.device)
        search.climb(likelihood.weighted(weights), forest)
        arrows, parents = rooted(forest.inputs, np.zeros(chunk.size, int))
        rows, branches = np.arange(chunk.size)[:, None], arrows >> 1
        is_leaf = (arrows >= 0) & (arrows < 2 * forest.taxa) & (arrows % 2 == 0)
        hashes = _hashes(parents, codes[branches * is_leaf] * is_leaf)
        has_evidence = forest.lengths[rows, branches] * len(patterns.columns) > MIN_SUBSTITUTIONS
        found[...] = np.isin(wanted + rows, (hashes + rows)[has_evidence])

    if splits:
        taxa, device = len(patterns.names), likelihood.device
        size = taxa * (24 * taxa + 8 * len(patterns.weights) + 40_000) + 8 * len(patterns.columns)
        # The searches of a batch advance together, and share their steps among threads themselves.
        most = max(min(_BATCH_BYTES, device.budget() // 2) // size, 1)
        batch.run(
            work,
            resamples,
            CPU,
            cost=1,
            label="bootstrap",
            outputs=[counts],
            max_size=most,
            schedule="in order",
        )
    shares, labels = counts.mean(axis=0), list(tree.labels)
    for node, share in zip(splits.values(), shares, strict=True):
        labels[node] = f"{100 * share:.0f}"
    index = pd.Index(list(splits), object, name="split")
    return replace(tree, labels=tuple(labels)), pd.Series(shares, index, name="support")


def _hashes(parents: Integers, leaves: Integers) -> Integers:
    sums = subtree_sums(parents, leaves.astype(np.uint64))
    return np.minimum(sums, sums[:, -1:] - sums).astype(np.int64)


def _resampled(patterns: Patterns, key: int, chunk: Chunk) -> Floats:
    """How often each pattern is among the columns that `resample` draws for these replicates."""
    from gpustat.resample._kernels import kernels
    from gpustat.resample._kernels.arguments import Draws
    from gpustat.resample._schemes.cases import urn_of

    sites, size = len(patterns.columns), len(patterns.weights)
    columns = kernels(CPU).list_draws(1, urn_of(sites, sites, CPU), Draws(key), chunk)[0]
    cells = patterns.columns[columns] + size * np.arange(chunk.size)[:, None]
    return np.bincount(cells.ravel(), minlength=chunk.size * size).reshape(-1, size).astype(float)
