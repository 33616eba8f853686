"""What a search remembers between requests. The twin of common/optimize_state.cuh."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.linking import call_at, pointer

CHECK, START, STEP, PROBE, REPORT = range(5)
SKIPPED, CONVERGED, NOT_CONVERGED = -1, 0, 1
FIGURES = 4  # A row of the optima starts with the status, value, iterations and evaluations.

# The phases that wait for values, and then those that pass at once.
IDLE, CHECKING, WARMING, SCREENING, PROBING, STEPPING, BOUNDING, REPORTING = range(8)
NEXT_START, NEW_CLIMB, ITERATED, CLIMBED, NEXT_BOUND = range(8, 13)

SLOT = np.dtype(
    [
        ("problem", np.int64),
        ("size", np.int64),  # Of a point.
        ("space", np.int64),  # Where the problem's coordinates and starts are in the tables.
        ("tries", np.int64),  # The shared starts, in all their groups.
        ("groups", np.int64),
        ("phase", np.int64),
        ("stage", np.int64),  # The phase that the current climb's start came from.
        ("wanted", np.int64),  # The phase's requests: all, those answered, and those now out.
        ("told", np.int64),
        ("asked", np.int64),
        ("evaluations", np.int64),
        ("iterations", np.int64),
        ("failures", np.int64),
        ("stalls", np.int64),  # Iterations in a row that hardly gained on the best maximum.
        ("attempt", np.int64),  # Of the line search.
        ("age", np.int64),  # The iterations since the whole Hessian was measured.
        ("best_iterations", np.int64),
        ("coordinate", np.int64),  # The one that is being tried on its bound.
        ("value", np.float64),
        ("trial_value", np.float64),
        ("best_value", np.float64),
        ("share", np.float64),  # Of the step, at the best trial.
        ("gain", np.float64),  # What the step promises.
        ("reach", np.float64),  # The longest axis allowed, in strides.
        ("max_growth", np.float64),  # Of an axis in one iteration.
        ("longest", np.float64),
        ("is_sharp", np.bool_),  # Whether the axes were of a length to measure the curvature.
        ("is_concave", np.bool_),  # Whether it was also seen to be negative in all directions.
        ("has_moved", np.bool_),
        ("has_converged", np.bool_),
        ("best_has_converged", np.bool_),
        ("may_climb", np.bool_),  # From a bound.
        ("has_improved", np.bool_),  # By such a climb.
    ],
    align=True,
)


class Shape(NamedTuple):
    problems: int
    width: int
    reported: int
    own_starts: int  # Of each problem, after any warm one.
    warm_starts: int  # 0 or 1.
    groups: int  # The most that a problem has, with its own starts.
    errors: int
    doubles: int  # In a slot's `Vectors`.


class Exchange(NamedTuple):
    """The requests and their answers, and all else that the CPU's optimiser works on."""

    problems: Any
    purposes: Any
    points: Any
    values: Any
    reports: Any
    shape: Shape
    tables: Any
    kinds: Any
    own_starts: Any
    optima: Any
    slots: Any
    workspace: Any
    taken: Any
    cancelled: Any
    lanes: int
    address: int


@inline
def advance(exchange: Exchange) -> Any:
    """Pass on the answers and get new requests. Returns their number, or 0 at the end."""
    return call_at(exchange.address, exchange)


class Vectors(NamedTuple):
    """Pointers to a slot's numbers. A basis has a row for each axis, with its gradient last."""

    point: Any
    step: Any
    trial: Any
    best_point: Any
    last_step: Any  # This and the next are along the axes.
    last_gradient: Any
    basis: Any
    best_basis: Any
    inverse: Any  # Of the best basis.
    hessian: Any  # Negated, so that it is positive at a maximum.
    values: Any
    start_values: Any
    start_points: Any
    reports: Any  # The variances, then the quantities at the centre and both ways along each axis.


def doubles_for(width: int, reported: int, groups: int) -> int:
    return (width + 1) * (6 + 5 * width + groups + 2 * reported) + 1


@inline
def vectors_at(memory: Any, shape: Shape) -> Vectors:
    row = shape.width + 1
    matrix, matrices = shape.width * row, 6 * row
    starts = matrices + 5 * matrix + 1
    return Vectors(
        memory,
        pointer(memory, row),
        pointer(memory, 2 * row),
        pointer(memory, 3 * row),
        pointer(memory, 4 * row),
        pointer(memory, 5 * row),
        pointer(memory, matrices),
        pointer(memory, matrices + matrix),
        pointer(memory, matrices + 2 * matrix),
        pointer(memory, matrices + 3 * matrix),
        pointer(memory, matrices + 4 * matrix),
        pointer(memory, starts),
        pointer(memory, starts + shape.groups),
        pointer(memory, starts + shape.groups * row),
    )
