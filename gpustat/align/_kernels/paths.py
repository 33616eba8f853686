"""Alignments as records and run-length operations, and the CIGARs that spell them.

An operation is `run << MOVE_BITS | move`. Those of a path run from its end back to its start, as a
traceback finds them.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel

MATCH, INSERTION, DELETION = range(3)
MOVE_BITS, MOVE_MASK = 2, 3

# A path runs from (row, column) to (end_row, end_column). kernels/align/task.cuh has the twin.
_SMALL_FIELDS = "op_count", "matches", "row", "column", "end_row", "end_column"
PATH = np.dtype(
    [("score", np.int64), ("first_op", np.int64), *((name, np.int32) for name in _SMALL_FIELDS)]
)

_LETTERS = tuple(b"MID")
_ZERO, _SPACE = b"0 "
_MAX_OP_CHARACTERS = 11
_RECENT_PATHS = 2**12


class Paths(NamedTuple):
    """A record for each pair. Without a traceback `ops` is None, and only the scores are set."""

    records: NDArray[Any]
    ops: Integers | None

    @classmethod
    def joined(cls, parts: Sequence["Paths"]) -> "Paths":
        if len(parts) == 1:
            return parts[0]
        records = np.concatenate([part.records for part in parts])
        ops = [part.ops for part in parts if part.ops is not None]
        if not ops:
            return cls(records, None)
        sizes = np.array([len(some) for some in ops])
        counts = [len(part.records) for part in parts]
        records["first_op"] += np.repeat(np.cumsum(sizes) - sizes, counts)
        return cls(records, np.concatenate(ops))

    def picked(self, index: Any) -> "Paths":
        """The paths that a slice, a mask or an array of numbers selects."""
        return Paths(np.ascontiguousarray(self.records[index]), self.ops)

    def cigars(self) -> list[str]:
        """Reads often have the same CIGAR, and then mostly share one string."""
        op_count, count = int(self.records["op_count"].sum()), len(self.records)
        text = np.empty(_MAX_OP_CHARACTERS * op_count + count, np.uint8)
        size = _spell(self.records, self.ops, text, which := np.empty(count, np.int64))
        return np.array(str(text[:size].data, "ascii").split(" "), object)[which].tolist()

    def lengths_and_gaps(self) -> tuple[Integers, Integers]:
        """The columns of each alignment, and its gap openings."""
        lengths, gaps = np.zeros((2, len(self.records)), np.int64)
        _measure(self.records, self.ops, lengths, gaps)
        return lengths, gaps


class OpLog:
    """Collects the operations that chunks find, in any order and on any thread."""

    def __init__(self) -> None:
        self.size, self._lock = 0, threading.Lock()
        self._pieces: list[Integers] = []

    def add(self, ops: Integers) -> int:
        """Keep these operations, and return the position of the first."""
        with self._lock:
            self._pieces.append(ops)
            self.size += len(ops)
            return self.size - len(ops)

    def joined(self) -> Integers:
        pieces = self._pieces or [np.empty(0, np.uint32)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def max_ops(rows: Any, columns: Any) -> Any:
    """Every other operation, at least, takes a letter of the shorter sequence."""
    return 2 * np.minimum(rows, columns) + 1


@inline
def add_run(ops: Any, path: Any, move: int, run: int) -> None:
    """Extend a path backwards. `path` is a record of `PATH` or a task."""
    end = path.first_op + path.op_count
    if path.op_count and ops[end - 1] & MOVE_MASK == move:
        ops[end - 1] += run << MOVE_BITS
    elif run:
        ops[end] = run << MOVE_BITS | move
        path.op_count += 1


@inline
def _have_equal_ops(ops: Integers, path: Any, other: Any) -> bool:
    are_equal = path.op_count == other.op_count
    for k in range(path.op_count * are_equal):
        are_equal &= ops[path.first_op + k] == ops[other.first_op + k]
    return are_equal


@kernel
def _spell(records: NDArray[Any], ops: Integers, text: Integers, which: Integers) -> int:
    """Write CIGARs, each with a space, and tell which is each path's. Returns the text's size."""
    size, count, recent = 0, 0, np.full(_RECENT_PATHS, -1, np.int64)
    for number, path in enumerate(records):
        slot = 0
        for k in range(path.first_op, path.first_op + path.op_count):
            slot = (slot * 613 + ops[k]) % _RECENT_PATHS
        if recent[slot] >= 0 and _have_equal_ops(ops, path, records[recent[slot]]):
            which[number] = which[recent[slot]]
            continue
        recent[slot], which[number], count = number, count, count + 1
        for k in range(path.first_op + path.op_count - 1, path.first_op - 1, -1):
            run, digits, power = np.int64(ops[k] >> MOVE_BITS), 1, 10
            while power <= run:
                digits, power = digits + 1, power * 10
            for digit in range(digits):
                text[size + digits - 1 - digit], run = _ZERO + run % 10, run // 10
            text[size + digits] = _LETTERS[np.int64(ops[k] & MOVE_MASK)]
            size += digits + 1
        text[size] = _SPACE
        size += 1
    return size


@kernel
def _measure(records: NDArray[Any], ops: Integers, lengths: Integers, gaps: Integers) -> None:
    for number, path in enumerate(records):
        for k in range(path.first_op, path.first_op + path.op_count):
            lengths[number] += ops[k] >> MOVE_BITS
            gaps[number] += ops[k] & MOVE_MASK != MATCH
