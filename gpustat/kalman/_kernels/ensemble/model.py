"""What the ensemble filter's kernels take, and the algebra that they share.

X holds the members' anomalies as columns, S those of their predicted observations, and d the
observations less the mean prediction. S and d are whitened, and divided by sqrt(members - 1). The
transform filter (Hunt, Kostelich and Szunyogh 2007) moves the mean by X (I + S'S)^-1 S'd, and makes
the anomalies X (I + S'S)^(-1/2). With fewer observations than members, the same results are

    X S' (I + SS')^-1 d   and   X - X S' F F S,   where Z = (I + SS')^(-1/2), F = (I + Z)^(-1/2) Z

A *patch* is the states that share a transform: all of them, or in the local filter each one.
"""

import itertools
from typing import NamedTuple

from gpustat._backend.arrays import Array
from gpustat._backend.trace import Program

TILE = 8  # The CPU pads each matrix to a multiple of this many rows and columns.
MAX_CONDITION = 1e14  # Of I + S'S. Beyond it, the identity is lost to rounding.
# An inverse square root is done when its error is this share of its smallest eigenvalue, or at most
# that of rounding.
CONVERGED, ROUNDING = 1e-11, 2e-15
DEVIANCE, STATUS = range(2)  # The columns of the totals.


class Dynamics(NamedTuple):
    """The programs of a `Nonlinear`."""

    transition: Program
    observe: Program


class Ensembles(NamedTuple):
    """Some series on the device. The kernels update the last four arrays.

    Attributes:
        lengths, first_steps: Each series' number of steps, and the t of its first.
        obs_cov: (series or 1, time or 1, observed, observed), or with a last axis of 1 variances.
        members: (series, members, states).
    """

    y: Array
    lengths: Array
    first_steps: Array
    obs_cov: Array
    members: Array
    mean: Array
    var: Array
    totals: Array


class Taper(NamedTuple):
    """The observations near each state as a compressed sparse row. A global filter has no rows."""

    starts: Array
    observations: Array
    root_weights: Array


class Draws(NamedTuple):
    """Member j of series s draws from replicate j of stream `first_series` + s.

    The first state takes the first blocks of that, and each step's noise the next ones.
    """

    key: int
    first_series: int


class Offsets(NamedTuple):
    """Where a series' arrays lie in its workspace. Those from `local` on belong to one patch."""

    anomalies: int
    predicted: int
    means: int
    errors: int
    obs_cov: int
    local: int
    local_errors: int
    transposed: int
    gram: int
    root: int
    factor: int
    spare: int
    second_root: int
    rhs: int
    weights: int
    cross: int
    product: int
    result: int
    end: int


def padded(size: int) -> int:
    return -(-size // TILE) * TILE


def offsets_for(members: int, states: int, observed: int, is_correlated: bool) -> Offsets:
    width, rows, seen = padded(members), padded(states + TILE), padded(observed)
    size = min(width, seen)
    sizes = [rows * width, seen * width, rows, seen, seen * seen * is_correlated]
    sizes += [seen * width, seen, width * size, *[size * size] * 5, size, size]
    return Offsets(0, *itertools.accumulate([*sizes, rows * size, rows * size, rows * width]))


def offsets_of(ensembles: Ensembles) -> Offsets:
    _, members, states = ensembles.members.shape
    return offsets_for(members, states, ensembles.y.shape[2], ensembles.obs_cov.shape[3] > 1)
