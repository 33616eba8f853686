"""The results of a search."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._pairwise.alignments import Alignments
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.translation import FRAMES


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Hits(Alignments):
    """The hits of a search, with all the fields of `Alignments`.

    The hits of each query come in turn, best first, and those in one target stand together.
    `target_index` counts through the whole database.

    Attributes
    ----------
    bits : ndarray of float
        The score in bits, after any correction for composition.
    evalue : ndarray of float
        The number of hits this good that chance would give the query in the whole database.
    statistics : {"tabulated", "simulated", "none"}
        Where `bits` and `evalue` come from. With "none" they are NaN.
    database_size, database_letters : int
        The number of sequences, and of letters, that were searched.

    Examples
    --------
    >>> from gpustat import align, datasets
    >>> alpha, beta = datasets.haemoglobin()
    >>> hits = align.search({"HBA": alpha}, {"HBB": beta}, align.Scoring())
    >>> hits.target, hits.score.tolist(), hits.statistics
    (['HBB'], [285], 'tabulated')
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
        texts = targets.descriptions
        return [texts[number] if texts else "" for number in numbers.tolist()]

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
        """The number of each query among those that were given."""
        return self._numbers[0] // self._frames[0]

    @cached_property
    def query_frame(self) -> Integers:
        """The query's frame: 1 to 3 on the plus strand, -1 to -3 on the minus, 0 for a protein."""
        return self._frame(0)

    @cached_property
    def target_frame(self) -> Integers:
        """The target's frame, numbered as `query_frame` is."""
        return self._frame(1)

    @cached_property
    def strand(self) -> NDArray[np.str_]:
        """A "-" where just one of the two frames is on the minus strand, and otherwise a "+"."""
        return np.where((self.query_frame < 0) != (self.target_frame < 0), "-", "+")

    def view(self, index: int = 0, width: int = 60) -> str:
        """Show one alignment of the translated sequences in blocks of three lines.

        Parameters
        ----------
        index : int, default 0
            The number of the alignment.
        width : int, default 60
            The most columns in a block.

        Returns
        -------
        str
            As from `Alignments.view`, with positions that count amino acids.

        Examples
        --------
        >>> from gpustat import align
        >>> hits = align.search(["CATGTGGTGCCACTGG"], ["MWCHW"], align.Scoring(), translate=True)
        >>> print(hits.view())
        query  1 MWCHW 5
                 |||||
        target 1 MWCHW 5
        """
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
