"""Preconditioned conjugate gradients, for either device. Vectors and scalars stay on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, to_host
from gpustat._backend.device import Device

# Iterations between the host's looks at the residual. Those past convergence change nothing.
GPU_ROUND = 16


class Problem(NamedTuple):
    """C, and a preconditioner M: a diagonal, and a correction that is added to its result."""

    multiply: Callable[[Array, Array], None]
    jacobi: Array
    correct: Callable[[Array, Array], None]
    kernels: Any
    device: Device


class Outcome(NamedTuple):
    converged: bool
    iterations: int
    residual: float


def solve(problem: Problem, side: Array, tol: float, max_iter: int) -> tuple[Array, Outcome]:
    """Solve C x = side, until the residual is `tol` times the side, both in the norm sqrt(r' M r).

    That norm does not depend on the units of the unknowns. Rounding lets the iteration's own
    residual drift, so convergence is judged on the true one, with a restart while that helps.
    """
    xp = problem.device.xp
    x, residual, scaled = xp.zeros(len(side)), side.copy(), xp.empty(len(side))
    norm = first = _precondition(problem, residual, scaled)
    goal, iterations, previous = tol**2 * first, 0, np.inf
    with chunks.progress("conjugate gradients", None) as advance:
        while goal < norm < previous / 4 and iterations < max_iter:
            iterations += _iterate(
                problem, x, residual, scaled, goal, max_iter - iterations, advance
            )
            problem.multiply(x, residual)
            xp.subtract(side, residual, out=residual)
            previous, norm = norm, _precondition(problem, residual, scaled)
    return x, Outcome(norm <= goal, iterations, float(np.sqrt(abs(norm) / first)) if first else 0.0)


def _precondition(problem: Problem, residual: Array, scaled: Array) -> float:
    problem.device.xp.multiply(problem.jacobi, residual, out=scaled)
    problem.correct(residual, scaled)
    return to_host(problem.kernels.dot(residual, scaled)).item()


def _iterate(
    problem: Problem,
    x: Array,
    residual: Array,
    scaled: Array,
    goal: float,
    most: int,
    advance: Callable[[int], Any],
) -> int:
    """Improve x in place until the running norm meets the goal. Returns the iterations taken."""
    multiply, jacobi, correct, kernels, device = problem
    direction, image = scaled.copy(), device.xp.empty(len(x))
    norm, done = kernels.dot(residual, scaled), 0
    while done < most:
        norms = []
        for _ in range(min(GPU_ROUND if device.is_gpu else 1, most - done)):
            multiply(direction, image)
            curvature = kernels.dot(direction, image)
            kernels.step(norm, curvature, goal, direction, image, jacobi, x, residual, scaled)
            correct(residual, scaled)
            previous, norm = norm, kernels.dot(residual, scaled)
            kernels.turn(norm, previous, scaled, direction)
            norms.append(norm)
        unfinished = to_host(device.xp.concatenate(norms)) > goal
        if not unfinished.all():
            return done + int(unfinished.argmin()) + 1
        done += len(norms)
        advance(len(norms))
    return done
