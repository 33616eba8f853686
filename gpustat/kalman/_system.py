"""What the host hands to the kernels, and what they hand back."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats

MOST_STATES = MOST_OBSERVED = 64

# A loading on the diffuse start is rounding error if it is this small beside its own terms.
NEGLIGIBLE = 1e-11
# An innovation variance this small beside the state variances behind it has under 4 digits left.
PRECISION_FLOOR = 1e-12
# The start is folded into the state once that multiplies no variance by more than this.
WELL_DETERMINED = 1e3

OK, UNDETERMINED, SINGULAR, NOT_FINITE = range(4)
TROUBLES = {
    "undetermined": "the observations do not determine the diffuse start, so the likelihood is NaN",
    "singular": (
        "an innovation variance is zero or lost to rounding, so the results are NaN (a huge "
        "initial_cov can do this: use diffuse=True)"
    ),
    "not finite": "y holds an infinity or the filter overflowed, so the results are NaN",
}


class System(NamedTuple):
    """Arrays of shape (series or 1, time or 1, rows, columns). A vector is one row.

    The noise is R Q R', and observation errors are independent, with variances `obs_var`.
    """

    transition: Array
    design: Array
    noise: Array
    obs_var: Array
    state_intercept: Array
    obs_intercept: Array
    initial_mean: Array
    initial_cov: Array


class Structure(NamedTuple):
    """What a kernel is compiled for. The patterns are those of `_backend.simd.stacks`."""

    states: int
    reported: int  # The user's states, ahead of any that carry correlated observation errors.
    observed: int
    diffuse: str  # "1" for a diffuse state, else "0".
    transition: str
    design: str  # One row, which every row of the design fits.
    diagonal_noise: bool
    varies: bool


class Outputs(NamedTuple):
    """Series come first. For the likelihood alone, all from `mean` on have no columns."""

    loglik: Array
    status: Array
    diffuse_steps: Array
    mean: Array
    spread: Array  # Variances, or whole covariance matrices laid flat.
    innovations: Array
    innovation_var: Array
    next_mean: Array
    next_cov: Array


def pattern(matrices: Floats) -> str:
    """What all the matrices, which are the last two axes, have in common."""
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    low, high = flat.min(axis=0), flat.max(axis=0)
    known = [(low == value) & (high == value) for value in (0, 1, -1)]
    return " ".join(map("".join, np.select(known, ["0", "+", "-"], "?")))
