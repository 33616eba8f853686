"""Newton's method for many small problems at once, with derivatives by finite differences.

Each problem's differences are taken along its own `basis`, whose columns follow the axes of the
curvature and are about a hundredth of a standard error long. So no parameter's units matter, and
narrow ridges do no harm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend.arrays import Floats, Integers

# From the problems' numbers and points (problems, tries, size) to values, NaN where there is none.
Objective: TypeAlias = Callable[[Integers, Floats], Floats]

MAX_ITERATIONS = 150
FLAT = 1e-9  # A second difference below this is rounding error.
_CURVATURE = 1e-4  # The second difference that the basis aims at.
_TOLERANCE = 1e-7  # The gain that a last step may still promise.
_STUCK_TOLERANCE = 5e-6  # The same, where rounding stops the step from gaining it.
_FIRST_STEP, _REACH = 1e-3, 0.03  # Of a stride.
_STEP_SHARES = (1,), (0.4, 0.12), (3e-2, 6e-3, 1e-3, 1e-4)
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


def differences(rises: Floats, size: int) -> tuple[Floats, Floats]:
    """The slope and the negative Hessian, from the rises at the points of a `stencil`."""
    first, second = np.triu_indices(size, 1)
    up, down, pairs, opposite = np.split(rises, [size, 2 * size, 2 * size + len(first)], axis=1)
    curvature = np.empty((len(rises), size, size))
    curvature[:, range(size), range(size)] = -(up + down)
    mixed = up[:, first] + up[:, second] - pairs
    if opposite.size:
        mixed = (mixed + down[:, first] + down[:, second] - opposite) / 2
    curvature[:, first, second] = curvature[:, second, first] = mixed
    return (up - down) / 2, curvature


def maximise(
    objective: Objective,
    problems: Integers,
    start: tuple[Floats, Floats],
    strides: Floats,
    fold: Callable[[Floats], Floats],
    rival: Optimum | None = None,
) -> Optimum:
    """Climb from the points and values of `start`. Only a point seen to be a maximum has converged.

    Args:
        strides: The longest sensible step in each coordinate, which may be infinite.
        fold: Maps points to equivalent ones that are better to search from.
        rival: Earlier optima. A search that is heading for one of them is given up.
    """
    point, value = start[0].copy(), start[1].copy()
    count, size = point.shape
    basis = np.tile(_FIRST_STEP * np.diag(np.minimum(strides, 1)), (count, 1, 1))
    strides, offsets = np.minimum(strides, _UNLIMITED)[:, None], stencil(size, central=False)
    converged, (iterations, failures) = np.full(count, size == 0), np.zeros((2, count), int)
    reach = np.full((count, 1), _REACH)  # The longest axis. Too long a one misjudges the slope.
    going = np.flatnonzero(np.isfinite(value) & ~converged)

    while len(going):
        own, here = basis[going], point[going]
        rises = objective(problems[going], here[:, None] + offsets @ own.mT) - value[going, None]
        is_lost = ~np.isfinite(rises)
        is_blind: Any = is_lost.any(axis=1)
        slope, curvature = differences(np.where(is_blind[:, None], 0, rises), size)
        bends, axes = np.linalg.eigh(curvature)
        slope, own = (slope[:, None] @ axes)[:, 0], own @ axes
        length = (np.abs(own) / strides).max(axis=1)  # Of each axis, in strides.

        firmness = np.maximum(np.abs(bends), FLAT)
        step, is_saddle = slope / firmness, bends < -FLAT
        gain = (slope * step).sum(axis=1) / 2
        step = np.where(is_saddle, np.copysign(np.abs(step) + firmness**-0.5, slope), step)
        step = (own @ step.clip(-1 / length, 1 / length)[..., None])[..., 0]
        is_resolved = (firmness > 1e-3 * _CURVATURE) | (length > reach[going] / 10)
        is_sharp = (is_resolved & (firmness < 1e2 * _CURVATURE)).all(axis=1) & ~is_blind
        is_done = is_sharp & (gain < _TOLERANCE) & ~is_saddle.any(axis=1)

        tries = np.where(is_blind, 0, np.where(is_done, 1, len(_STEP_SHARES)))
        moved = _advance(objective, problems, going, point, value, step, tries)
        point[going] = fold(point[going])
        is_done |= is_sharp & ~moved & (gain < _STUCK_TOLERANCE)

        growth = np.sqrt(_CURVATURE / np.maximum(firmness, _CURVATURE * slope**2)).clip(1e-3, 1e3)
        reach[going[is_sharp & ~moved]] = length[is_sharp & ~moved].max(axis=1, keepdims=True) / 4
        growth = np.minimum(growth, reach[going] / length)
        growth[is_blind] = _retreat(is_lost[is_blind], size)
        basis[going], converged[going] = own * growth[:, None], is_done
        iterations[going] += 1
        failures[going] = np.where(moved, 0, failures[going] + is_sharp)
        is_done |= (failures[going] >= _MAX_FAILURES) | (iterations[going] >= MAX_ITERATIONS)
        going = going[~is_done]
        if rival is not None:
            going = going[~_is_near(rival.only(going), point[going], value[going])]
    return Optimum(point, value, basis, converged, iterations)


def _advance(
    objective: Objective,
    problems: Integers,
    going: Integers,
    point: Floats,
    value: Floats,
    step: Floats,
    tries: Integers,
) -> Any:
    """Take each step, or else the best of some shorter ones, if that gains. Says which did."""
    moved = np.zeros(len(going), bool)
    for attempt, shares in enumerate(_STEP_SHARES):
        if not len(waiting := np.flatnonzero(~moved & (tries > attempt))):
            break
        rows = going[waiting]
        trials = point[rows, None] + step[waiting, None] * np.array(shares)[:, None]
        found = np.fmax(objective(problems[rows], trials), -np.inf)
        best = range(len(rows)), found.argmax(axis=1)
        gains = moved[waiting] = found[best] > value[rows] + FLAT / 100
        point[rows[gains]], value[rows[gains]] = trials[best][gains], found[best][gains]
    return moved


def _retreat(is_lost: Any, size: int) -> Floats:
    """Shorten the axes that left the region where there are values; all, if only pairs did."""
    is_guilty = is_lost[:, :size] | is_lost[:, size : 2 * size]
    return np.where(is_guilty | ~is_guilty.any(axis=1, keepdims=True), 0.03, 1)


def _is_near(rival: Optimum, point: Floats, value: Floats) -> Any:
    """Whether a point is just below a maximum, by as much as the curvature there predicts."""
    offset = np.linalg.solve(rival.basis, (point - rival.point)[..., None])[..., 0]
    predicted, drop = _CURVATURE / 2 * (offset**2).sum(axis=1), rival.value - value
    return rival.converged & (predicted < 0.5) & (np.abs(drop - predicted) < 0.3 * predicted + 1e-6)
