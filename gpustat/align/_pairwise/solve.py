"""Scores and traces the pairs of a plan, on either device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.paths import DELETION, INSERTION, MOVE_BITS, PATH, OpLog, Paths
from gpustat.align._kernels.plan import UNSCORED, AlignmentPlan, PairList, Tasks, is_banded
from gpustat.align._pairwise import stretches
from gpustat.align._pairwise.band import can_narrow, set_band, sufficient_slack
from gpustat.align._pairwise.long_pairs import LongPair, scratch_bytes
from gpustat.align._sequences.packed import MAX_LETTERS

MAX_TASKS = 2**18  # At once, where a table's cells become pairs.
MIN_BIT_VECTOR_ROWS = 64  # Against shorter queries, a lane to each target beats bit vectors.
MIN_BAND_CELLS = 2**18  # Fewer are swept sooner than a band is tried.
MIN_GPU_BAND_CELLS = 2**31  # Fewer leave a GPU idle in part, so that a band would save no time.
MIN_GPU_BAND_LENGTH = 1024  # A GPU's strips of lanes are wider than the band of a shorter pair.


def score_pairs(plan: AlignmentPlan, pairs: PairList, device: Device) -> Integers:
    return align_pairs(plan, pairs, device).records["score"].copy()


def align_pairs(
    plan: AlignmentPlan,
    pairs: PairList,
    device: Device,
    *,
    traceback: bool = False,
    band: int | None = None,
) -> Paths:
    """The fast kernels take the pairs that suit them, and the rest become tasks."""
    records, log = np.empty(pairs.size, PATH), OpLog() if traceback else None
    if band is None and pairs.cells:
        rest = KERNELS.on(device).align_listed(plan, pairs, records, log, device)
    else:
        rest = np.arange(pairs.size)
    if len(rest):
        tasks = plan.tasks(pairs.queries[rest], pairs.targets[rest])
        records[rest] = _solve(plan, tasks, band, log, device)
    return Paths(records, None if log is None else log.joined())


def align_tasks(
    plan: AlignmentPlan, tasks: Tasks, device: Device, *, traceback: bool = False
) -> Paths:
    """Tasks may be pieces of sequences, and have bands. A path counts from its piece's start."""
    log = OpLog() if traceback else None
    records = _solve(plan, tasks, None, log, device).astype(PATH)
    return Paths(records, None if log is None else log.joined())


def score_table(plan: AlignmentPlan, device: Device, *, mirrored: bool = False) -> Integers:
    """Every query with every target. A `mirrored` table is symmetric, so half is computed."""
    table = np.empty((len(plan.queries), len(plan.targets)), np.int64)
    return _fill(plan, table, mirrored, device)


def score_block(plan: AlignmentPlan, device: Device) -> Array:
    """`score_table`, in the device's memory."""
    table = device.xp.empty((len(plan.queries), len(plan.targets)), np.int64)
    return _fill(plan, table, False, device)


def score_survivors(plan: AlignmentPlan, queries: Array, targets: Array, device: Device) -> Array:
    """The local scores of pairs in the order of their queries, all in the device's memory."""
    scores = KERNELS.on(device).score_survivors(plan, queries, targets, device)
    if len(rest := (scores == UNSCORED).nonzero()[0]):
        pairs = plan.pairs(to_host(queries[rest]), to_host(targets[rest]))
        scores[rest] = device.put(score_pairs(plan, pairs, device))
    return scores


def _fill(plan: AlignmentPlan, table: Array, mirrored: bool, device: Device) -> Array:
    rows, columns = len(plan.queries._codes), len(plan.targets._codes)
    takes_bit_vectors = rows > MIN_BIT_VECTOR_ROWS * len(table) and plan.has_unit_costs()
    if takes_bit_vectors or not (rows and columns):
        table.fill(UNSCORED)
    elif KERNELS.on(device).fill_table(plan, table, mirrored, device):
        return table
    is_on_host, cells = isinstance(table, np.ndarray), table.reshape(-1)
    size = min(MAX_TASKS, max(device.budget() // 1024, 1))
    for start in range(0, table.size, size):
        missing = start + to_host((cells[start : start + size] == UNSCORED).nonzero()[0])
        if mirrored:
            missing = missing[missing // len(table) <= missing % len(table)]
        if not len(missing):
            continue
        queries, targets = np.divmod(missing, table.shape[1])
        scores = score_pairs(plan, plan.pairs(queries, targets), device)
        if mirrored:
            table[targets, queries] = scores
        if not is_on_host:
            missing, scores = device.put_all([missing, scores])
        cells[missing] = scores
    return table


def _solve(
    plan: AlignmentPlan, tasks: Tasks, band: int | None, log: OpLog | None, device: Device
) -> NDArray[Any]:
    """Returns the fields of the tasks that a path has too."""
    skipped: Integers | int = 0
    pending = np.minimum(tasks["rows"], tasks["columns"]) > 0
    if not is_banded(tasks).any():
        if band is None and not device.is_gpu:
            skipped = stretches.narrow(plan, tasks, score_table)
        pending = _choose_bands(plan, tasks, band, device, then_traces=log is not None)
    if log is None:
        KERNELS.on(device).sweep_pairs(plan, tasks, np.flatnonzero(pending), None, device)
    else:
        _trace(plan, tasks, log, device)
    tasks["column"] += skipped
    tasks["end_column"] += skipped
    return tasks[list(PATH.names or ())]


def _trace(plan: AlignmentPlan, tasks: Tasks, log: OpLog, device: Device) -> None:
    kernels, rows, columns = KERNELS.on(device), tasks["rows"], tasks["columns"]
    cells = kernels.stored_cells(rows, columns, tasks["high"] - tasks["low"] + 1)
    is_empty, is_long = np.minimum(rows, columns) == 0, cells > kernels.max_stored_cells(device)
    if is_empty.any():
        _trace_borders(tasks, np.flatnonzero(is_empty), log)
    kernels.sweep_pairs(plan, tasks, np.flatnonzero(~is_empty & ~is_long), log, device)
    if not len(long := np.flatnonzero(is_long & ~is_empty)):
        return

    def work(chunk: Chunk) -> None:
        for k in long[chunk.rows].tolist():
            LongPair(plan, tasks[k : k + 1], device, chunk).trace(log)

    cost, scratch = rows[long] * (0.2 * columns[long]), scratch_bytes(plan, tasks[long], device)
    batch.run(work, len(long), device, cost=cost, label="traceback", scratch=scratch)


def _trace_borders(tasks: Tasks, empty: Integers, log: OpLog) -> None:
    """Against an empty sequence, a path is one gap or nothing."""
    rows, columns = tasks["end_row"][empty], tasks["end_column"][empty]
    ops = (rows + columns) << MOVE_BITS | np.where(rows, INSERTION, DELETION)
    tasks["first_op"][empty] = log.add(ops.astype(np.uint32)) + np.arange(len(empty))
    tasks["op_count"][empty] = rows + columns > 0
    tasks["row"][empty] = tasks["column"][empty] = 0


def _choose_bands(
    plan: AlignmentPlan, tasks: Tasks, band: int | None, device: Device, then_traces: bool
) -> NDArray[np.bool_]:
    """Set the bands, and tell which tasks are still to be scored.

    Sequences of about one length are first scored in a narrow band, which shows how wide it has
    to be.
    """
    rows, columns = tasks["rows"].copy(), tasks["columns"].copy()
    shorter, allowed = np.minimum(rows, columns), MAX_LETTERS if band is None else band
    pending, guess = shorter > 0, 4 + shorter // 32
    is_narrow = 3 * (np.abs(rows - columns) + 2 * guess) < np.maximum(rows, columns)
    if device.is_gpu:
        is_narrow &= shorter >= MIN_GPU_BAND_LENGTH
    cells = (rows * columns).sum(where=is_narrow, dtype=float)
    is_narrow &= cells >= (MIN_GPU_BAND_CELLS if device.is_gpu else MIN_BAND_CELLS)
    tried = np.flatnonzero(pending & is_narrow & (2 * guess < allowed))
    if not (len(tried) and can_narrow(plan)):
        if band is not None:
            set_band(tasks, band)
        return pending
    trials = tasks[tried]
    set_band(trials, guess[tried])
    KERNELS.on(device).sweep_pairs(plan, trials, np.arange(len(tried)), None, device)
    slack = np.full(len(tasks), allowed)
    sufficient = sufficient_slack(plan, rows[tried], columns[tried], trials["score"])
    slack[tried] = np.minimum(sufficient, allowed)
    if not then_traces:
        is_proven = slack[tried] <= guess[tried]
        tasks["score"][tried[is_proven]] = trials["score"][is_proven]
        pending[tried[is_proven]] = False
    set_band(tasks, slack)
    return pending
