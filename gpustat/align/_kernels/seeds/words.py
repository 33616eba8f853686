"""The words of some queries, in a table that a scan of the targets looks up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._kernels.plan import SHUFFLE_CODES, AlignmentPlan
from gpustat.align._sequences.letters import LETTERS

WORD, SPACING, REACH = 11, 32, 32  # As in kernels/align/seeds.cu.
UNKNOWN = -1  # In place of a base. It makes any word that holds it negative.
TILE = 2**12  # The letters of the targets in one problem of a batch.


class Thresholds(NamedTuple):
    """A pair's is its target's term plus the lesser of its two terms, or `highest` if that is less.

    An extension stops when its score has fallen `drop` below its best.
    """

    queries: Floats
    targets: Floats
    highest: float
    drop: int


class Words(NamedTuple):
    """A word has two bits for each base, with its first base highest."""

    is_present: NDArray[np.int32]  # A bit for each possible word.
    entries: Integers  # In order, each word << 32 | its offset among the queries' letters.
    buckets: NDArray[np.uint32]  # By word >> shift, the first of its entries.
    owners: NDArray[np.int32]  # By letter of the queries, its query.
    query_bases: NDArray[np.int8]  # By letter of the queries. Masked letters are unknown.
    target_bases: NDArray[np.int8]  # By code.
    shift: int

    @classmethod
    def of(cls, plan: AlignmentPlan, is_masked: NDArray[np.bool_]) -> "Words":
        queries = plan.queries
        bases = _bases(plan.query_kinds)[queries._codes]
        bases[is_masked] = UNKNOWN
        owners = np.repeat(np.arange(len(queries), dtype=np.int32), queries.lengths)
        count = max(len(bases) - WORD + 1, 0)
        words = np.zeros(count, np.int32)
        for k in range(WORD):
            words = words << 2 | bases[k : k + count]
        is_whole = (words >= 0) & (owners[:count] == owners[WORD - 1 :])
        entries = np.sort(words[is_whole].astype(np.int64) << 32 | np.flatnonzero(is_whole))
        words, is_present = entries >> 32, np.zeros(4**WORD // 32, np.int32)
        np.bitwise_or.at(is_present, words >> 5, (1 << (words & 31)).astype(np.int32))
        shift = max(2 * WORD - len(words).bit_length(), 0)
        sizes = np.bincount((words >> shift) + 1, minlength=(4**WORD >> shift) + 1)
        buckets = np.cumsum(sizes).astype(np.uint32)
        return cls(is_present, entries, buckets, owners, bases, _bases(plan.target_kinds), shift)

    @property
    def tile_cost(self) -> float:
        """Rough nanoseconds, of which chance matches take most once the words are many."""
        return TILE * (1.5 + 100 * len(self.entries) / 4**WORD)


def _bases(kinds: Integers) -> NDArray[np.int8]:
    kinds = np.resize(kinds, max(len(kinds), SHUFFLE_CODES))
    is_base = [kinds == LETTERS.index(base) for base in "ACGT"]
    return np.select(is_base, range(4), UNKNOWN).astype(np.int8)
