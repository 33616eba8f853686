"""Queries laid end to end over the lanes of strips."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat.align._sequences.packed import Sequences

MAX_SCORE = 31  # Of a letter, either way, so that the sum of two fits seven bits.
MAX_THRESHOLD = 255
HEIGHT = 16  # The letters of a lane. With more, a CPU's rows would miss its first cache too often.
CELL_COST = 0.005  # Rough nanoseconds.


class Thresholds(NamedTuple):
    """A pair passes at the sum of its query's and its target's, or at `MAX_THRESHOLD`."""

    queries: Integers
    targets: Integers


class Lanes(NamedTuple):
    """Each query starts a lane, and takes as many as it needs.

    Attributes:
        codes: By lane, its letters and the one after them. The padding code follows a query.
        queries: The query of each lane, or -1 after the last.
        thresholds: That of each lane's query.
    """

    codes: NDArray[np.int32]
    queries: Integers
    thresholds: Integers


def lay_out(queries: Sequences, thresholds: Integers, padding: int, width: int) -> Lanes:
    """`width` is the lanes of a strip."""
    counts = -(-queries.lengths // HEIGHT)
    owners = np.repeat(np.arange(len(queries)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    offsets = (queries._starts[owners] + HEIGHT * ranks)[:, None] + np.arange(HEIGHT + 1)
    spare = 0, -len(owners) % width
    codes = queries._codes.take(offsets, mode="clip").astype(np.int32)
    codes[offsets >= queries._starts[owners + 1, None]] = padding
    return Lanes(
        np.pad(codes, (spare, (0, 0)), constant_values=padding),
        np.pad(owners, spare, constant_values=-1),
        np.pad(thresholds[owners], spare, constant_values=MAX_THRESHOLD),
    )
