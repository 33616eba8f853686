"""Several hits in a target: its best alignment, then the best on either side of it, and so on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import UNSCORED, AlignmentPlan
from gpustat.align._pairwise.regions import LEFT, RIGHT, WHOLE, align_regions, corners
from gpustat.align._search.seeding import seeded_regions
from gpustat.align._search.selection import Selector, ranks
from gpustat.align._search.significance import Evaluation

MARGIN = 200  # Letters on either side of a further hit, whose composition counts as the target's.

# A region for one strand or frame of the query of hit number `leader`. The regions of a `stretch`
# of the target have the same left and right. Only a search by seeds gives a stretch several.
_PIECE = np.dtype(
    [(name, np.int64) for name in ("leader", "query", "target", "stretch", "score")]
    + [("region", np.int64, len(WHOLE))]
)


def with_further_hits(
    selector: Selector, plan: AlignmentPlan, leaders: NDArray[Any], targets: Integers
) -> tuple[NDArray[Any], Paths]:
    """The hits of the leaders' queries and targets, by leader and then best first.

    `targets` numbers the leaders' targets as the plan does before it splits them into frames.
    """
    options, device = selector.options, selector.device
    pieces, is_whole = _whole_pieces(selector, plan, leaders, targets), True
    if selector.is_seeded:
        pieces = _seeded_pieces(selector, plan, pieces)
    hits, owners = leaders[:0], np.empty(0, np.int64)
    paths = _align(plan, pieces[:0], device, traceback=True)
    while len(pieces):
        is_new = pieces["score"] == UNSCORED
        pieces["score"][is_new] = _align(plan, pieces[is_new], device).records["score"]
        waiting = pieces[_may_count(selector, plan, pieces, (hits, owners))]
        waiting = waiting[np.lexsort((-waiting["score"], waiting["stretch"]))]
        is_best = ranks(waiting["stretch"]) == 0
        pieces, waiting["stretch"] = waiting[is_best], np.cumsum(is_best) - 1
        traced = _align(plan, pieces, device, traceback=True)
        fresh = leaders[pieces["leader"]]
        fresh["packed_query"], fresh["score"] = pieces["query"], pieces["score"]
        fresh["target_frame"] = pieces["target"] % options.target_frames
        fresh["bits"], fresh["rate"] = _evaluate(selector, plan, pieces, traced, is_whole)
        counts = selector.is_significant(fresh["rate"])
        counts &= options.minima.are_met(traced, plan, (pieces["query"], pieces["target"]))

        hits, owners = np.append(hits, fresh[counts]), np.append(owners, pieces["leader"][counts])
        paths = Paths.joined([paths, traced.picked(counts)])
        order = np.lexsort((-hits["score"], hits["rate"], owners))
        order = order[ranks(owners[order]) < options.hits_per_target]
        hits, owners, paths = hits[order], owners[order], paths.picked(order)
        pieces, is_whole = _on_either_side(plan, waiting, traced), False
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
    pieces = pieces.ravel()
    pieces["stretch"], pieces["score"], pieces["region"] = np.arange(len(pieces)), UNSCORED, WHOLE
    pieces["region"][:, RIGHT] = plan.targets.lengths[pieces["target"]]
    return pieces


def _seeded_pieces(selector: Selector, plan: AlignmentPlan, whole: NDArray[Any]) -> NDArray[Any]:
    """In place of each whole pair, the regions around its seeds."""
    if not len(whole):
        return whole
    numbers, found = whole["query"] * len(plan.targets) + whole["target"], []
    for seeded in seeded_regions(plan, selector.groups[0], selector.device, numbers):
        seeded_numbers = seeded.queries * len(plan.targets) + seeded.targets
        order = np.argsort(numbers)
        pieces = whole[order[np.searchsorted(numbers[order], seeded_numbers)]]
        seeded.regions[:, RIGHT] = pieces["region"][:, RIGHT]
        pieces["score"], pieces["region"] = seeded.scores, seeded.regions
        found.append(pieces)
    return np.concatenate(found)


def _on_either_side(plan: AlignmentPlan, pieces: NDArray[Any], paths: Paths) -> NDArray[Any]:
    """What each stretch's path leaves of its pieces. Those that are not cut keep their score."""
    records, sides = paths.records[pieces["stretch"]], np.stack([pieces, pieces])
    sides["region"][0, :, RIGHT] = records["column"]
    sides["region"][1, :, LEFT] = records["end_column"]
    sides["stretch"][1] += len(paths.records)
    pairs, left_over = (pieces["query"], pieces["target"]), []
    for side in sides:
        top, bottom, left, right = cut = corners(plan, pairs, side["region"])
        side["score"][(cut != corners(plan, pairs, pieces["region"])).any(axis=0)] = UNSCORED
        left_over.append(side[(top < bottom) & (left < right)])
    return np.concatenate(left_over)


def _align(
    plan: AlignmentPlan, pieces: NDArray[Any], device: Device, *, traceback: bool = False
) -> Paths:
    pairs = pieces["query"], pieces["target"]
    return align_regions(plan, pairs, pieces["region"], device, traceback=traceback)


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
    so_far: tuple[NDArray[Any], Integers],
) -> NDArray[np.bool_]:
    """Whether a piece may hold a hit. None in it scores more than the piece's best alignment."""
    scores = pieces["score"]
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
    regions = pieces["region"]
    if not is_whole:
        starts = np.maximum(records["column"] - MARGIN, regions[:, LEFT])
        stops = np.minimum(records["end_column"] + MARGIN, regions[:, RIGHT])
        plan = plan._replace(targets=plan.targets._pieces(targets, starts, stops))
        targets, regions = np.arange(len(pieces)), regions - np.outer(starts, [0, 0, 1, 1, 1, 1])
    for group, some in _by_group(selector, pieces):
        pairs = pieces["query"][some].copy(), targets[some].copy()
        scores, bounds = records["score"][some], regions[some] if selector.is_seeded else None
        evaluation[:, some] = group.evaluate(
            scores, pairs, columns[some], plan, selector.device, bounds
        )
    return Evaluation(*evaluation)
