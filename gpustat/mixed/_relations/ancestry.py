"""Walks over a pedigree. They follow one link after another, so they run on the host.

Animals are numbered from 1 here; slot 0 is the unknown parent.
"""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel

VISITS_PER_CALL = 2_000_000  # Then the kernel returns, so that Ctrl-C is seen.


def parents_first(parents: Integers) -> tuple[Integers, bool]:
    """An order with parents before offspring, and True; or the animals of a loop, and False."""
    path, order = np.empty(len(parents) + 1, np.int32), np.zeros(len(parents), np.int32)
    if depth := _place_parents_first(parents, np.zeros(len(parents), np.uint8), path, order):
        return path[np.argmax(path[:depth] == path[depth]) : depth], False
    return order, True


@kernel
def _place_parents_first(
    parents: Integers, state: Integers, path: Integers, order: Integers
) -> int:
    """Fill `order` and return 0, or return the depth at which `path` meets itself."""
    unseen, on_path, placed = 0, 1, 2
    state[0], count = placed, 1
    for youngest in range(1, len(parents)):
        path[0], depth = youngest, int(state[youngest] == unseen)
        while depth:
            animal = path[depth - 1]
            state[animal], sire, dam = on_path, parents[animal, 0], parents[animal, 1]
            parent = sire if state[sire] != placed else dam
            if state[parent] == on_path:
                path[depth] = parent
                return depth
            if state[parent] == unseen:
                path[depth], depth = parent, depth + 1
            else:
                state[animal], order[count] = placed, animal
                count, depth = count + 1, depth - 1
    return 0


def inbreeding(parents: Integers, order: Integers) -> Floats:
    """Each animal's inbreeding coefficient, by Colleau's (2002) indirect method.

    It takes one pass for each sire, over the ancestors of that sire and of his mates.
    """
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    parents = rank[parents[order]]
    if np.count_nonzero(np.bincount(parents[:, 0])) > np.count_nonzero(np.bincount(parents[:, 1])):
        parents = parents[:, ::-1].copy()  # The rarer sex takes the passes.
    calves = np.flatnonzero(parents.all(axis=1))
    calves = calves[np.argsort(parents[calves, 0], kind="stable")]
    coefficients, related = np.zeros((2, len(order)))
    coefficients[0] = -1  # Gives the Mendelian variance for unknown parents too.
    marks, done = np.zeros((3, len(order)), np.int32), 0
    while done < len(calves):
        done = _inbreed(parents, calves, done, coefficients, related, marks)
    return coefficients[rank]


@inline
def _list_ancestors(parents: Integers, animal: int, sire: int, marks: Integers, count: int) -> int:
    """Add to the list the animal and its ancestors not yet seen for this sire, parents first."""
    seen_for, path, listed = marks[0], marks[1], marks[2]
    seen_for[0], path[0] = sire, animal
    depth = int(seen_for[animal] != sire)
    while depth:
        animal = path[depth - 1]
        parent = parents[animal, 0] if seen_for[parents[animal, 0]] != sire else parents[animal, 1]
        if seen_for[parent] != sire:
            path[depth], depth = parent, depth + 1
        else:
            seen_for[animal], listed[count] = sire, animal
            count, depth = count + 1, depth - 1
    return count


@kernel
def _inbreed(
    parents: Integers,
    calves: Integers,
    done: int,
    coefficients: Floats,
    related: Floats,
    marks: Integers,
) -> int:
    """Compute inbreeding for some more sires' families, and return how many calves are done.

    `related` becomes the sire's column of A = L D L': up through L', times D, and down through L.
    """
    listed, visits = marks[2], 0
    while done < len(calves) and visits < VISITS_PER_CALL:
        sire, first = parents[calves[done], 0], done
        count = _list_ancestors(parents, sire, sire, marks, 0)
        related[sire] = 1
        for animal in listed[:count][::-1]:
            father, mother = parents[animal, 0], parents[animal, 1]
            related[father] += related[animal] / 2
            related[mother] += related[animal] / 2
            related[animal] *= 0.5 - (coefficients[father] + coefficients[mother]) / 4
        related[0] = 0
        while done < len(calves) and parents[calves[done], 0] == sire:
            count = _list_ancestors(parents, parents[calves[done], 1], sire, marks, count)
            done += 1
        for animal in listed[:count]:
            related[animal] += (related[parents[animal, 0]] + related[parents[animal, 1]]) / 2
        for calf in calves[first:done]:
            coefficients[calf] = related[parents[calf, 1]] / 2
        for animal in listed[:count]:
            related[animal] = 0
        visits += count
    return done
