"""Steps that compute each level on its own: sparse rows, and small blocks."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import keep_loop_rolled
from gpustat._backend.jit import inline
from gpustat._backend.linking import pointer
from gpustat._backend.programs import Step
from gpustat._backend.simd import constant_or, fma, load, prefetch, splat, stack, store
from gpustat.mixed._kernels.sparse.arguments import (
    IDENTITY,
    PASSED_ON,
    WIDTH,
    Blocks,
    require_indexable,
)

SMALL_STAGE = 8192  # Stages with fewer rows and entries follow each other in one thread.
TILE = 2048  # Rows that are sorted by their length, so that branches are regular.
AHEAD = 48  # Entries. A wide row takes a cache line, which is asked for so much earlier.
MAX_K = 100
LARGE = 200_000  # So many values are worth the time to compile a kernel for their sizes.

NO_VECTOR, NO_FLOATS, NO_INTEGERS = np.empty((0, 0, 0)), np.empty(0), np.empty(0, np.int32)
_NO_ROWS = NO_INTEGERS, NO_INTEGERS, NO_INTEGERS, NO_FLOATS


def given(array: Any, empty: Any) -> Any:
    """Kernels take an empty array for None, which would compile them again."""
    return empty if array is None else array


@inline
def has(length: int, known: int) -> bool:
    """Whether an array was given. Where that is `known`, and not -1, the test is compiled away."""
    return length > 0 if known < 0 else known > 0


def presence(arrays: Iterable[Any], is_known: bool = True) -> tuple[int, ...]:
    """What `has` may know of each array."""
    return tuple(int(array.size > 0) if is_known else -1 for array in arrays)


def block_arrays(blocks: Blocks) -> tuple[Any, ...]:
    return tuple(map(given, blocks, (NO_VECTOR, NO_INTEGERS, NO_FLOATS)))


class Matrix:
    def __init__(self, matrix: sparse.csr_array, stages: Integers | None = None) -> None:
        require_indexable(matrix)
        count, targets, bounds = matrix.shape[0], NO_INTEGERS, np.array([0, matrix.shape[0]])
        lengths = np.diff(matrix.indptr)
        if stages is not None:
            keys = (stages.astype(np.int64) << 32) + np.arange(count) // TILE * 32
            keys += lengths.clip(max=31)
            bounds = np.append(0, np.cumsum(np.bincount(stages)))
            if (np.diff(keys) < 0).any():
                targets = np.argsort(keys, kind="stable").astype(np.int32)
                matrix = matrix[targets]
        starts, columns = (np.asarray(a, np.int32) for a in (matrix.indptr, matrix.indices))
        # Rows that are all pairs, such as animals' parents, need no starts.
        starts = NO_INTEGERS if (lengths == 2).all() else starts
        self._rows = targets, starts, columns, np.asarray(matrix.data, np.float64)
        self._bounds, self._work = bounds.tolist(), (matrix.indptr[bounds] + bounds).tolist()
        is_small = np.diff(self._work) < SMALL_STAGE
        cuts = np.flatnonzero(~(is_small[1:] & is_small[:-1])) + 1
        self._runs = list(pairwise([0, *cuts.tolist(), len(is_small)]))

    def times(
        self,
        x: Floats,
        out: Floats,
        blocks: Blocks = IDENTITY,
        *,
        rhs: Floats | None = None,
        diagonal: Floats | None = None,
        add: bool = False,
        stage: int | None = None,
    ) -> list[Step]:
        whole, steps = _step(self._rows, x, rhs, diagonal, blocks, add, out), []
        for first, stop in self._runs if stage is None else [(stage, stage + 1)]:
            rows = range(self._bounds[first], self._bounds[stop])
            cost = whole.cost * (self._work[stop] - self._work[first]) / max(len(rows), 1)
            steps.append(whole._replace(items=rows, cost=cost, in_order=stop > first + 1))
        return steps


def transform(x: Floats, out: Floats, blocks: Blocks, add: bool = False) -> list[Step]:
    return [_step(_NO_ROWS, NO_VECTOR, x, None, blocks, add, out)]


def invert(
    blocks: Floats,
    inverses: Floats,
    precisions: Floats | None = None,
    weights: Floats | None = None,
    levels: Integers | None = None,
    passed: Floats | None = None,
) -> list[Step]:
    count, k = len(given(levels, blocks)), blocks.shape[1]
    priors = given(precisions, NO_FLOATS), given(weights, NO_FLOATS), given(levels, NO_INTEGERS)
    arguments = blocks, inverses, *priors, given(passed, NO_VECTOR)
    return [Step(_invert, range(count), arguments, 4 + k**3)]


def _step(
    rows: tuple[Any, ...],
    x: Floats,
    rhs: Floats | None,
    diagonal: Floats | None,
    blocks: Blocks,
    add: bool,
    out: Floats,
) -> Step:
    count, k, width = out.shape
    inputs = x, given(rhs, NO_VECTOR), given(diagonal, NO_FLOATS), *block_arrays(blocks)
    is_large = out.size >= LARGE and k <= 4
    # Only what every iteration runs on a large pedigree gets a kernel of its own: the sweeps, and
    # the plain product whose rows are sorted.
    is_known = is_large and (diagonal is not None or (blocks is IDENTITY and len(rows[0]) > 0))
    known = *presence((*rows[:3], *inputs[1:]), is_known), int(add) if is_known else -1
    if width in (1, WIDTH) and (k == 1 or is_large):
        times = _times(k, width, known)
    else:
        times = _times(None, WIDTH if width == WIDTH else None, known)
    return Step(times, range(count), (*rows, *inputs, int(add), out), k * (1 + width // 4))


@inline
def _add_entry(
    sums: Any, x: Floats, column: int, value: float, k: int, width: int, lane: int, lanes: int
) -> None:
    for a in range(k):
        sums[a] = fma(load(x, (column * k + a) * width + lane, lanes), value, sums[a])


@cache
def _times(known_k: int | None, known_width: int | None, known: tuple[int, ...]) -> Any:
    has_targets, has_starts, has_columns, has_rhs, has_diagonal = known[:5]
    has_matrices, has_index, has_scales, adds = known[5:]
    lanes, capacity = known_width or 1, known_k or MAX_K

    def times(
        start: int,
        stop: int,
        targets: Integers,
        starts: Integers,
        columns: Integers,
        values: Floats,
        x: Floats,
        rhs: Floats,
        diagonal: Floats,
        matrices: Floats,
        index: Integers,
        scales: Floats,
        add: int,
        out: Floats,
    ) -> None:
        k, width = constant_or(known_k, out.shape[1]), constant_or(known_width, out.shape[2])
        # Adding to -0 changes no number, so the compiler drops such additions.
        empty, stride = splat(-0.0, lanes), np.int64(adds >= 0 or len(matrices) > 1)
        sums = stack(empty, capacity)
        column_of, value_of, start_of = pointer(columns, 0), pointer(values, 0), pointer(starts, 0)
        for row in range(start, stop):
            i = pointer(targets, 0)[row] if has(len(targets), has_targets) else row
            if lanes > 1 and has(len(targets), has_targets):
                later = pointer(targets, 0)[min(row + AHEAD, stop - 1)] * k * width
                prefetch(out, later)
                prefetch(rhs, later if has(len(rhs), has_rhs) else 0)
            for lane in range(0, width, lanes):
                first = i * k * width + lane
                for a in range(k):
                    sums[a] = empty
                if has(len(starts), has_starts):
                    for entry in range(np.int64(start_of[row]), start_of[row + 1]):
                        keep_loop_rolled()
                        if lanes > 1:
                            prefetch(x, column_of[min(entry + AHEAD, len(columns) - 1)] * k * width)
                        _add_entry(
                            sums, x, column_of[entry], value_of[entry], k, width, lane, lanes
                        )
                elif has(len(columns), has_columns):
                    for entry in (2 * row, 2 * row + 1):
                        _add_entry(
                            sums, x, column_of[entry], value_of[entry], k, width, lane, lanes
                        )
                for a in range(k):
                    if has(len(diagonal), has_diagonal):
                        sums[a] *= pointer(diagonal, 0)[a]
                    if has(len(rhs), has_rhs):
                        sums[a] += load(rhs, first + a * width, lanes)
                    if has(len(scales), has_scales):
                        sums[a] *= pointer(scales, 0)[i]
                number = pointer(index, 0)[i] if has(len(index), has_index) else i * stride
                matrix = pointer(matrices, number * k * k)
                for a in range(k):
                    total = load(out, first + a * width, lanes) if has(add, adds) else empty
                    if has(len(matrices), has_matrices):
                        for b in range(k):
                            total = fma(sums[b], matrix[a * k + b], total)
                    else:
                        total += sums[a]
                    store(out, first + a * width, total)

    return times


def _invert(
    start: int,
    stop: int,
    blocks: Floats,
    inverses: Floats,
    precisions: Floats,
    weights: Floats,
    levels: Integers,
    passed: Floats,
) -> None:
    k, prior = blocks.shape[1], pointer(precisions, 0)
    for position in range(start, stop):
        i = levels[position] if len(levels) else position
        block, inverse = pointer(blocks, i * k * k), pointer(inverses, i * k * k)
        weight = pointer(weights, 0)[i] if len(weights) else 0.0
        for entry in range(k * k):
            keep_loop_rolled()
            inverse[entry] = block[entry]
        for j in range(k):  # Gauss-Jordan.
            pivot = inverse[j * k + j]
            if len(precisions):
                pivot = pivot + weight * prior[j] if prior[j] > 0 else 0.0
            pivot, inverse[j * k + j] = 1 / pivot if pivot > 0 else 0.0, 1
            for b in range(k):
                keep_loop_rolled()
                inverse[j * k + b] *= pivot
            for a in range(k):
                if a != j:
                    multiple, inverse[a * k + j] = inverse[a * k + j], 0
                    for b in range(k):
                        keep_loop_rolled()
                        inverse[a * k + b] -= multiple * inverse[j * k + b]
        for a in range(k if len(passed) else 0):
            for b in range(k):
                keep_loop_rolled()
                share = (a == b) - inverse[a * k + b] * weight * prior[b]
                pointer(passed, i * k * k)[a * k + b] = 2 * PASSED_ON * prior[a] * share
