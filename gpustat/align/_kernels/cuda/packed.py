"""Queries against many targets in 16 bits, two targets to a register."""

from itertools import pairwise

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import LOCAL, SHUFFLE_CODES, UNSCORED, Job

THREADS = 128
ROWS = 24  # Of the query, in each lane's registers.
TEAMS = np.array([4, 8, 16, 32])  # The length classes: lanes to a pair of targets.
MAX_BLOCKS = 4096  # Enough to fill any GPU. Blocks then take further work, and reuse their edges.
MAX_COST = 2**12  # Of any score or gap, so that one step cannot wrap around unnoticed.
NOT_SCORED = -(2**15)
CELL_COST = 0.1


def fill_table(job: Job, table: Integers, mirrored: bool, device: Device) -> None:
    """Fill in the scores that 16 bits can give, and leave the others as they are."""
    largest = max(np.abs(job.table).max(), job.rules.gap_open + job.rules.gap_extend)
    if job.table.shape[1] != SHUFFLE_CODES or largest > MAX_COST:
        return
    queries, targets = job.queries._longest_first(), job.targets._longest_first()
    rows, columns = job.queries.lengths[queries], job.targets.lengths[targets]
    # The rows that a class sweeps, padding included, and its share of work at the edges.
    heights = TEAMS[:, None] * ROWS
    teams = TEAMS[(-(-rows // heights) * (heights + ROWS)).argmin(axis=0)]
    # A launch's edges are as long as its longest target, so targets go by powers of four.
    bounds = np.flatnonzero(
        np.diff(np.frexp(np.maximum(columns, 512))[1] // 2, prepend=0, append=0)
    )
    for start, stop in pairwise(bounds.tolist()):
        usable = job.fits(16, rows, columns[start]) | (job.rules.mode == LOCAL)
        # With `mirrored`, a query skips the targets before itself.
        skipped = np.maximum(np.arange(len(queries)) * mirrored - start, 0)
        usable &= skipped < stop - start
        for team in np.unique(teams[usable]).tolist():
            alike = usable & (teams == team)
            own = queries[alike], skipped[alike]
            _sweep(job, *own, targets[start:stop], team, table, mirrored, device)


def _sweep(
    job: Job,
    queries: Integers,
    skipped: Integers,
    targets: Integers,
    team: int,
    table: Integers,
    mirrored: bool,
    device: Device,
) -> None:
    rows, columns = job.queries.lengths[queries], job.targets.lengths[targets]
    template = code_type(job.queries), team, ROWS, job.rules.mode == LOCAL
    kernel, teams = Kernel("align/packed.cu", "sweep_packed", template), THREADS // team
    groups = blocks_for(len(targets), 2 * teams)
    edge_length = int(columns[0]) if rows[0] > team * ROWS else 0
    edge_words = teams * 4 * edge_length  # Two edges of two words.
    blocks = min(groups * len(queries), MAX_BLOCKS, device.budget() // max(8 * edge_words, 1))
    if blocks == 0:
        return
    edges, matrix = device.xp.empty(max(blocks * edge_words, 1), np.uint32), device.put(job.table)
    target_side = *upload(job.targets, device), device.put(targets), len(targets)

    def work(chunk: Chunk) -> None:
        own = queries[chunk.rows]
        scores = device.xp.full((chunk.size, len(targets)), NOT_SCORED, np.int32)
        kernel.launch(
            min(blocks, groups * chunk.size),
            THREADS,
            *(*upload(job.queries, device), device.put(own), device.put(skipped[chunk.rows])),
            *(chunk.size, *target_side, matrix, *job.rules, edges, edge_length, scores),
        )
        found = scores.get().astype(np.int64)
        found[found == NOT_SCORED] = UNSCORED
        for view in (table, table.T) if mirrored else (table,):
            cells = np.ix_(own, targets)
            view[cells] = np.maximum(found, view[cells]) if mirrored else found

    cost, most = CELL_COST * rows * columns.sum(), max(2**24 // len(targets), 1)
    chunks.run(work, len(queries), device, cost=cost, label="alignment", most=most)
