"""A preconditioner for a pedigree term on the CPU: an incomplete block Cholesky factorisation.

Animals are eliminated from the youngest up. Each passes what is known of it to its parents, and
only the link that this makes between two mates is dropped. Block Jacobi, in contrast, moves
information one generation an iteration. A GPU keeps to that, since a sweep would cost it a launch
for each generation.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel
from gpustat._backend.simd import fma, load, splat, stack, store
from gpustat.mixed._relations.relation import Relation

# Of an animal's information, the part that each parent gets: 1/4 would be exact if the mate were
# known, and 1/2 if the mates erred alike.
PASSED_ON = 0.375


def pedigree_preconditioner(
    relation: Relation, data: Floats, precisions: Floats, axes: Floats, is_active: Any
) -> Callable[[Floats], None]:
    """A function that applies the preconditioner in place to the term's unknowns.

    Args:
        data: Each animal's block of the equations without the prior. It is overwritten.
        precisions: The prior's along each of the `axes`, for a Mendelian variance of 1.
    """
    k, groups = len(precisions), relation.groups
    links = relation.parents, relation.order, relation.precisions, precisions
    # Groups are not stored along the axes. Those constrained to 0 get a very strong prior.
    rotations = axes.T * is_active[groups, None, :]
    data[groups] += 1e3 * precisions.max() * (axes.T * ~is_active[groups, None, :]) @ axes
    _factorise(links, data)

    def apply(values: Floats) -> None:
        by_level = values.reshape(len(relation), k, -1)
        by_level[groups] = rotations @ by_level[groups]
        _sweep(k, values.shape[1])(links, data, values)
        by_level[groups] = rotations.mT @ by_level[groups]

    return apply


@kernel
def _factorise(links: Any, blocks: Floats) -> None:
    """Replace each block by the inverse of its pivot S, the block plus the prior's P."""
    parents, order, mendelian_precisions, precisions = links
    k = len(precisions)
    for i in order[::-1]:
        weight = mendelian_precisions[i]
        for a in range(k):
            blocks[i, a, a] += weight * precisions[a]
        for j in range(k):  # Gauss-Jordan, which skips an axis without unknowns.
            pivot = 1 / blocks[i, j, j] if precisions[j] > 0 and blocks[i, j, j] > 0 else 0.0
            blocks[i, j, j] = 1
            for b in range(k):
                blocks[i, j, b] *= pivot
            for a in range(k):
                if a != j:
                    multiple, blocks[i, a, j] = blocks[i, a, j], 0
                    for b in range(k):
                        blocks[i, a, b] -= multiple * blocks[i, j, b]
        for parent in (parents[i, 0], parents[i, 1]):
            if parent >= 0:
                for a in range(k):
                    for b in range(k):  # P - P inverse(S) P
                        passed = (a == b) - blocks[i, a, b] * weight * precisions[b]
                        blocks[parent, a, b] += PASSED_ON * weight * precisions[a] * passed


@cache
def _sweep(k: int, width: int) -> Any:
    @kernel
    def sweep(links: Any, inverses: Floats, values: Floats) -> None:
        parents, order, mendelian_precisions, precisions = links
        zero = splat(0.0, width)
        rhs, from_parents = stack(zero, k), stack(zero, k)
        for position in range(len(order) - 1, -1, -1):
            i = np.uint64(order[position])
            sire, dam, first = parents[i, 0], parents[i, 1], np.int64(i) * k
            for a in range(k):
                rhs[a] = load(values, (first + a) * width, width)
            for a in range(k):
                total = zero
                for b in range(k):
                    total = fma(rhs[b], inverses[i, a, b], total)
                store(values, (first + a) * width, total)
                total *= 0.5 * mendelian_precisions[i] * precisions[a]
                for parent in (sire, dam):
                    if parent >= 0:
                        at = (parent * k + a) * width
                        store(values, at, load(values, at, width) + total)
        for position in range(len(order)):
            i = np.uint64(order[position])
            sire, dam, first = parents[i, 0], parents[i, 1], np.int64(i) * k
            for a in range(k):
                total = zero
                for parent in (sire, dam):
                    if parent >= 0:
                        total += load(values, (parent * k + a) * width, width)
                from_parents[a] = total * (0.5 * mendelian_precisions[i] * precisions[a])
            for a in range(k):
                total = load(values, (first + a) * width, width)
                for b in range(k):
                    total = fma(from_parents[b], inverses[i, a, b], total)
                store(values, (first + a) * width, total)

    return sweep
