"""The score of every query with every target."""

from typing import Any

import numpy as np

from gpustat._backend import pieces, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat.align._kernels.plan import CELL_COST, MODES, Job, targets_grain
from gpustat.align._pairwise import solve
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
    mode, side = choice(mode, "mode", MODES), Queries(queries, scoring, strand)
    is_same = (targets is None or targets is queries) and not side.are_profiles
    job = side.job(side.given if is_same else side.spelling.pack(targets, "targets"), mode)
    side.spelling.warn()
    size = 10 * len(job.queries) * len(job.targets)
    CPU.require(size, "the scores", "pass fewer queries at a time")
    is_symmetric = mode != "infix" and (scoring.matrix.scores == scoring.matrix.scores.T).all()
    is_one_strand = side.packed is side.given
    with use(device, queries, targets) as place:
        mirrored = bool(is_same and is_symmetric and is_one_strand)
        table = _table(job, place, mirrored)
        if not is_one_strand:
            table = np.max([table[own] for own in side.strands], axis=0)
        return place.deliver(table)


def _table(job: Job, device: Device, mirrored: bool) -> Integers:
    """A cluster's workers take runs of whichever side has more sequences."""
    if not settings.current().cluster:
        return solve.score_table(job, device, mirrored=mirrored)
    table = np.empty((len(job.queries), len(job.targets)), np.int64)
    by_target = len(job.targets) >= len(job.queries)
    own, other = (job.targets, job.queries) if by_target else (job.queries, job.targets)

    def work(run: slice, room: Integers) -> None:
        part = own._part(run.start, run.stop)
        if not by_target:
            room[...] = solve.score_table(job._replace(queries=part), device)
            return
        queries = job.queries._part(0, run.stop if mirrored else len(job.queries))
        half = job._replace(queries=queries, targets=part)
        room[: len(queries)] = solve.score_table(half, device, mirrored=mirrored and part is own)

    letters = np.cumsum(other.lengths) if mirrored else len(other._codes)
    pieces.spread(
        work,
        len(own),
        device,
        cost=CELL_COST * own.lengths * letters,
        label="alignment",
        writes=[table],
        axis=int(by_target),
        grain=targets_grain(len(own)),
    )
    for row in range(len(table) if mirrored else 0):
        table[row, :row] = table[:row, row]
    return table
