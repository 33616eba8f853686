"""The twins of `cpu` on a GPU. Sums are gathered in a fixed order, so that a run repeats."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend import gpu, transfers
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.graphs import Graph
from gpustat.mixed._kernels.sparse.arguments import (
    IDENTITY,
    PASSED_ON,
    Absorbed,
    Blocks,
    Grouping,
    Step,
    Use,
    require_indexable,
)

THREADS = 256
TEAMS = THREADS, 32, 1  # The threads that share a long, a middling and a short row.
MAX_MIDDLING, MAX_SHORT = 512, 16
MAX_LONG = 4096  # A longer row is cut into pieces, which are summed afterwards.
MAX_BLOCKS, MAX_DOT_BLOCKS = 2**15, 1056
SMALL_STAGE = 4 * THREADS  # Stages of at most so many threads follow each other in one block.

_ROWS, _VECTORS = "mixed/sparse.cu", "mixed/conjugate_gradients.cu"


class Program:
    """It is captured when it first runs, so one that never does costs nothing."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._queue = partial(_run, steps)
        self._graph: Graph | None = None

    def repeat(self, times: int = 1) -> None:
        self._graph = self._graph or Graph(self._queue)
        for _ in range(times):
            self._graph.replay()


def _run(steps: Sequence[Step]) -> None:
    for step in steps:
        step()


def zeros(*shape: int) -> Array:
    return gpu.cupy().zeros(shape)


def write(target: Array, values: Array) -> None:
    if values.nbytes <= transfers.SMALL_BYTES:
        target.set(np.ascontiguousarray(values, target.dtype))
    else:
        transfers.send_staged([transfers.Pair(values, target)], transfers.mark())


class Matrix:
    """A CSR matrix whose levels are listed by stage, and then by the team that they can use.

    Args:
        rows_per_level: If above 1, each of a level's effects has a row, whose columns are effects.
    """

    def __init__(
        self, matrix: sparse.csr_array, stages: Integers | None = None, rows_per_level: int = 1
    ) -> None:
        require_indexable(matrix)
        self._pieces, self._is_by_effect = None, rows_per_level > 1
        if stages is None and np.diff(matrix.indptr).max(initial=0) > MAX_LONG:
            pieces, matrix = _in_pieces(matrix)
            self._pieces = Matrix(pieces)
        lengths = np.diff(matrix.indptr).reshape(-1, rows_per_level).max(axis=1)
        keys = 2 - np.searchsorted([MAX_SHORT, MAX_MIDDLING], lengths)
        keys += 0 if stages is None else len(TEAMS) * stages
        counts = np.bincount(keys, minlength=(keys.max(initial=0) // len(TEAMS) + 1) * len(TEAMS))
        self._threads = counts.reshape(-1, len(TEAMS)) @ TEAMS
        self._height = matrix.shape[0]
        indices = np.argsort(keys, kind="stable"), np.append(0, np.cumsum(counts))
        arrays = *indices, matrix.indptr, matrix.indices, matrix.data
        self._rows = transfers.Upload(arrays, [np.int32] * 4 + [np.float64]).finish()

    def times(
        self,
        x: Array,
        out: Array,
        blocks: Blocks = IDENTITY,
        *,
        rhs: Array = None,
        diagonal: Array = None,
        add: bool = False,
        stage: int | None = None,
    ) -> Step:
        steps, width = [], out.shape[2]
        if self._pieces:
            x = x.reshape(-1, 1, width) if self._is_by_effect else x
            sums = gpu.cupy().empty((self._pieces._height, *x.shape[1:]))
            steps, x = [self._pieces.times(x, sums)], sums
        threads = (width * self._threads).tolist()
        first, stop = (0, len(threads)) if stage is None else (stage, stage + 1)
        while first < stop:
            end = first + 1
            while end < stop and max(threads[end - 1 : end + 1]) <= SMALL_STAGE:
                end += 1
            rows = *self._rows, self._is_by_effect, first, end
            size = THREADS if end > first + 1 else threads[first]
            steps.append(_multiply(size, out, add, blocks, rhs, diagonal, x, rows))
            first = end
        return partial(_run, steps)


def _in_pieces(matrix: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The rows cut into pieces, and the matrix that sums each row's pieces."""
    starts, counts = matrix.indptr, -(-np.diff(matrix.indptr) // MAX_MIDDLING)
    firsts = np.append(0, np.cumsum(counts))
    numbers = np.arange(firsts[-1])
    within = (numbers - np.repeat(firsts[:-1], counts)) * MAX_MIDDLING
    starts = np.append(np.repeat(starts[:-1], counts) + within, starts[-1])
    pieces = sparse.csr_array((matrix.data, matrix.indices, starts), (firsts[-1], matrix.shape[1]))
    return pieces, sparse.csr_array((np.ones(len(numbers)), numbers, firsts))


def _multiply(
    threads: int,
    out: Array,
    add: bool,
    blocks: Blocks,
    rhs: Array,
    diagonal: Array = None,
    x: Array = None,
    rows: tuple[Any, ...] = (None, None, None, None, None, False, 0, 1),
) -> Step:
    has_each = blocks.matrices is not None and len(blocks.matrices) > 1
    arguments = out, *out.shape, add, *blocks, has_each, rhs, diagonal, x, *rows
    return _step(_ROWS, "multiply_rows", min(threads, MAX_BLOCKS * THREADS), *arguments)


def _step(file: str, name: str, threads: int, *arguments: Any) -> Step:
    return partial(Kernel(file, name).launch, blocks_for(threads, THREADS), THREADS, *arguments)


class Normal:
    """The designs and their transposes, so that no product needs atomic additions."""

    spare = 0

    def __init__(
        self, design: sparse.csr_array, traits: int, grouping: Grouping | None = None
    ) -> None:
        self._shape, self._height = (design.shape[0] // traits, traits), design.shape[1]
        self.order: Integers = np.arange(self._shape[0], dtype=np.int32)
        self._negated, self._transposed = Matrix(-design, None, traits), Matrix(design.T.tocsr())
        self._absorbed = grouping and (
            Matrix(-grouping.design, None, traits),
            Matrix(grouping.design.T.tocsr(), None, len(grouping.traits)),
        )

    def residual(
        self,
        x: Array,
        out: Array,
        precisions: Blocks,
        absorbed: Absorbed,
        y: Array = None,
        projected: Array = None,
    ) -> Step:
        empty, width = gpu.cupy().empty, x.shape[1]
        shape = *self._shape, width
        errors = empty(shape) if projected is None else projected.reshape(shape)
        steps = [self._negated.times(x[:, None], errors, precisions, rhs=y)]
        if self._absorbed:
            (negated, transposed), (inverses, loads, effects) = self._absorbed, absorbed
            effects = empty((*inverses.shape[:2], width)) if effects is None else effects
            steps += [
                transposed.times(errors, effects, Blocks(inverses), rhs=loads),
                negated.times(effects, errors, precisions, add=True),
            ]
        sums = out[: self._height, None]
        steps.append(self._transposed.times(errors.reshape(-1, 1, width), sums, add=True))
        return partial(_run, steps)


def transform(x: Array, out: Array, blocks: Blocks, add: bool = False) -> Step:
    return _multiply(out.size // out.shape[1], out, add, blocks, x)


def invert(
    blocks: Array,
    inverses: Array,
    precisions: Array = None,
    weights: Array = None,
    levels: Array = None,
    passed: Array = None,
) -> Step:
    count = len(blocks if levels is None else levels)
    arguments = blocks, inverses, precisions, weights, levels, passed, 2 * PASSED_ON
    return _step(_ROWS, "invert_blocks", count, count, blocks.shape[1], *arguments)


def combine(out: Array, a: Array = None, factors: Array = None, b: Array = None) -> Step:
    width = 1 if factors is None else len(factors)
    return _step(_VECTORS, "combine", out.size, out, out.size, width, a, factors, b)


def dots(a: Array, b: Array, weights: Array = None) -> tuple[Step, Array]:
    rows, k, width = a.shape
    parts = max(min(blocks_for(rows * width, 8 * THREADS), MAX_DOT_BLOCKS // k**2), 1)
    partials = gpu.cupy().empty((parts, k, k, width))
    arguments = rows, k, width, a, b, weights, partials
    return _step(_VECTORS, "partial_dots", parts * k * k * THREADS, *arguments), partials


def settle(use: Use, partials: Array, limits: Array, state: Array) -> Step:
    arguments = int(use), partials, len(partials), state.shape[1], limits, state
    return _step(_VECTORS, "settle", THREADS, *arguments)


def draw(out: Array, roots: Array, variances: Array, seed: Array, stream: int) -> Step:
    arguments = out, *out.shape[:2], roots, variances, seed, stream
    return _step(_VECTORS, "draw_probes", out.size // out.shape[1], *arguments)


def spread(out: Array, roots: Array, x: Array) -> Step:
    return draw(out, roots, x, None, 0)
