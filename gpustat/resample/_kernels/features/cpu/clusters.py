"""Cluster mass and TFCE, from one tree of the clusters at all heights.

Features join from the highest level down, and each becomes the parent of the clusters that it
touches (Berger and others, 2007). So all levels together cost one pass of union-find.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import store, vabs
from gpustat._backend.simd.masks import lane_bits, lowest_bit
from gpustat.resample._kernels.features.arguments import MAX_LEVELS, MAX_SCORE, Clustering
from gpustat.resample._kernels.features.cpu.scores import LANES, scores_at

# Few permutations at once keep their products in cache. If the features do not fit there either,
# more of them share each pass through memory.
_CACHE_BYTES, _FEW_PERMUTATIONS, _MANY_PERMUTATIONS = 2**22, 16, 96
Index = np.uint32  # An unsigned index needs no test for wrapping around.


def cluster_scores(
    features: Floats, designs: Floats, clustering: Clustering, maxima: Floats, keep: bool
) -> Floats | None:
    """Put each permutation's largest cluster mass or TFCE into `maxima`.

    Args:
        features: (powers, features, samples), standardised.
        designs: (permutations, columns, samples).
        keep: Whether to return every feature's mass or TFCE, as (permutations, features).
    """
    powers, count, samples = features.shape
    factors, columns = powers * designs.shape[1], features.reshape(-1, samples).T
    few = _FEW_PERMUTATIONS * max(_CACHE_BYTES // (64 * _FEW_PERMUTATIONS * factors * count), 1)
    at_once = min(few if features.nbytes <= _CACHE_BYTES else _MANY_PERMUTATIONS, len(designs))
    products = np.empty(at_once * factors * count + LANES)  # The last load runs past the end.
    kept = np.zeros((len(designs) * keep, count))
    for start in range(0, len(designs), at_once):
        piece = slice(start, start + at_once)
        rows = designs[piece].reshape(-1, samples)
        np.matmul(rows, columns, out=products[: len(rows) * powers * count].reshape(len(rows), -1))
        _cluster_scores(products, factors, clustering, maxima[piece], kept[piece])
    return kept if keep else None


@inline
def _above_floor(
    products: Floats, row: int, factors: int, rule: Clustering, members: Integers, scores: Floats
) -> int:
    """List the features that are in any cluster, with their scores, and return their number."""
    count, listed = len(rule.starts) - 1, 0
    for start in range(0, count, 64):
        bits, length = np.uint64(0), min(count - start, 64)
        for first in range(0, length, LANES):
            value = scores_at(products, row + start + first, count, factors, rule.score)
            store(scores, start + first, value)
            is_above = (vabs(value) if rule.both_signs else value) > rule.floor
            bits |= lane_bits(is_above) << np.uint64(first)
        bits &= ~np.uint64(0) >> np.uint64(64 - length)
        while bits:
            feature = Index(start + lowest_bit(bits))
            members[Index(listed)], scores[Index(listed)] = feature, scores[feature]
            listed += 1
            bits &= bits - np.uint64(1)
    return listed


@inline
def _sort_by_level(levels: Integers, listed: int, ends: Integers, order: Integers) -> None:
    """A counting sort, from the highest level down."""
    top = 0
    for k in range(listed):
        top = max(top, levels[k])
    for level in range(top + 2):
        ends[level] = 0
    for k in range(listed):
        ends[top - levels[k] + 1] += 1
    for level in range(top):
        ends[level + 1] += ends[level]
    for k in range(listed):
        order[ends[top - levels[k]]] = k
        ends[top - levels[k]] += 1


@inline
def _root(links: Integers, node: Any) -> Any:
    while links[node] != node:
        links[node] = links[links[node]]
        node = links[node]
    return node


@kernel
def _cluster_scores(
    products: Floats, factors: int, rule: Clustering, maxima: Floats, kept: Floats
) -> None:
    count = len(rule.starts) - 1
    starts, neighbours = rule.starts, rule.neighbours
    members, scores = np.empty(count, Index), np.empty(count + LANES)
    heights, levels = np.empty(count), np.empty(count, np.int32)
    order, ends = np.arange(count, dtype=Index), np.empty(MAX_LEVELS + 1, Index)
    # A node is a feature, numbered by when it joins. `signs` and `nodes` go by feature.
    signs, nodes = np.zeros(count, np.int8), np.empty(count, Index)
    links, newest, parents = np.empty(count, Index), np.empty(count, Index), np.empty(count, Index)
    sizes, totals = np.empty(count, Index), np.empty(count)
    touched = np.empty(count + 1, Index)

    for permutation in range(len(maxima)):
        row = permutation * factors * count
        listed = _above_floor(products, row, factors, rule, members, scores)
        for k in range(listed):
            score = min(abs(scores[k]), MAX_SCORE)
            height = rule.scale * score / (1 - score)
            heights[k] = height = np.sqrt(height) if rule.score.effects == 1 else height
            levels[k] = min(height * rule.levels_per_unit, MAX_LEVELS - 1)
        if rule.levels_per_unit:
            _sort_by_level(levels, listed, ends, order)

        for position in range(listed):
            node = Index(position)
            k = order[node]
            feature, sign = members[k], 1 if scores[k] > 0 else -1
            found, size, mass, root = 0, 1, heights[k], node
            for entry in range(starts[feature], starts[feature + Index(1)]):
                touched[Index(found)] = neighbour = neighbours[entry]
                found += signs[neighbour] == sign
            signs[feature], nodes[feature], links[node], parents[node] = sign, node, node, node
            for j in range(found):
                other = _root(links, nodes[touched[j]])
                if other != root:
                    child, previous = newest[other], root
                    parents[child] = node
                    mass += totals[child]
                    # The larger cluster keeps its root.
                    root = other if sizes[child] >= size else root
                    links[other] = links[previous] = root
                    size += sizes[child]
            newest[root], sizes[node], totals[node] = node, size, mass

        # A node's cluster lasts from its own level down to its parent's, which came later.
        highest = 0.0
        for position in range(listed - 1, -1, -1):
            node = Index(position)
            parent, k = parents[node], order[node]
            if rule.levels_per_unit:
                span, below = rule.height_sums[Index(levels[k])], 0.0
                if parent != node:
                    span -= rule.height_sums[Index(levels[order[parent]])]
                    below = totals[parent]
                totals[node] = below + span * rule.extents[sizes[node]]
            else:
                totals[node] = totals[parent]
            highest = max(highest, totals[node])
            signs[members[k]] = 0
            if len(kept):
                kept[permutation, members[k]] = totals[node]
        maxima[permutation] = highest
