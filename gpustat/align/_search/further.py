"""Several hits in a target: its best alignment, then the best on either side of it, and so on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise import solve
from gpustat.align._search.selection import Selector, ranks
from gpustat.align._search.significance import Evaluation

MARGIN = 200  # Letters on either side of a further hit, whose composition counts as the target's.

# A stretch of a target of the plan, for one strand or frame of the query of hit number `leader`.
_PIECE = np.dtype([(name, np.int64) for name in ("leader", "query", "target", "start", "stop")])


def with_further_hits(
    selector: Selector, plan: AlignmentPlan, leaders: NDArray[Any], targets: Integers
) -> tuple[NDArray[Any], Paths]:
    """The hits of the leaders' queries and targets, by leader and then best first.

    `targets` numbers the leaders' targets as the plan does before it splits them into frames.
    """
    options, device = selector.options, selector.device
    pieces, is_whole = _whole_pieces(selector, plan, leaders, targets), True
    hits, owners = leaders[:0], np.empty(0, np.int64)
    paths = _trace(plan, pieces[:0], device)
    while len(pieces):
        scores = solve.align_tasks(plan, _tasks(plan, pieces), device).records["score"]
        is_open = _may_count(selector, plan, pieces, scores, (hits, owners))
        pieces = pieces[is_open]
        traced = _trace(plan, pieces, device)
        fresh = leaders[pieces["leader"]]
        fresh["packed_query"], fresh["score"] = pieces["query"], scores[is_open]
        fresh["target_frame"] = pieces["target"] % options.target_frames
        fresh["bits"], fresh["rate"] = _evaluate(selector, plan, pieces, traced, is_whole)
        counts = selector.is_significant(fresh["rate"])
        counts &= options.minima.are_met(traced, plan, (pieces["query"], pieces["target"]))

        hits, owners = np.append(hits, fresh[counts]), np.append(owners, pieces["leader"][counts])
        paths = Paths.joined([paths, traced.picked(counts)])
        order = np.lexsort((-hits["score"], hits["rate"], owners))
        order = order[ranks(owners[order]) < options.hits_per_target]
        hits, owners, paths = hits[order], owners[order], paths.picked(order)

        before, after = pieces.copy(), pieces.copy()
        before["stop"], after["start"] = traced.records["column"], traced.records["end_column"]
        pieces, is_whole = np.append(before, after), False
        pieces = pieces[pieces["start"] < pieces["stop"]]
    return hits, paths


def _whole_pieces(
    selector: Selector, plan: AlignmentPlan, leaders: NDArray[Any], targets: Integers
) -> NDArray[Any]:
    query_frames, target_frames = selector.options.query_frames, selector.options.target_frames
    frames = query_frames * leaders["query"][:, None] + np.arange(query_frames)
    queries = np.hstack([strand[frames] for strand in selector.query_set.strands])
    pieces = np.zeros((*queries.shape, target_frames), _PIECE)
    pieces["leader"], pieces["query"] = np.arange(len(leaders))[:, None, None], queries[..., None]
    pieces["target"] = target_frames * targets[:, None, None] + np.arange(target_frames)
    pieces["stop"] = plan.targets.lengths[pieces["target"]]
    return pieces.ravel()


def _tasks(plan: AlignmentPlan, pieces: NDArray[Any]) -> NDArray[Any]:
    tasks = plan.tasks(pieces["query"], pieces["target"])
    tasks["target"] += pieces["start"]
    tasks["columns"] = tasks["high"] = pieces["stop"] - pieces["start"]
    return tasks


def _trace(plan: AlignmentPlan, pieces: NDArray[Any], device: Device) -> Paths:
    """The paths count from the start of the whole target."""
    paths = solve.align_tasks(plan, _tasks(plan, pieces), device, traceback=True)
    for field in ("column", "end_column"):
        paths.records[field] += pieces["start"]
    return paths


def _by_group(selector: Selector, pieces: NDArray[Any]) -> list[tuple[Any, Any]]:
    """Each group of queries that has pieces, with the mask of those."""
    if len(selector.groups) == 1:
        return [(selector.groups[0], slice(None))]
    owners = selector.owners(pieces["query"])
    return [(selector.groups[number], owners == number) for number in np.unique(owners)]


def _may_count(
    selector: Selector,
    plan: AlignmentPlan,
    pieces: NDArray[Any],
    scores: Integers,
    so_far: tuple[NDArray[Any], Integers],
) -> NDArray[np.bool_]:
    """Whether a piece may hold a hit. None in it scores more than the piece's best alignment."""
    bounds, columns = np.empty(len(pieces)), plan.targets.lengths[pieces["target"]]
    for group, some in _by_group(selector, pieces):
        bounds[some] = group.best_rates(scores[some], pieces["query"][some], columns[some])
    hits, owners = so_far
    is_last = ranks(owners) == selector.options.hits_per_target - 1
    is_full = np.isin(pieces["leader"], owners[is_last])
    last = hits[is_last][np.searchsorted(owners[is_last], pieces["leader"][is_full])]
    is_open = (scores > 0) & selector.is_significant(bounds)
    is_open[is_full] &= (bounds[is_full] < last["rate"]) | (scores[is_full] > last["score"])
    return is_open


def _evaluate(
    selector: Selector, plan: AlignmentPlan, pieces: NDArray[Any], paths: Paths, is_whole: bool
) -> Evaluation:
    targets, records = pieces["target"], paths.records
    columns, evaluation = plan.targets.lengths[targets], np.empty((2, len(pieces)))
    if not is_whole:
        starts = np.maximum(records["column"] - MARGIN, pieces["start"])
        stops = np.minimum(records["end_column"] + MARGIN, pieces["stop"])
        plan = plan._replace(targets=plan.targets._pieces(targets, starts, stops))
        targets = np.arange(len(pieces))
    for group, some in _by_group(selector, pieces):
        pairs = pieces["query"][some].copy(), targets[some].copy()
        scores = records["score"][some]
        evaluation[:, some] = group.evaluate(scores, pairs, columns[some], plan, selector.device)
    return Evaluation(*evaluation)
