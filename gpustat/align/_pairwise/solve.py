"""Completes the tasks of a job on either device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import chunks
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.align._kernels import cpu, cuda
from gpustat.align._kernels.cigars import spell
from gpustat.align._kernels.plan import UNSCORED, Job, Tasks
from gpustat.align._pairwise.band import can_narrow, set_band, sufficient_slack
from gpustat.align._pairwise.long_pairs import LongPair, can_keep, scratch_bytes
from gpustat.align._sequences.packed import MAX_LETTERS

MAX_TASKS = 2**18  # At once, where a table's cells become tasks.


def score(job: Job, tasks: Tasks, band: int | None, device: Device) -> None:
    """Fill in the scores."""
    pending = _choose_bands(job, tasks, band, device)
    twin(device).sweep_pairs(job, tasks, np.flatnonzero(pending), None, device)


def trace(job: Job, tasks: Tasks, band: int | None, device: Device) -> list[str]:
    """Fill in the scores and paths, and return the CIGARs."""
    _choose_bands(job, tasks, band, device, then_traces=True)
    cigars, rows, columns = np.empty(len(tasks), object), tasks["rows"], tasks["columns"]
    is_empty = np.minimum(rows, columns) == 0
    is_long = ~is_empty & ~can_keep(rows, columns, twin(device).most_kept(device))
    empty, long = np.flatnonzero(is_empty), np.flatnonzero(is_long)
    cigars[empty] = spell(job, tasks, empty, np.empty(0, np.uint8))
    twin(device).sweep_pairs(job, tasks, np.flatnonzero(~is_empty & ~is_long), cigars, device)

    def work(chunk: Chunk) -> None:
        for k in long[chunk.rows].tolist():
            cigars[k] = LongPair(job, tasks[k : k + 1], twin(device), device, chunk).trace()

    cost, scratch = rows[long] * (0.2 * columns[long]), scratch_bytes(job, tasks[long], device)
    chunks.run(work, len(long), device, cost=cost, label="traceback", scratch=scratch)
    return cigars.tolist()


def score_table(job: Job, device: Device, *, mirrored: bool = False) -> Integers:
    """Every query with every target. A `mirrored` table is symmetric, so half is computed."""
    table = np.full((len(job.queries), len(job.targets)), UNSCORED)
    if job.queries.lengths.any() and job.targets.lengths.any():
        twin(device).fill_table(job, table, mirrored, device)
    most = min(MAX_TASKS, max(device.budget() // 1024, 1))
    for start in range(0, table.size, most):
        missing = start + np.flatnonzero(table.ravel()[start : start + most] == UNSCORED)
        queries, targets = np.divmod(missing, table.shape[1])
        if mirrored:
            queries, targets = queries[queries <= targets], targets[queries <= targets]
        if len(queries):
            score(job, tasks := job.tasks(queries, targets), None, device)
            table[queries, targets] = tasks["score"]
            if mirrored:
                table[targets, queries] = tasks["score"]
    return table


def twin(device: Device) -> Any:
    return cuda if device.is_gpu else cpu


def _choose_bands(
    job: Job, tasks: Tasks, band: int | None, device: Device, then_traces: bool = False
) -> NDArray[np.bool_]:
    """Set the bands, and tell which tasks are still to be scored.

    Similar sequences are first scored in a narrow band, which shows how wide it has to be. On a
    GPU that saves nothing, since a strip of lanes is wider than such a band.
    """
    rows, columns = tasks["rows"].copy(), tasks["columns"].copy()
    allowed, pending = MAX_LETTERS if band is None else band, np.minimum(rows, columns) > 0
    if device.is_gpu or not can_narrow(job):
        set_band(tasks, allowed)
        return pending
    guess = 4 + np.minimum(rows, columns) // 32
    is_narrow = 3 * (np.abs(rows - columns) + 2 * guess) < np.maximum(rows, columns)
    tried = np.flatnonzero(pending & is_narrow & (2 * guess < allowed))
    set_band(tasks, guess)
    cpu.sweep_pairs(job, tasks, tried, None, device)
    slack = np.full(len(tasks), allowed)
    sufficient = sufficient_slack(job, rows[tried], columns[tried], tasks["score"][tried])
    slack[tried] = np.minimum(sufficient, allowed)
    pending[tried] = then_traces | (slack[tried] > guess[tried])
    tasks["score"][pending] = UNSCORED
    set_band(tasks, slack)
    return pending
