"""The score of every query with every target."""

from typing import Any

import numpy as np

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat.align._kernels.plan import CELL_COST, MODES, AlignmentPlan, targets_grain
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.effort import table_effort
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.scoring import Scoring


def scores(
    queries: Any,
    targets: Any,
    scoring: Scoring,
    *,
    mode: str = "global",
    strand: str = "plus",
    device: str | None = None,
) -> Integers:
    """The score of every query with every target, as an array (queries, targets).

    The arguments are as in `pairs`. Pass `Sequences` to reuse the packing of a database. Pass one
    object as both, or None as `targets`, for all against all: each pair is then computed once,
    unless the mode or the matrix tells queries from targets.
    """
    mode, query_set = choice(mode, "mode", MODES), Queries(queries, scoring, strand)
    is_same = (targets is None or targets is queries) and not query_set.are_profiles
    packed = query_set.given if is_same else query_set.encoder.pack(targets, "targets")
    plan = AlignmentPlan.of(query_set, packed, mode)
    query_set.encoder.warn()
    size = 10 * len(plan.queries) * len(plan.targets)
    CPU.require(size, "the scores", "pass fewer queries at a time")
    is_symmetric = mode != "infix" and (scoring.matrix.scores == scoring.matrix.scores.T).all()
    is_one_strand = query_set.packed is query_set.given
    with use(device, queries, targets, effort=table_effort(plan.queries, plan.targets)) as chosen:
        mirrored = bool(is_same and is_symmetric and is_one_strand)
        table = _table(plan, chosen, mirrored)
        if not is_one_strand:
            table = np.max([table[numbers] for numbers in query_set.strands], axis=0)
        return chosen.deliver(table)


def _table(plan: AlignmentPlan, device: Device, mirrored: bool) -> Integers:
    """A cluster's workers take slices of whichever side has more sequences."""
    if not settings.current().cluster:
        return solve.score_table(plan, device, mirrored=mirrored)
    table = np.empty((len(plan.queries), len(plan.targets)), np.int64)
    by_target = len(plan.targets) >= len(plan.queries)
    divided, shared = (plan.targets, plan.queries) if by_target else (plan.queries, plan.targets)

    def work(chunk: Chunk, out: Integers) -> None:
        part = divided._part(chunk.start, chunk.stop)
        if not by_target:
            out[...] = solve.score_table(plan._replace(queries=part), device)
            return
        queries = plan.queries._part(0, chunk.stop if mirrored else len(plan.queries))
        half = plan._replace(queries=queries, targets=part)
        out[: len(queries)] = solve.score_table(half, device, mirrored=mirrored and part is divided)

    letters = np.cumsum(shared.lengths) if mirrored else len(shared._codes)
    batch.run(
        work,
        len(divided),
        device,
        cost=CELL_COST * divided.lengths * letters,
        label="alignment",
        outputs=[table],
        axis=int(by_target),
        grain=targets_grain(len(divided)),
        schedule="whole",
        distribute=True,
    )
    for row in range(len(table) if mirrored else 0):
        table[row, :row] = table[:row, row]
    return table
