"""Alignment scores of pairs, and of every query with every target."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU, use
from gpustat._core.checks import choice, only
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.align import _cpu, _cuda
from gpustat.align._job import MODES, Job, Rules
from gpustat.align._scoring import Scoring
from gpustat.align._sequences import Sequences

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PairsResult(Result):
    """The optimal `score` of each pair."""

    score: Integers
    mode: str
    scoring: Scoring
    query_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None

    def to_frame(self) -> "pd.DataFrame":
        """A row per pair. Sequences without names are numbered."""
        import pandas as pd

        numbers = range(len(self.score))
        names = {"query": self.query_names or numbers, "target": self.target_names or numbers}
        return pd.DataFrame({**names, "score": self.score})

    def _heading(self) -> str:
        return f"{len(self.score):,} {self.mode} alignment(s), {self.scoring}"


def pairs(
    queries: Any,
    targets: Any,
    scoring: Scoring,
    *,
    mode: str = "global",
    traceback: bool = False,
    device: str | None = None,
) -> PairsResult:
    """Align the i-th query with the i-th target.

    Args:
        queries: A list of texts, or `Sequences`. So is `targets`.
        mode: "global", "local", "infix" (all of the query, inside the target) or "overlap" (all
            four ends free).
        traceback: Must be False: only scores are computed.
    """
    only(False, traceback, "traceback")
    mode = choice(mode, "mode", MODES)
    job = _job(queries, targets, scoring, mode)
    if len(job.queries) != len(job.targets):
        raise InputError(
            f"there are {len(job.queries)} queries but {len(job.targets)} targets; pairs needs as "
            "many of each, and align.scores aligns every query with every target"
        )
    with use(device) as place:
        lengths = job.queries.lengths, job.targets.lengths
        score, filled = job.score_against_empty(*lengths), np.flatnonzero(np.minimum(*lengths))
        score[filled] = (_cuda if place.is_gpu else _cpu).score_pairs(job, filled, filled, place)
    return PairsResult(
        score=score,
        mode=mode,
        scoring=scoring,
        query_names=job.queries.names,
        target_names=job.targets.names,
        device=place.name,
    )


def scores(
    queries: Any, targets: Any, scoring: Scoring, *, mode: str = "global", device: str | None = None
) -> Integers:
    """The score of every query with every target, as an array (queries, targets).

    The arguments are as in `pairs`. Pass `Sequences` to reuse the packing of a database.
    """
    job = _job(queries, targets, scoring, choice(mode, "mode", MODES))
    query_lengths, target_lengths = job.queries.lengths, job.targets.lengths
    CPU.require(
        10 * len(job.queries) * len(job.targets), "the scores", "pass fewer queries at a time"
    )
    table = np.empty((len(job.queries), len(job.targets)), np.int64)
    table[query_lengths == 0] = job.score_against_empty(0 * target_lengths, target_lengths)
    table[:, target_lengths == 0] = job.score_against_empty(query_lengths, 0 * query_lengths)[
        :, None
    ]
    with use(device) as place:
        if query_lengths.any() and target_lengths.any():
            (_cuda if place.is_gpu else _cpu).score_all(job, table, place)
    return table


def _job(queries: Any, targets: Any, scoring: Scoring, mode: str) -> Job:
    if not isinstance(scoring, Scoring):
        raise InputError(f"scoring must be like align.Scoring('BLOSUM62'), not {scoring!r}")
    sides = {"queries": queries, "targets": targets}
    for name, texts in sides.items():
        try:
            sides[name] = texts if isinstance(texts, Sequences) else Sequences(texts)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    rules = Rules(MODES[mode], scoring.gap_open, scoring.gap_extend)
    return Job(**sides, table=scoring._table(**sides), rules=rules)
