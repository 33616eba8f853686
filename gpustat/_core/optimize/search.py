"""A problem's whole search: starts, climbs, bounds and errors. Its twin is optimize_search.cuh."""

import math
from typing import Any, NamedTuple

from gpustat._backend.jit import inline
from gpustat._backend.linking import pointer
from gpustat._core.optimize import newton
from gpustat._core.optimize.algebra import (
    FLAT,
    copy,
    diagonalize,
    invert_basis,
    second_differences,
)
from gpustat._core.optimize.state import (
    BOUNDING,
    CHECKING,
    CLIMBED,
    CONVERGED,
    FIGURES,
    IDLE,
    ITERATED,
    NEW_CLIMB,
    NEXT_BOUND,
    NEXT_START,
    NOT_CONVERGED,
    PROBING,
    REPORTING,
    SCREENING,
    STEPPING,
    WARMING,
    Shape,
)

_SAME_VALUE = 1e-6


class Problem(NamedTuple):
    """Pointers to what is given for one problem, and to its row of the optima."""

    strides: Any
    bounds: Any
    periods: Any
    parameters: Any
    tries: Any  # Each is its group's number and then its point.
    warm_start: Any
    own_starts: Any
    optimum: Any


@inline
def proceed(
    slot: Any, at: Any, problem: Problem, shape: Shape, tolerance: float, hopeless: float
) -> None:
    """Go from a phase whose requests are all answered to the next that has some, or to IDLE."""
    phase = slot.phase
    while True:
        if phase == PROBING:
            phase = newton.choose_step(slot, at, problem.strides, tolerance)
        elif phase == STEPPING:
            phase = newton.take_step(slot, at)
        elif phase == ITERATED:
            phase = newton.end_iteration(slot, at, problem.strides, tolerance)
        elif phase == NEW_CLIMB:
            copy(at.point, at.trial, slot.size)
            slot.value = slot.trial_value
            phase = newton.begin(slot, at, problem.strides)
        elif phase == CLIMBED:
            phase = _after_climb(slot, at)
        elif phase == CHECKING:
            phase = _after_check(slot, at, problem, shape)
        elif phase == WARMING:
            slot.stage = WARMING
            phase = NEW_CLIMB if slot.trial_value > -math.inf else SCREENING
        elif phase in (SCREENING, NEXT_START):
            phase = _next_start(slot, at, shape, hopeless)
        elif phase == NEXT_BOUND:
            phase = _next_bound(slot, problem, shape)
        elif phase == BOUNDING:
            phase = _after_bound(slot, at)
        else:
            phase = _finish(slot, at, problem, shape)
        if phase <= REPORTING:
            slot.phase, slot.told, slot.trial_value = phase, 0, -math.inf
            slot.wanted = _requests(slot, at, problem, shape)
            if slot.wanted:
                return


@inline
def _requests(slot: Any, at: Any, problem: Problem, shape: Shape) -> int:
    count: int = 1
    if slot.phase == PROBING:
        count = newton.probes(slot)
    elif slot.phase == STEPPING:
        count = newton.ATTEMPTS[slot.attempt + 1] - newton.ATTEMPTS[slot.attempt]
    elif slot.phase == SCREENING:
        count = slot.tries
        for start in range(shape.own_starts):
            count += not math.isnan(problem.own_starts[start * shape.width])
        for group in range(shape.groups):
            at.start_values[group] = -math.inf
    elif slot.phase == REPORTING and shape.errors and slot.best_value > -math.inf:
        count += slot.size * (slot.size + 1)
    return count


@inline
def _after_check(slot: Any, at: Any, problem: Problem, shape: Shape) -> int:
    if at.values[0] != 0:
        problem.optimum[0] = at.values[0]
        copy(pointer(problem.optimum, FIGURES), pointer(at.reports, shape.reported), shape.reported)
        return IDLE
    slot.best_value, slot.best_has_converged, slot.best_iterations = -math.inf, False, 0
    slot.coordinate, slot.may_climb, slot.has_improved = -1, True, False
    return WARMING if shape.warm_starts and not math.isnan(problem.warm_start[0]) else SCREENING


@inline
def _next_start(slot: Any, at: Any, shape: Shape, hopeless: float) -> int:
    """The most promising of the groups' best points that has not been followed."""
    chosen, value = -1, slot.best_value - hopeless if slot.best_has_converged else -math.inf
    for group in range(shape.groups):
        if at.start_values[group] > value:
            chosen, value = group, at.start_values[group]
    if chosen < 0:
        return NEXT_BOUND
    copy(at.trial, pointer(at.start_points, chosen * slot.size), slot.size)
    slot.trial_value, slot.stage, at.start_values[chosen] = value, SCREENING, -math.inf
    return NEW_CLIMB


@inline
def _after_climb(slot: Any, at: Any) -> int:
    """Keep what is higher than the best so far, or as high and surer."""
    size, is_surer = slot.size, slot.has_converged and not slot.best_has_converged
    if slot.value > slot.best_value + (-_SAME_VALUE if is_surer else _SAME_VALUE):
        copy(at.best_point, at.point, size)
        copy(at.best_basis, at.basis, size * (size + 1))
        invert_basis(at.inverse, at.basis, size)
        slot.best_value, slot.best_iterations = slot.value, slot.iterations
        slot.best_has_converged, slot.has_improved = slot.has_converged, slot.stage == BOUNDING
    if slot.stage == SCREENING:
        return NEXT_START
    return SCREENING if slot.stage == WARMING and not slot.has_converged else NEXT_BOUND


@inline
def nearest_bound(problem: Problem, coordinate: int, position: float) -> float:
    bound: float = problem.bounds[coordinate]
    period: float = problem.periods[coordinate]
    if period < math.inf:
        bound += math.floor((position - bound) / period + 0.5) * period
    return bound


@inline
def _next_bound(slot: Any, problem: Problem, shape: Shape) -> int:
    """Try each coordinate on its bound. If a climb from one gained, try them once more."""
    while shape.errors and slot.best_value > -math.inf:
        slot.coordinate += 1
        if slot.coordinate < slot.size:
            if not math.isnan(problem.bounds[slot.coordinate]):
                return BOUNDING
        elif slot.may_climb and slot.has_improved:
            slot.coordinate, slot.may_climb = -1, False
        else:
            break
    return REPORTING


@inline
def _after_bound(slot: Any, at: Any) -> int:
    """Stay on the bound if that costs nothing, and climb from it if it costs little."""
    gain = slot.trial_value - slot.best_value
    if -_SAME_VALUE / 10 < gain < 10 * _SAME_VALUE:
        copy(at.best_point, at.trial, slot.size)
        slot.best_value = slot.trial_value
    elif slot.may_climb and gain > -1:
        slot.stage = BOUNDING
        return NEW_CLIMB
    return NEXT_BOUND


@inline
def _finish(slot: Any, at: Any, problem: Problem, shape: Shape) -> int:
    optimum, reported = problem.optimum, shape.reported
    optimum[0] = CONVERGED if slot.best_has_converged else NOT_CONVERGED
    optimum[2], optimum[3] = slot.best_iterations, slot.evaluations
    copy(pointer(optimum, FIGURES), pointer(at.reports, reported), reported)
    if slot.best_value > -math.inf:
        optimum[1] = slot.best_value
        copy(pointer(optimum, FIGURES + 2 * reported), at.best_point, slot.size)
        if shape.errors:
            _standard_errors(slot, at, problem, reported, pointer(optimum, FIGURES + reported))
    return IDLE


@inline
def _standard_errors(slot: Any, at: Any, problem: Problem, reported: int, errors: Any) -> None:
    """By the delta method from the observed information. NaN on a bound or a flat direction."""
    size, slopes, total = slot.size, pointer(at.reports, 2 * reported), 0.0
    for index in range(slot.wanted):
        total += at.values[index]
    second_differences(at.hessian, pointer(at.values, 1), at.values[0], size, slot.wanted - 1)
    for index in range(size * reported):
        slopes[index] = (slopes[index] - slopes[size * reported + index]) / 2
    diagonalize(at.hessian, size, slopes, reported, 1e-8)
    for column in range(reported):
        variance, flat_part = 0.0, 0.0
        for axis in range(size):
            curvature = at.hessian[axis * (size + 1)] if math.isfinite(total) else 0.0
            part = slopes[axis * reported + column] ** 2 / max(curvature, FLAT)
            variance += part
            flat_part += part * (curvature <= FLAT)
        if flat_part <= variance / 2:
            errors[column] = math.sqrt(variance + at.reports[column])
    for i in range(size):
        is_bound = at.best_point[i] == nearest_bound(problem, i, at.best_point[i])
        if is_bound and problem.parameters[i] >= 0:
            errors[int(problem.parameters[i])] = math.nan
