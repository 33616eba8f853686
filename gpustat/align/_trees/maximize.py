"""Limited-memory BFGS for a batch of functions of many variables, with one call for all of them.

The optimiser of `_core` differentiates numerically, which a tree's thousands of lengths rule out.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers

MEMORY, MAX_STEP = 12, 0.5
OPTIMISM = 3  # A problem is given up when this many times its predicted gain would not be enough.

# For some of the problems and a point each: the values, the gradients, and positive estimates of
# minus the second derivatives. A variable whose gradient is always 0 stays where it is.
Objective: TypeAlias = Callable[[Integers, Floats], tuple[Floats, Floats, Floats]]


class Maxima(NamedTuple):
    points: Floats
    values: Floats
    converged: NDArray[np.bool_]


def maximize(
    objective: Objective,
    start: Floats,
    tolerance: float,
    max_steps: int,
    bounds: tuple[Floats | float, Floats | float] = (-np.inf, np.inf),
    needed: Floats | float = -np.inf,
) -> Maxima:
    """Stop where the predicted gain is below `tolerance`, or the value `needed` is out of reach."""
    (low, high), rows = bounds, np.arange(len(start))
    points, needed = start.clip(low, high), np.broadcast_to(needed, len(start))
    values, gradients, curvatures = map(np.array, objective(rows, points))
    history, damping = deque[tuple[Floats, Floats]](maxlen=MEMORY), np.ones(len(start))
    for remaining in range(max_steps, -1, -1):
        point, gradient = points[rows], gradients[rows]
        is_free = np.where(gradient > 0, point < high, point > low)
        pairs = [(step[rows] * is_free, change[rows] * is_free) for step, change in history]
        curvature = np.maximum(curvatures[rows], np.abs(gradient) / MAX_STEP + 1e-8)
        direction = _direction(gradient * is_free, curvature, pairs)
        gain = damping[rows] * np.vecdot(direction, gradient) / 2
        goes_on = (gain > tolerance) & (values[rows] + OPTIMISM * gain > needed[rows])
        rows, point, direction = rows[goes_on], point[goes_on], direction[goes_on]
        if not len(rows) or not remaining:
            break
        longest = np.maximum(np.abs(direction).max(axis=1) / (2 * MAX_STEP), 1)
        trial = (point + (damping[rows] / longest)[:, None] * direction).clip(low, high)
        value, gradient, curvature = objective(rows, trial)
        history.append((np.zeros_like(points), np.zeros_like(points)))
        history[-1][0][rows], history[-1][1][rows] = trial - point, gradients[rows] - gradient
        is_better = value >= values[rows]
        damping[rows], better = np.where(is_better, 1, 0.4 * damping[rows]), rows[is_better]
        history[-1][0][rows[~is_better]] = history[-1][1][rows[~is_better]] = 0
        points[better], values[better] = trial[is_better], value[is_better]
        gradients[better], curvatures[better] = gradient[is_better], curvature[is_better]
    return Maxima(points, values, ~np.isin(np.arange(len(start)), rows))


def _direction(gradient: Floats, curvature: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
    """Nocedal's two loops. A pair of step and change that shows no concavity is left out."""
    direction, terms = gradient, []
    for step, change in reversed(pairs):
        product, expected = np.vecdot(step, change), np.vecdot(step, step * curvature)
        inverse = 1 / np.where(product > 1e-6 * expected, product, np.inf)
        weight = inverse * np.vecdot(step, direction)
        direction = direction - weight[:, None] * change
        terms.append((step, change, inverse, weight))
    direction = direction / curvature
    for step, change, inverse, weight in reversed(terms):
        direction += (weight - inverse * np.vecdot(change, direction))[:, None] * step
    return direction
