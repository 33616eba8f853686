"""Steps that move many unknowns at once, in directions where single-site draws mix slowly.

Each is drawn from a few sums, on the host. The chain is the first axis of all arrays.
"""

from collections.abc import Callable

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.mixed._inference.gibbs.priors import Conjugate

SLICE_WINDOW = 1.0  # In residual standard deviations.


def rescale(
    precision: Floats,
    prior: Conjugate,
    effect: int,
    groups: int,
    gradient: Floats,
    curvature: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """A factor for one effect of all levels and its standard deviation, and the precision after it.

    This interweaves the non-centred form (Yu and Meng 2011). The factor is proposed from the
    likelihood, whose `gradient` and `curvature` at 1 are given, and is accepted by the prior. Each
    of the `groups` is scaled too but has a flat prior, which leaves its Jacobian.
    """
    chains = len(precision)
    factor = 1 + (gradient + rng.standard_normal(chains) * np.sqrt(curvature)) / curvature
    proposed = precision.copy()
    proposed[:, effect] /= factor[:, None]
    proposed[:, :, effect] /= factor[:, None]
    log_ratio = prior.exponent(proposed) - prior.exponent(precision)
    log_ratio += (groups - prior.df - 1) * np.log(abs(factor))
    is_taken = log_ratio > -rng.standard_exponential(chains)
    return np.where(is_taken, factor, 1), np.where(is_taken[:, None, None], proposed, precision)


def shift(
    precision: Floats, totals: Floats, weight: float, effects: Integers, rng: np.random.Generator
) -> Floats:
    """Draw a shift of these effects in all levels, which fixed effects or cut points offset.

    No residual changes, so the prior alone decides: by `totals`, 1'QU, and `weight`, 1'Q1.
    """
    gradient = -(precision[:, effects] @ totals[:, :, None])
    curvature = weight * precision[:, effects[:, None], effects]
    noise = rng.standard_normal(gradient.shape)
    if len(effects) == 1:
        return ((gradient + np.sqrt(curvature) * noise) / curvature)[:, 0]
    return np.linalg.solve(curvature, gradient + np.linalg.cholesky(curvature) @ noise)[
        :, :, 0
    ].astype(float)


def draw_cuts(cuts: Floats, first_free: int, sums: Floats, rng: np.random.Generator) -> Floats:
    """Draw new cut points, rescaling the liabilities with them (Nandram and Chen 1996).

    Given the liabilities themselves, a cut point could only move between the nearest two of them.

    Args:
        sums: For each chain and category, the cross-products of 1, the liability and its residual.
    """
    chains, count = cuts.shape
    # A liability moves by the changes of the cut points below and above it, in shares that are
    # linear in it.
    shares, widths = np.zeros((chains, count + 1, 2, 2)), np.diff(cuts)
    shares[:, 0, 1, 0] = shares[:, -1, 0, 0] = 1
    shares[:, 1:-1, 0] = np.stack([cuts[:, 1:], -np.ones_like(widths)], 2) / widths[..., None]
    shares[:, 1:-1, 1] = [1, 0] - shares[:, 1:-1, 0]
    gradients = (shares @ sums[..., :2, 2:])[..., 0]
    grams = shares @ sums[..., :2, :2] @ shares.mT
    records, moved = sums[0, :, 0, 0], cuts.copy()
    for j in range(first_free, count):
        gradient = gradients[:, j, 1] + gradients[:, j + 1, 0]
        gaps = []
        if j > 0:
            gradient += grams[:, j, 0, 1] * (moved[:, j - 1] - cuts[:, j - 1])
            gaps.append((records[j], 1 / (moved[:, j] - moved[:, j - 1])))
        if j < count - 1:
            gaps.append((records[j + 1], 1 / (moved[:, j] - moved[:, j + 1])))
        curvature = grams[:, j, 1, 1] + grams[:, j + 1, 0, 0]
        moved[:, j] += _slice(_log_density(gradient, curvature, gaps), chains, rng)
    return moved


def _log_density(
    gradient: Floats, curvature: Floats, gaps: list[tuple[float, Floats]]
) -> Callable[[Floats], Floats]:
    """The log density of a cut point's step. Each record of a stretched category has a Jacobian."""

    def log_ratio(step: Floats) -> Floats:
        total = -step * (gradient + curvature * step / 2)
        for records, inverse_width in gaps:
            total += records * np.log1p(step * inverse_width)
        return total

    return log_ratio


def _slice(log_ratio: Callable[[Floats], Floats], chains: int, rng: np.random.Generator) -> Floats:
    """A step from 0, by slice sampling with a window that shrinks (Neal 2003)."""
    level, low = -rng.standard_exponential(chains), -SLICE_WINDOW * rng.random(chains)
    high, step, is_open = low + SLICE_WINDOW, np.zeros(chains), np.ones(chains, bool)
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN is a step past another cut point.
        for _ in range(100):
            step = np.where(is_open, low + (high - low) * rng.random(chains), step)
            if not (is_open := ~(log_ratio(step) > level)).any():
                break
            low, high = np.where(step < 0, step, low), np.where(step < 0, high, step)
    return np.where(is_open, 0, step)
