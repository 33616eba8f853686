"""Dense algebra on one small matrix, through pointers. The twin of common/optimize_algebra.cuh."""

import math
from typing import Any

from gpustat._backend.jit import inline

FLAT = 1e-9  # A second difference below this is rounding error.
_MAX_SWEEPS = 30


@inline
def copy(target: Any, source: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inline
def stencil_axes(index: int, size: int) -> tuple[int, int, float]:
    """The axis, any second one (or -1) and the sign of a point of the stencil.

    Its order is each axis forwards, each backwards, each pair forwards, and each pair backwards.
    """
    if index < 2 * size:
        return (index, -1, 1.0) if index < size else (index - size, -1, -1.0)
    pair, pairs, sign = index - 2 * size, size * (size - 1) // 2, 1.0
    if pair >= pairs:
        pair, sign = pair - pairs, -1.0
    first = 1
    while pair >= first:
        pair, first = pair - first, first + 1
    return first, pair, sign


@inline
def second_differences(hessian: Any, values: Any, centre: float, size: int, count: int) -> None:
    """The negative Hessian, from the values at the first `count` points of the stencil."""
    index, pairs = 2 * size, size * (size - 1) // 2
    for i in range(size):
        hessian[i * size + i] = (centre - values[i]) + (centre - values[size + i])
        for j in range(i):
            mixed = 0.0
            if index < count:
                mixed = (values[i] - centre) + (values[j] - values[index])
            if index + pairs < count:
                mixed += (values[size + i] - centre) + (values[size + j] - values[index + pairs])
                mixed /= 2
            hessian[i * size + j] = hessian[j * size + i] = mixed
            index += 1


@inline
def diagonalize(matrix: Any, size: int, rows: Any, length: int, tolerance: float) -> None:
    """Jacobi's rotations, which also turn `rows` from the matrix's axes to its eigenvectors."""
    for _ in range(_MAX_SWEEPS):
        is_diagonal = True
        for p in range(size):
            for q in range(p):
                first, second = matrix[p * size + p], matrix[q * size + q]
                mixed = matrix[p * size + q]
                if not mixed * mixed > tolerance * tolerance * (abs(first * second) + FLAT * FLAT):
                    continue
                is_diagonal, half = False, (second - first) / 2
                tangent = mixed / (half + math.copysign(math.sqrt(half**2 + mixed**2), half))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = tangent * cosine
                for k in range(size):
                    a, b = matrix[p * size + k], matrix[q * size + k]
                    matrix[p * size + k] = matrix[k * size + p] = cosine * a - sine * b
                    matrix[q * size + k] = matrix[k * size + q] = sine * a + cosine * b
                matrix[p * size + p] = first - tangent * mixed
                matrix[q * size + q] = second + tangent * mixed
                matrix[p * size + q] = matrix[q * size + p] = 0.0
                for k in range(length):
                    a, b = rows[p * length + k], rows[q * length + k]
                    rows[p * length + k] = cosine * a - sine * b
                    rows[q * length + k] = sine * a + cosine * b
        if is_diagonal:
            break


@inline
def invert_basis(inverse: Any, basis: Any, size: int) -> None:
    """Row i of the result, times an offset, is the offset's coordinate along axis i.

    Gauss and Jordan's elimination makes row i orthogonal to every axis but the i-th.
    """
    for i in range(size * size):
        inverse[i] = 0.0
    for i in range(size):
        inverse[i * size + i] = 1.0
    for axis in range(size):
        chosen, pivot = axis, 0.0
        for i in range(size):
            product = 0.0
            for k in range(size):
                product += inverse[i * size + k] * basis[axis * (size + 1) + k]
            inverse[size * size + i] = product
            if i >= axis and abs(product) > abs(pivot):
                chosen, pivot = i, product
        inverse[size * size + chosen] = inverse[size * size + axis]
        for k in range(size):
            entry = inverse[chosen * size + k] / pivot
            inverse[chosen * size + k] = inverse[axis * size + k]
            for i in range(size):
                inverse[i * size + k] -= inverse[size * size + i] * entry
            inverse[axis * size + k] = entry
