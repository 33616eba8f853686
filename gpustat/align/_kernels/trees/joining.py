"""Neighbour joining, which is a sequence of small steps and so runs on the host."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import kernel
from gpustat._backend.linking import keep_loops_plain


def join_neighbors(distances: Floats) -> tuple[Integers, Floats]:
    """The joins and the nodes' lengths for a stack of square matrices, which it overwrites."""
    count, taxa, _ = distances.shape
    joins, lengths = np.empty((count, taxa - 1, 2), np.int32), np.zeros((count, 2 * taxa - 1))
    nodes, bounds = np.tile(np.arange(taxa), (count, 1)), np.full((count, taxa), -np.inf)
    _join(distances, distances.sum(axis=2) / max(taxa - 2, 1), nodes, bounds, joins, lengths)
    return joins, np.maximum(lengths, 0)


@kernel
def _join(
    matrices: Floats,
    all_means: Floats,
    all_nodes: Integers,
    all_bounds: Floats,
    joins: Integers,
    lengths: Floats,
) -> None:
    """Join the pair with the least d[i, j] - means[i] - means[j] (Saitou and Nei 1987).

    bounds[i] is at most the least d[i, j] - means[j], so that few rows have to be searched.
    """
    keep_loops_plain()
    matrices, all_means, all_nodes, all_bounds = borrowed(
        (matrices, all_means, all_nodes, all_bounds)
    )
    taxa = matrices.shape[1]
    for tree in range(len(matrices)):
        d, means, nodes, bounds = matrices[tree], all_means[tree], all_nodes[tree], all_bounds[tree]
        for size in range(taxa, 1, -1):
            best, low, high = np.inf, 0, 1
            for i in range(size):
                if bounds[i] - means[i] < best:
                    least, nearest = np.inf, 0
                    for j in range(size):
                        if d[i, j] - means[j] < least and j != i:
                            least, nearest = d[i, j] - means[j], j
                    bounds[i] = least
                    if least - means[i] < best:
                        best, low, high = least - means[i], min(i, nearest), max(i, nearest)
            apart, last = d[low, high], size - 1
            joins[tree, taxa - size, 0], joins[tree, taxa - size, 1] = nodes[low], nodes[high]
            lengths[tree, nodes[low]] = (apart + means[low] - means[high]) / 2
            lengths[tree, nodes[high]] = (apart - means[low] + means[high]) / 2
            total, rise, divisor = 0.0, -np.inf, max(size - 3, 1)
            for j in range(size):
                if j != low and j != high:
                    joined = (d[low, j] + d[high, j] - apart) / 2
                    mean = (means[j] * (size - 2) - joined - apart) / divisor
                    total, rise, means[j] = total + joined, max(rise, mean - means[j]), mean
                    d[low, j] = d[j, low] = joined
            nodes[low], means[low], bounds[low] = 2 * taxa - size, total / divisor, -np.inf
            if size == 3:  # The last two nodes share the branch between them equally.
                means[0] = means[1] = means[2] = 0
            for j in range(size):
                bounds[j] = min(bounds[j] - max(rise, -1.0), d[low, j] - means[low])
                d[high, j] = d[j, high] = d[last, j]
            nodes[high], means[high], bounds[high] = nodes[last], means[last], bounds[last]
