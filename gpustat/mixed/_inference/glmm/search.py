"""The maximum of an approximate likelihood, over the fixed effects and the variances together.

The steps are Newton's, with a linear model's information that the last gradients correct. At the
end, differences of the gradient give the Hessian.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from gpustat._backend.arrays import Floats
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.mixed._inference.glmm.laplace import Laplace, State
from gpustat.mixed._inference.glmm.pirls import Ending
from gpustat.mixed._inference.reml.cone import Constraint, best_step

# These are in standard errors.
TOLERANCE, FLOOR, DIFFERENCE = 3e-5, 1e-5, 1e-5
ROUNDING = 2e-4  # Steps this short that no longer shrink are noise.
SHORT_STEP = 0.02  # Rounding may hide the gain from a shorter one.
FUTILE_STEP, LONG_MOVE = 2e-3, 0.2  # Such a step moves eta so far only if an effect is infinite.
CAUTIOUS_STEPS, MAX_RATIO = 3, 5  # At first no variance may fall by more than this ratio.
USUAL_STEPS, MIN_GAIN = 15, 1e-9  # A longer search tries longer steps.
MIN_RATIO = 1e-10  # Of a matrix's eigenvalues, below which rounding would spoil its score.
SECANTS, SECANT_REACH = 40, 2  # The last steps that correct the information, and their total size.
MAX_DIFFERENCED = 200  # With more fixed effects, their block of the Hessian is the linear model's.
FLAT = 1e-4  # An eigenvalue of the Hessian, relative to the linear model's information.


class Maximum(NamedTuple):
    """`covariance` is that of the state's point. It is NaN for variances on a `boundary`.

    Attributes:
        moving: Marks the records whose linear predictor is on its way to infinity.
        is_identified: Whether the likelihood curves down in all directions.
    """

    state: State
    covariance: Floats
    boundary: tuple[str, ...]
    ending: Ending
    iterations: int
    moving: np.ndarray
    is_identified: bool


def maximize(
    likelihood: Laplace,
    start: Floats,
    eta: Floats,
    max_iter: int,
    is_hopeless: Callable[[State], bool],
) -> Maximum | None:
    """Search from the fixed effects `start` and their eta. It is None if that `is_hopeless`."""
    state = _required(likelihood.at(np.pad(start, (0, likelihood.count - len(start))), eta))
    floors = dict.fromkeys(likelihood.cones, 1e-4)
    secants, ending, iteration = list[tuple[Floats, Floats]](), Ending.SHORT, 0
    moving, size = np.zeros(len(eta), bool), np.inf
    with progress("iterations", None) as advance:
        while iteration < max_iter and ending is Ending.SHORT:
            (information, moves), iteration = likelihood.linearised(state), iteration + 1
            curvature = _with_secants(information, secants[-SECANTS:])
            is_early, last_size = iteration <= CAUTIOUS_STEPS, size
            cones = _cones(likelihood, state, information, floors, is_early)
            step = _newton_step(state.score, curvature, cones, len(start))
            step = _within_growth(step, cones, len(start))
            size = float(abs(step @ curvature @ step)) ** 0.5
            if size < FUTILE_STEP and (moving := abs(moves @ step) > LONG_MOVE).any():
                ending = Ending.SEPARATED
            elif (size < TOLERANCE or last_size <= size < ROUNDING) and not (is_early and cones):
                ending = Ending.CONVERGED
            if moved := _line_search(likelihood, state, step, moves, size):
                secants.append((moved.point - state.point, state.score - moved.score))
                is_slow = iteration > USUAL_STEPS and ending is Ending.SHORT
                state = _extrapolated(likelihood, state, moved, floors) if is_slow else moved
            elif secants:
                secants.clear()
            else:
                break
            if is_hopeless(state):
                return None
            advance(1)
    return _conclude(likelihood, state, floors, ending, iteration, moving)


def _required(state: State | None) -> State:
    if state is None:
        raise InputError(
            "the mode of the random effects cannot be found at these variances; they are on the "
            "scale of the link, so check any that you gave, and any offset"
        )
    return state


def _line_search(
    likelihood: Laplace, state: State, step: Floats, moves: Floats, size: float
) -> State | None:
    for _ in range(30):
        guess = state.eta + moves @ step
        # So bad a guess would cost PIRLS many steps, and its point is no better.
        if size < 1 or likelihood.conditional_loglik(state, guess) > 3 * state.loglik - 10:
            moved = likelihood.at(state.point + step, guess)
            if moved and moved.loglik >= state.loglik - SHORT_STEP**2 * (size < SHORT_STEP):
                return moved
        step, size = step / 2, size / 2
    return None


def _extrapolated(
    likelihood: Laplace, start: State, state: State, floors: dict[str, float]
) -> State:
    """Double the step while that gains, and bring each matrix back into its cone.

    Along a cone's curved edge the likelihood can be much flatter than any concave model of it.
    """
    while True:
        point = 2 * state.point - start.point
        for name, matrix in likelihood.matrices(point).items():
            (_, directions, span), (values, axes) = likelihood.cones[name], np.linalg.eigh(matrix)
            lacking = axes * (1.001 * floors[name] - values).clip(0) @ axes.T
            point[span] += (directions * lacking).sum(axis=(1, 2))
        matrices, moves = likelihood.matrices(point), state.eta - start.eta
        if abs(moves).max() > 1 or any(
            np.linalg.eigvalsh(matrices[name])[0] < floor for name, floor in floors.items()
        ):
            return state
        further = likelihood.at(point, state.eta + moves)
        if not (further and further.loglik > state.loglik + MIN_GAIN):
            return state
        state = further


def _with_secants(information: Floats, secants: list[tuple[Floats, Floats]]) -> Floats:
    """BFGS updates, damped as by Powell (1978), since this likelihood need not be concave."""
    lengths = [abs(step @ information @ step) ** 0.5 for step, _ in secants]
    for (step, observed), age in zip(secants, np.cumsum(lengths[::-1])[::-1], strict=True):
        expected = information @ step
        predicted, found = step @ expected, step @ observed
        if age > SECANT_REACH or not predicted > 0:
            continue
        if found < 0.2 * predicted:
            share = 0.8 * predicted / (predicted - found)
            observed, found = share * observed + (1 - share) * expected, 0.2 * predicted
        information = information + np.outer(observed, observed / found)
        information -= np.outer(expected, expected / predicted)
    return information


def _cones(
    likelihood: Laplace, state: State, information: Floats, floors: dict[str, float], is_early: bool
) -> list[Constraint]:
    """Keep each matrix above its floor, which is first lowered if the information allows."""
    cones, first = [], len(likelihood.fixed)
    for name, matrix in likelihood.matrices(state.point).items():
        _, directions, span = likelihood.cones[name]
        eigenvalues = np.linalg.eigvalsh(matrix)
        floor = FLOOR / np.sqrt(information.diagonal()[span].max())
        floors[name] = min(floors[name], max(floor, MIN_RATIO * eigenvalues[-1]), eigenvalues[0])
        slack = (matrix - floors[name] * np.eye(len(matrix))) * (1 - is_early / MAX_RATIO)
        cones.append(Constraint(slack, directions, slice(span.start - first, span.stop - first)))
    return cones


def _newton_step(score: Floats, curvature: Floats, cones: list[Constraint], first: int) -> Floats:
    """The `first` parameters are free, and are eliminated."""
    shared = curvature[:first, first:]
    sides = np.column_stack([score[:first], shared])
    solved: Any = np.linalg.solve(curvature[:first, :first], sides)
    if not cones:
        return solved[:, 0]
    remaining = curvature[first:, first:] - shared.T @ solved[:, 1:]
    remaining += np.diag(1e-10 * remaining.diagonal() + 1e-12)
    step = best_step(score[first:] - shared.T @ solved[:, 0], remaining, cones)
    return np.append(solved[:, 0] - solved[:, 1:] @ step, step)


def _within_growth(step: Floats, cones: list[Constraint], first: int) -> Floats:
    """Shorten a step that would multiply a variance, and might so leap over the nearest maximum."""
    growths = [
        step[first:][span] @ directions.trace(0, 1, 2) / (1 + (MAX_RATIO - 1) * slack.trace())
        for slack, directions, span in cones
    ]
    return step / max([1, *growths])


def _conclude(
    likelihood: Laplace,
    state: State,
    floors: dict[str, float],
    ending: Ending,
    iterations: int,
    moving: np.ndarray,
) -> Maximum:
    """Set eigenvalues at their floor to 0, and find the covariance with those held."""
    matrices, boundary, first = likelihood.matrices(state.point), [], len(likelihood.fixed)
    free, bending = [np.eye(first)], np.zeros((likelihood.count,) * 2)
    for name, (_, directions, span) in likelihood.cones.items():
        eigenvalues, axes = np.linalg.eigh(matrices[name])
        if not (is_zero := eigenvalues < 2 * floors[name]).any():
            free.append(np.eye(len(directions)))
            continue
        boundary.append(name)
        matrices[name] = axes * np.where(is_zero, 0, eigenvalues) @ axes.T
        # The matrix may still turn. That bends its path along the edge, against the gradient.
        null, others = axes[:, is_zero], axes[:, ~is_zero] / np.sqrt(eigenvalues[~is_zero])
        within, across = null.T @ directions @ null, null.T @ directions @ others
        free.append(linalg.null_space(within.reshape(len(directions), -1).T, 1e-9))
        gradient = np.tensordot(state.score[span], within, 1)
        bending[span, span] = -2 * np.einsum("pia,ij,qja->pq", across, gradient, across)
    basis = linalg.block_diag(*free)
    covariance, is_identified = _covariance(likelihood, state, basis, bending)
    for name, (_, _, span) in likelihood.cones.items():
        if name in boundary or not is_identified:
            covariance[span] = covariance[:, span] = np.nan
    if boundary:
        state = _required(likelihood.at(state.point, state.eta, matrices))
    return Maximum(state, covariance, tuple(boundary), ending, iterations, moving, is_identified)


def _covariance(
    likelihood: Laplace, state: State, basis: Floats, bending: Floats
) -> tuple[Floats, bool]:
    """The inverse of the Hessian within the `basis`, and whether that Hessian is definite."""
    (information, moves), first = likelihood.linearised(state), len(likelihood.fixed)
    information = basis.T @ (information + bending) @ basis
    information[first:, first:] += np.diag(1e-7 * information.diagonal()[first:] + 1e-12)
    try:
        root = np.linalg.cholesky(information)
    except np.linalg.LinAlgError:
        return np.full(bending.shape, np.nan), False
    # Along these directions, which are one standard error long, the Hessian is near the identity.
    directions, hessian = np.linalg.solve(root, basis.T).T, np.eye(len(root))
    skipped = first if first > MAX_DIFFERENCED else 0
    for column in range(skipped, len(root)):
        step = DIFFERENCE * directions[:, column]
        with np.errstate(all="ignore"):  # The step may leave the cone.
            moved = likelihood.at(state.point + step, state.eta + moves @ step)
        if moved and np.isfinite(moved.score).all():
            change = state.score - moved.score + bending @ step
            hessian[:, column] = directions.T @ change / DIFFERENCE
    hessian[skipped:, :skipped] = hessian[:skipped, skipped:].T
    eigenvalues, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    if eigenvalues.min(initial=1) < FLAT:
        return directions[:, :first] @ directions[:, :first].T, False
    loadings = directions @ axes
    return loadings / eigenvalues @ loadings.T, True
