"""What the results of `pairs` and `search` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise.view import three_lines
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.scoring import Scoring

if TYPE_CHECKING:
    import pandas as pd

_PATH_COLUMNS = ("identity", "query_start", "query_end", "target_start", "target_end", "cigar")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Alignments(Result):
    """What the results of `pairs` and `search` share: arrays with an entry for each alignment.

    Each array is made when it is first read, so you never pay for CIGARs that you do not use.
    Without a traceback, the fields that describe a path are None. Coordinates count from 0, leave
    out their end, and refer to the sequences as they were given, whatever the strand. They are all
    0 for an empty alignment.

    Attributes
    ----------
    scoring : Scoring
        The matrix and the gap costs.
    queries : Sequences
        The queries as they were given, or the consensus of each profile.

    Examples
    --------
    >>> from gpustat import align
    >>> dna = align.Scoring.dna()
    >>> result = align.pairs("GATTACA", "CCGATCACACC", dna, mode="infix", traceback=True)
    >>> result.cigar, result.target_start.tolist(), result.matches.tolist()
    (['7M'], [2], [6])
    """

    scoring: Scoring
    queries: Sequences
    _plan: AlignmentPlan
    _numbers: tuple[Integers, Integers]  # Of each query and target in the plan.
    _aligned: Paths
    _target_index: Integers | None = None  # If the plan holds only some of the targets.

    @cached_property
    def score(self) -> Integers:
        """The score of each alignment."""
        return self._aligned.records["score"].copy()

    @cached_property
    def query_index(self) -> Integers:
        """The number of each query among those that were given."""
        return np.minimum(self._numbers[0], 2 * len(self.queries) - 1 - self._numbers[0])

    @cached_property
    def target_index(self) -> Integers:
        """The number of each target among those that were given."""
        return (self._numbers[1] if self._target_index is None else self._target_index).copy()

    @cached_property
    def strand(self) -> NDArray[np.str_]:
        """A "+", or a "-" where the query's reverse complement was aligned."""
        return np.where(self._is_minus, "-", "+")

    @cached_property
    def query_start(self) -> Integers | None:
        """Where each alignment starts in the query, counted from 0."""
        return self._position(0, "row", "end_row")

    @cached_property
    def query_end(self) -> Integers | None:
        """The position just after each alignment in the query."""
        return self._position(0, "end_row", "row")

    @cached_property
    def target_start(self) -> Integers | None:
        """Where each alignment starts in the target, counted from 0."""
        return self._position(1, "column", "end_column")

    @cached_property
    def target_end(self) -> Integers | None:
        """The position just after each alignment in the target."""
        return self._position(1, "end_column", "column")

    @cached_property
    def cigar(self) -> list[str] | None:
        """Each path along the target, in M, I (a letter of the query alone) and D."""
        return self._aligned.cigars() if self._is_traced else None

    @cached_property
    def length(self) -> Integers | None:
        """The number of columns in each alignment."""
        return self._aligned.lengths_and_gaps()[0] if self._is_traced else None

    @cached_property
    def gaps(self) -> Integers | None:
        """The number of gaps in each alignment, whatever their lengths."""
        return self._aligned.lengths_and_gaps()[1] if self._is_traced else None

    @cached_property
    def matches(self) -> Integers | None:
        """The number of columns with identical letters. An N is identical to nothing."""
        return self._traced("matches")

    @cached_property
    def identity(self) -> Floats | None:
        """`matches` divided by `length`, and 0 for an empty alignment."""
        if self.matches is None or self.length is None:
            return None
        return self.matches / np.maximum(self.length, 1)

    @property
    def query(self) -> Sequence[str | int]:
        """The name of each query, or its number if they have no names."""
        return _labels(self.queries, self.query_index, self.query_index)

    @property
    def target(self) -> Sequence[str | int]:
        """The name of each target, or its number if they have no names."""
        return _labels(*self._given_targets, self.target_index)

    def __len__(self) -> int:
        return len(self._aligned.records)

    def view(self, index: int = 0, width: int = 60) -> str:
        """Show one alignment in blocks of three lines.

        Parameters
        ----------
        index : int, default 0
            The number of the alignment.
        width : int, default 60
            The most columns in a block.

        Returns
        -------
        str
            The query, a middle line and the target, with positions counted from 1. The middle line
            has a bar for identical letters, and a plus for others that score above 0.

        Examples
        --------
        >>> from gpustat import align
        >>> dna = align.Scoring.dna()
        >>> result = align.pairs("GATTACA", "CCGATCACACC", dna, mode="infix", traceback=True)
        >>> print(result.view())
        query  1 GATTACA 7
                 ||| |||
        target 3 GATCACA 9
        """
        paths, index = self._paths(), range(len(self))[index]
        query, target = (int(numbers[index]) for numbers in self._numbers)
        span = int(paths.query_start[index]), int(paths.query_end[index])
        sides = (query, *span, self.strand[index] == "-"), (target, int(paths.target_start[index]))
        return three_lines(self._plan, *sides, self._aligned.picked([index]).cigars()[0], width)

    def to_frame(self) -> "pd.DataFrame":
        """Make a table of the alignments.

        Returns
        -------
        pandas.DataFrame
            A row for each alignment, with its query, target and scores. With a traceback it also
            has the identity, the coordinates and the CIGAR.

        Examples
        --------
        >>> from gpustat import align
        >>> dna = align.Scoring.dna()
        >>> result = align.pairs("GATTACA", "CCGATCACACC", dna, mode="infix", traceback=True)
        >>> result.to_frame()[["score", "target_start", "cigar"]]
           score  target_start cigar
        0      9             2    7M
        """
        import pandas as pd

        columns = ["query", "target", *self._score_columns()] + ["strand"] * self._is_stranded
        columns += _PATH_COLUMNS if self._is_traced else ()
        return pd.DataFrame({name: getattr(self, name) for name in columns})

    @property
    def _given_targets(self) -> tuple[Sequences, Integers]:
        """The targets that were aligned, and the number of each alignment's among them."""
        return self._plan.targets, self._numbers[1]

    @property
    def _is_traced(self) -> bool:
        return self._aligned.ops is not None

    @property
    def _is_stranded(self) -> bool:
        return len(self._plan.queries) > len(self.queries)

    @property
    def _is_minus(self) -> Any:
        return self._numbers[0] >= len(self.queries)

    def _traced(self, field: str) -> Integers | None:
        return self._aligned.records[field].astype(np.int64) if self._is_traced else None

    def _position(self, side: int, field: str, opposite: str) -> Integers | None:
        """Side 0 is the query, whose minus strand counts from its other end."""
        if side or not (self._is_traced and self._is_stranded):
            return self._traced(field)
        records = self._aligned.records
        rows = self._plan.queries.lengths[self._numbers[0]] * (records["op_count"] > 0)
        return np.where(self._is_minus, rows - records[opposite], records[field])

    def _score_columns(self) -> tuple[str, ...]:
        return ("score",)

    def _summary(self) -> "pd.DataFrame":
        frame = self.to_frame()
        if self.cigar is not None:
            frame["cigar"] = [text if len(text) <= 24 else text[:21] + "..." for text in self.cigar]
        return frame

    def _paths(self) -> Any:
        """This result, known to have its paths."""
        if not self._is_traced:
            raise InputError("these alignments have only scores; pass traceback=True")
        return self


def _labels(sequences: Sequences, numbers: Integers, unnamed: Integers) -> Sequence[str | int]:
    names = sequences.names
    return unnamed.tolist() if names is None else [names[number] for number in numbers.tolist()]
