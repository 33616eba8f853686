"""The score of every query with every target."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU, use
from gpustat._core.checks import choice
from gpustat.align import _solve
from gpustat.align._job import MODES
from gpustat.align._queries import Queries
from gpustat.align._scoring import Scoring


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
        table = _solve.score_table(job, place, mirrored=mirrored)
        if not is_one_strand:
            table = np.max([table[own] for own in side.strands], axis=0)
        return place.deliver(table)
