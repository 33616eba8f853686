"""Cluster mass and TFCE of one map, by labelling it afresh at every height."""

import numpy as np
from scipy.sparse.csgraph import connected_components


def clusters(heights, adjacency, threshold):
    members = np.flatnonzero(heights > threshold + 1e-9)
    count, labels = connected_components(adjacency[np.ix_(members, members)], directed=False)
    return [members[labels == label] for label in range(count)]


def scores(statistic, adjacency, signs, threshold=None, step=0.1, extent=0.5, height=2):
    """Each feature's cluster mass, or without a threshold its TFCE. `adjacency` is dense."""
    result = np.zeros(len(statistic))
    for sign in signs:
        heights = sign * statistic
        if threshold is not None:
            for members in clusters(heights, adjacency, threshold):
                result[members] = heights[members].sum()
            continue
        for level in np.arange(step, heights.max(), step):
            for members in clusters(heights, adjacency, level):
                result[members] += len(members) ** extent * level**height * step
    return result


def grid(shape, with_corners=False):
    cells = np.indices(shape).reshape(len(shape), -1).T
    gaps = np.abs(cells[:, None] - cells)
    return (gaps.max(axis=2) if with_corners else gaps.sum(axis=2)) == 1
