"""Elementary functions of float64 vectors, for which LLVM would call libm a lane at a time."""

import math
from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import fma, select, view, vmax, vmin

_MANTISSA, _ONE, _TWO_TO_52 = (1 << 52) - 1, 1023 << 52, 1075 << 52
_ATANH = tuple(1 / (2 * k + 1) for k in reversed(range(11)))
_EXP_EVEN, _EXP_ODD = (tuple(1 / math.factorial(k) for k in range(n, 0, -2)) for n in (12, 11))
_ROUNDER = 1.5 * 2.0**52 + 1023  # Added to a number, it leaves an exponent in the low bits.
# Their sum is log(2), and a whole number up to 2^20 times the first is exact.
_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Likewise for pi, in three parts.
_PI_HIGH, _PI_MIDDLE, _PI_LOW = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
MAX_ANGLE = 1e6
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(11)))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total


@inline
def log(x: Any) -> Any:
    """For positive, finite x that is not subnormal. log(m) = 2 atanh((m - 1) / (m + 1))."""
    bits = view(x, np.uint64)
    mantissa = view(bits & _MANTISSA | _ONE, np.float64)
    exponent = view(bits >> 52 | _TWO_TO_52, np.float64) - (2.0**52 + 1023)
    is_high = mantissa > math.sqrt(2)
    mantissa = select(is_high, mantissa * 0.5, mantissa)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    rest = (ratio + ratio) * _polynomial(_ATANH, ratio * ratio)
    return fma(select(is_high, exponent + 1.0, exponent), math.log(2), rest)


@inline
def any_log(x: Any) -> Any:
    """`log` for every x, with IEEE's infinities and NaN."""
    is_tiny = x < 2.0**-1000
    value = log(select(is_tiny, x * 2.0**64, x))
    value = select(is_tiny, value - 64 * math.log(2), value)
    special = select(x == 0.0, -math.inf, select(x > 0.0, x, x * math.nan))
    return select((x > 0.0) & (x < math.inf), value, special)


@inline
def _reduced_exp(x: Any) -> tuple[Any, Any]:
    """exp(x - k log 2) for the nearest whole k, and bits that end with k + 1023."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    k = shifted - _ROUNDER
    rest = fma(k, -_LOG_2_LOW, fma(k, -_LOG_2_HIGH, x))
    # The even and the odd terms are summed apart, which halves the chain of latencies.
    even, odd = _polynomial(_EXP_EVEN, rest * rest), _polynomial(_EXP_ODD, rest * rest)
    return fma(fma(even, rest, odd), rest, 1.0), view(shifted, np.uint64)


@inline
def exp(x: Any) -> Any:
    """For x from -708 to 709."""
    rest, exponent = _reduced_exp(x)
    return rest * view(exponent << 52, np.float64)


@inline
def any_exp(x: Any) -> Any:
    """`exp` for every x. The power of 2 is applied in halves, so that it can leave the range."""
    rest, exponent = _reduced_exp(vmin(710.0, vmax(-746.0, x)))
    doubled = exponent + 1023
    half = doubled >> 1
    return rest * view(half << 52, np.float64) * view(doubled - half << 52, np.float64)


@inline
def cos_and_sin(angle: Any) -> tuple[Any, Any]:
    """For angles from -pi to pi, by Taylor series at half the angle."""
    half = angle * 0.5
    cosine, sine = _polynomial(_COSINE, half * half), half * _polynomial(_SINE, half * half)
    return (cosine - sine) * (cosine + sine), (sine + sine) * cosine


@inline
def _shifted_sin(x: Any, offset: float) -> Any:
    """sin(x + offset pi) = (-1)^k sin(x - (k - offset) pi), for the k that leaves least."""
    shifted = fma(x, 1 / math.pi, offset) + 1.5 * 2.0**52
    turns = 1.5 * 2.0**52 - shifted + offset
    rest = fma(turns, _PI_LOW, fma(turns, _PI_MIDDLE, fma(turns, _PI_HIGH, x)))
    value = vmax(-1.0, vmin(1.0, rest * _polynomial(_SINE, rest * rest)))
    return view(view(value, np.uint64) ^ view(shifted, np.uint64) << 63, np.float64)


@inline
def sin(x: Any) -> Any:
    """For x up to `MAX_ANGLE` in size."""
    return _shifted_sin(x, 0.0)


@inline
def cos(x: Any) -> Any:
    """For x up to `MAX_ANGLE` in size."""
    return _shifted_sin(x, 0.5)
