"""Runs a kernel that takes listed pairs one by one, and that may leave some to other kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline
from gpustat.align._kernels.paths import OpLog, max_ops
from gpustat.align._kernels.plan import AlignmentPlan, PairList


def run(
    align: Callable[..., int],
    cost: Callable[[Integers, Integers], Floats],
    plan: AlignmentPlan,
    pairs: PairList,
    records: NDArray[Any],
    log: OpLog | None,
) -> Integers:
    """Call `align(columns, listed, cancelled, paths, is_left, ops)` on chunks of the pairs.

    It gets the longest target's length, and returns the number of operations that it wrote.
    `cost` takes the pairs' rows and columns. Returns the pairs that were left.
    """
    rows, columns = plan.queries.lengths[pairs.queries], plan.targets.lengths[pairs.targets]
    is_left = np.ones(pairs.size, bool)

    def work(chunk: Chunk, queries: Integers, targets: Integers, *outputs: Any) -> None:
        capacity = 0 if log is None else max_ops(rows[chunk.rows], columns[chunk.rows]).sum()
        listed, ops = (plan.starts, queries, targets), np.empty(capacity, np.uint32)
        op_count = align(columns[chunk.rows].max(), listed, chunk.cancelled, *outputs, ops)
        if log is not None:
            outputs[0]["first_op"] += log.add(ops[:op_count].copy())

    batch.run(
        work,
        pairs.size,
        CPU,
        cost=cost(rows, columns),
        label="alignment",
        inputs=[pairs.queries, pairs.targets],
        outputs=[records, is_left],
    )
    return np.flatnonzero(is_left)


@inline
def locate(listed: Any, pair: int) -> tuple[int, int, int, int]:
    """Where a pair's query starts and its length, and the same of its target."""
    (query_starts, target_starts), queries, targets = listed
    query, target = query_starts[queries[pair]], target_starts[targets[pair]]
    rows = query_starts[queries[pair] + 1] - query
    return query, rows, target, target_starts[targets[pair] + 1] - target
