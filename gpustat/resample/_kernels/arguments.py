"""What the kernels of both devices take: which resamples to make, and the forms they come in."""

from enum import IntEnum
from typing import NamedTuple

from gpustat._backend.arrays import Array

# Bootstrap streams count up from 0, and those of permutations down from the top.
COIN_STREAM, REPAIR_STREAM, SHUFFLE_STREAM = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD
RESTART_ATTEMPT = 0xFFFFFFFF  # Its words end stationary blocks; no rejection gets this far.
COUNTS = -1  # In place of a label: the cells of the tile are counts.


class Draws(NamedTuple):
    """Random streams. Data set d uses `stream + d * stream_step`, so a step of 0 shares them."""

    key: int
    stream: int = 0
    stream_step: int = 0


class Urn(NamedTuple):
    """Slot j draws a number below `choices` or, if there are tables, lows[j] + one below sizes[j].

    In a block bootstrap a slot keeps its draw only if it starts a block, and otherwise follows the
    slot before it, around the circle of `slots`. Blocks start every `block_length` slots, and
    wherever a random 32-bit word is below `restart`.
    """

    slots: int
    choices: int
    lows: Array  # int32, empty or padded to a multiple of 4.
    sizes: Array
    block_length: int = 1
    restart: int = 0
    per_word: int = 1  # Always 1 with tables or blocks.


def draws_per_word(choices: int) -> int:
    """As many draws as leave a random word ten bits to spare, so that few words are rejected."""
    return 4 if choices**4 <= 2**22 else 2 if choices**2 <= 2**22 else 1


class Split(NamedTuple):
    """Label `units` 0 or 1, so that exactly `ones` get 1; with -1, any number may.

    They start with the label `start`, or with fair coins if that is -1. Then units picked at random
    leave the side that is too large. Each step treats all units alike, so all splits are equally
    likely. If `enumerated`, the coins are the bits of the replicate's number.
    """

    key: int
    units: int
    ones: int
    start: int
    enumerated: bool = False


class Choice(NamedTuple):
    """A step of an enumeration: of `free` units that still hold `rest`, `needed` get `label`."""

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


class Ordered(NamedTuple):
    """The observations of each data set in increasing order, as (data sets, observations).

    An observation counts `cells[row]` times in the sample `owner` or, if the tile is `labelled`,
    once in the sample `cells[row] ^ owner`.
    """

    values: Array
    rows: Array
    owners: Array
    labelled: bool


class Scan(IntEnum):
    """What to add up in a walk over the distinct values, for one sample against all the others."""

    QUANTILE = 0
    TRIMMED_MEAN = 1
    WINS = 2
    LARGEST_GAP = 3
    LOG_RANK = 4
    CHI_SQUARE = 5


class Pairs(NamedTuple):
    """Pairs in the order of x, as (data sets, pairs). A level is a rank among distinct values."""

    rows: Array
    x_levels: Array
    y_levels: Array
    levels: int  # The most that y has in any data set.


class Score(NamedTuple):
    """A feature's score s^2 / (offset + sum of p * (slope + curve * p)), which rises with |t|.

    s is the first of its products with the permuted design, and p runs over the others. `side` is
    0 for that score, and 1 or -1 to give it the sign of s or of -s. If there are no others, the
    offset is 1.
    """

    offset: float
    slope: float
    curve: float
    side: float


SMALLEST_DIVISOR = 1e-14  # Of a score. Below it, the covariates explain all of a permuted feature.


def term_count(width: int, products: bool) -> int:
    """The sums of a group of variables: of 1, of each, and of the products (i, j) with j <= i."""
    return 1 + width + products * width * (width + 1) // 2
