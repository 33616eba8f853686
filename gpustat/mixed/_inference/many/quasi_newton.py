"""Maximises many functions at once, from their exact gradients.

The optimiser of `_core` takes differences of values, whose number grows as the square of the
coordinates. A GLMM has one for each fixed effect, so its search takes BFGS steps instead.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpustat._backend import threads
from gpustat._backend.arrays import Floats, Integers

# Gives the values and gradients of some problems at these points. They are steps if the last
# argument is True, and otherwise probes near the last step.
Objective = Callable[[Integers, Floats, bool], tuple[Floats, Floats]]

MAX_STEPS, MAX_MOVE, DIFFERENCE = 80, 0.7, 1e-5  # A move of 1 in a coordinate must be a large one.
TOLERANCE, ACCEPTED = 1e-5, 1e-3  # The last step in standard errors, by BFGS and by the Hessian.
LAST_MOVE = 2e-5  # A step that gains nothing but still moves further leads to infinity.
ROUNDING = 1e-7  # Of a value.
FLAT = 1e-3  # An eigenvalue of the Hessian.


class Maxima(NamedTuple):
    """The results for those `problems` whose search ended where the Hessian is definite."""

    problems: Integers
    points: Floats
    values: Floats
    covariances: Floats
    iterations: Integers


def maximize(objective: Objective, points: Floats) -> Maxima:
    """Search from a row of `points` for each problem. They are overwritten."""
    active, iterations = np.arange(len(points)), np.zeros(len(points), int)
    values, gradients = objective(active, points, True)
    inverses = _inverse_hessians(objective, active, points, gradients)[0]
    shares, has_ended = np.ones(len(points)), np.zeros(len(points), bool)
    for _ in range(MAX_STEPS):
        threads.stop_if_abandoned()
        steps = np.einsum("rij,rj->ri", inverses[active], gradients[active])
        gains, moves = np.vecdot(steps, gradients[active]), abs(steps).max(axis=1)
        has_ended[active] = (gains < TOLERANCE**2) & (moves < LAST_MOVE)
        goes_on = ~has_ended[active] & (gains > TOLERANCE**3) & (shares[active] > 1e-6)
        if not len(active := active[goes_on]):
            break
        steps = steps[goes_on] * (shares[active] / (moves[goes_on] / MAX_MOVE).clip(1))[:, None]
        new_values, new_gradients = objective(active, points[active] + steps, True)
        inverses[active] = _updated(inverses[active], steps, gradients[active] - new_gradients)
        has_gained = new_values > values[active] - ROUNDING
        shares[active], moved = np.where(has_gained, 1, shares[active] / 4), active[has_gained]
        points[moved] += steps[has_gained]
        values[moved], gradients[moved] = new_values[has_gained], new_gradients[has_gained]
        iterations[moved] += 1
    ended = np.flatnonzero(has_ended & np.isfinite(values))
    covariances, is_definite = _inverse_hessians(objective, ended, points[ended], gradients[ended])
    gains = np.einsum("ri,rij,rj->r", gradients[ended], covariances, gradients[ended])
    ended = ended[is_maximum := is_definite & (gains < ACCEPTED**2)]
    return Maxima(ended, points[ended], values[ended], covariances[is_maximum], iterations[ended])


def _inverse_hessians(
    objective: Objective, problems: Integers, points: Floats, gradients: Floats
) -> tuple[Floats, np.ndarray]:
    """The inverses of the negated Hessians made definite, and whether they were so already."""
    count, width = points.shape
    probes = (points[:, None] + DIFFERENCE * np.eye(width)).reshape(-1, width)
    nearby = objective(np.repeat(problems, width), probes, False)[1].reshape(count, width, width)
    differences = (gradients[:, None] - nearby) / DIFFERENCE
    differences[~np.isfinite(differences).all(axis=(1, 2))] = 0
    eigenvalues, axes = np.linalg.eigh((differences + differences.mT) / 2)
    return axes / abs(eigenvalues).clip(FLAT)[:, None] @ axes.mT, eigenvalues[:, 0] > FLAT


def _updated(inverses: Floats, steps: Floats, changes: Floats) -> Floats:
    """The BFGS update of each inverse Hessian, where the function curved down along the step."""
    curvatures = np.vecdot(steps, changes)
    is_concave = (curvatures > 0) & (curvatures < np.inf)
    changes = np.where(is_concave[:, None], changes, 0)
    scaled = steps / np.where(is_concave, curvatures, np.inf)[:, None]
    expected = np.einsum("rij,rj->ri", inverses, changes)
    half = (np.vecdot(changes, expected)[:, None] * scaled + steps) / 2 - expected
    return inverses + (added := scaled[:, :, None] * half[:, None]) + added.mT
