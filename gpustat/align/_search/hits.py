"""The results of a search."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._pairwise.alignments import Alignments
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.translation import FRAMES


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Hits(Alignments):
    """The hits of each query in turn, best first. Those in one target stand together.

    Attributes:
        bits: The score in bits, after any correction for composition.
        evalue: The hits this good that chance alone would give the query in the whole database.
        statistics: Where both come from: "tabulated", "simulated", or "none" if they are NaN.
    """

    bits: Floats
    evalue: Floats
    statistics: str
    database_size: int
    database_letters: int

    @cached_property
    def query_coverage(self) -> Floats:
        """The share of the query that each alignment spans."""
        paths = self._aligned.records
        return (paths["end_row"] - paths["row"]) / self._plan.queries.lengths[self._numbers[0]]

    @cached_property
    def target_coverage(self) -> Floats:
        """The share of the target that each alignment spans."""
        paths, lengths = self._aligned.records, self._plan.targets.lengths[self._numbers[1]]
        return (paths["end_column"] - paths["column"]) / lengths

    @property
    def description(self) -> list[str]:
        """What follows each target's name in its header, or "" if nothing does."""
        targets, numbers = self._given_targets
        return list(
            map((targets.descriptions or [""] * len(targets)).__getitem__, numbers.tolist())
        )

    @property
    def _given_targets(self) -> tuple[Sequences, Integers]:
        """The targets that were hit, and the number of each hit's among them."""
        return self._plan.targets, self._numbers[1]

    def _score_columns(self) -> tuple[str, ...]:
        return "score", "bits", "evalue"

    def _heading(self) -> str:
        return (
            f"{len(self):,} hit(s) of {len(self.queries):,} queries in {self.database_size:,} "
            f"sequences, {self.scoring}, statistics {self.statistics}"
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TranslatedHits(Hits):
    """The hits of a search with `translate`.

    Starts and ends count the letters as they were given, along the plus strand. The CIGAR, the
    length and the positions in `view` count amino acids.

    Attributes:
        query_frame: 1, 2 or 3 on the plus strand, -1, -2 or -3 on the minus strand, and 0 for a
            protein. So is `target_frame`.
        strand: "-" where just one of the two frames is on the minus strand.

    Examples
    --------
    >>> from gpustat import align
    >>> hits = align.search(["CATGTGGTGCCACTGG"], ["MWCHW"], align.Scoring(), top=1, translate=True)
    >>> hits.query_frame.tolist(), hits.query_start.tolist(), hits.query_end.tolist(), hits.cigar
    ([2], [1], [16], ['5M'])
    """

    _targets: Sequences  # The plan has their frames, if they were translated.
    _frames: tuple[int, int]  # For each query, and for each target.

    @cached_property
    def query_index(self) -> Integers:
        return self._numbers[0] // self._frames[0]

    @cached_property
    def query_frame(self) -> Integers:
        return self._frame(0)

    @cached_property
    def target_frame(self) -> Integers:
        return self._frame(1)

    @cached_property
    def strand(self) -> Any:
        return np.where((self.query_frame < 0) != (self.target_frame < 0), "-", "+")

    @cached_property
    def query_start(self) -> Integers:
        return self._position(0, "row", "end_row")

    @cached_property
    def query_end(self) -> Integers:
        return self._position(0, "end_row", "row")

    @cached_property
    def target_start(self) -> Integers:
        return self._position(1, "column", "end_column")

    @cached_property
    def target_end(self) -> Integers:
        return self._position(1, "end_column", "column")

    @property
    def target(self) -> list[Any]:
        """The name of each target, or its number if they have no names."""
        (targets, numbers), unnamed = self._given_targets, self.target_index.tolist()
        return list(map(targets.names.__getitem__, numbers.tolist()) if targets.names else unnamed)

    def view(self, index: int = 0, width: int = 60) -> str:
        """One alignment in blocks of three lines, with positions that count amino acids."""
        shared = {field.name: getattr(self, field.name) for field in fields(Hits)}
        shared["queries"] = self._plan.queries
        return Hits(**shared).view(index, width)

    @property
    def _given_targets(self) -> tuple[Sequences, Integers]:
        return self._targets, self._numbers[1] // self._frames[1]

    @property
    def _is_stranded(self) -> bool:
        return False

    def _score_columns(self) -> tuple[str, ...]:
        return *super()._score_columns(), "query_frame", "target_frame"

    def _frame(self, side: int) -> Integers:
        frames = np.array([1, 2, 3, -1, -2, -3] if self._frames[side] == FRAMES else [0])
        return frames[self._numbers[side] % len(frames)]

    def _position(self, side: int, field: str, opposite: str) -> Integers:
        """The minus strand counts from the sequence's other end."""
        paths, frames = self._aligned.records, self._frame(side)
        if self._frames[side] == 1:
            return paths[field].astype(np.int64)
        lengths = (self.queries, self._targets)[side].lengths[self._numbers[side] // FRAMES]
        offsets = 3 * np.where(frames > 0, paths[field], paths[opposite]) + np.abs(frames) - 1
        return np.where(frames > 0, offsets, lengths - offsets)
