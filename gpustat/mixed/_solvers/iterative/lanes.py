"""Preconditioned conjugate gradients, for either device. Vectors and scalars stay on it."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.progress import progress
from gpustat.mixed._kernels.sparse.arguments import Scalar, Step, Use
from gpustat.mixed._kernels.sparse.twins import Repeatable
from gpustat.mixed._solvers.iterative.coefficients import Coefficients
from gpustat.mixed._solvers.iterative.operators import Operators

GPU_ROUND = 4  # The iterations in one graph. Any after convergence change nothing.
FIRST_LOOK, LONGEST_RUN = 8, 512  # Iterations before the host reads the residual.
ROUGH = 1e-5  # Rounding cannot matter at this tolerance, so the true residual is not computed.


class Outcome(NamedTuple):
    converged: bool
    iterations: int
    residual: float


class Lanes:
    """The arrays of a solve on the device. Each column is a problem of its own.

    Attributes:
        y: The observations, which the caller fills.
        loads: If it has them, a further right-hand side, by column of the design.
        effects: The solution, and before a warm start the guess.
        projected: P y = inverse(R) (y - W effects).
    """

    def __init__(self, coefficients: Coefficients, width: int, has_loads: bool = False) -> None:
        prepared = coefficients.prepared
        kernels, self._is_gpu = prepared.kernels, prepared.device.is_gpu
        self._kernels, self.operators = kernels, Operators(coefficients, width)
        self.y, self.projected = (
            kernels.zeros(prepared.records * prepared.traits, width) for _ in range(2)
        )
        self.effects = kernels.zeros(prepared.size, width)
        self.loads = kernels.zeros(prepared.size, width) if has_loads else None
        self._limits, self._state = kernels.zeros(2), kernels.zeros(len(Scalar), width)
        self._round, self._height = GPU_ROUND if self._is_gpu else 1, prepared.iterated
        self._last_counts: dict[tuple[float, bool], int] = {}
        steps = self._steps()
        self._program: Callable[[str], Repeatable] = cache(lambda n: kernels.Program(steps[n]))

    def solve(self, tol: float, max_iter: int, is_warm: bool = False) -> list[Outcome]:
        """Iterate until the residual is `tol` times the right-hand side, in the norm sqrt(r' M r).

        That norm does not depend on the units of the unknowns. Rounding lets the iteration's own
        residual drift, so convergence is judged on the true one, with a restart while that helps.
        """
        self._kernels.write(self._limits, np.array([tol**2, max_iter], float))
        self._program("begin warm" if is_warm else "begin").repeat()
        is_checked = tol < ROUGH
        # Each look costs a GPU a wait, so it first runs as long as its last such solve took.
        count = self._last_counts.get((tol, is_warm), FIRST_LOOK) if self._is_gpu else 0
        earlier, checked = None, np.inf
        with progress("conjugate gradients", None) as advance:
            while True:
                self._program("iterate").repeat(-(-min(count, max_iter) // self._round))
                advance(count)
                state = self._look(is_checked and self._is_gpu)
                may_go_on = state[Scalar.ITERATIONS] < max_iter
                if (may_go_on & (state[Scalar.NORM] > state[Scalar.GOAL])).any():
                    count, earlier = self._next_count(earlier, state), state
                    continue
                state = self._look(True) if is_checked and not self._is_gpu else state
                norm = state[Scalar.TRUE_NORM if is_checked else Scalar.NORM]
                if not (may_go_on & (state[Scalar.GOAL] < norm) & (norm < checked / 4)).any():
                    break
                self._program("restart").repeat()
                count, earlier, checked = 1, None, norm
        self._program("finish").repeat()
        first, iterations = state[Scalar.FIRST_NORM], state[Scalar.ITERATIONS].astype(int).tolist()
        self._last_counts[tol, is_warm] = min(max(iterations), LONGEST_RUN)
        relative = np.sqrt(abs(norm) / np.where(first > 0, first, 1)).tolist()
        return list(map(Outcome, (norm <= state[Scalar.GOAL]).tolist(), iterations, relative))

    def _look(self, with_check: bool) -> Floats:
        if with_check:
            self._program("check").repeat()
        return to_host(self._state).copy()

    def _next_count(self, earlier: Floats | None, state: Floats) -> int:
        """The iterations before the next look, from the rate at which the norms have fallen.

        A GPU had better run a few too many than wait again, and the CPU had better look again.
        """
        done, norm = state[Scalar.ITERATIONS], state[Scalar.NORM]
        before = state[Scalar.FIRST_NORM] if earlier is None else earlier[Scalar.NORM]
        span = done if earlier is None else done - earlier[Scalar.ITERATIONS]
        with np.errstate(all="ignore"):
            needed = span * np.log(norm / state[Scalar.GOAL]) / np.log(before / norm).clip(1e-9)
        most = float(np.fmax.reduce(needed[norm > state[Scalar.GOAL]], initial=0))
        if self._is_gpu:
            return math.ceil(min(1.1 * most + 1, 3 * done.max() + FIRST_LOOK, LONGEST_RUN))
        return int(min(most / 2, done.max() / 2, LONGEST_RUN)) or 1

    def _steps(self) -> dict[str, list[Step]]:
        operators, combine, factors = self.operators, self._combine, self._state[int(Scalar.FACTOR)]
        x, rhs, residual, scaled, direction, product = (operators.vector() for _ in range(6))
        sides, ones = (self.y, self.loads), self._kernels.zeros(len(factors)) + 1

        def measure(vector: Array, use: Use) -> list[Step]:
            return [*operators.precondition(vector, scaled), *self._dot(vector, scaled, use)]

        def true_residual(out: Array, use: Use) -> list[Step]:
            steps = operators.negated_product(x, out)
            return [*steps, combine(out, rhs, ones, out), *measure(out, use)]

        iteration = [
            *operators.negated_product(direction, product),
            *self._dot(direction, product, Use.STEP),
            combine(x, x, factors, direction),
            combine(residual, residual, factors, product),
            *measure(residual, Use.TURN),
            combine(direction, scaled, factors, direction),
        ]
        begin = [
            combine(x),
            *operators.right_hand_side(x, rhs, *sides),
            combine(residual, rhs),
            *measure(residual, Use.BEGIN),
            combine(direction, scaled),
        ]
        guess = [*operators.rotate(self.effects, x, "to axes"), combine(x, None, factors, x)]
        restart = [*true_residual(residual, Use.RESTART), combine(direction, scaled)]
        return {
            "begin": begin,
            "begin warm": [*begin[:-1], *guess, *restart],
            "restart": restart,
            "iterate": iteration * self._round,
            "check": true_residual(product, Use.CHECK),
            "finish": operators.back_substitute(x, product, *sides, self.effects, self.projected),
        }

    def _combine(self, out: Array, *operands: Array) -> Step:
        return self._kernels.combine(out[: self._height], *operands)

    def _dot(self, a: Array, b: Array, use: Use) -> list[Step]:
        step, partials = self._kernels.dots(a[: self._height, None], b[: self._height, None])
        return [step, self._kernels.settle(use, partials, self._limits, self._state)]
