"""What the kernels need to know of an alignment job."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat.align._sequences import Sequences

GLOBAL, INFIX, OVERLAP, LOCAL = range(4)  # Each frees more ends than the one before.
MODES = {"global": GLOBAL, "local": LOCAL, "infix": INFIX, "overlap": OVERLAP}

_MOST_PADDING = 256  # Rows or columns that a kernel may add to a pair.


class Rules(NamedTuple):
    mode: int
    gap_open: int
    gap_extend: int


class Job(NamedTuple):
    queries: Sequences
    targets: Sequences
    table: NDArray[np.int8]  # By query code, then target code.
    rules: Rules

    def fits(
        self, bits: int, query_lengths: Integers, target_lengths: Integers
    ) -> NDArray[np.bool_]:
        """Whether every cell stays within integers of this width.

        Cells get only the upper half of the negative range. Its middle is minus infinity, from
        which a kernel may subtract as much again.
        """
        mode, gap_open, gap_extend = self.rules
        gapped = query_lengths + (target_lengths if mode == GLOBAL else 0) + 2 * _MOST_PADDING
        lowest = 3 * gap_open + gapped * gap_extend - int(self.table.min())
        highest = np.minimum(query_lengths, target_lengths) * int(self.table.max())
        return (lowest < 2 ** (bits - 2)) & (highest < 2 ** (bits - 1) - 1)

    def score_against_empty(self, query_lengths: Integers, target_lengths: Integers) -> Integers:
        """For pairs of which at least one sequence is empty."""
        mode, gap_open, gap_extend = self.rules
        gapped = query_lengths * (mode <= INFIX) + target_lengths * (mode == GLOBAL)
        return -(gap_open + gapped * gap_extend) * (gapped > 0)
