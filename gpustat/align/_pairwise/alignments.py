"""What the results of `pairs` and `search` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.align._kernels.plan import AlignmentPlan, Tasks
from gpustat.align._pairwise.view import three_lines
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.scoring import Scoring

if TYPE_CHECKING:
    import pandas as pd

_PATH_COLUMNS = ("identity", "query_start", "query_end", "target_start", "target_end", "cigar")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Alignments(Result):
    """Alignments, with an entry in each array for each. Without a traceback the paths are None.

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

    score: Integers
    query_index: Integers
    target_index: Integers
    strand: Any
    query_start: Integers | None = None
    query_end: Integers | None = None
    target_start: Integers | None = None
    target_end: Integers | None = None
    cigar: list[str] | None = None
    length: Integers | None = None
    matches: Integers | None = None
    identity: Floats | None = None
    gaps: Integers | None = None
    scoring: Scoring
    queries: Sequences
    _plan: AlignmentPlan
    _numbers: tuple[Integers, Integers]  # Of each query and target in the plan.
    _is_stranded: bool

    @property
    def query(self) -> Sequence[Any]:
        """The name of each query, or its number if they have no names."""
        return _labels(self.queries, self.query_index, self.query_index)

    @property
    def target(self) -> Sequence[Any]:
        """The name of each target, or its number if they have no names."""
        return _labels(self._plan.targets, self._numbers[1], self.target_index)

    def __len__(self) -> int:
        return len(self.score)

    def view(self, index: int = 0, width: int = 60) -> str:
        """One alignment in blocks of three lines, with positions counted from 1.

        The middle line has "|" for identical letters, and "+" for others that score above 0.
        """
        paths, index = self._paths(), range(len(self))[index]
        query, target = (int(numbers[index]) for numbers in self._numbers)
        span = int(paths.query_start[index]), int(paths.query_end[index])
        sides = (query, *span, self.strand[index] == "-"), (target, int(paths.target_start[index]))
        return three_lines(self._plan, *sides, paths.cigar[index], width)

    def to_frame(self) -> "pd.DataFrame":
        """A row per alignment."""
        import pandas as pd

        columns = ["query", "target", *self._score_columns()] + ["strand"] * self._is_stranded
        columns += _PATH_COLUMNS if self.cigar is not None else ()
        return pd.DataFrame({name: getattr(self, name) for name in columns})

    def _score_columns(self) -> tuple[str, ...]:
        return ("score",)

    def _summary(self) -> "pd.DataFrame":
        frame = self.to_frame()
        if self.cigar is not None:
            frame["cigar"] = [text if len(text) <= 24 else text[:21] + "..." for text in self.cigar]
        return frame

    def _paths(self) -> Any:
        """This result, known to have its paths."""
        if self.cigar is None:
            raise InputError("these alignments have only scores; pass traceback=True")
        return self


def result_fields(
    given: Sequences, plan: AlignmentPlan, queries: Integers, tasks: Tasks, cigars: list[str] | None
) -> dict[str, Any]:
    """The fields that come from the completed tasks of these queries of the plan."""
    is_minus = queries >= len(given)
    fields = {
        "score": tasks["score"].copy(),
        "query_index": np.where(is_minus, 2 * len(given) - 1 - queries, queries),
        "strand": np.array(["+", "-"])[is_minus.astype(np.intp)],
        "queries": given,
        "_plan": plan,
        "_is_stranded": len(plan.queries) > len(given),
    }
    if cigars is None:
        return fields
    start, end, rows = tasks["row"], tasks["end_row"], tasks["rows"] * (tasks["length"] > 0)
    return fields | {
        "query_start": np.where(is_minus, rows - end, start),
        "query_end": np.where(is_minus, rows - start, end),
        "target_start": tasks["column"].copy(),
        "target_end": tasks["end_column"].copy(),
        "cigar": cigars,
        "identity": tasks["matches"] / np.maximum(tasks["length"], 1),
        **{name: tasks[name].copy() for name in ("length", "matches", "gaps")},
    }


def _labels(sequences: Sequences, numbers: Integers, unnamed: Integers) -> Sequence[Any]:
    names = sequences.names
    return unnamed.tolist() if names is None else [names[number] for number in numbers.tolist()]
