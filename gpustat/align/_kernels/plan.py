"""What the kernels need to know of an alignment plan. Rows are the query's letters."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import kernel
from gpustat.align._sequences.packed import MAX_LETTERS, Sequences
from gpustat.align._sequences.queries import Queries

GLOBAL, INFIX, OVERLAP, LOCAL = range(4)  # Each frees more ends than the one before.
MODES = {"global": GLOBAL, "local": LOCAL, "infix": INFIX, "overlap": OVERLAP}
UNSCORED = np.iinfo(np.int64).min + 1
SHUFFLE_CODES = 32  # A row of a table no wider than this fits the CPU's byte shuffles.

CELL_COST = 0.05  # Rough nanoseconds.

_MAX_PADDING = 256  # Rows or columns that a kernel may add to a pair.

# A pair to align, and its result. kernels/align/task.cuh is the twin.
_TASK_FIELDS = (
    *("query", "rows", "target", "columns"),  # The offset and length of each sequence.
    *("low", "high"),  # The band: the cells with low <= column - row <= high.
    *("score", "end_row", "end_column"),  # The best end so far.
    *("row", "column", "value", "in_gap"),  # Where the traceback stands, and the score up to there.
    *("first_op", "op_count", "matches"),  # Its operations so far, and its identical letters.
)
TASK = np.dtype([(name, np.int64) for name in _TASK_FIELDS])
Tasks: TypeAlias = NDArray[Any]


class Rules(NamedTuple):
    mode: int
    gap_open: int
    gap_extend: int

    def gap(self, lengths: Any) -> Any:
        return -(self.gap_open + lengths * self.gap_extend) * (lengths > 0)


class Window(NamedTuple):
    """The cells below row `top` and right of column `left`, up to `bottom` and `right`.

    An *edge* holds a row for each column from `left` on: the cell in row `top`, and the score of
    the gap that goes down from it. A sweep replaces it by the edge at `bottom`. No path enters
    from the left, unless `left` is the matrix's own border.
    """

    top: int = 0
    bottom: int = MAX_LETTERS
    left: int = 0
    right: int = MAX_LETTERS
    seeks_end: bool = True


class PairList(NamedTuple):
    """The numbers of each pair's query and target, and what their lengths come to."""

    queries: Integers
    targets: Integers
    cells: float
    letters: int
    max_rows: int
    max_columns: int

    @property
    def size(self) -> int:
        return len(self.queries)


class Inputs(NamedTuple):
    """The arrays of a plan."""

    queries: Integers
    targets: Integers
    table: NDArray[np.int32]
    query_kinds: Integers
    target_kinds: Integers


class AlignmentPlan(NamedTuple):
    queries: Sequences
    targets: Sequences
    table: NDArray[np.int32]  # By query code, then target code. The last of each pads, scoring 0.
    rules: Rules
    query_kinds: Integers  # By code. They are equal for identical letters.
    target_kinds: Integers

    @classmethod
    def of(cls, queries: Queries, targets: Sequences, mode: str) -> "AlignmentPlan":
        """The targets must have been packed by the encoder of the queries."""
        packed, encoder, scoring = queries.packed, queries.encoder, queries.scoring
        shape = len(packed.alphabet) + 1, max(len(targets.alphabet) + 1, SHUFFLE_CODES)
        table, indices = np.zeros(shape, np.int32), encoder.indices(targets.alphabet)
        table[:-1, : len(indices)] = queries.scores[:, indices] * targets._used
        table[:-1] *= packed._used[:, None]
        rules = Rules(MODES[mode], scoring.gap_open, scoring.gap_extend)
        kinds = encoder.kinds(packed.alphabet, -1), encoder.kinds(targets.alphabet, -2)
        return cls(packed, targets, table, rules, *kinds)

    @property
    def inputs(self) -> Inputs:
        codes = self.queries._codes, self.targets._codes
        return Inputs(*codes, self.table, self.query_kinds, self.target_kinds)

    @property
    def starts(self) -> tuple[Integers, Integers]:
        return self.queries._starts, self.targets._starts

    def pairs(self, queries: Integers, targets: Integers) -> PairList:
        """The pairs with these sequence numbers."""
        queries, targets = (np.ascontiguousarray(side, np.int64) for side in (queries, targets))
        return PairList(queries, targets, *_measure(self.starts, queries, targets))

    def tasks(self, queries: Integers, targets: Integers) -> Tasks:
        """For the pairs with these sequence numbers. A pair with an empty sequence is scored."""
        tasks, mode = np.zeros(len(queries), TASK), self.rules.mode
        rows, columns = self.queries.lengths[queries], self.targets.lengths[targets]
        tasks["query"], tasks["rows"], tasks["low"] = self.queries._starts[queries], rows, -rows
        tasks["target"] = self.targets._starts[targets]
        tasks["columns"] = tasks["high"] = columns
        if mode <= INFIX:
            tasks["score"] = UNSCORED
            empty = np.flatnonzero(np.minimum(rows, columns) == 0)
            rows, columns = rows[empty], columns[empty] * (mode == GLOBAL)
            tasks["score"][empty] = self.rules.gap(rows + columns)
            tasks["row"][empty] = tasks["end_row"][empty] = rows
            tasks["column"][empty] = tasks["end_column"][empty] = columns
        return tasks

    def fits(self, bits: int, rows: Any, columns: Any, is_banded: Any = False) -> Any:
        """Whether every cell stays within integers of this width.

        Cells get only the upper half of the negative range. Its middle is minus infinity, from
        which a kernel may subtract as much again.
        """
        mode, gap_open, gap_extend = self.rules
        shorter = np.minimum(rows, columns)
        longest_gap = rows + (columns if mode == GLOBAL else 0) + 2 * _MAX_PADDING
        mismatched = 1 + is_banded * shorter  # A band can leave no way around them.
        lowest = 3 * gap_open + longest_gap * gap_extend - mismatched * int(self.table.min())
        highest = shorter * int(self.table.max())
        return (lowest < 2 ** (bits - 2)) & (highest < 2 ** (bits - 1) - 1)

    def bits(self, tasks: Tasks) -> Integers:
        """The narrowest integers that hold each task."""
        shape = tasks["rows"], tasks["columns"], is_banded(tasks)
        if (is_narrow := self.fits(16, *shape)).all():
            return np.full(len(tasks), 16)
        return np.where(is_narrow, 16, np.where(self.fits(32, *shape), 32, 64))

    def match_and_mismatch(self) -> tuple[int, int] | None:
        """The two scores, if all that counts is whether two letters are identical."""
        kinds, used = (
            (self.query_kinds, self.target_kinds),
            (self.queries._used, self.targets._used),
        )
        is_simple, match, mismatch = _two_scores(self.table, kinds, used)
        return (match, mismatch) if is_simple else None

    def has_unit_costs(self) -> bool:
        """Whether a score is a multiple of the edit distance to the target, or to a part of it."""
        mode, gap_open, gap_extend = self.rules
        is_linear = mode <= INFIX and gap_open == 0 < gap_extend
        return is_linear and self.match_and_mismatch() == (0, -gap_extend)


def targets_grain(count: int) -> int:
    """A cluster's worker takes enough targets to fill a CPU's lanes, unless there are few."""
    return 64 if count > 1024 else 1


def minus_infinity(bits: int) -> int:
    """The value that stands for minus infinity in integers of this width."""
    return -(1 << bits - 2)


def is_banded(tasks: Tasks) -> NDArray[np.bool_]:
    return (tasks["low"] > -tasks["rows"]) | (tasks["high"] < tasks["columns"])


@kernel
def _measure(
    starts: tuple[Integers, Integers], queries: Integers, targets: Integers
) -> tuple[float, int, int, int]:
    cells, letters, max_rows, max_columns = 0.0, 0, 0, 0
    for k in range(len(queries)):
        query, target = np.uint64(queries[k]), np.uint64(targets[k])
        rows = starts[0][query + np.uint64(1)] - starts[0][query]
        columns = starts[1][target + np.uint64(1)] - starts[1][target]
        cells, letters = cells + rows * columns, letters + rows + columns
        max_rows, max_columns = max(max_rows, rows), max(max_columns, columns)
    return cells, letters, max_rows, max_columns


@kernel
def _two_scores(
    table: Integers, kinds: tuple[Integers, Integers], used: tuple[Any, Any]
) -> tuple[bool, int, int]:
    """Whether the used letters have one match >= 0 and one mismatch <= 0, and those two."""
    match, mismatch = -1, 1
    for row in range(len(used[0])):
        for column in range(len(used[1]) * used[0][row]):
            if not used[1][column]:
                continue
            score = int(table[row, column])
            if kinds[0][row] == kinds[1][column]:
                match = wanted = max(score, 0) if match < 0 else match
            else:
                mismatch = wanted = min(score, 0) if mismatch > 0 else mismatch
            if score != wanted:
                return False, 0, 0
    return True, max(match, 0), min(mismatch, 0)
