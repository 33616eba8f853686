"""What the results of `pairs` and `search` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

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
    """Alignments, with an entry in each array for each. Without a traceback the paths are None.

    Each array, and the list of CIGARs, is made when it is first read.

    Attributes:
        query_index: The number of the query among those given. So is `target_index`.
        strand: "+", or "-" where the query's reverse complement was aligned.
        query_start: With `query_end`, 0-based and half-open on the query as it was given. So are
            `target_start` and `target_end`.
        cigar: M, I (consumes the query) and D along the target, for the aligned part only.
        length: The columns of the alignment, of which `matches` hold identical letters.
        identity: `matches / length`; 0 for an empty alignment.
        gaps: The number of gaps.
    """

    scoring: Scoring
    queries: Sequences
    _plan: AlignmentPlan
    _numbers: tuple[Integers, Integers]  # Of each query and target in the plan.
    _aligned: Paths
    _target_index: Integers | None = None  # If the plan holds only some of the targets.

    @cached_property
    def score(self) -> Integers:
        return self._aligned.records["score"].copy()

    @cached_property
    def query_index(self) -> Integers:
        return np.minimum(self._numbers[0], 2 * len(self.queries) - 1 - self._numbers[0])

    @cached_property
    def target_index(self) -> Integers:
        return (self._numbers[1] if self._target_index is None else self._target_index).copy()

    @cached_property
    def strand(self) -> Any:
        return np.where(self._is_minus, "-", "+")

    @cached_property
    def query_start(self) -> Integers | None:
        return self._on_query("row", "end_row")

    @cached_property
    def query_end(self) -> Integers | None:
        return self._on_query("end_row", "row")

    @cached_property
    def target_start(self) -> Integers | None:
        return self._traced("column")

    @cached_property
    def target_end(self) -> Integers | None:
        return self._traced("end_column")

    @cached_property
    def cigar(self) -> list[str] | None:
        return self._aligned.cigars() if self._is_traced else None

    @cached_property
    def length(self) -> Integers | None:
        return self._aligned.lengths_and_gaps()[0] if self._is_traced else None

    @cached_property
    def gaps(self) -> Integers | None:
        return self._aligned.lengths_and_gaps()[1] if self._is_traced else None

    @cached_property
    def matches(self) -> Integers | None:
        return self._traced("matches")

    @cached_property
    def identity(self) -> Floats | None:
        if self.matches is None or self.length is None:
            return None
        return self.matches / np.maximum(self.length, 1)

    @property
    def query(self) -> Sequence[Any]:
        """The name of each query, or its number if they have no names."""
        return _labels(self.queries, self.query_index, self.query_index)

    @property
    def target(self) -> Sequence[Any]:
        """The name of each target, or its number if they have no names."""
        return _labels(self._plan.targets, self._numbers[1], self.target_index)

    def __len__(self) -> int:
        return len(self._aligned.records)

    def view(self, index: int = 0, width: int = 60) -> str:
        """One alignment in blocks of three lines, with positions counted from 1.

        The middle line has "|" for identical letters, and "+" for others that score above 0.
        """
        paths, index = self._paths(), range(len(self))[index]
        query, target = (int(numbers[index]) for numbers in self._numbers)
        span = int(paths.query_start[index]), int(paths.query_end[index])
        sides = (query, *span, self.strand[index] == "-"), (target, int(paths.target_start[index]))
        return three_lines(self._plan, *sides, self._aligned.picked([index]).cigars()[0], width)

    def to_frame(self) -> "pd.DataFrame":
        """A row per alignment."""
        import pandas as pd

        columns = ["query", "target", *self._score_columns()] + ["strand"] * self._is_stranded
        columns += _PATH_COLUMNS if self._is_traced else ()
        return pd.DataFrame({name: getattr(self, name) for name in columns})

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

    def _on_query(self, field: str, opposite: str) -> Integers | None:
        """The minus strand counts from the query's other end."""
        if not (self._is_traced and self._is_stranded):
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


def result_fields(
    given: Sequences, plan: AlignmentPlan, numbers: tuple[Integers, Integers], paths: Paths
) -> dict[str, Any]:
    """The fields for the paths of these queries and targets of the plan."""
    return {"queries": given, "_plan": plan, "_numbers": numbers, "_aligned": paths}


def _labels(sequences: Sequences, numbers: Integers, unnamed: Integers) -> Sequence[Any]:
    names = sequences.names
    return unnamed.tolist() if names is None else [names[number] for number in numbers.tolist()]
