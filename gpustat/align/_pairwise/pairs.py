"""Alignments of pairs of sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import CELL_COST, MODES, AlignmentPlan, PairList
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.alignments import Alignments, result_fields
from gpustat.align._pairwise.effort import pairs_effort
from gpustat.align._sequences.packed import MAX_LETTERS, Sequences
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
    if which is None:
        are_single = isinstance(queries, str | Profile), isinstance(targets, str)
        query_index, target_index = _one_to_one(query_set.given, plan.targets, are_single)
    else:
        query_index, target_index = _listed(which, (len(query_set.given), len(plan.targets)))

    listed = plan.pairs(query_index, target_index)
    with use(device, effort=pairs_effort(plan, listed, band, traceback)) as chosen:
        aligner = _Aligner(plan, query_set.strand, band, traceback, chosen)
        numbers, paths = (
            aligner.on_cluster(listed) if settings.current().cluster else aligner.here(listed)
        )
    return PairsResult(
        **result_fields(query_set.given, plan, (numbers, target_index), paths),
        mode=mode,
        scoring=scoring,
        device=chosen.name,
    )


class _Aligner(NamedTuple):
    """Its methods return the number of each pair's query in the plan, and the paths."""

    plan: AlignmentPlan
    strand: str
    band: int | None
    traceback: bool
    device: Device

    def here(self, listed: PairList) -> tuple[Integers, Paths]:
        align = partial(solve.align_pairs, self.plan, device=self.device, band=self.band)
        if self.strand != "plus":  # The minus strands follow the queries, in reverse order.
            minus = listed._replace(queries=len(self.plan.queries) - 1 - listed.queries)
            if self.strand == "minus":
                return minus.queries, align(minus, traceback=self.traceback)
            paths, minus_paths = align(listed), align(minus)
            is_better = minus_paths.records["score"] > paths.records["score"]
            listed = listed._replace(queries=np.where(is_better, minus.queries, listed.queries))
            if not self.traceback:
                paths.records[is_better] = minus_paths.records[is_better]
                return listed.queries, paths
        return listed.queries, align(listed, traceback=self.traceback)

    def on_cluster(self, listed: PairList) -> tuple[Integers, Paths]:
        pieces: list[tuple[int, Integers, Paths]] = []
        rows = self.plan.queries.lengths[listed.queries]
        batch.run(
            self._piece,
            listed.size,
            self.device,
            cost=CELL_COST * rows * self.plan.targets.lengths[listed.targets],
            label="alignment",
            inputs=(listed.queries, listed.targets),
            collect=pieces.append,
            schedule="whole",
            distribute=True,
        )
        _, numbers, paths = zip(*sorted(pieces, key=lambda piece: piece[0]), strict=True)
        return np.concatenate(numbers), Paths.joined(paths)

    def _piece(
        self, chunk: Chunk, queries: Integers, targets: Integers
    ) -> Iterator[tuple[int, Integers, Paths]]:
        yield chunk.start, *self.here(self.plan.pairs(queries, targets))


def _one_to_one(
    queries: Sequences, targets: Sequences, are_single: tuple[bool, bool]
) -> tuple[Integers, Integers]:
    if len(queries) != len(targets) and not any(are_single):
        raise InputError(
            f"there are {len(queries)} queries but {len(targets)} targets; pairs needs as many of "
            "each, or which=, and align.scores aligns every query with every target"
        )
    numbers = (targets if are_single[0] else queries)._numbers()
    query_index, target_index = (0 * numbers if single else numbers for single in are_single)
    return query_index, target_index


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
