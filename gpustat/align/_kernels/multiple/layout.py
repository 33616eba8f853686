"""The arrays that the kernels of multiple alignment take.

A *link* ties one letter of an anchor sequence to a column of a group of aligned sequences. It is
one integer, whose high bits hold the probability that the two are homologous, so links sort by it.
"""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers

LINKS = 4  # For each letter of an anchor, a group keeps its most probable links.
GAPS = 3  # The kinds of gap in a pair HMM.
COLUMN_BITS, SHARE_BITS = 18, 12
MAX_COLUMNS = 2**COLUMN_BITS - 1  # Also the mask of a link's column.
WHOLE = 2**SHARE_BITS  # A probability or a share of 1.
BIT = 256  # The score of odds of 2 to 1.
# Matching a column with an emptier one costs nothing up to this difference in their occupancy.
# Otherwise rare insertions would each keep columns of their own, and the alignment grow very wide.
FREE_EXCESS = WHOLE // 4
MIN_POSTERIOR = 0.01  # Less probable links are dropped.
CEILING = 2.0**44  # Forward's and Backward's rows are scaled to stay below it.
CODES = 32  # In a row of a pair HMM's odds.
# A byte stands for odds from 2^-9 to 2^7: shift it, add the bits of 2^-9, and read them as a float.
ODDS_SHIFT, LEAST_ODDS = 19, (127 - 9) << 23
PADDING = 64  # The lengths of signatures and of lists of links are multiples of this.
BLANK = 255  # An entry of a signature that says nothing.
MAX_ENTRIES = 2048  # Of a signature, so that a lane of bytes can count its share of them.
PRIOR_ENTRIES = 8  # Counted as different, so that signatures that hardly overlap are far apart.

# The columns of `sides`, which describes the two groups of each join: their leaves, their columns,
# their weight, and how many columns the group may get ahead of the other.
FIRST, STOP, WIDTH, WEIGHT, LEAD = range(5)

# Rough nanoseconds: for a cell of a pair HMM, a cell of a join, a letter that a join moves, and an
# entry of two signatures.
LINK_COST, JOIN_COST, LETTER_COST, ENTRY_COST = 0.8, 1.0, 3.0, 0.02


class Family(NamedTuple):
    """Distinct sequences in order of length, none of them empty. The last code is the wildcard."""

    codes: Array
    starts: Array


class PairHMM(NamedTuple):
    """The weight of an alignment is the product of those of its matches, gaps and overhangs.

    Attributes:
        odds: By anchor's letter and code, their probability in a match over that by chance,
            from `pack_odds`.
        gaps: For each kind of gap, the weights of its first letter and of each further one.
        overhangs: The weight of k unaligned letters at one end of one sequence, by k.
        unaligned: For each anchor, the weight of having no match at all with a sequence.
    """

    odds: Array
    gaps: Array
    overhangs: Array
    unaligned: Array


class Scores(NamedTuple):
    """What a join maximises, in units of `BIT`.

    Attributes:
        odds: For two codes, their odds times `BIT`.
        gap_open, gap_extend: The costs of a gap against full columns.
        gap_column: The cost of matching columns, for each whole difference in their occupancy.
        support: The score of a match that one anchor is sure of.
    """

    odds: Array
    gap_open: int
    gap_extend: int
    gap_column: int
    support: int


class Groups(NamedTuple):
    """The state of a progressive alignment. A group is a run of the guide tree's leaves.

    Attributes:
        order: The sequence at each leaf.
        weights: That of each sequence.
        columns: For each letter of the family, its column in its group, counted from 1.
        links: By sequence, rank and anchor's letter. A group's replace those of its first leaf.
    """

    order: Array
    weights: Array
    columns: Array
    links: Array


def pack_odds(odds: Floats) -> Integers:
    """A row of `CODES` bytes for each row of odds."""
    bits = odds.astype(np.float32).view(np.int32) - LEAST_ODDS + 2 ** (ODDS_SHIFT - 1)
    packed = np.zeros((len(odds), CODES), np.uint8)
    packed[:, : odds.shape[1]] = np.clip(bits >> ODDS_SHIFT, 0, 255)
    return packed


def join_cells(sides: Integers) -> Integers:
    """The cells of each join's band."""
    band = np.minimum(sides[:, 1, WIDTH], sides[:, :, LEAD].sum(axis=1))
    cells: Integers = (sides[:, 0, WIDTH] + 1) * (band + 1)
    return cells


def join_cost(sides: Integers, groups: Groups) -> Floats:
    """Rough nanoseconds for each join."""
    widths, counts = sides[:, :, WIDTH], sides[:, :, STOP] - sides[:, :, FIRST]
    letters = (widths * counts).sum(axis=1) + LINKS * groups.links.shape[2]
    cost: Floats = JOIN_COST * join_cells(sides) + LETTER_COST * letters
    return cost
