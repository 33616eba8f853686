"""Elementary functions of float64 vectors, for which LLVM would call libm a lane at a time."""

import math
from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import fma, select, view

_MANTISSA, _ONE, _TWO_TO_52 = (1 << 52) - 1, 1023 << 52, 1075 << 52
_ATANH = tuple(1 / (2 * k + 1) for k in reversed(range(11)))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(11)))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = x * 0.0
    for coefficient in coefficients:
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
def cos_and_sin(angle: Any) -> tuple[Any, Any]:
    """For angles from -pi to pi, by Taylor series at half the angle."""
    half = angle * 0.5
    cos, sin = _polynomial(_COSINE, half * half), half * _polynomial(_SINE, half * half)
    return (cos - sin) * (cos + sin), (sin + sin) * cos
