"""What the mode FILTER writes on the CPU: innovations, filtered states, and the last state."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import select, sqrt
from gpustat.kalman._kernels.cpu import algebra, diffuse
from gpustat.kalman._kernels.cpu.arrays import store_matrix, store_row, write, write_moments


@inline
def write_innovation(
    out: Any, series: Any, t: int, k: int, integrated: Any, is_diffuse: Any
) -> None:
    """It is NaN where the observation is missing, and in the diffuse phase."""
    (_, steps, observed), (error, variance, inverse, counted, _) = out.innovations.shape, integrated
    shown, offset, rows = counted & ~is_diffuse, t * observed + k, series * (steps * observed)
    write(out.innovations, offset, rows, select(shown, error * sqrt(inverse), np.nan))
    write(out.innovation_var, offset, rows, select(shown, variance, np.nan))


@inline
def write_state(
    out: Any,
    series: Any,
    t: int,
    state: Any,
    root: Any,
    start: Any,
    marginal: Any,
    any_augmented: bool,
) -> None:
    full, cov = out.var.shape[2] > out.mean.shape[2], state.cov
    if root is not None:
        cov = state.scratch
        algebra.square(cov, state.cov, full)
    if start is not None and any_augmented:
        diffuse.marginalise(start, state.mean, cov, marginal, full)
        write_moments(out, series, t, marginal[0], marginal[1])
    else:
        write_moments(out, series, t, state.mean, cov)


@inline
def store_end(end: Any, series: Any, has_ended: Any, state: Any, start: Any) -> None:
    """The state one step past the data, in the lanes whose series has just ended."""
    store_row(has_ended, end.mean, series, 0, state.mean)
    store_matrix(has_ended, end.cov, series, state.cov)
    if start is not None:
        store_matrix(has_ended, end.loadings, series, start[0])
        store_matrix(has_ended, end.equations, series, start[1])
