"""Alignments of pairs of sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.align._kernels.plan import CELL_COST, MODES, AlignmentPlan, Tasks
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.alignments import Alignments, result_fields
from gpustat.align._pairwise.effort import pairs_effort
from gpustat.align._sequences.packed import MAX_LETTERS
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.scoring import Scoring


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PairsResult(Alignments):
    """The optimal alignment of each pair."""

    mode: str

    def _heading(self) -> str:
        return f"{len(self):,} {self.mode} alignment(s), {self.scoring}"


def pairs(
    queries: Any,
    targets: Any,
    scoring: Scoring,
    *,
    mode: str = "global",
    traceback: bool = False,
    strand: str = "plus",
    band: int | None = None,
    which: Any = None,
    device: str | None = None,
) -> PairsResult:
    """Align the i-th query with the i-th target.

    Args:
        queries: `Sequences`, what `Sequences` takes, or profiles. One text or `Profile` that is
            not in a list meets every target.
        targets: The same, but for profiles.
        mode: "global", "local", "infix" (all of the query, inside the target) or "overlap" (all
            four ends free).
        traceback: Also find the coordinates, CIGAR and identity.
        strand: Align the queries as they are ("plus"), their reverse complements ("minus"), or
            whichever scores more ("both").
        band: Keep paths within this many diagonals of those that join the matrix's two corners.
        which: The (query number, target number) of each pair, instead of i-th with i-th.
    """
    mode = choice(mode, "mode", MODES)
    band = None if band is None else whole_number(band, "band", 0, MAX_LETTERS)
    query_set = Queries(queries, scoring, strand)
    plan = AlignmentPlan.of(query_set, query_set.encoder.pack(targets, "targets"), mode)
    query_set.encoder.warn()
    counts = len(query_set.given), len(plan.targets)
    if which is None:
        are_single = isinstance(queries, str | Profile), isinstance(targets, str)
        query_index, target_index = _one_to_one(counts, are_single)
    else:
        query_index, target_index = _listed(which, counts)

    pieces: list[_Aligned] = []
    rows, columns = query_set.given.lengths[query_index], plan.targets.lengths[target_index]
    with use(device, effort=pairs_effort(plan, rows, columns, band, traceback)) as chosen:
        batch.run(
            partial(_align, plan, query_set.strands, band, traceback, chosen),
            len(query_index),
            chosen,
            cost=CELL_COST * rows * columns,
            label="alignment",
            inputs=(query_index, target_index),
            collect=pieces.append,
            schedule="whole",
            distribute=True,
        )
    numbers, tasks, cigars = _joined(pieces)
    return PairsResult(
        **result_fields(query_set.given, plan, numbers, tasks, cigars),
        target_index=target_index,
        _numbers=(numbers, target_index),
        mode=mode,
        scoring=scoring,
        device=chosen.name,
    )


class _Aligned(NamedTuple):
    """Consecutive pairs, with the numbers of their packed queries."""

    first: int
    numbers: Integers
    tasks: Tasks
    cigars: list[str] | None


def _align(
    plan: AlignmentPlan,
    strands: Sequence[Integers],
    band: int | None,
    traceback: bool,
    device: Device,
    chunk: Chunk,
    query_index: Integers,
    target_index: Integers,
) -> Iterator[_Aligned]:
    numbers = strands[0][query_index]
    tasks = plan.tasks(numbers, target_index)
    if len(strands) == 2:
        minus_numbers = strands[1][query_index]
        minus = plan.tasks(minus_numbers, target_index)
        solve.score(plan, tasks, band, device)
        solve.score(plan, minus, band, device)
        is_better = minus["score"] > tasks["score"]
        numbers[is_better], tasks[is_better] = minus_numbers[is_better], minus[is_better]
        tasks = plan.tasks(numbers, target_index) if traceback else tasks
    elif not traceback:
        solve.score(plan, tasks, band, device)
    cigars = solve.trace(plan, tasks, band, device) if traceback else None
    yield _Aligned(chunk.start, numbers, tasks, cigars)


def _joined(pieces: list[_Aligned]) -> tuple[Integers, Tasks, list[str] | None]:
    if len(pieces) == 1:
        return pieces[0][1:]
    _, numbers, tasks, cigars = zip(*sorted(pieces, key=lambda piece: piece.first), strict=True)
    return np.concatenate(numbers), np.concatenate(tasks), cigars[0] and list(chain(*cigars))


def _one_to_one(
    counts: tuple[int, int], are_single: tuple[bool, bool]
) -> tuple[Integers, Integers]:
    if counts[0] != counts[1] and not any(are_single):
        raise InputError(
            f"there are {counts[0]} queries but {counts[1]} targets; pairs needs as many of each, "
            "or which=, and align.scores aligns every query with every target"
        )
    numbers = np.arange(counts[1] if are_single[0] else counts[0])
    return numbers * (not are_single[0]), numbers * (not are_single[1])


def _listed(which: Any, counts: tuple[int, int]) -> tuple[Integers, Integers]:
    try:
        numbers = np.asarray(which) if len(which) else np.empty((0, 2), np.int64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.dtype.kind not in "iu" or numbers.shape[1:] != (2,):
        raise InputError("which must be a list of (query number, target number)")
    if (is_outside := (numbers < 0) | (numbers >= counts)).any():
        row = int(is_outside.any(axis=1).argmax())
        raise InputError(
            f"which[{row}] is {tuple(numbers[row].tolist())}, but there are {counts[0]} queries "
            f"and {counts[1]} targets, numbered from 0"
        )
    return numbers[:, 0].astype(np.int64), numbers[:, 1].astype(np.int64)
