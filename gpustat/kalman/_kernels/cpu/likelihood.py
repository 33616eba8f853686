"""The sums behind the likelihood on the CPU, which every mode of the filter accumulates."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.elementary import log
from gpustat._backend.jit import inline
from gpustat._backend.simd import convert, fma, gather, select, vabs, view
from gpustat.kalman._kernels.cpu import diffuse
from gpustat.kalman._kernels.cpu.arrays import write
from gpustat.kalman._kernels.totals import (
    FIELDS,
    LOG_TWO_PI,
    NOT_FINITE,
    OK,
    SINGULAR,
    UNDETERMINED,
)

_MANTISSA, _ONE, _EXPONENT_BIAS = (1 << 52) - 1, 1023 << 52, 1023


class Sums(NamedTuple):
    """The determinant is a mantissa and a biased exponent, so one logarithm serves a series."""

    squares: Any
    mantissa: Any
    exponent: Any
    informative: Any
    singular: Any


@inline
def no_sums(zero: Any) -> Sums:
    wide = convert(zero, np.float64)
    return Sums(wide, wide + 1.0, view(wide, np.uint64), wide, zero != 0.0)


@inline
def integrate_start(innovation: Any, start: Any, any_augmented: bool) -> Any:
    """The error, its variance and the inverse of that with the diffuse start integrated out.

    Also returns the lanes that count towards the likelihood, and those of them that are usable.
    """
    present, _, error, variance, floor, usable, inverse = innovation
    counted = present
    if start is not None and any_augmented:
        error, variance, counted = diffuse.absorb(
            start, present, error, select(usable, variance, 0.0)
        )
        usable = counted & (variance > floor)
        inverse = select(usable, 1.0 / variance, 0.0)
    return error, variance, inverse, counted, usable


@inline
def add(sums: Any, present: Any, integrated: Any) -> Sums:
    error, variance, inverse, counted, usable = integrated
    bits = view(sums.mantissa * convert(select(present, variance, 1.0), np.float64), np.uint64)
    return Sums(
        sums.squares + convert(error * inverse * error, np.float64),
        view(bits & _MANTISSA | _ONE, np.float64),
        sums.exponent + (bits >> 52),
        select(counted, sums.informative + 1.0, sums.informative),
        sums.singular | (counted & ~usable),
    )


@inline
def write_totals(
    totals: Any,
    earlier: Any,
    series: Any,
    sums: Any,
    factors: int,
    is_diffuse: Any,
    diffuse_steps: Any,
) -> None:
    """In the order of `Totals`. Those of any `earlier` steps are added."""
    power = convert(view(sums.exponent, np.int64) - _EXPONENT_BIAS * factors, np.float64)
    log_determinant = fma(power, math.log(2), log(sums.mantissa))
    squares, informative, rows = sums.squares, sums.informative, series * FIELDS
    zero = informative * 0.0
    status = select(
        sums.singular, zero + SINGULAR, select(is_diffuse, zero + UNDETERMINED, zero + OK)
    )
    if len(earlier):
        status = select(gather(earlier, 1, rows) == SINGULAR, SINGULAR, status)
        squares += gather(earlier, 3, rows)
        log_determinant += gather(earlier, 4, rows)
        informative += gather(earlier, 5, rows)
        diffuse_steps += gather(earlier, 6, rows)
    status = select(vabs(squares) < np.inf, status, NOT_FINITE)
    deviance = squares + log_determinant + informative * LOG_TWO_PI
    loglik = select(status == OK, -0.5 * deviance, np.nan)
    values = loglik, status, zero, squares, log_determinant, informative, diffuse_steps
    for column, value in enumerate(values):
        if column < totals.shape[1]:
            write(totals, column, series * totals.shape[1], value)
