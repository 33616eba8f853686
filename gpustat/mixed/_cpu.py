"""Sparse products and the vector steps of conjugate gradients, on the CPU.

A scalar is an array of one value, as it must be on a GPU.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend import chunks, settings
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, fma, load, splat, store

LANES = BYTES // 2  # Four registers, so that a sum's additions overlap.
ENTRIES_PER_PART = 500_000


class Rows:
    """A sparse matrix B with its rows in runs of equal length, so no branch is mispredicted."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        lengths = np.diff(matrix.indptr)
        self._order = np.argsort(lengths, kind="stable").astype(np.int32)
        ordered = matrix[self._order]
        firsts = np.flatnonzero(np.diff(lengths[self._order], prepend=-1))
        self._run_rows = np.append(firsts, len(lengths))
        self._run_entries = ordered.indptr[self._run_rows].astype(np.int64)
        self._columns, self._width = ordered.indices.astype(np.uint32), matrix.shape[1]
        with np.errstate(over="ignore"):
            narrow = ordered.data.astype(np.float32)
        # Counts and halves are exact in half the bytes, and bandwidth is the limit.
        self._values = narrow if (narrow == ordered.data).all() else ordered.data

    def normal_product(self, weights: Floats) -> Callable[[Floats, Floats], None]:
        """A function that writes B' diag(weights) B x, in one pass over B."""
        rows = self._run_rows, self._run_entries, self._columns, self._values, weights[self._order]
        # Each thread adds into a vector of its own, which must cost less to sum than it saves.
        worthwhile = len(self._values) // max(2 * self._width, ENTRIES_PER_PART)
        parts = max(min(settings.thread_count(), worthwhile), 1)
        spares = np.empty((parts - 1, self._width))

        def multiply(x: Floats, out: Floats) -> None:
            def work(chunk: Chunk) -> None:
                for part in range(chunk.start, chunk.stop):
                    _normal_product(rows, part, parts, x, spares[part - 1] if part else out)

            chunks.run(work, parts, CPU, cost=len(self._values) / parts, label=None)
            for spare in spares:
                out += spare

        return multiply


def multiplier(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    """A function that returns matrix @ x."""
    return matrix.dot


@inline
def _add_run(
    columns: Integers, values: Any, weights: Floats, length: int, x: Floats, out: Floats
) -> None:
    for row in range(len(weights)):
        total = 0.0
        for k in range(length):
            entry = np.uint64(row * length + k)
            total += values[entry] * x[columns[entry]]
        total *= weights[row]
        for k in range(length):
            entry = np.uint64(row * length + k)
            out[columns[entry]] += values[entry] * total


@kernel
def _normal_product(rows: Any, part: int, parts: int, x: Floats, out: Floats) -> None:
    """The product over one of `parts` equal shares of every run."""
    run_rows, run_entries, all_columns, all_values, all_weights = rows
    out[:] = 0
    for run in range(len(run_rows) - 1):
        count = run_rows[run + 1] - run_rows[run]
        length = (run_entries[run + 1] - run_entries[run]) // count
        start, stop = count * part // parts, count * (part + 1) // parts
        first = run_entries[run] + start * length
        columns, values = all_columns[first:], all_values[first:]
        weights = all_weights[run_rows[run] + start : run_rows[run] + stop]
        # A constant length unrolls, and most rows are records or animals with their parents.
        if length == 2:
            _add_run(columns, values, weights, 2, x, out)
        elif length == 3:
            _add_run(columns, values, weights, 3, x, out)
        else:
            _add_run(columns, values, weights, length, x, out)


@kernel
def dot(a: Floats, b: Floats) -> Floats:
    totals, whole = splat(0.0, LANES), len(a) - len(a) % LANES
    for i in range(0, whole, LANES):
        totals = fma(load(a, i, LANES), load(b, i, LANES), totals)
    by_lane = np.empty(LANES)
    store(by_lane, 0, totals)
    for i in range(whole, len(a)):
        by_lane[i - whole] += a[i] * b[i]
    return np.array([by_lane.sum()])


@kernel
def step(
    norm: Floats,
    curvature: Floats,
    goal: float,
    direction: Floats,
    image: Floats,
    jacobi: Floats,
    x: Floats,
    residual: Floats,
    scaled: Floats,
) -> None:
    """Move x to the minimum along the direction unless the goal is met; rescale the residual."""
    length = norm[0] / curvature[0] if norm[0] > goal and curvature[0] > 0 else 0.0
    for i in range(len(x)):
        x[i] += length * direction[i]
        residual[i] -= length * image[i]
        scaled[i] = jacobi[i] * residual[i]


@kernel
def turn(norm: Floats, previous: Floats, scaled: Floats, direction: Floats) -> None:
    """Make the next direction, conjugate to the last."""
    carried = norm[0] / previous[0] if previous[0] > 0 else 0.0
    for i in range(len(direction)):
        direction[i] = scaled[i] + carried * direction[i]
