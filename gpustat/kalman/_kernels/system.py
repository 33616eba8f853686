"""What the host hands to the kernels, and what they hand back."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.threads import map_rows

MAX_STATES = MAX_OBSERVED = 512
MAX_SPECIALISED = 32  # States. A larger model takes the general kernel.
# So does a batch of fewer multiplications, which it filters in a few milliseconds.
MIN_SPECIALISED_WORK = 8e6
_STEP_OVERHEAD = 28  # What a step of the general kernel costs besides, in multiplications.

# A loading on the diffuse start is rounding error if it is this share of its terms, or less.
NEGLIGIBLE = 1e-11
# A loading that has decayed this far is dropped, since subnormal numbers are slow.
VANISHED = 1e-140
# The augmented filter collapses to the ordinary one once that inflates no variance by more.
WELL_DETERMINED = 1e3


class Mode(IntEnum):
    """What a pass of the filter writes, besides its totals."""

    LIKELIHOOD = 0
    FILTER = 1
    FORECAST = 2
    SMOOTH = 3  # A tape of what the backward pass needs.


class System(NamedTuple):
    """Arrays of shape (series or 1, time or 1, rows, columns). A vector is one row.

    The noise is R Q R', or in square-root form a square root of that. Observation errors are
    independent, with variances `obs_var`.
    """

    transition: Array
    design: Array
    noise: Array
    obs_var: Array
    state_intercept: Array
    obs_intercept: Array


class Moments(NamedTuple):
    """A state, as mean + loadings @ start + N(0, cov), in arrays shaped like a `System`'s.

    In square-root form `cov` is a square root. `equations` is the linear system that the data give
    for the diffuse start. It holds a unit triangular matrix without its diagonal, a column of
    right-hand sides, and a column of their error variances. The variance is EMPTY for an equation
    that no observation has supplied yet.
    """

    mean: Array
    cov: Array
    loadings: Array
    equations: Array


EMPTY = -1.0


class Structure(NamedTuple):
    """What a kernel is compiled for. The patterns are those of `_backend.simd.rows`."""

    states: int
    reported: int  # The user's states, ahead of any that carry correlated observation errors.
    observed: int
    diffuse: str  # "1" for a diffuse state, else "0".
    transition: str
    design: str  # The pattern that all the rows of the design share.
    diagonal_noise: bool
    varies: bool
    # For each state, the higher-numbered state that is its exact lag, or 0 if there is none.
    successors: tuple[int, ...]
    square_root: bool = False
    stored: Any = np.float64  # The type of y and of the outputs.
    is_small_batch: bool = False  # Whether compiling a specialised kernel would not pay.

    def for_batch(self, series: int, steps: int) -> "Structure":
        products = series * steps * (self.states**2 * (self.observed + 2) + _STEP_OVERHEAD)
        return self._replace(is_small_batch=self.is_small_batch or products < MIN_SPECIALISED_WORK)

    @property
    def diffuse_states(self) -> int:
        return self.diffuse.count("1")

    @property
    def real(self) -> Any:
        """The type of the arithmetic. A diffuse start and square roots need all the digits."""
        return np.float64 if self.diffuse_states or self.square_root else self.stored

    @property
    def precision_floor(self) -> float:
        """An innovation variance that is this share of the state variances has 3-4 digits left."""
        return 1e-24 if self.square_root else 1e-12 if self.real == np.float64 else 1e-4

    @property
    def error_decay(self) -> float:
        """The rough share of the smoother's rounding error that remains after one observation."""
        return 0.5 ** (1 / (self.states * self.observed))

    @property
    def record_length(self) -> int:
        """The values that one step leaves on the tape."""
        m, q = self.states, self.diffuse_states
        return m * (1 + m + q + 2 * m * self.square_root) + self.observed * (2 * m + q + 2)

    def step_cost(self, keeps_states: bool) -> float:
        """The rough nanoseconds of one step of the filter on a CPU."""
        m, terms = self.states, self.states**2 - self.transition.count("0")
        start = self.diffuse_states * keeps_states
        return (
            2 + m * (m * (self.observed + start) + (8 * m * m if self.square_root else terms)) / 8
        )

    def moment_shapes(self, count: int) -> list[tuple[int, ...]]:
        m, q = self.states, self.diffuse_states
        return [(count, 1, *shape) for shape in ((1, m), (m, m), (m, q), (q, q + 2))]


class Inputs(NamedTuple):
    """The model and the observations of some series, on the device.

    Attributes:
        rows: Each series' row of y. By default series i has row i.
        lengths: Each series' number of steps. By default they fill their rows.
        earlier: The totals of the steps before these, if the filter resumes.
    """

    system: System
    start: Moments
    y: Array
    rows: Array | None = None
    lengths: Array | None = None
    earlier: Array | None = None


class Outputs(NamedTuple):
    """Arrays of (series, time, ...). Those that a mode does not fill have no columns."""

    mean: Array
    var: Array  # Variances, or whole covariance matrices laid flat.
    innovations: Array
    innovation_var: Array

    @classmethod
    def empty(
        cls, xp: Any, count: int, steps: int, widths: tuple[int, ...], dtype: Any
    ) -> "Outputs":
        """`widths` gives the columns of the first arrays, and the others get none."""
        return cls._make(xp.empty((count, steps, w), dtype) for w in (*widths, 0, 0, 0, 0)[:4])


def pattern(matrices: Floats) -> str:
    """A word a row, with "0", "+" or "-" where all the matrices have 0, 1 or -1, else "?"."""
    leading = tuple(range(matrices.ndim - 2))
    ranges = map_rows(lambda part: (part.min(axis=leading), part.max(axis=leading)), matrices)
    low, high = np.min(ranges, axis=(0, 1)), np.max(ranges, axis=(0, 1))
    codes = np.where((low == high) & (low == np.sign(low)), low + 1, 3).astype(int)
    return " ".join(map("".join, np.array(list("-0+?"))[codes].tolist()))


def transposed(pattern: str) -> str:
    return " ".join(map("".join, zip(*pattern.split(), strict=True)))
