"""Alignment on a GPU: a pair to a team of lanes. No sequence here is empty."""

from collections.abc import Callable

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._job import LOCAL, Job
from gpustat.align._sequences import Sequences

THREADS = 128
ROWS = 8  # Of the query, in each lane's registers.
TEAMS = np.array([8, 16, 32])  # Lanes to a pair: the fewest that cover the query, else the most.
MOST_BLOCKS = 4096  # Enough to fill any GPU. Teams then take further pairs, and reuse their edges.
CELL_COST = 0.1


def score_pairs(job: Job, queries: Integers, targets: Integers, device: Device) -> Integers:
    """The scores of the pairs with these sequence numbers."""
    rows, columns = job.queries.lengths[queries], job.targets.lengths[targets]
    scores = np.empty(len(queries), np.int64)
    for alike in _by_team(rows, np.argsort(-columns)):

        def keep(chunk: Chunk, found: Integers, alike: Integers = alike) -> None:
            scores[alike[chunk.rows]] = found

        cost = CELL_COST * rows[alike] * columns[alike]
        _sweep(job, queries[alike], targets[alike], False, cost, keep, device)
    return scores


def score_all(job: Job, table: Integers, device: Device) -> None:
    """Fill in the table, but for the rows and columns of empty sequences."""
    targets = job.targets._longest_first()
    for queries in _by_team(job.queries.lengths, job.queries._longest_first()):

        def keep(chunk: Chunk, found: Integers, queries: Integers = queries) -> None:
            row, column = np.divmod(np.arange(chunk.start, chunk.stop), len(targets))
            table[queries[row], targets[column]] = found

        cost = CELL_COST * job.queries.lengths[queries[0]] * job.targets.lengths[targets].mean()
        _sweep(job, queries, targets, True, cost, keep, device)


def _team_for(rows: Integers) -> Integers:
    return TEAMS[np.searchsorted(TEAMS[:-1] * ROWS, rows)]


def _by_team(rows: Integers, order: Integers) -> list[Integers]:
    """`order`, split by the size of team that each query needs."""
    teams = _team_for(rows[order])
    return [order[teams == team] for team in np.unique(teams)]


def _upload(sequences: Sequences, device: Device) -> tuple[Array, Array]:
    return sequences._form(
        (device.xp, device.index),
        lambda: (device.put(sequences._codes), device.put(sequences._starts)),
    )


def _sweep(
    job: Job,
    queries: Integers,
    targets: Integers,
    crossed: bool,
    cost: float | Floats,
    keep: Callable[[Chunk, Integers], None],
    device: Device,
) -> None:
    """Score queries of one team size: each with its own target or, if `crossed`, with all."""
    rows, columns = job.queries.lengths[queries].max(), job.targets.lengths[targets].max()
    team, count = int(_team_for(rows)), len(queries) * len(targets) if crossed else len(queries)
    c_type, dtype = ("int", np.int32) if job.fits(32, rows, columns) else ("i64", np.int64)
    kernel = Kernel(
        "align/wavefront.cu", "wavefront", (c_type, team, ROWS, job.rules.mode == LOCAL)
    )

    edge_length = 2 * int(columns) if rows > team * ROWS else 0
    block_bytes = THREADS // team * edge_length * np.dtype(dtype).itemsize
    device.require(2 * block_bytes, "the longest target", "align it as the query")
    affordable = device.budget() // max(2 * block_bytes, 1)
    blocks = min(blocks_for(count, THREADS // team), MOST_BLOCKS, affordable)
    edges = device.xp.empty(blocks * (THREADS // team) * edge_length, dtype)
    sides = [
        *(*_upload(job.queries, device), device.put(queries)),
        *(*_upload(job.targets, device), device.put(targets)),
    ]
    table = device.put(job.table)

    def work(chunk: Chunk) -> None:
        scores = device.xp.empty(chunk.size, np.int64)
        kernel.launch(
            blocks,
            THREADS,
            *(*sides, len(targets) * crossed, chunk.start, chunk.size),
            *(table, *job.rules, edges, edge_length, scores),
        )
        keep(chunk, scores.get())

    chunks.run(work, count, device, cost=cost, label="alignment", scratch=16, most=2**24)
