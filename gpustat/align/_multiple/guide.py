"""The guide tree, as an order of the leaves and the height at which each two neighbours meet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat.align._kernels.multiple import KERNELS

MAX_LEAVES = 2048  # Of a tree from the distances of all pairs.
# Joining the nearest neighbours first aligns best, but would make a larger tree too deep.
MAX_SINGLE_LINKAGE = 128
_MAX_DISTANCES = 2**25  # In one table.
_MAX_TOTAL_WEIGHT = 2**30


@dataclass(frozen=True)
class GuideTree:
    order: Integers
    heights: Floats

    @cached_property
    def levels(self) -> list[Integers]:
        """The joins that can be made at once, each as the three leaves that bound its two groups.

        Two neighbouring groups are ready if they meet lower than either meets its other neighbour.
        """
        bounds, levels = np.arange(len(self.order) + 1), list[Integers]()
        # Equal heights are ordered like the marks of a ruler, so that they give a balanced tree.
        ranks = np.argsort(np.lexsort([bounds & -bounds, np.r_[np.inf, self.heights, np.inf]]))
        while len(bounds) > 2:
            ready = 1 + np.flatnonzero(ranks[1:-1] < np.minimum(ranks[:-2], ranks[2:]))
            levels.append(bounds[ready[:, None] + np.arange(-1, 2)])
            bounds, ranks = np.delete(bounds, ready), np.delete(ranks, ready)
        return levels

    @cached_property
    def weights(self) -> Integers:
        """By sequence. The leaves below a branch share its length (Thompson and others 1994)."""
        steps, tops = np.zeros(len(self.order) + 1), np.zeros(len(self.order))
        for first, middle, stop in map(np.transpose, self.levels):
            height = self.heights[middle - 1]
            for low, high in (first, middle), (middle, stop):
                share = (height - tops[low]) / (high - low)
                steps[low] += share
                steps[high] -= share
            tops[first] = height
        weights = np.cumsum(steps[:-1])[np.argsort(self.order)] + 1e-3
        return np.ceil(weights * (_MAX_TOTAL_WEIGHT / weights.sum())).astype(np.int64)


def guide_tree(signatures: Array, device: Device) -> GuideTree:
    """A large family is first cut into parts, along the tree of a sample of it."""
    everyone = np.arange(len(signatures))
    if len(everyone) <= MAX_LEAVES:
        return _cluster(signatures, everyone, device)
    sample = _cluster(signatures, everyone[:: -(-2 * len(everyone) // MAX_LEAVES)], device)
    blocks = np.array_split(everyone, -(-len(everyone) * len(sample.order) // _MAX_DISTANCES))
    compare = KERNELS.on(device).compare
    nearest = np.concatenate(
        [to_host(compare(signatures, rows, sample.order, device).argmin(axis=1)) for rows in blocks]
    )
    order = np.argsort(nearest, kind="stable")
    between = np.where(
        np.diff(nearest[order]), np.append(sample.heights, 0)[nearest[order[:-1]]], 0
    )
    heights, start = np.empty(len(between)), 0
    while start < len(order):
        stop = len(order)
        if stop - start > MAX_LEAVES:  # Cut at the deepest split that leaves a part of a fair size.
            earliest = start + MAX_LEAVES // 8
            stop = earliest + 1 + int(between[earliest : start + MAX_LEAVES].argmax())
            heights[stop - 1] = 1 + between[stop - 1]
        part = _cluster(signatures, order[start:stop], device)
        order[start:stop], heights[start : stop - 1], start = part.order, part.heights, stop
    return GuideTree(order, heights)


def _cluster(signatures: Array, members: Integers, device: Device) -> GuideTree:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    if len(members) == 1:
        return GuideTree(members, np.empty(0))
    distances = to_host(KERNELS.on(device).compare(signatures, members, members, device))
    is_small = len(members) <= MAX_SINGLE_LINKAGE
    merges = hierarchy.linkage(
        squareform(distances, checks=False), "single" if is_small else "average"
    )
    if is_small:  # Fragments that are equally near one sequence must join it, and not each other.
        merges[:, 2] += 1e-9 * np.arange(len(merges))
    order = hierarchy.leaves_list(merges)
    return GuideTree(members[order], squareform(hierarchy.cophenet(merges))[order[:-1], order[1:]])
