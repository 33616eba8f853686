"""The arguments that the kernels of both devices take."""

from enum import IntEnum
from typing import NamedTuple

from gpustat._backend.arrays import Array

# Bootstrap streams count up from 0, and those of permutations down from the top.
COIN_STREAM, REPAIR_STREAM, SHUFFLE_STREAM = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD
RESTART_ATTEMPT = 0xFFFFFFFF  # The Philox counter whose words end stationary blocks.
COUNTS = -1  # In place of a label: the cells of the tile are counts.


class Draws(NamedTuple):
    """Random streams. Data set d uses `stream + d * stream_step`, so a step of 0 shares them."""

    key: int
    stream: int = 0
    stream_step: int = 0


class Urn(NamedTuple):
    """A rule for drawing `slots` numbers with replacement.

    Slot j draws a number below `choices`. With strata, it draws lows[j] plus a number below
    sizes[j].

    In a block bootstrap a slot keeps its draw only if it starts a block. Otherwise it takes the
    successor of the slot before it, wrapping around at `slots`. A block starts every `block_length`
    slots, and wherever a random 32-bit word is below `restart`.
    """

    slots: int
    choices: int
    lows: Array  # int32, empty or padded to a multiple of 4.
    sizes: Array
    block_length: int = 1
    restart: int = 0
    per_word: int = 1  # Always 1 with tables or blocks.


def draws_per_word(choices: int) -> int:
    """The draws to take from a 32-bit word, leaving ten spare bits so that rejections are rare."""
    return 4 if choices**4 <= 2**22 else 2 if choices**2 <= 2**22 else 1


class Split(NamedTuple):
    """A rule for labelling `units` 0 or 1, so that exactly `ones` get 1, or any number if it is -1.

    Units start with the label `start`, or with a fair coin's if that is -1. Random units then leave
    the side that is too large. Each step treats all units alike, so all splits are equally likely.
    If `enumerated`, the coins are the bits of the replicate's number.
    """

    key: int
    units: int
    ones: int
    start: int
    enumerated: bool = False


class EnumerationStep(NamedTuple):
    """Of the `free` units from `start` to `stop` that still hold `rest`, `needed` get `label`."""

    start: int
    stop: int
    label: int
    rest: int
    needed: int
    free: int


class Tile(NamedTuple):
    """A few replicates, each as one byte a unit: how often it was drawn, or which sample it joins.

    A byte is enough: the chance that a unit is drawn 256 times is below 1e-500.

    Attributes:
        cells: (data sets, or 1 if they share it; groups of lanes; units; lanes).
    """

    cells: Array
    replicates: int

    def table(self, units: slice = slice(None)) -> Array:
        """The cells as (data sets or 1, replicates, units)."""
        cells = self.cells[:, :, units].transpose(0, 1, 3, 2)
        return cells.reshape(len(cells), -1, cells.shape[-1])[:, : self.replicates]


class Target(NamedTuple):
    """Where a kernel writes its replicates: number r goes to column `r - first` of `values`.

    Attributes:
        values: In C order, with a row for each of the formula's outputs and, within that, data set.
    """

    values: Array
    first: int


class Centred(NamedTuple):
    """A group's variables less a median of some of their values.

    Unlike the mean, that centre is near the bulk of every resample, so nothing cancels when an
    outlier is left out.

    Attributes:
        deviations: As (data sets, observations, variables).
        constants: For each data set, the centres; then the totals of the terms, in the order of
            `term_count`; then what rounding left out of each total.
    """

    deviations: Array
    constants: Array


def centre_step(size: int) -> int:
    """The spacing of the values, at most 31, whose median is the centre."""
    return -(-size // 31)


class SplitTable(NamedTuple):
    """The observations that a `Split` shares out between two samples, less their centre.

    Attributes:
        values: As (data sets, origins, units), padded with zeros to a multiple of 32 units. An
            observation joins the sample `label ^ origin`.
        constants: For each data set, the centre, the total, and the sizes of the two samples.
        both: Whether a formula gets the sum and the sum of squares of sample 1 and then those of
            sample 0. Otherwise it gets only the first of those four, and zeros.
    """

    values: Array
    constants: Array
    both: bool


MAX_SPLIT_UNITS = 12_288  # The labels that a warp can keep in shared memory.


class Sorted(NamedTuple):
    """The values of each data set in increasing order.

    Attributes:
        positions: On the CPU, where each of those came from. On a GPU, where each value went.
    """

    values: Array
    positions: Array


class SortedPool(NamedTuple):
    """The observations of each data set in increasing order, as (data sets, observations).

    An observation counts `cells[row]` times in the sample `origin` or, if the tile is `labelled`,
    once in the sample `cells[row] ^ origin`.
    """

    values: Array
    rows: Array
    origins: Array
    labelled: bool


class Scan(IntEnum):
    """What to add up in a pass over the distinct values, for one sample against all the others."""

    QUANTILE = 0
    TRIMMED_MEAN = 1
    WINS = 2
    LARGEST_GAP = 3
    LOG_RANK = 4
    CHI_SQUARE = 5
    PRECISION = 6


class RankedPairs(NamedTuple):
    """Pairs in the order of x, as (data sets, pairs). A level is a rank among distinct values."""

    rows: Array
    x_levels: Array
    y_levels: Array
    levels: int  # The largest number of levels of y in any data set.


def term_count(width: int, products: bool) -> int:
    """The number of sums: the count, each of `width` variables, and their products with j <= i."""
    return 1 + width + products * width * (width + 1) // 2
