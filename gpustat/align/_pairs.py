"""Alignments of pairs of sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import use
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.align import _solve
from gpustat.align._alignments import Alignments, describe
from gpustat.align._job import MODES
from gpustat.align._profile import Profile
from gpustat.align._queries import Queries
from gpustat.align._scoring import Scoring
from gpustat.align._sequences import MOST_LETTERS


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
    band = None if band is None else whole_number(band, "band", 0, MOST_LETTERS)
    side = Queries(queries, scoring, strand)
    job = side.job(side.spelling.pack(targets, "targets"), mode)
    side.spelling.warn()
    counts = len(side.given), len(job.targets)
    if which is None:
        are_single = isinstance(queries, str | Profile), isinstance(targets, str)
        query_index, target_index = _in_step(counts, are_single)
    else:
        query_index, target_index = _chosen(which, counts)

    with use(device) as place:
        numbers, cigars = side.strands[0][query_index], None
        tasks = job.tasks(numbers, target_index)
        if len(side.strands) == 2:
            minus_numbers = side.strands[1][query_index]
            minus = job.tasks(minus_numbers, target_index)
            _solve.score(job, tasks, band, place)
            _solve.score(job, minus, band, place)
            is_better = minus["score"] > tasks["score"]
            numbers[is_better], tasks[is_better] = minus_numbers[is_better], minus[is_better]
            tasks = job.tasks(numbers, target_index) if traceback else tasks
        elif not traceback:
            _solve.score(job, tasks, band, place)
        if traceback:
            cigars = _solve.trace(job, tasks, band, place)
    return PairsResult(
        **describe(side.given, job, numbers, tasks, cigars),
        target_index=target_index,
        _numbers=(numbers, target_index),
        mode=mode,
        scoring=scoring,
        device=place.name,
    )


def _in_step(counts: tuple[int, int], are_single: tuple[bool, bool]) -> tuple[Integers, Integers]:
    if counts[0] != counts[1] and not any(are_single):
        raise InputError(
            f"there are {counts[0]} queries but {counts[1]} targets; pairs needs as many of each, "
            "or which=, and align.scores aligns every query with every target"
        )
    numbers = np.arange(counts[1] if are_single[0] else counts[0])
    return numbers * (not are_single[0]), numbers * (not are_single[1])


def _chosen(which: Any, counts: tuple[int, int]) -> tuple[Integers, Integers]:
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
