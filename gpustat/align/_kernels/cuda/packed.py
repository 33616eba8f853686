"""Queries against many targets in 16 bits, two targets to a register."""

from itertools import pairwise

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.plan import LOCAL, SHUFFLE_CODES, UNSCORED, AlignmentPlan

THREADS = 128
ROWS = 24  # Of the query, in each lane's registers.
TEAMS = np.array([4, 8, 16, 32])  # The length classes: lanes to a pair of targets.
MAX_BLOCKS = 4096  # Enough to fill any GPU. Blocks then take further work, and reuse their edges.
MAX_COST = 2**12  # Of any score or gap, so that one step cannot wrap around unnoticed.
NOT_SCORED = -(2**15)
CELL_COST = 0.1


def fill_table(plan: AlignmentPlan, table: Integers, mirrored: bool, device: Device) -> None:
    """A score that needs more than 16 bits is left as it is."""
    largest = max(np.abs(plan.table).max(), plan.rules.gap_open + plan.rules.gap_extend)
    if plan.table.shape[1] != SHUFFLE_CODES or largest > MAX_COST:
        return
    queries, targets = plan.queries._longest_first(), plan.targets._longest_first()
    rows, columns = plan.queries.lengths[queries], plan.targets.lengths[targets]
    # The rows that a class sweeps, padding included, and its share of work at the edges.
    heights = TEAMS[:, None] * ROWS
    teams = TEAMS[(-(-rows // heights) * (heights + ROWS)).argmin(axis=0)]
    # A launch's edges are as long as its longest target, so targets go by powers of four.
    bounds = np.flatnonzero(
        np.diff(np.frexp(np.maximum(columns, 512))[1] // 2, prepend=0, append=0)
    )
    for start, stop in pairwise(bounds.tolist()):
        usable = plan.fits(16, rows, columns[start]) | (plan.rules.mode == LOCAL)
        # With `mirrored`, a query skips the targets before itself.
        skipped = np.maximum(np.arange(len(queries)) * mirrored - start, 0)
        usable &= skipped < stop - start
        for team in np.unique(teams[usable]).tolist():
            alike = usable & (teams == team)
            selected = queries[alike], skipped[alike], targets[start:stop]
            _sweep(plan, *selected, team, table, mirrored, device)


def _sweep(
    plan: AlignmentPlan,
    queries: Integers,
    skipped: Integers,
    targets: Integers,
    team: int,
    table: Integers,
    mirrored: bool,
    device: Device,
) -> None:
    rows, columns = plan.queries.lengths[queries], plan.targets.lengths[targets]
    template = code_type(plan.queries), team, ROWS, plan.rules.mode == LOCAL
    kernel, teams = Kernel("align/packed.cu", "sweep_packed", template), THREADS // team
    groups = blocks_for(len(targets), 2 * teams)
    edge_length = int(columns[0]) if rows[0] > team * ROWS else 0
    edge_words = teams * 4 * edge_length  # Two edges of two words.
    blocks = min(groups * len(queries), MAX_BLOCKS, device.budget() // max(8 * edge_words, 1))
    if blocks == 0:
        return
    edges = device.xp.empty(max(blocks * edge_words, 1), np.uint32)
    matrix, target_numbers = device.put_all([plan.table, targets])
    target_arguments = *upload(plan.targets, device), target_numbers, len(targets)

    def work(chunk: Chunk, query_numbers: Array, skipped: Array) -> None:
        out = device.xp.full((chunk.size, len(targets)), NOT_SCORED, np.int32)
        kernel.launch(
            min(blocks, groups * chunk.size),
            THREADS,
            *(*upload(plan.queries, device), query_numbers, skipped, chunk.size),
            *(*target_arguments, matrix, *plan.rules, edges, edge_length, out),
        )
        scores, cells = out.get().astype(np.int64), np.ix_(queries[chunk.rows], targets)
        scores[scores == NOT_SCORED] = UNSCORED
        for view in (table, table.T) if mirrored else (table,):
            view[cells] = np.maximum(scores, view[cells]) if mirrored else scores

    batch.run(
        work,
        len(queries),
        device,
        cost=CELL_COST * rows * columns.sum(),
        label="alignment",
        inputs=[OnDevice(queries), OnDevice(skipped)],
        max_size=max(2**24 // len(targets), 1),
    )
