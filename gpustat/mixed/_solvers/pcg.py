"""Preconditioned conjugate gradients, for either device. Vectors and scalars stay on it.

Each column of an array is a problem of its own, and a scalar is an array of one value a column.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat._backend.progress import progress
from gpustat.mixed._kernels.sparse.twins import SparseKernels

# Iterations on a GPU between checks of the residual. Any after convergence change nothing.
GPU_ROUND = 16


class Problem(NamedTuple):
    """C, and a preconditioner M: a diagonal, and a correction of its result in place."""

    multiply: Callable[[Array, Array], None]
    jacobi: Array
    correct: Callable[[Array, Array], None]
    kernels: SparseKernels
    device: Device


class Outcome(NamedTuple):
    converged: bool
    iterations: int
    residual: float


def solve(problem: Problem, rhs: Array, x: Array, tol: float, max_iter: int) -> list[Outcome]:
    """Improve x in place until the residual is `tol` times `rhs`, both in the norm sqrt(r' M r).

    That norm does not depend on the units of the unknowns. Rounding lets the iteration's own
    residual drift, so convergence is judged on the true one, with a restart while that helps.
    """
    xp = problem.device.xp
    residual, scaled = rhs.copy(), xp.empty(rhs.shape)
    norm = first = _precondition(problem, residual, scaled)
    goal, iterations, previous = tol**2 * first, np.zeros(len(first), int), np.inf + first

    def true_norm() -> Floats:
        problem.multiply(x, residual)
        xp.subtract(rhs, residual, out=residual)
        return _precondition(problem, residual, scaled)

    if bool(x.any()):
        x *= xp.asarray(first > 0)
        norm = true_norm()
    with progress("conjugate gradients", None) as advance:
        while ((goal < norm) & (norm < previous / 4)).any() and iterations.max() < max_iter:
            iterations += _iterate(
                problem, x, residual, scaled, goal, max_iter - iterations.max(), advance
            )
            previous, norm = norm, true_norm()
    relative = np.sqrt(abs(norm) / np.where(first > 0, first, 1))
    return list(map(Outcome, (norm <= goal).tolist(), iterations.tolist(), relative.tolist()))


def _precondition(problem: Problem, residual: Array, scaled: Array) -> Floats:
    problem.device.xp.multiply(problem.jacobi[:, None], residual, out=scaled)
    problem.correct(residual, scaled)
    return to_host(problem.kernels.dot(residual, scaled))


def _iterate(
    problem: Problem,
    x: Array,
    residual: Array,
    scaled: Array,
    goal: Floats,
    max_iter: int,
    advance: Callable[[int], Any],
) -> Integers:
    """Iterate until the running norms meet their goals. Returns the iterations that each took."""
    multiply, jacobi, correct, kernels, device = problem
    direction, product, goals = scaled.copy(), device.xp.empty(x.shape), device.put(goal)
    norm, taken, done = kernels.dot(residual, scaled), np.zeros(len(goal), int), 0
    while done < max_iter:
        norms = [norm]
        for _ in range(min(GPU_ROUND if device.is_gpu else 1, max_iter - done)):
            multiply(direction, product)
            kernels.step(
                norm,
                kernels.dot(direction, product),
                goals,
                direction,
                product,
                jacobi,
                x,
                residual,
                scaled,
            )
            correct(residual, scaled)
            norms.append(norm := kernels.dot(residual, scaled))
            kernels.update_direction(norm, norms[-2], scaled, direction)
        unfinished = to_host(device.xp.stack(norms)) > goal
        taken += unfinished[:-1].sum(axis=0)
        done += len(norms) - 1
        advance(len(norms) - 1)
        if not unfinished[-1].any():
            break
    return taken
