"""Scores from products, a vector at a time."""

from typing import Any

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline
from gpustat._backend.simd import BYTES, load, splat, vabs, vmax
from gpustat.resample._kernels.features.arguments import MIN_DIVISOR, Score

LANES = BYTES // 8
PRODUCT_COST = 0.05  # Nanoseconds on one core for a term of a matrix product.


@inline
def scores_at(products: Floats, first: int, stride: int, factors: int, score: Score) -> Any:
    """The scores whose first products start at `first`. The others follow `stride` apart."""
    effect = load(products, first, LANES)
    value = effect * (vabs(effect) * float(score.side) if score.side else effect)
    if factors == 1:
        return value
    divisor = splat(score.offset, LANES)
    for factor in range(1, factors):
        other = load(products, first + factor * stride, LANES)
        if factor < score.effects:
            value += other * other
        else:
            divisor += other * (score.linear + score.quadratic * other)
    return value / vmax(divisor, MIN_DIVISOR)
