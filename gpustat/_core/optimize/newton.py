"""One climb by Newton's method, with finite differences. The twin of common/optimize_newton.cuh.

The differences are taken along a basis whose axes follow the curvature and are about a hundredth of
a standard error long. So no parameter's units matter, and narrow ridges do no harm. With many
parameters, most iterations measure only along the axes, and a BFGS update keeps those conjugate.

`slot` is a record of `SLOT`, and `at` its `Vectors`. A function that ends a phase returns the next.
"""

import math
from typing import Any

from gpustat._backend.jit import inline
from gpustat._core.optimize.algebra import FLAT, copy, diagonalize, second_differences
from gpustat._core.optimize.state import CLIMBED, ITERATED, PROBING, STEPPING

MAX_ITERATIONS = 150
# The line search's attempts take the shares from one entry of ATTEMPTS up to the next.
STEP_SHARES, ATTEMPTS = (1.0, 0.4, 0.12, 3e-2, 6e-3, 1e-3, 1e-4), (0, 1, 3, 7)
_CURVATURE = 1e-4  # The second difference that the basis aims at.
_STUCK = 50  # Times the tolerance may be left, where rounding stops the step from gaining it.
_FIRST_STEP, _REACH = 1e-3, 0.03  # Of a stride. Too long an axis misjudges the gradient.
_RETREAT = 0.03
_MAX_FAILURES = 4
_STALLED = 3e-4  # An iteration's gain, as a share of what the climb lacks of the best maximum.
_MIN_SECANT_SIZE = 5  # With fewer parameters, the pairs of axes cost less than they save.


@inline
def begin(slot: Any, at: Any, strides: Any) -> int:
    size = slot.size
    for axis in range(size):
        for i in range(size):
            at.basis[axis * (size + 1) + i] = _FIRST_STEP * min(strides[i], 1.0) * (i == axis)
    slot.iterations = slot.failures = slot.stalls = slot.age = 0
    slot.reach, slot.max_growth, slot.has_converged = _REACH, 1e3, size == 0
    return PROBING if size else CLIMBED


@inline
def probes(slot: Any) -> int:
    size: int = slot.size
    return 2 * size + (0 if slot.age else size * (size - 1) // 2)


@inline
def choose_step(slot: Any, at: Any, strides: Any, tolerance: float) -> int:
    """From the stencil's values, find the step and fit the basis to the curvature."""
    size, row = slot.size, slot.size + 1
    slot.is_sharp = slot.is_concave = slot.has_moved = False
    if _retreat(slot, at):
        return ITERATED
    for axis in range(size):
        at.basis[axis * row + size] = (at.values[axis] - at.values[size + axis]) / 2
        at.step[axis] = 0.0
    second_differences(at.hessian, at.values, slot.value, size, slot.wanted)
    if slot.age:
        _update_axes(at, size)
    else:
        diagonalize(at.hessian, size, at.basis, row, 1e-4)

    is_sharp, is_saddle, gain, longest = True, False, 0.0, 0.0
    for axis in range(size):
        length, gradient = _length(at, axis, size, strides), at.basis[axis * row + size]
        curvature = max(abs(at.hessian[axis * row]), FLAT)
        step = gradient / curvature
        gain += gradient * step / 2
        if at.hessian[axis * row] < -FLAT:
            is_saddle, step = True, math.copysign(abs(step) + 1 / math.sqrt(curvature), gradient)
        if abs(step) * length > 1:
            step = math.copysign(1 / length, step)
        is_resolved = curvature > 1e-3 * _CURVATURE or length > slot.reach / 10
        is_sharp &= is_resolved and curvature < 1e2 * _CURVATURE
        growth = math.sqrt(_CURVATURE / max(curvature, _CURVATURE * gradient * gradient))
        growth = min(max(growth, 1e-3), min(slot.max_growth, slot.reach / length))
        for i in range(size):
            at.step[i] += step * at.basis[axis * row + i]
            at.basis[axis * row + i] *= growth
        at.last_step[axis], at.last_gradient[axis] = step / growth, gradient * growth
        longest = max(longest, length)

    slot.is_sharp, slot.gain, slot.longest = is_sharp and not slot.age, gain, longest
    slot.is_concave = slot.is_sharp and not is_saddle
    slot.has_converged = slot.is_concave and gain < tolerance
    is_secant_enough = size >= _MIN_SECANT_SIZE and is_sharp and not is_saddle and gain > tolerance
    slot.age = slot.age + 1 if is_secant_enough and slot.age < size else 0
    slot.attempt = 0
    return STEPPING


@inline
def _length(at: Any, axis: int, size: int, strides: Any) -> float:
    length = 0.0
    for i in range(size):
        length = max(length, abs(at.basis[axis * (size + 1) + i]) / strides[i])
    return length


@inline
def _retreat(slot: Any, at: Any) -> bool:
    """Shorten the axes that left the region where there are values; all, if only pairs did."""
    size, first_lost = slot.size, 0
    while first_lost < slot.wanted and math.isfinite(at.values[first_lost]):
        first_lost += 1
    if first_lost == slot.wanted:
        return False
    for axis in range(size):
        if first_lost >= 2 * size or not math.isfinite(at.values[axis] + at.values[size + axis]):
            for i in range(size):
                at.basis[axis * (size + 1) + i] *= _RETREAT
    return True


@inline
def _update_axes(at: Any, size: int) -> None:
    """BFGS in product form (Brodlie, Gourlay and Greenstadt 1973), from the measured diagonal."""
    row, secant, expected = size + 1, 0.0, 0.0
    for axis in range(size):
        at.last_gradient[axis] -= at.basis[axis * row + size]
        secant += at.last_step[axis] * at.last_gradient[axis]
        expected += at.last_step[axis] ** 2 * abs(at.hessian[axis * row])
    if not 0.01 * expected < secant < 100 * expected:
        return
    for i in range(row):
        at.trial[i] = 0.0
        for axis in range(size):
            at.trial[i] += at.last_step[axis] * at.basis[axis * row + i]
    for axis in range(size):
        weight = at.last_step[axis] * abs(at.hessian[axis * row]) / math.sqrt(secant * expected)
        weight -= at.last_gradient[axis] / secant
        for i in range(row):
            at.basis[axis * row + i] += weight * at.trial[i]


@inline
def take_step(slot: Any, at: Any) -> int:
    """Move to the best trial if it gains, or else try shorter steps."""
    if slot.trial_value > slot.value + FLAT / 100:
        for i in range(slot.size):
            at.last_step[i] *= slot.share
            if abs(at.point[i] + slot.share * at.step[i] - at.trial[i]) > FLAT:
                slot.age = 0  # The objective has moved the point, so the secant says nothing.
        copy(at.point, at.trial, slot.size)
        if slot.trial_value - slot.value > _STALLED * (slot.best_value - slot.value):
            slot.stalls = 0
        slot.value, slot.has_moved = slot.trial_value, True
        return ITERATED
    slot.attempt += 1
    return ITERATED if slot.has_converged or slot.attempt == len(ATTEMPTS) - 1 else STEPPING


@inline
def end_iteration(slot: Any, at: Any, strides: Any, tolerance: float) -> int:
    """Only a point that is seen to be a maximum has converged."""
    size = slot.size
    slot.iterations += 1
    slot.stalls += 1
    if slot.has_moved:
        slot.failures = 0
    else:
        slot.age = 0
        # Where the function is far from quadratic, an axis could swing from short to long for ever.
        slot.max_growth = max(math.sqrt(slot.max_growth), 3.0)
        if slot.is_sharp:
            slot.failures += 1
            slot.has_converged |= slot.gain < _STUCK * tolerance
            slot.reach = slot.longest / 4
            for axis in range(size):
                growth = min(slot.reach / _length(at, axis, size, strides), 1.0)
                for i in range(size):
                    at.basis[axis * (size + 1) + i] *= growth
    is_spent = slot.failures >= _MAX_FAILURES or slot.iterations >= MAX_ITERATIONS
    return CLIMBED if slot.has_converged or is_spent or _is_futile(slot, at) else PROBING


@inline
def _is_futile(slot: Any, at: Any) -> bool:
    """Whether the climb is about to end on a lower maximum, or on the best one again."""
    if not slot.best_has_converged:
        return False
    drop: float = slot.best_value - slot.value
    if slot.stalls > _MAX_FAILURES and drop > 1e-3:
        return True
    if slot.is_concave and slot.gain < 0.1 and drop > 0.1 + 10 * slot.gain:
        return True
    # Near the best maximum, the point is below it by as much as the curvature there predicts.
    size, predicted = slot.size, 0.0
    for axis in range(size):
        offset = 0.0
        for i in range(size):
            offset += at.inverse[axis * size + i] * (at.point[i] - at.best_point[i])
        predicted += _CURVATURE / 2 * offset * offset
    return predicted < 0.5 and abs(drop - predicted) < 0.3 * predicted + 1e-6
