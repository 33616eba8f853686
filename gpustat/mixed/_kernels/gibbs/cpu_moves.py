"""Steps that move many unknowns at once, in directions where single-site draws mix slowly.

Each is drawn for one chain from a few sums. `products`, `weights` and `factors` are that chain's.
"""

import math
from typing import Any

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline
from gpustat._core.variates import normal, uniform
from gpustat.mixed._kernels.gibbs.cpu_variances import cholesky, solve_transposed
from gpustat.mixed._kernels.gibbs.state import HALF_T

SLICE_WINDOW, MAX_SHRINKS = 1.0, 100  # The window is in residual standard deviations.


@inline
def regression(
    effect: int, effects: Any, products: Floats, weights: Floats, factors: Floats
) -> tuple[float, float]:
    """The likelihood's gradient and curvature in an effect's factor, given those before it."""
    traits, trait = weights.shape[1], effects[effect].trait
    gradient = curvature = 0.0
    for pattern in range(len(products)):
        for other in range(traits):
            product = products[pattern, effect, products.shape[1] - traits + other]
            gradient += product * weights[pattern, trait, other]
        for other in range(effect):
            product = products[pattern, effect, other] * (factors[other] - 1)
            gradient -= product * weights[pattern, trait, effects[other].trait]
        curvature += products[pattern, effect, effect] * weights[pattern, trait, trait]
    return gradient, curvature


@inline
def rescale(
    term: Any,
    effect: Any,
    a: int,
    factor: float,
    prior_squares: Floats,
    precision: Floats,
    source: Integers,
) -> float:
    """Try a factor for effect `a` of all levels and its standard deviation. Returns it, or 1.

    This interweaves the non-centred form (Yu and Meng 2011). The factor is proposed from the
    likelihood, and so is accepted by the prior. Each of the groups is scaled too but has a flat
    prior, which leaves its Jacobian.
    """
    k = term.k
    log_ratio = (effect.groups - effect.prior_df - 1) * math.log(abs(factor))
    if term.prior == HALF_T:
        half = precision[a * k + a] / 2
        ratio = (effect.rate + half / (factor * factor)) / (effect.rate + half)
        log_ratio -= (effect.prior_df + 1) / 2 * math.log(ratio)
    else:
        for b in range(k):
            change = (1 / (factor * factor) - 1) / 2 if b == a else 1 / factor - 1
            log_ratio -= change * precision[a * k + b] * prior_squares[a * k + b]
    if not log_ratio > math.log(uniform(source)):
        return 1.0
    for b in range(k):
        precision[a * k + b] /= factor
        precision[b * k + a] /= factor
    return factor


@inline
def draw_shifts(
    term: Any, effects: Any, precision: Floats, lower: Floats, sides: Floats, source: Integers
) -> None:
    """Draw a shift of a term's effects in all levels, which fixed effects or cut points offset.

    No residual changes, so the prior alone decides. Column 1 of `sides` holds 1'QU, and column 0
    gets the shifts.
    """
    k = term.k
    for a in range(k):
        for b in range(a + 1):
            are_shifted = effects[a].is_shifted and effects[b].is_shifted
            lower[a, b] = term.weight * precision[a * k + b] if are_shifted else 1.0 * (a == b)
    cholesky(lower, k, k)
    for a in range(k):
        gradient = 0.0
        for b in range(k):
            gradient -= precision[a * k + b] * sides[b, 1]
        for b in range(a):
            gradient -= lower[a, b] * sides[b, 0]
        sides[a, 0] = gradient / lower[a, a] if effects[a].is_shifted else 0.0
    for a in range(k):
        if effects[a].is_shifted:
            sides[a, 0] += normal(source)
    solve_transposed(lower, sides, k, 1)


@inline
def _category(
    products: Floats, factors: Floats, near: float, far: float
) -> tuple[float, float, float]:
    """A category's part of the gradient and curvature in the step of its cut point `near`.

    A liability follows that step in the share (liability - far) / (near - far), or wholly if `far`
    is infinite. The third result is the change of the gradient for each step of `far`.
    """
    residual = len(products) - 1
    one, predictor = residual - 1, residual - 2
    records, liabilities = products[one, one], products[one, predictor] + products[one, residual]
    residuals = products[one, residual]
    crossed = products[predictor, residual] + products[residual, residual]
    squares = products[predictor, predictor] + products[predictor, residual] + crossed
    for effect in range(len(factors)):  # The rescaling has changed the residuals.
        change = 1 - factors[effect]
        residuals += change * products[one, effect]
        crossed += change * (products[predictor, effect] + products[residual, effect])
    if math.isinf(far):
        return residuals, records, 0.0
    width = near - far
    curvature = (squares - far * (2 * liabilities - far * records)) / (width * width)
    shares = (liabilities - far * records) / width
    return (crossed - far * residuals) / width, curvature, shares - curvature


@inline
def draw_cuts(
    cuts: Floats, first_free: int, products: Floats, factors: Floats, source: Integers
) -> None:
    """Draw new cut points, rescaling the liabilities with them (Nandram and Chen 1996).

    Given the liabilities themselves, a cut point could only move between the nearest two of them.
    Each step is a slice sample from a window that shrinks (Neal 2003).
    """
    one, step = products.shape[1] - 2, 0.0
    for j in range(first_free, len(cuts)):
        below = cuts[j - 1] if j > 0 else -math.inf
        above = cuts[j + 1] if j + 1 < len(cuts) else math.inf
        gradient, curvature, coupling = _category(products[j], factors, cuts[j], below - step)
        upper_gradient, upper_curvature, _ = _category(products[j + 1], factors, cuts[j], above)
        gradient += upper_gradient + coupling * step
        curvature += upper_curvature
        level, low = math.log(uniform(source)), -SLICE_WINDOW * uniform(source)
        high, step = low + SLICE_WINDOW, 0.0
        for _ in range(MAX_SHRINKS):
            trial = low + (high - low) * uniform(source)
            # Each record of a stretched category has a Jacobian. Past a cut point it is NaN.
            log_ratio = -trial * (gradient + curvature * trial / 2)
            log_ratio += products[j, one, one] * math.log1p(trial / (cuts[j] - below))
            log_ratio += products[j + 1, one, one] * math.log1p(trial / (cuts[j] - above))
            if log_ratio > level:
                step = trial
                break
            low, high = (trial, high) if trial < 0 else (low, trial)
        cuts[j] += step
