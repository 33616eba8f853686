"""Scores and traces the tasks of a plan, on either device."""

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.cigars import build_cigars
from gpustat.align._kernels.plan import UNSCORED, AlignmentPlan, Tasks
from gpustat.align._pairwise.band import can_narrow, set_band, sufficient_slack
from gpustat.align._pairwise.long_pairs import LongPair, can_store, scratch_bytes
from gpustat.align._sequences.packed import MAX_LETTERS

MAX_TASKS = 2**18  # At once, where a table's cells become tasks.


def score(plan: AlignmentPlan, tasks: Tasks, band: int | None, device: Device) -> None:
    """Fill in the scores."""
    pending = _choose_bands(plan, tasks, band, device)
    KERNELS.on(device).sweep_pairs(plan, tasks, np.flatnonzero(pending), None, device)


def trace(plan: AlignmentPlan, tasks: Tasks, band: int | None, device: Device) -> list[str]:
    """Fill in the scores and paths, and return the CIGARs."""
    _choose_bands(plan, tasks, band, device, then_traces=True)
    cigars, rows, columns = np.empty(len(tasks), object), tasks["rows"], tasks["columns"]
    is_empty = np.minimum(rows, columns) == 0
    is_long = ~is_empty & ~can_store(rows, columns, KERNELS.on(device).max_stored_cells(device))
    empty, long = np.flatnonzero(is_empty), np.flatnonzero(is_long)
    cigars[empty] = build_cigars(plan, tasks, empty, np.empty(0, np.uint8))
    KERNELS.on(device).sweep_pairs(
        plan, tasks, np.flatnonzero(~is_empty & ~is_long), cigars, device
    )

    def work(chunk: Chunk) -> None:
        for k in long[chunk.rows].tolist():
            cigars[k] = LongPair(plan, tasks[k : k + 1], device, chunk).trace()

    cost, scratch = rows[long] * (0.2 * columns[long]), scratch_bytes(plan, tasks[long], device)
    batch.run(work, len(long), device, cost=cost, label="traceback", scratch=scratch)
    return cigars.tolist()


def score_table(plan: AlignmentPlan, device: Device, *, mirrored: bool = False) -> Integers:
    """Every query with every target. A `mirrored` table is symmetric, so half is computed."""
    table = np.full((len(plan.queries), len(plan.targets)), UNSCORED)
    if plan.queries.lengths.any() and plan.targets.lengths.any():
        KERNELS.on(device).fill_table(plan, table, mirrored, device)
    size = min(MAX_TASKS, max(device.budget() // 1024, 1))
    for start in range(0, table.size, size):
        missing = start + np.flatnonzero(table.ravel()[start : start + size] == UNSCORED)
        queries, targets = np.divmod(missing, table.shape[1])
        if mirrored:
            queries, targets = queries[queries <= targets], targets[queries <= targets]
        if len(queries):
            score(plan, tasks := plan.tasks(queries, targets), None, device)
            table[queries, targets] = tasks["score"]
            if mirrored:
                table[targets, queries] = tasks["score"]
    return table


def _choose_bands(
    plan: AlignmentPlan, tasks: Tasks, band: int | None, device: Device, then_traces: bool = False
) -> NDArray[np.bool_]:
    """Set the bands, and tell which tasks are still to be scored.

    Similar sequences are first scored in a narrow band, which shows how wide it has to be. On a
    GPU that saves nothing, since a strip of lanes is wider than such a band.
    """
    rows, columns = tasks["rows"].copy(), tasks["columns"].copy()
    allowed, pending = MAX_LETTERS if band is None else band, np.minimum(rows, columns) > 0
    if device.is_gpu or not can_narrow(plan):
        set_band(tasks, allowed)
        return pending
    guess = 4 + np.minimum(rows, columns) // 32
    is_narrow = 3 * (np.abs(rows - columns) + 2 * guess) < np.maximum(rows, columns)
    tried = np.flatnonzero(pending & is_narrow & (2 * guess < allowed))
    set_band(tasks, guess)
    KERNELS.cpu.sweep_pairs(plan, tasks, tried, None, device)
    slack = np.full(len(tasks), allowed)
    sufficient = sufficient_slack(plan, rows[tried], columns[tried], tasks["score"][tried])
    slack[tried] = np.minimum(sufficient, allowed)
    pending[tried] = then_traces | (slack[tried] > guess[tried])
    tasks["score"][pending] = UNSCORED
    set_band(tasks, slack)
    return pending
