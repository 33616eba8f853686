"""Newton's method for many small problems at once, with derivatives by finite differences.

Each problem's differences are taken along its `basis`, whose columns follow the eigenvectors of the
Hessian and are about a hundredth of a standard error long. So no parameter's units matter, and
narrow ridges do no harm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend.arrays import Floats, Integers

# From the problems' numbers and points (problems, trials, size) to values, NaN where there is none.
Objective: TypeAlias = Callable[[Integers, Floats], Floats]

MAX_ITERATIONS = 150
FLAT = 1e-9  # A second difference below this is rounding error.
_CURVATURE = 1e-4  # The second difference that the basis aims at.
_TOLERANCE = 1e-7  # The largest predicted gain of a Newton step at convergence.
_STALLED_TOLERANCE = 5e-6  # The same, where rounding makes the step fail.
_FIRST_STEP, _FIRST_RADIUS = 1e-3, 0.03  # As fractions of the largest step.
_STEP_FRACTIONS = (1,), (0.4, 0.12), (3e-2, 6e-3, 1e-3, 1e-4)
_MAX_FAILURES = 4
_UNLIMITED = 1e100


class Optimum(NamedTuple):
    point: Floats
    value: Floats
    basis: Floats
    converged: Any
    iterations: Integers

    def only(self, rows: Integers) -> "Optimum":
        return Optimum._make(array[rows] for array in self)


def stencil(size: int, central: bool) -> Floats:
    """Offsets: each axis forwards, each backwards, each pair forwards, and perhaps backwards."""
    axes, (first, second) = np.eye(size), np.triu_indices(size, 1)
    pairs = axes[first] + axes[second]
    return np.concatenate([axes, -axes, pairs, -pairs][: 3 + central])


def differences(increments: Floats, size: int) -> tuple[Floats, Floats]:
    """The gradient and the negative Hessian, from the increments at the points of a `stencil`."""
    first, second = np.triu_indices(size, 1)
    up, down, pairs, opposite = np.split(
        increments, [size, 2 * size, 2 * size + len(first)], axis=1
    )
    information = np.empty((len(increments), size, size))
    information[:, range(size), range(size)] = -(up + down)
    mixed = up[:, first] + up[:, second] - pairs
    if opposite.size:
        mixed = (mixed + down[:, first] + down[:, second] - opposite) / 2
    information[:, first, second] = information[:, second, first] = mixed
    return (up - down) / 2, information


def maximize(
    objective: Objective,
    problems: Integers,
    start: tuple[Floats, Floats],
    max_steps: Floats,
    canonical: Callable[[Floats], Floats],
    incumbent: Optimum | None = None,
) -> Optimum:
    """Search from the points and values of `start`. Only a confirmed maximum has converged.

    Args:
        max_steps: The longest sensible step in each coordinate, which may be infinite.
        canonical: Maps points to equivalent ones that are better to search from.
        incumbent: Earlier optima. A search that is heading for one of them is given up.
    """
    point, value = start[0].copy(), start[1].copy()
    count, size = point.shape
    basis = np.tile(_FIRST_STEP * np.diag(np.minimum(max_steps, 1)), (count, 1, 1))
    max_steps, offsets = np.minimum(max_steps, _UNLIMITED)[:, None], stencil(size, central=False)
    converged, (iterations, failures) = np.full(count, size == 0), np.zeros((2, count), int)
    # The radius bounds the differences' steps, because long ones bias the gradient.
    radius = np.full((count, 1), _FIRST_RADIUS)
    active = np.flatnonzero(np.isfinite(value) & ~converged)

    while len(active):
        directions = basis[active]
        trials = point[active, None] + offsets @ directions.mT
        increments = objective(problems[active], trials) - value[active, None]
        is_undefined = ~np.isfinite(increments)
        lacks_values: Any = is_undefined.any(axis=1)
        gradient, information = differences(np.where(lacks_values[:, None], 0, increments), size)
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        gradient, directions = (gradient[:, None] @ eigenvectors)[:, 0], directions @ eigenvectors
        length = (np.abs(directions) / max_steps).max(axis=1)  # As fractions of max_steps.

        # Newton's step along each eigenvector, turned uphill and lengthened at a saddle.
        curvature = np.maximum(np.abs(eigenvalues), FLAT)
        step, is_saddle = gradient / curvature, eigenvalues < -FLAT
        gain = (gradient * step).sum(axis=1) / 2
        step = np.where(is_saddle, np.copysign(np.abs(step) + curvature**-0.5, gradient), step)
        step = (directions @ step.clip(-1 / length, 1 / length)[..., None])[..., 0]
        is_resolved = (curvature > 1e-3 * _CURVATURE) | (length > radius[active] / 10)
        is_well_scaled = (is_resolved & (curvature < 1e2 * _CURVATURE)).all(axis=1) & ~lacks_values
        is_done = is_well_scaled & (gain < _TOLERANCE) & ~is_saddle.any(axis=1)

        rounds = np.where(lacks_values, 0, np.where(is_done, 1, len(_STEP_FRACTIONS)))
        moved = _line_search(objective, problems, active, point, value, step, rounds)
        point[active] = canonical(point[active])
        is_stalled = is_well_scaled & ~moved
        is_done |= is_stalled & (gain < _STALLED_TOLERANCE)

        # Rescale the basis, so that the next second differences are near _CURVATURE.
        rescaling = np.sqrt(_CURVATURE / np.maximum(curvature, _CURVATURE * gradient**2))
        radius[active[is_stalled]] = length[is_stalled].max(axis=1, keepdims=True) / 4
        rescaling = np.minimum(rescaling.clip(1e-3, 1e3), radius[active] / length)
        rescaling[lacks_values] = _shrink_factors(is_undefined[lacks_values], size)
        basis[active], converged[active] = directions * rescaling[:, None], is_done
        iterations[active] += 1
        failures[active] = np.where(moved, 0, failures[active] + is_well_scaled)
        is_done |= (failures[active] >= _MAX_FAILURES) | (iterations[active] >= MAX_ITERATIONS)
        active = active[~is_done]
        if incumbent is not None:
            active = active[~_is_near(incumbent.only(active), point[active], value[active])]
    return Optimum(point, value, basis, converged, iterations)


def _line_search(
    objective: Objective,
    problems: Integers,
    active: Integers,
    point: Floats,
    value: Floats,
    step: Floats,
    rounds: Integers,
) -> Any:
    """Take each step, or else the best shorter one, if it gains. Returns which problems moved."""
    moved = np.zeros(len(active), bool)
    for attempt, fractions in enumerate(_STEP_FRACTIONS):
        if not len(pending := np.flatnonzero(~moved & (rounds > attempt))):
            break
        rows = active[pending]
        trials = point[rows, None] + step[pending, None] * np.array(fractions)[:, None]
        trial_values = np.fmax(objective(problems[rows], trials), -np.inf)
        best = range(len(rows)), trial_values.argmax(axis=1)
        improved = moved[pending] = trial_values[best] > value[rows] + FLAT / 100
        point[rows[improved]], value[rows[improved]] = (
            trials[best][improved],
            trial_values[best][improved],
        )
    return moved


def _shrink_factors(is_undefined: Any, size: int) -> Floats:
    """Shorten the directions that left the objective's domain, or all if only pairs did."""
    is_outside = is_undefined[:, :size] | is_undefined[:, size : 2 * size]
    return np.where(is_outside | ~is_outside.any(axis=1, keepdims=True), 0.03, 1)


def _is_near(incumbent: Optimum, point: Floats, value: Floats) -> Any:
    """Whether a point is just below a maximum, by as much as the curvature there predicts."""
    offset = np.linalg.solve(incumbent.basis, (point - incumbent.point)[..., None])[..., 0]
    predicted, drop = _CURVATURE / 2 * (offset**2).sum(axis=1), incumbent.value - value
    return (
        incumbent.converged
        & (predicted < 0.5)
        & (np.abs(drop - predicted) < 0.3 * predicted + 1e-6)
    )
