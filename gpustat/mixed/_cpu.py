"""Sparse products and the vector steps of conjugate gradients on the CPU: a right-hand side to a lane."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend import chunks, settings
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import fma, load, select, splat, store

TILE = 2048  # Columns. All the rows that end in one tile are done while it is in the cache.
LONGEST_RUN = 8192
ENTRIES_PER_PART = 500_000
SUMS = 16  # Partial sums of a dot product, so that its additions overlap.


class Rows:
    """A sparse matrix B with its rows in runs of equal length, so no branch is mispredicted."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        lengths = np.diff(matrix.indptr)
        filled = np.flatnonzero(lengths).astype(np.int32)
        tiles = matrix.indices[matrix.indptr[1:][filled] - 1].astype(np.int64) // TILE
        keys = tiles * (lengths.max(initial=0) + 1) + lengths[filled]
        order = np.argsort(keys, kind="stable")
        self._order, self._height = filled[order], matrix.shape[1]
        ordered = matrix[self._order]
        changes = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._run_rows = np.union1d(changes, [*range(0, len(order), LONGEST_RUN), len(order)])
        self._run_entries = ordered.indptr[self._run_rows].astype(np.int64)
        self._columns = ordered.indices.astype(np.uint32)
        with np.errstate(over="ignore"):
            narrow = ordered.data.astype(np.float32)
        # Counts and halves are exact in half the bytes, and bandwidth is the limit.
        self._values = narrow if (narrow == ordered.data).all() else ordered.data

    def normal_product(self, weights: Floats) -> Callable[[Floats, Floats], None]:
        """A function that writes B' diag(weights) B x, in one pass over B."""
        rows = self._run_rows, self._run_entries, self._columns, self._values, weights[self._order]
        # Each thread adds into a vector of its own, which must cost less to sum than it saves.
        worthwhile = len(self._values) // max(2 * self._height, ENTRIES_PER_PART)
        parts = max(min(settings.thread_count(), worthwhile), 1)
        cuts = np.searchsorted(
            self._run_entries, np.linspace(0, len(self._values), parts + 1)
        ).tolist()
        spares_for = cache(lambda width: np.empty((parts - 1, self._height, width)))

        def multiply(x: Floats, out: Floats) -> None:
            targets = [out, *spares_for(x.shape[1])]

            def work(chunk: Chunk) -> None:
                for part in range(chunk.start, chunk.stop):
                    targets[part][:] = 0
                    _normal_product(x.shape[1])(rows, cuts[part], cuts[part + 1], x, targets[part])

            chunks.run(work, parts, CPU, cost=len(self._values) / parts, label=None)
            for spare in targets[1:]:
                out += spare

        return multiply


def multiplier(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    """A function that returns matrix @ x."""
    return matrix.dot


def dot(a: Floats, b: Floats) -> Floats:
    """Of each column of a with the same column of b."""
    return _partial_dots(a.reshape(-1), b.reshape(-1)).reshape(-1, a.shape[1]).sum(axis=0)


def step(norm: Floats, *arrays: Floats) -> None:
    """Move x to the minimum along the direction unless the goal is met; rescale the residual."""
    _step(len(norm))(norm, *arrays)


def turn(norm: Floats, previous: Floats, scaled: Floats, direction: Floats) -> None:
    """Make the next direction, conjugate to the last."""
    _turn(len(norm))(norm / np.where(previous > 0, previous, np.inf), scaled, direction)


@inline
def _add_run(
    columns: Integers, values: Any, weights: Floats, length: int, x: Floats, out: Floats, width: int
) -> None:
    for row in range(len(weights)):
        total = splat(0.0, width)
        for k in range(length):
            entry = np.uint64(row * length + k)
            total = fma(load(x, columns[entry] * width, width), values[entry], total)
        total *= weights[row]
        for k in range(length):
            entry = np.uint64(row * length + k)
            at = columns[entry] * width
            store(out, at, fma(total, values[entry], load(out, at, width)))


@cache
def _normal_product(width: int) -> Any:
    @kernel
    def normal_product(rows: Any, first_run: int, last_run: int, x: Floats, out: Floats) -> None:
        run_rows, run_entries, all_columns, all_values, all_weights = rows
        for run in range(first_run, last_run):
            weights = all_weights[run_rows[run] : run_rows[run + 1]]
            length = (run_entries[run + 1] - run_entries[run]) // len(weights)
            columns, values = all_columns[run_entries[run] :], all_values[run_entries[run] :]
            # A constant length unrolls, and most rows are records or animals with their parents.
            if length == 2:
                _add_run(columns, values, weights, 2, x, out, width)
            elif length == 3:
                _add_run(columns, values, weights, 3, x, out, width)
            else:
                _add_run(columns, values, weights, length, x, out, width)

    return normal_product


@kernel
def _partial_dots(a: Floats, b: Floats) -> Floats:
    totals, whole = splat(0.0, SUMS), len(a) - len(a) % SUMS
    for i in range(0, whole, SUMS):
        totals = fma(load(a, i, SUMS), load(b, i, SUMS), totals)
    partial = np.empty(SUMS)
    store(partial, 0, totals)
    for i in range(whole, len(a)):
        partial[i - whole] += a[i] * b[i]
    return partial


@cache
def _step(width: int) -> Any:
    @kernel
    def step(
        norms: Floats,
        curvatures: Floats,
        goals: Floats,
        direction: Floats,
        image: Floats,
        jacobi: Floats,
        x: Floats,
        residual: Floats,
        scaled: Floats,
    ) -> None:
        norm, curvature = load(norms, 0, width), load(curvatures, 0, width)
        length = select((norm > load(goals, 0, width)) & (curvature > 0.0), norm / curvature, 0.0)
        for i in range(len(jacobi)):
            at = i * width
            store(x, at, fma(length, load(direction, at, width), load(x, at, width)))
            remaining = load(residual, at, width) - length * load(image, at, width)
            store(residual, at, remaining)
            store(scaled, at, remaining * jacobi[i])

    return step


@cache
def _turn(width: int) -> Any:
    @kernel
    def turn(carried: Floats, scaled: Floats, direction: Floats) -> None:
        share = load(carried, 0, width)
        for at in range(0, scaled.size, width):
            store(direction, at, fma(share, load(direction, at, width), load(scaled, at, width)))

    return turn
