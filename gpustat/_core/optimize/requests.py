"""Gathers many searches' requests for the CPU's vectors. The twin of common/optimize.cuh."""

import math
from typing import Any

from gpustat._backend.jit import inline
from gpustat._backend.linking import keep_loops_plain, pointer
from gpustat._backend.simd import is_set
from gpustat._core.optimize.algebra import stencil_axes
from gpustat._core.optimize.newton import ATTEMPTS, STEP_SHARES
from gpustat._core.optimize.search import Problem, nearest_bound, proceed
from gpustat._core.optimize.state import (
    BOUNDING,
    CHECK,
    CHECKING,
    FIGURES,
    IDLE,
    PROBE,
    PROBING,
    REPORT,
    REPORTING,
    SCREENING,
    SKIPPED,
    START,
    STEP,
    STEPPING,
    WARMING,
    Exchange,
    Shape,
    vectors_at,
)


def exchange_requests(exchange: Exchange) -> int:
    """Tell each slot its answers, and then let the slots ask until the arrays are full."""
    keep_loops_plain()
    shape, slots, capacity = exchange.shape, exchange.slots, len(exchange.values)
    problems, purposes = pointer(exchange.problems, 0), pointer(exchange.purposes, 0)
    points, reports = pointer(exchange.points, 0), pointer(exchange.reports, 0)
    values, tables = pointer(exchange.values, 0), pointer(exchange.tables, 0)
    own_starts, optima = pointer(exchange.own_starts, 0), pointer(exchange.optima, 0)
    workspace, taken = pointer(exchange.workspace, 0), pointer(exchange.taken, 0)
    kinds, has_kinds = pointer(exchange.kinds, 0), len(exchange.kinds) > 0
    if is_set(exchange.cancelled):
        return 0

    count = 0
    for number in range(len(slots)):
        slot = slots[number]
        if slot.asked:
            at = vectors_at(pointer(workspace, number * shape.doubles), shape)
            for request in range(count, count + slot.asked):
                point, report = pointer(points, request), pointer(reports, request)
                _tell(slot, at, tables, shape, values[request], point, report, capacity)
                slot.told += 1
            count, slot.evaluations = count + slot.asked, slot.evaluations + slot.asked
            slot.asked = 0
            if slot.told == slot.wanted:
                problem = _problem(slot, shape, tables, own_starts, optima)
                proceed(slot, at, problem, shape, tables[0], tables[1])

    count = 0
    for number in range(len(slots)):
        slot = slots[number]
        while slot.phase == IDLE and taken[0] < shape.problems:
            _take(slot, taken[0], kinds[taken[0]] if has_kinds else 0, shape, tables, optima)
            taken[0] += 1
        if slot.phase == IDLE:
            continue
        at = vectors_at(pointer(workspace, number * shape.doubles), shape)
        problem = _problem(slot, shape, tables, own_starts, optima)
        slot.asked = min(slot.wanted - slot.told, capacity - count)
        for index in range(slot.told, slot.told + slot.asked):
            purpose = _ask(slot, at, problem, shape, index, pointer(points, count), capacity)
            if purpose in (CHECK, REPORT):
                for column in range(shape.reported, 2 * shape.reported):
                    reports[column * capacity + count] = 0.0
            problems[count], purposes[count] = slot.problem, purpose
            count += 1
        if count == capacity:
            break

    while count % exchange.lanes:
        problems[count], purposes[count] = problems[count - 1], PROBE
        for i in range(shape.width):
            points[i * capacity + count] = points[i * capacity + count - 1]
        count += 1
    return count


@inline
def _take(slot: Any, number: int, kind: int, shape: Shape, tables: Any, optima: Any) -> None:
    columns = FIGURES + 2 * shape.reported + shape.width
    optimum = pointer(optima, number * columns)
    for column in range(columns):
        optimum[column] = math.nan
    optimum[0], optimum[2], optimum[3] = SKIPPED, 0.0, 0.0
    if kind >= 0:
        heading = pointer(tables, 2 + 4 * kind)
        slot.size, slot.tries, slot.groups = int(heading[0]), int(heading[1]), int(heading[2])
        slot.problem, slot.space, slot.phase = number, int(heading[3]), CHECKING
        slot.wanted, slot.told, slot.evaluations = 1, 0, 0


@inline
def _problem(slot: Any, shape: Shape, tables: Any, own_starts: Any, optima: Any) -> Problem:
    space, size = pointer(tables, slot.space), slot.size
    first_start = slot.problem * (shape.warm_starts + shape.own_starts)
    return Problem(
        space,
        pointer(space, size),
        pointer(space, 2 * size),
        pointer(space, 3 * size),
        pointer(space, 4 * size),
        pointer(own_starts, first_start * shape.width),
        pointer(own_starts, (first_start + shape.warm_starts) * shape.width),
        pointer(optima, slot.problem * (FIGURES + 2 * shape.reported + shape.width)),
    )


@inline
def _ask(
    slot: Any, at: Any, problem: Problem, shape: Shape, index: int, point: Any, stride: int
) -> int:
    """Write the point of the phase's request `index`, and return its purpose."""
    size, phase = slot.size, slot.phase
    for i in range(size, shape.width):
        point[i * stride] = 0.0
    if phase in (PROBING, REPORTING):
        centre, basis = (at.point, at.basis) if phase == PROBING else (at.best_point, at.best_basis)
        index -= phase == REPORTING
        first, second, sign = stencil_axes(index, size)
        for i in range(size):
            offset = basis[first * (size + 1) + i] if first >= 0 else 0.0
            offset += basis[second * (size + 1) + i] if second >= 0 else 0.0
            point[i * stride] = centre[i] + sign * offset
        return REPORT if phase == REPORTING and second < 0 else PROBE
    if phase == STEPPING:
        share = STEP_SHARES[ATTEMPTS[slot.attempt] + index]
        for i in range(size):
            point[i * stride] = at.point[i] + share * at.step[i]
        return STEP
    if phase == BOUNDING:
        for i in range(size):
            position = at.best_point[i]
            is_tried = i == slot.coordinate
            point[i * stride] = nearest_bound(problem, i, position) if is_tried else position
        return STEP
    start, is_given = _start(slot, problem, shape, index)
    for i in range(size):
        point[i * stride] = start[i] if is_given else 0.0
        if phase == CHECKING:
            at.best_point[i] = point[i * stride]
    return CHECK if phase == CHECKING else START


@inline
def _start(slot: Any, problem: Problem, shape: Shape, index: int) -> tuple[Any, bool]:
    if slot.phase == WARMING:
        return problem.warm_start, True
    if index < slot.tries:
        return pointer(problem.tries, index * (slot.size + 1) + 1), True
    index -= slot.tries
    for start in range(shape.own_starts):
        index -= not math.isnan(problem.own_starts[start * shape.width])
        if index < 0:
            return pointer(problem.own_starts, start * shape.width), True
    return problem.own_starts, False


@inline
def _tell(
    slot: Any,
    at: Any,
    tables: Any,
    shape: Shape,
    value: float,
    point: Any,
    report: Any,
    stride: int,
) -> None:
    size, phase, index, reported = slot.size, slot.phase, slot.told, shape.reported
    if phase == PROBING:
        at.values[index] = value
    elif phase in (CHECKING, REPORTING):
        at.values[index] = value
        for column in range(reported if index <= 2 * size else 0):
            at.reports[(1 + index) * reported + column] = report[column * stride]
            if index == 0:
                at.reports[column] = report[(reported + column) * stride]
    elif phase == SCREENING:
        group = slot.groups + index - slot.tries
        if index < slot.tries:
            group = int(tables[slot.space + 4 * size + index * (size + 1)])
        if at.start_values[group] < value < math.inf:
            at.start_values[group] = value
            for i in range(size):
                at.start_points[group * size + i] = point[i * stride]
    elif slot.trial_value < value < math.inf:
        slot.trial_value = value
        if phase == STEPPING:
            slot.share = STEP_SHARES[ATTEMPTS[slot.attempt] + index]
        for i in range(size):
            at.trial[i] = point[i * stride]
