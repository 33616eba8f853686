"""The exact filter of an ARMA process on the CPU. The twin of kernels/kalman/arima/filter.cuh.

The state is Harvey's, and the shocks have variance 1. `gain` is the covariance of an observation
with the rest of the state. Every column of the table is filtered with the same gain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.elementary import log
from gpustat._backend.jit import inline
from gpustat._backend.simd import any_lane, convert, fma, gather, select, vabs, view, vmax, vmin
from gpustat.kalman._kernels.arima.sample import NEGLIGIBLE

_MANTISSA, _ONE, _EXPONENT_BIAS = (1 << 52) - 1, 1023 << 52, 1023
_SEGMENT = 8  # Steps whose variances can be multiplied without overflow.


class Stacks(NamedTuple):
    """A vector of lanes in each entry. `integrated` is `ar` times the differencing."""

    ar: Any
    ma: Any
    integrated: Any
    gain: Any
    change: Any
    cov: Any
    means: Any
    errors: Any
    gram: Any


@inline
def run(sample: Any, rows: Any, lengths: Any, at: Any, shape: Any, variance: Any) -> Any:
    """Fill `at.gram` with the products of the columns' standardised innovations.

    Returns the sum of the innovations' log-variances, which is NaN if rounding spoiled them.
    """
    steps, columns, size, has_gaps = shape
    (_, capacity, width), zero = sample.table.shape, lengths * 0.0
    for i in range(size):
        at.change[i] = fma(-at.ar[i + 1], variance, at.gain[i])
    at.change[size] = at.gain[size] = zero
    for c in range(columns):
        for i in range(size + 1):
            at.means[c, i] = zero
        for other in range(columns):
            at.gram[c, other] = zero
    if has_gaps:
        _stationary_cov(at, size, variance)

    starts, gap_starts = rows * (capacity * width), rows * sample.gaps.shape[1]
    product, exponent, min_variance, is_changing = zero + 1.0, zero, variance, True
    for first in range(0, steps, _SEGMENT):
        for t in range(first, min(first + _SEGMENT, steps)):
            is_counted = lengths > t
            if has_gaps:
                is_gap = gather(sample.gaps, t, gap_starts) != 0
                is_counted, variance = is_counted & ~is_gap, at.cov[0, 0]
                _advance_cov(at, size, variance, is_gap)
            inverse = 1.0 / variance
            product *= select(is_counted, variance, 1.0)
            for c in range(columns):
                value, mean = gather(sample.table, c * width + t, starts), at.means[c]
                error = at.errors[c] = value - mean[0]
                scaled, value = error * inverse, -value
                for i in range(size):
                    mean[i] = fma(at.gain[i], scaled, fma(at.ar[i + 1], value, mean[i + 1]))
                scaled = select(is_counted, scaled, 0.0)
                for other in range(c + 1):
                    at.gram[c, other] = fma(scaled, at.errors[other], at.gram[c, other])
            if is_changing and not has_gaps:
                variance = _advance_gain(at, size, variance, inverse)
            min_variance = vmin(select(is_counted, variance, min_variance), min_variance)
        bits = view(product, np.int64)
        exponent += convert((bits >> 52) - _EXPONENT_BIAS, np.float64)
        product = view(bits & _MANTISSA | _ONE, np.float64)
        is_changing = is_changing and not has_gaps and _settle(at.change, size, zero)
    return select(min_variance > 0.99, fma(exponent, math.log(2), log(product)), np.nan)


@inline
def _advance_gain(at: Any, size: int, variance: Any, inverse: Any) -> Any:
    """Without gaps, a step lowers the covariance by `change` times its transpose over the variance.

    These are Chandrasekhar's recursions (Morf, Sidhu and Kailath 1974). Returns the next variance.
    """
    lead = at.change[0]
    ratio = -lead * inverse
    for i in range(size):
        gain, change = at.gain[i], at.change[i + 1]
        at.gain[i], at.change[i] = fma(ratio, change, gain), fma(ratio, gain, change)
    return fma(ratio, lead, variance)


@inline
def _settle(change: Any, size: int, zero: Any) -> Any:
    """Put lanes that are close to it in the steady state. Returns whether any others are left."""
    largest = zero
    for i in range(size):
        largest = vmax(vabs(change[i]), largest)
    is_changing = largest > NEGLIGIBLE
    for i in range(size):
        change[i] = select(is_changing, change[i], 0.0)
    return any_lane(is_changing)


@inline
def _stationary_cov(at: Any, size: int, variance: Any) -> None:
    """The lower triangle of P = T P T' + R R', each row from the next."""
    for j in range(size + 1):
        at.cov[size, j] = at.gain[size]
    for i in range(size - 1, -1, -1):
        change, gain = at.change[i] / variance, -at.gain[i] / variance
        for j in range(i + 1):
            moved = fma(change, at.change[j], fma(gain, at.gain[j], at.ma[i] * at.ma[j]))
            at.cov[i, j] = moved + at.cov[i + 1, j + 1]


@inline
def _advance_cov(at: Any, size: int, variance: Any, is_gap: Any) -> None:
    """Riccati's step, which also sets the gain.

    At a gap nothing is learnt, and the error of the filled value enters the state.
    """
    inverse, has_gap = 1.0 / variance, any_lane(is_gap)
    for i in range(size):
        at.gain[i] = at.cov[i + 1, 0]
    for i in range(size):
        gain, shock, row, below = -at.gain[i] * inverse, at.ma[i], at.cov[i], at.cov[i + 1]
        for j in range(i + 1):
            row[j] = fma(shock, at.ma[j], fma(gain, at.gain[j], below[j + 1]))
    for i in range(size if has_gap else 0):
        filled = at.integrated[i + 1] * variance
        at.change[i] = select(is_gap, at.gain[i] - filled, 0.0)
        at.gain[i], change = select(is_gap, filled, at.gain[i]), at.change[i] * inverse
        for j in range(i + 1):
            at.cov[i, j] = fma(change, at.change[j], at.cov[i, j])
