"""Queries against a packed database in one launch, two targets to a team of lanes."""

from typing import NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel
from gpustat._backend.device import Device
from gpustat._backend.jit import kernel
from gpustat.align._kernels.cuda import memory
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import (
    CELL_COST,
    GLOBAL,
    INFIX,
    LOCAL,
    SHUFFLE_CODES,
    UNSCORED,
    AlignmentPlan,
)
from gpustat.align._sequences.packed import Sequences

THREADS, GROUP, MARGIN, PER_LOAD = 128, 16, 40, 16  # As in the kernel, like the next three lines.
ROWS = np.array([8, 16, 28, 32, 36, 40, 44, 48])  # In a lane's registers.
MAX_SCORE = 63  # Of the matrix or of a gap's first letter, either way.
MAX_CELL = 14_000  # With room for the steps that are tried from it.
MAX_BLOCKS = 512  # Enough to fill any GPU. Blocks then take further work.
TARGETS_AT_ONCE = 100_000  # On a full GPU.
LONG_SHARE = 0.65  # Targets that would take more of a team's share of the work get a whole warp.

# The lanes of a team and the rows of each, by the height that they cover. Small teams waste the
# fewest steps, and whole warps finish a long target soonest.
_THRIFTY = np.array([(t, r) for t in (4, 8, 16, WARP) for r in ROWS if t == 4 or r > ROWS[1]])
_QUICK = np.array([(WARP, rows) for rows in ROWS])


class Database(NamedTuple):
    """Targets by falling length, in tiers whose lengths differ by a factor of two at most."""

    arrays: list[Array]
    bounds: Integers  # The rank with which each tier starts, and then the number of targets.
    longest: Integers  # In each tier.
    ranks: Integers  # Of each target.


def fill_table(plan: AlignmentPlan, table: Array, mirrored: bool, device: Device) -> bool:
    """A score that needs more than 15 bits is left out."""
    largest = max(np.abs(plan.table).max(), plan.rules.gap_open + plan.rules.gap_extend)
    if plan.table.shape[1] != SHUFFLE_CODES or largest > MAX_SCORE:
        table.fill(UNSCORED)
        return False
    queries, targets = upload(plan.queries, device)[0], plan.targets
    database = targets._resident.get(device, "database", lambda: _pack(targets, device))
    template = code_type(plan.queries), plan.rules.mode == LOCAL
    sweep = Kernel("align/table.cu", "score_table", template, memory.MACROS)
    usable, missed = _is_usable(plan, database), np.empty(len(table), np.int32)

    def work(chunk: Chunk, scores: Array, misses: Array) -> None:
        jobs, items = _jobs(plan, database, usable[:, chunk.rows], chunk.rows, mirrored)
        has_strips = plan.queries.lengths[chunk.rows].max() >= WARP * ROWS[-1]
        edge_length = (int(database.longest[0]) + 1) * has_strips
        edge_words = THREADS // WARP * 8 * edge_length  # Four edges of two words.
        blocks = min(items, MAX_BLOCKS)
        if has_strips:
            device.require(4 * edge_words, "the longest target", "align it as the query")
            blocks = min(blocks, max(device.budget() // (8 * edge_words), 1))
        matrix, on_device, ticket = device.put_all([plan.table, jobs, np.zeros(1, np.uint64)])
        scores.fill(UNSCORED)
        misses.fill(0)
        slots, loads = np.maximum(jobs[:, 4], 8), -(-jobs[:, 5] // PER_LOAD) | 1
        sweep.launch(
            blocks,
            THREADS,
            *(queries, matrix, *plan.rules, *database.arrays, on_device, len(jobs), items, ticket),
            device.xp.empty(max(blocks * edge_words, 1), np.uint32),
            *(edge_length, scores, len(targets), misses),
            shared_bytes=PER_LOAD * (1 + SHUFFLE_CODES * int((slots * loads).max(initial=0))),
        )

    batch.run(
        work,
        len(table),
        device,
        cost=CELL_COST * len(targets._codes) * plan.queries.lengths.astype(float),
        label="alignment",
        outputs=[OnDevice(table), OnDevice(missed)],
        max_size=max(2**27 // len(targets), 1),
    )
    if mirrored:
        _mirror(table)
    return bool(usable.all() and not missed.any())


def _pack(targets: Sequences, device: Device) -> Database:
    order = np.argsort(-targets.lengths, kind="stable").astype(np.int32)
    lengths = np.pad(targets.lengths[order], (0, -len(order) % GROUP)).astype(np.int32)
    columns = np.cumsum(np.append(0, lengths[::GROUP]) + MARGIN, dtype=np.int64)
    letters = device.xp.empty(int(columns[-1]) * GROUP, np.uint8)
    plain, arrays = upload(targets, device), device.put_all([columns, lengths, order])
    Kernel("align/table.cu", "pack_targets").launch(
        len(columns) - 1, 256, *plain, arrays[2], len(order), arrays[0], letters
    )
    firsts = GROUP * np.flatnonzero(np.diff(np.frexp(lengths[::GROUP] // 32)[1], prepend=-1))
    longest = lengths[firsts].astype(np.int64)
    return Database([letters, *arrays], np.append(firsts, len(order)), longest, np.argsort(order))


def _is_usable(plan: AlignmentPlan, database: Database) -> Array:
    """By tier and query, whether no cell can leave the range unnoticed."""
    (mode, gap_open, gap_extend), rows = plan.rules, plan.queries.lengths
    columns = database.longest[:, None]
    if mode == LOCAL:
        return np.ones((len(columns), len(rows)), bool)
    longest_gap = rows * (mode <= INFIX) + (columns + WARP) * (mode == GLOBAL)
    longest_gap += np.minimum(rows, columns + WARP) * (mode > INFIX)
    highest = np.minimum(plan.queries._tally(plan.table.max(axis=1)), columns * plan.table.max())
    return np.maximum(2 * gap_open + longest_gap * gap_extend, highest) < MAX_CELL


def _jobs(
    plan: AlignmentPlan, database: Database, usable: Array, queries: slice, mirrored: bool
) -> tuple[Integers, int]:
    """The kernel's jobs, the longest targets first, and their number of items."""
    rows = plan.queries.lengths[queries]
    height = rows + (plan.rules.mode != LOCAL)
    thrifty, quick = (
        shapes[np.searchsorted(shapes[:-1, 0] * shapes[:-1, 1], height)]
        for shapes in (_THRIFTY, _QUICK)
    )
    share = float(rows.sum()) * len(plan.targets._codes) / TARGETS_AT_ONCE
    is_long = database.longest[:, None] * thrifty[:, 1] > LONG_SHARE * share
    jobs = np.empty((*usable.shape, 8), np.int64)
    jobs[..., 1], jobs[..., 2] = plan.queries._starts[queries], rows
    jobs[..., 3], jobs[..., 4:6] = (
        np.arange(len(rows)),
        np.where(is_long[..., None], quick, thrifty),
    )
    jobs[..., 6], jobs[..., 7] = database.bounds[:-1, None], database.bounds[1:, None]
    if mirrored:  # A query skips the groups before its own.
        jobs[..., 6] = np.maximum(jobs[..., 6], database.ranks[queries] // GROUP * GROUP)
    jobs = jobs[usable & (jobs[..., 6] < jobs[..., 7])]
    items = -((jobs[:, 6] - jobs[:, 7]) // (2 * THREADS // jobs[:, 4]))
    jobs[:, 0] = np.cumsum(items) - items
    return jobs, int(items.sum())


@kernel
def _mirror(table: Integers) -> None:
    """Copy each score across the diagonal, a strip at a time so as to stay in the cache."""
    for left in range(0, len(table), GROUP):
        for i in range(left, len(table)):
            for j in range(left, min(left + GROUP, i)):
                table[i, j] = table[j, i] = max(table[i, j], table[j, i])
