"""From a point of the search to an ARMA process. The twin of kernels/kalman/arima/polynomials.cuh.

A polynomial is a stack of its coefficients, of which the first is 1. A lane whose degree is lower
than its neighbours' has zeros in the rest, and these change none of its numbers.
"""

import math
from typing import Any

from gpustat._backend.jit import inline
from gpustat._backend.simd import fma

_ROOT_ITERATIONS, _ROOT_TOLERANCE = 100, 1e-13


@inline
def step_up(polynomial: Any, degree: int) -> None:
    """One step of Durbin and Levinson. The new last coefficient is minus the partial."""
    last = polynomial[degree]
    for j in range(1, degree // 2 + 1):
        low, high = polynomial[j], polynomial[degree - j]
        polynomial[j], polynomial[degree - j] = fma(last, high, low), fma(last, low, high)


@inline
def multiply(polynomial: Any, degree: int, factor: Any, order: int, lag: int) -> None:
    """In place, by a polynomial in B^lag. The product has this degree."""
    for i in range(degree, 0, -1):
        total = polynomial[i]
        for j in range(1, min(order, i // lag) + 1):
            total = fma(factor[j], polynomial[i - j * lag], total)
        polynomial[i] = total


@inline
def stationary_start(ar: Any, p: int, ma: Any, q: int, gain: Any, first: Any, second: Any) -> Any:
    """The variance of the process. `gain` gets its covariances with the rest of Harvey's state.

    The autocovariances g solve sum_j ar[j] g[k - j] = moving[k]. Lowering the degree of these
    equations one at a time, and then raising it again, takes p^2 steps (Tunnicliffe Wilson 1979).
    """
    response, size = first, max(p, q)
    for i in range(q + 1):
        total = ma[i]
        for j in range(1, min(i, p) + 1):
            total = fma(-ar[j], response[i - j], total)
        response[i] = total
    moving = second
    for k in range(size + 1):
        total = ar[0] - 1.0
        for j in range(k, q + 1):
            total = fma(ma[j], response[j - k], total)
        moving[k] = total
        if k:
            gain[k - 1] = total

    lower = first
    for j in range(p + 1):
        lower[j] = ar[j]
    for degree in range(p, 0, -1):
        partial = -lower[degree]
        scale = 1.0 / ((1.0 - partial) * (1.0 + partial))
        for j in range(1, degree // 2 + 1):
            _reflect(lower, j, degree - j, partial, scale)
            _reflect(moving, j, degree - j, partial, scale)
        moving[0] = fma(partial, moving[degree], moving[0]) * scale
    covariances = moving
    for degree in range(1, p):
        step_up(lower, degree)
        total = covariances[degree]
        for j in range(1, degree + 1):
            total = fma(-lower[j], covariances[degree - j], total)
        covariances[degree] = total
    for i in range(p - 1):
        total = gain[i]
        for j in range(i + 2, p + 1):
            total = fma(-ar[j], covariances[j - i - 1], total)
        gain[i] = total
    return covariances[0]


@inline
def _reflect(values: Any, i: int, j: int, partial: Any, scale: Any) -> None:
    low, high = values[i], values[j]
    values[i], values[j] = fma(partial, high, low) * scale, fma(partial, low, high) * scale


@inline
def has_roots_beyond(radius: float, coefficients: Any, stride: int, order: int, work: Any) -> bool:
    """Whether no root of one polynomial, given without its 1, is nearer to 0 than this."""
    power = 1.0
    for j in range(order):
        power *= radius
        work[j] = coefficients[j * stride] * power
    for degree in range(order, 0, -1):
        last = work[degree - 1]
        if not abs(last) <= 1:
            return False
        for i in range(degree // 2):
            j, scale = degree - 2 - i, 1 / (1 - last * last)
            low, high = work[i], work[j]
            work[i], work[j] = (low - last * high) * scale, (high - last * low) * scale
    return True


@inline
def make_invertible(coefficients: Any, stride: int, order: int, roots: Any, product: Any) -> None:
    """Reflect a moving average's roots out of the unit circle, which keeps its autocorrelations.

    `roots` gets their reciprocals, by the iteration of Durand and Kerner.
    """
    for i in range(order):
        roots[i] = roots[i - 1] * (0.4 + 0.9j) if i else 0.4 + 0.9j
    for _ in range(_ROOT_ITERATIONS):
        moved = 0.0
        for i in range(order):
            value = slope = 1.0 + 0j
            for j in range(order):
                value = value * roots[i] + coefficients[j * stride]
                slope *= roots[i] - roots[j] if j != i else 1.0
            step = value * slope.conjugate() * (1 / _squared(slope))
            roots[i] -= step
            moved += _squared(step)
        if not math.sqrt(moved) > _ROOT_TOLERANCE:
            break
    product[0] = 1.0
    for i in range(order):
        root, product[i + 1] = roots[i] * (1 / max(_squared(roots[i]), 1.0)), 0.0
        for j in range(i + 1, 0, -1):
            product[j] -= root * product[j - 1]
    for j in range(order):
        coefficients[j * stride] = product[j + 1].real


@inline
def _squared(number: complex) -> float:
    return number.real * number.real + number.imag * number.imag
