"""The maximum of an approximate likelihood, over the fixed effects and the variances together.

The steps are Newton's, with a linear model's information that the last gradients correct.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.mixed._inference.glmm.laplace import Laplace, State
from gpustat.mixed._inference.glmm.pirls import Ending
from gpustat.mixed._inference.reml.cone import Constraint, best_step

# These are in standard errors.
TOLERANCE, FLOOR = 3e-5, 1e-5
ROUNDING = 2e-4  # Steps this short that no longer shrink are noise.
SHORT_STEP = 0.02  # Rounding may hide the gain from a shorter one.
FUTILE_STEP, LONG_MOVE = 2e-3, 0.2  # Such a step moves eta so far only if an effect is infinite.
CAUTIOUS_STEPS, MAX_RATIO = 3, 5  # At first no variance may fall by more than this ratio.
USUAL_STEPS, MIN_GAIN = 15, 1e-9  # A longer search tries longer steps.
MIN_RATIO = 1e-10  # Of a matrix's eigenvalues, below which rounding would spoil its score.
SECANTS, SECANT_REACH = 40, 2  # The last steps that correct the information, and their total size.


class Search:
    """It starts from the fixed effects `start` and their eta, and from the likelihood's variances.

    Attributes:
        moving: Marks the records whose linear predictor is on its way to infinity.
        floors: For each matrix, the least eigenvalue that the search allows.
    """

    def __init__(self, likelihood: Laplace, start: Floats, eta: Floats) -> None:
        self.likelihood, self.floors = likelihood, dict.fromkeys(likelihood.cones, 1e-4)
        self.state = required(likelihood.at(np.pad(start, (0, likelihood.count - len(start))), eta))
        self.ending, self.iterations, self.moving = Ending.SHORT, 0, np.zeros(len(eta), bool)
        self._secants, self._size = list[tuple[Floats, Floats]](), np.inf

    def run(self, max_iter: int, is_hopeless: Callable[[State], bool] = lambda _: False) -> bool:
        """Step until it ends, and return True; or False as soon as its state `is_hopeless`."""
        with progress("iterations", None) as advance:
            while self.iterations < max_iter and self.ending is Ending.SHORT and self._step():
                if is_hopeless(self.state):
                    return False
                advance(1)
        return True

    def _step(self) -> bool:
        """Take a step, and tell whether another is worth trying."""
        likelihood, state, first = self.likelihood, self.state, len(self.likelihood.fixed)
        self.iterations += 1
        information, moves = likelihood.linearised(state)
        curvature = _with_secants(information, self._secants[-SECANTS:])
        is_early = self.iterations <= CAUTIOUS_STEPS and bool(likelihood.cones)
        cones = _cones(likelihood, state, information, self.floors, is_early)
        step = _within_growth(_newton_step(state.score, curvature, cones, first), cones, first)
        size = float(abs(step @ curvature @ step)) ** 0.5
        self.moving = (abs(moves @ step) > LONG_MOVE) & (size < FUTILE_STEP)
        if self.moving.any():
            self.ending = Ending.SEPARATED
        elif (size < TOLERANCE or self._size <= size < ROUNDING) and not is_early:
            self.ending = Ending.CONVERGED
        self._size = size
        if not (moved := _line_search(likelihood, state, step, moves, size)):
            had_secants, self._secants = bool(self._secants), []
            return had_secants
        self._secants.append((moved.point - state.point, state.score - moved.score))
        is_slow = self.iterations > USUAL_STEPS and self.ending is Ending.SHORT
        self.state = _extrapolated(likelihood, state, moved, self.floors) if is_slow else moved
        return True


def required(state: State | None) -> State:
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
