"""The score of every query with every target."""

import numpy as np

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat._core.types import DeviceChoice, ResultArray
from gpustat.align._kernels.plan import CELL_COST, MODES, AlignmentPlan, targets_grain
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.effort import table_effort
from gpustat.align._pairwise.pairs import Mode
from gpustat.align._sequences.packed import SequenceData
from gpustat.align._sequences.queries import Queries, QueryData, Strand
from gpustat.align._sequences.scoring import Scoring


def scores(
    queries: QueryData,
    targets: SequenceData | None,
    scoring: Scoring,
    *,
    mode: Mode = "global",
    strand: Strand = "plus",
    device: DeviceChoice = None,
) -> ResultArray:
    """Find the alignment score of every query with every target.

    Parameters
    ----------
    queries : Sequences, list, dict or Profile
        As in `pairs`.
    targets : Sequences, list, dict or None
        Pass `Sequences` to pack a database only once. None, or the same object as `queries`, means
        all against all. Each pair is then computed once, unless the mode is "infix" or the matrix
        is not symmetric.
    scoring : Scoring
        The matrix and the gap costs.
    mode : {"global", "local", "infix", "overlap"}, default "global"
        As in `pairs`.
    strand : {"plus", "minus", "both"}, default "plus"
        As in `pairs`.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    ndarray of int, shape (queries, targets)
        The scores, which are exact at any length.

    References
    ----------
    Rognes, T. (2011). Faster Smith-Waterman database searches with inter-sequence SIMD
    parallelisation. BMC Bioinformatics 12, 221.

    Examples
    --------
    >>> from gpustat import align
    >>> align.scores(["MKWV", "WCH"], ["MKWVC", "GWCHM"], align.Scoring(), mode="local").tolist()
    [[25, 11], [11, 28]]
    """
    mode_name, query_set = choice(mode, "mode", MODES), Queries(queries, scoring, strand)
    is_same = (targets is None or targets is queries) and not query_set.are_profiles
    packed = query_set.given if is_same else query_set.encoder.pack(targets, "targets")
    plan = AlignmentPlan.of(query_set, packed, mode_name)
    query_set.encoder.warn()
    size = 10 * len(plan.queries) * len(plan.targets)
    CPU.require(size, "the scores", "pass fewer queries at a time")
    is_symmetric = mode_name != "infix" and (scoring.matrix.scores == scoring.matrix.scores.T).all()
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
