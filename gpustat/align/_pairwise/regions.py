"""Local alignments that keep to a region of their pair's matrix.

A region is a row of six bounds. It holds the query's letters from `TOP` up to `BOTTOM`, the
target's from `LEFT` up to `RIGHT`, and the cells with `LOW` <= column - row <= `HIGH`. The bounds
may lie outside the matrix.
"""

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise import solve
from gpustat.align._sequences.packed import MAX_LETTERS

TOP, BOTTOM, LEFT, RIGHT, LOW, HIGH = range(6)
WHOLE = np.array([0, 1, 0, 1, -1, 1]) * MAX_LETTERS


def corners(plan: AlignmentPlan, pairs: tuple[Integers, Integers], regions: Integers) -> Integers:
    """The top, bottom, left and right of the least rectangle of the matrix around each region."""
    top, bottom, left, right, low, high = regions.T
    left, right = np.maximum(left, 0), np.minimum(right, plan.targets.lengths[pairs[1]])
    top = np.maximum(np.maximum(top, 0), left - high)
    bottom = np.minimum(np.minimum(bottom, plan.queries.lengths[pairs[0]]), right - low)
    return np.array([top, bottom, np.maximum(left, top + low), np.minimum(right, bottom + high)])


def align_regions(
    plan: AlignmentPlan,
    pairs: tuple[Integers, Integers],
    regions: Integers | None,
    device: Device,
    *,
    traceback: bool = False,
) -> Paths:
    """No region is empty, and None stands for whole pairs. Paths count as in the whole pair."""
    if regions is None:
        return solve.align_pairs(plan, plan.pairs(*pairs), device, traceback=traceback)
    tasks, (top, bottom, left, right) = plan.tasks(*pairs), corners(plan, pairs, regions)
    tasks["query"] += top
    tasks["target"] += left
    tasks["rows"], tasks["columns"] = bottom - top, right - left
    tasks["low"] = np.maximum(regions[:, LOW] - (left - top), top - bottom)
    tasks["high"] = np.minimum(regions[:, HIGH] - (left - top), right - left)
    paths = solve.align_tasks(plan, tasks, device, traceback=traceback)
    for field, start in ("row", top), ("end_row", top), ("column", left), ("end_column", left):
        paths.records[field] += start
    return paths
