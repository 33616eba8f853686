"""Alignments of pairs of sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._core.checks import choice, whole_number
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import CELL_COST, MODES, AlignmentPlan, PairList
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.alignments import Alignments
from gpustat.align._pairwise.effort import pairs_effort
from gpustat.align._sequences.packed import MAX_LETTERS, SequenceData, Sequences
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.queries import Queries, QueryData, Strand
from gpustat.align._sequences.scoring import Scoring

Mode: TypeAlias = Literal["global", "local", "infix", "overlap"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PairsResult(Alignments):
    """The optimal alignment of each pair, with all the fields of `Alignments`.

    Attributes
    ----------
    mode : str
        The mode in which the pairs were aligned.

    Examples
    --------
    >>> from gpustat import align
    >>> result = align.pairs("GATTACA", "CCGATTACACC", align.Scoring.dna(), mode="local")
    >>> result.mode, result.score.tolist()
    ('local', [14])
    """

    mode: str

    def _heading(self) -> str:
        return f"{len(self):,} {self.mode} alignment(s), {self.scoring}"


def pairs(
    queries: QueryData,
    targets: SequenceData,
    scoring: Scoring,
    *,
    mode: Mode = "global",
    traceback: bool = False,
    strand: Strand = "plus",
    band: int | None = None,
    which: ArrayLike | None = None,
    device: DeviceChoice = None,
) -> PairsResult:
    """Align the i-th query with the i-th target, exactly and with affine gap costs.

    Most pairs have several best paths, and every device picks the same one. It ends as early in the
    target as it can, and then in the query, and it has its gaps as far to the left as they can be.

    Parameters
    ----------
    queries : Sequences, list, dict or Profile
        `Sequences`, anything that they can be made from, or profiles. One text or `Profile` that is
        not in a list is aligned with every target.
    targets : Sequences, list or dict
        The same, but without profiles.
    scoring : Scoring
        The matrix and the gap costs. A profile takes only the gap costs.
    mode : {"global", "local", "infix", "overlap"}, default "global"
        "global" aligns both sequences whole, and "local" the best part of each. "infix" puts all of
        the query inside the target. "overlap" leaves all four ends free.
    traceback : bool, default False
        Also find the coordinates, the CIGAR and the identity.
    strand : {"plus", "minus", "both"}, default "plus"
        Align the queries as they are, their reverse complements, or whichever scores more. The plus
        strand wins a tie.
    band : int, optional
        Allow only the diagonals through the matrix's two corners, those between them, and this many
        more on each side. The result is the best path inside that band.
    which : array_like of int, shape (pairs, 2), optional
        The number of the query and of the target in each pair, counted from 0.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    PairsResult
        The score of each pair and, with `traceback`, its path.

    References
    ----------
    Gotoh, O. (1982). An improved algorithm for matching biological sequences. Journal of Molecular
    Biology 162, 705-708.

    Smith, T. F. and Waterman, M. S. (1981). Identification of common molecular subsequences.
    Journal of Molecular Biology 147, 195-197.

    Marco-Sola, S., Moure, J. C., Moreto, M. and Espinosa, A. (2021). Fast gap-affine pairwise
    alignment using the wavefront algorithm. Bioinformatics 37, 456-463.

    Examples
    --------
    >>> from gpustat import align
    >>> scoring = align.Scoring("BLOSUM62", gap_open=6, gap_extend=1)
    >>> result = align.pairs(["WGCHMYF"], ["WCHMYF"], scoring, mode="local", traceback=True)
    >>> result.score.tolist(), result.cigar
    ([39], ['1M1I5M'])
    """
    mode_name = choice(mode, "mode", MODES)
    band = None if band is None else whole_number(band, "band", 0, MAX_LETTERS)
    query_set = Queries(queries, scoring, strand)
    plan = AlignmentPlan.of(query_set, query_set.encoder.pack(targets, "targets"), mode_name)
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
        queries=query_set.given,
        _plan=plan,
        _numbers=(numbers, target_index),
        _aligned=paths,
        mode=mode_name,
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
