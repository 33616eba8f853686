"""Sparse products and conjugate gradients' steps on the CPU: a right-hand side to a lane."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import fma, load, select, splat, store

TILE = 2048  # Columns. All the rows that end in one tile are done while it is in the cache.
MAX_RUN_ROWS = 8192
ENTRIES_PER_PART = 500_000
SUMS = 16  # Partial sums of a dot product, so that its additions overlap.


class Rows:
    """Sparse blocks stacked as B, in runs of rows of equal length, so that branches are regular."""

    def __init__(self, blocks: list[sparse.csr_array]) -> None:
        lengths = np.concatenate([np.diff(block.indptr) for block in blocks])
        tiles = np.concatenate([_last_columns(b.indptr, b.indices) for b in blocks]) // TILE
        keys = np.where(lengths, tiles * (lengths.max(initial=0) + 1) + lengths, -1)
        order = np.argsort(keys, kind="stable")[np.count_nonzero(lengths == 0) :]
        starts, offsets = np.append(0, np.cumsum(lengths[order])), np.zeros(len(keys), np.int64)
        offsets[order] = starts[:-1]
        changes = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._run_rows = np.union1d(changes, [*range(0, len(order), MAX_RUN_ROWS), len(order)])
        self._run_entries = starts[self._run_rows]
        self._order, self._height = order.astype(np.int32), blocks[0].shape[1]
        # Counts and halves are exact in half the bytes, and bandwidth is the limit.
        is_narrow = all(_fits_float32(block.data) for block in blocks)
        self._columns = np.empty(starts[-1], np.uint32)
        self._values = np.empty(starts[-1], np.float32 if is_narrow else np.float64)
        ends = np.cumsum([block.shape[0] for block in blocks])
        for block, block_offsets in zip(blocks, np.split(offsets, ends), strict=False):
            _move_rows(
                block.indptr, block.indices, block.data, block_offsets, self._columns, self._values
            )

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

            batch.run(work, parts, CPU, cost=len(self._values) / parts, label=None)
            for spare in targets[1:]:
                out += spare

        return multiply


def multiplier(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    """A function that returns matrix @ x."""
    return matrix.dot


def dot(a: Floats, b: Floats) -> Floats:
    """The dot product of each column of a with the same column of b."""
    return _partial_dots(a.reshape(-1), b.reshape(-1)).reshape(-1, a.shape[1]).sum(axis=0)


def step(norm: Floats, *arrays: Floats) -> None:
    """Move x to the minimum along the direction unless the goal is met; rescale the residual."""
    _step(len(norm))(norm, *arrays)


def update_direction(norm: Floats, previous: Floats, scaled: Floats, direction: Floats) -> None:
    """Make the next direction, conjugate to the last."""
    _update_direction(len(norm))(norm / np.where(previous > 0, previous, np.inf), scaled, direction)


@kernel
def _last_columns(starts: Integers, columns: Integers) -> Integers:
    last = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(last)):
        for entry in range(starts[row], starts[row + 1]):
            last[row] = max(last[row], columns[entry])
    return last


@kernel
def _fits_float32(values: Floats) -> bool:
    fitting = 0
    while fitting < len(values) and np.float32(values[fitting]) == values[fitting]:
        fitting += 1
    return fitting == len(values)


@kernel
def _move_rows(
    starts: Integers,
    columns: Integers,
    values: Floats,
    offsets: Integers,
    new_columns: Integers,
    new_values: Any,
) -> None:
    for row, offset in enumerate(offsets):
        for k in range(starts[row + 1] - starts[row]):
            new_columns[offset + k] = columns[starts[row] + k]
            new_values[offset + k] = values[starts[row] + k]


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
            elif length == 4:
                _add_run(columns, values, weights, 4, x, out, width)
            elif length == 5:
                _add_run(columns, values, weights, 5, x, out, width)
            elif length == 6:
                _add_run(columns, values, weights, 6, x, out, width)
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
        product: Floats,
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
            remaining = load(residual, at, width) - length * load(product, at, width)
            store(residual, at, remaining)
            store(scaled, at, remaining * jacobi[i])

    return step


@cache
def _update_direction(width: int) -> Any:
    @kernel
    def update_direction(betas: Floats, scaled: Floats, direction: Floats) -> None:
        beta = load(betas, 0, width)
        for at in range(0, scaled.size, width):
            store(direction, at, fma(beta, load(direction, at, width), load(scaled, at, width)))

    return update_direction
